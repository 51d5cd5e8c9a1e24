//! Oversized and deeply nested input, under a cap of 64 MiB of memory and 20 s of processor time.

use serde_json::json;

use crate::support::{Call, Network, Reply};

const LIMIT: usize = 8 << 20;

/// 40 MiB of data, which leaves 24 for the stack and the executable. The cap is not on the address
/// space, because a debug build's code is three times a release's.
fn capped(call: Call) -> Reply {
    call.wrapper(["prlimit", "--data=41943040", "--cpu=20"])
        .run()
}

/// A call whose configuration has `text` where `"@"` stands.
fn spliced(network: &Network, verb: &str, text: &str) -> Call {
    let config = network.config.to_string().replace("\"@\"", text);
    network.call(verb, "a").stdin(config)
}

/// Up to `count` items joined by commas: as many as fit in the limit of stdin.
fn items(count: usize, item: impl Fn(usize) -> String) -> String {
    let mut text = item(0);
    for next in (1..count).map(item) {
        if text.len() + next.len() > LIMIT - 1000 {
            break;
        }
        text.extend([",", &next]);
    }
    text
}

fn address(n: usize) -> String {
    std::net::Ipv4Addr::from_bits((240 << 24) + n as u32).to_string()
}

/// No host has an address in this pool for a survey to find.
fn block_mode() -> Network {
    Network::new(json!({"pools": "240.0.0.0/8"}))
}

#[track_caller]
fn assert_refused(network: &Network, text: &str, reason: &str) {
    let reply = capped(spliced(network, "ADD", text));
    assert!(matches!(reply.code(), Some(2 | 6 | 7)), "{reply:#?}");
    assert!(reply.message().contains(reason), "{reply:#?}");
    assert!(reply.stdout.len() + reply.stderr.len() < 20_000);
    assert!(network.block_files().is_empty());
}

#[test]
fn stdin_past_8_mib_is_refused_without_being_read_to_its_end() {
    let network = block_mode();
    let endless = ["sh", "-c", r#"yes ' ' | "$@""#, "sh"];
    let reply = capped(network.call("ADD", "a").wrapper(endless));
    assert!(reply.message().contains("8 MiB"), "{reply:#?}");

    let mut config = network.config.to_string().into_bytes();
    config.resize(LIMIT + 1, b' ');
    let reply = capped(network.call("ADD", "a").stdin(&*config));
    assert!(reply.message().contains("8 MiB"), "{reply:#?}");
    capped(network.call("ADD", "a").stdin(&config[..LIMIT])).ok();
}

#[test]
fn deep_nesting_is_refused() {
    let mut network = block_mode();
    network.config["extra"] = json!("@");
    for (open, close) in [("[", "]"), ("{\"a\":", "}")] {
        let nested = [open.repeat(1 << 20), "0".into(), close.repeat(1 << 20)].concat();
        assert_refused(&network, &nested, "recursion limit");
    }
    let annotations = json!({"cni.projectcalico.org/ipv4pools": "@"});
    network.config["extra"] = json!(0);
    network.config["runtimeConfig"] = json!({"io.kubernetes.cri.pod-annotations": annotations});
    let nested = format!("{:?}", "[".repeat(1 << 22));
    assert_refused(&network, &nested, "JSON list");
}

#[test]
fn eight_mib_of_tiny_values_are_refused() {
    let mut network = block_mode();
    network.config["extra"] = json!(["@"]);
    for value in ["0", "[]", "{}", "[[[[0]]]]", r#"{"":0}"#, r#""\n""#] {
        assert_refused(&network, &items(LIMIT, |_| value.into()), "limit");
    }
}

#[test]
fn too_many_pools_or_ranges_are_refused() {
    for count in [2000, 90_000, LIMIT] {
        let cidr = |n| format!("{}/30", address(4 * n));
        let network = Network::new(json!({"pools": ["@"]}));
        let joined = format!("{:?}", items(count, cidr));
        assert_refused(
            &network,
            &joined,
            if count == 90_000 {
                "more than"
            } else {
                "limit"
            },
        );
        let listed = items(count, |n| format!("{:?}", cidr(n)));
        assert_refused(&network, &listed, "limit");
        let ranges = items(count, |n| format!(r#"[{{"subnet":"{}"}}]"#, cidr(n)));
        assert_refused(&Network::new(json!({"ranges": ["@"]})), &ranges, "limit");
    }
}

#[test]
fn eight_mib_of_routes_or_exclusions_are_refused() {
    let network = Network::new(json!({"pools": "240.0.0.0/8", "routes": ["@"]}));
    let routes = items(LIMIT, |n| format!(r#"{{"dst":"{}/32"}}"#, address(n)));
    assert_refused(&network, &routes, "limit");

    let network = Network::new(json!({"pools": "240.0.0.0/8", "exclude": ["@"]}));
    let listed = items(LIMIT, |n| format!("{:?}", address(2 * n)));
    assert_refused(&network, &listed, "limit");
    let joined = format!("{:?}", items(LIMIT, |n| address(2 * n)));
    assert_refused(&network, &joined, "more than");
}

#[test]
fn the_most_routes_and_exclusions_that_parse_fit_under_the_cap() {
    let network = Network::new(json!({"pools": "240.0.0.0/8", "routes": ["@"]}));
    let routes = items(99_000, |n| format!(r#"{{"dst":"{}/32"}}"#, address(n)));
    let reply = capped(spliced(&network, "ADD", &routes));
    assert!(reply.refused(7).contains("limit"));
    let routes = items(10_000, |n| format!(r#"{{"dst":"{}/32"}}"#, address(n)));
    let result = capped(spliced(&network, "ADD", &routes)).ok().json();
    assert_eq!(result["routes"].as_array().unwrap().len(), 10_000);

    let network = Network::new(json!({"pools": "240.0.0.0/8", "exclude": "@"}));
    let exclusions = format!("{:?}", items(65_000, |n| address(2 * n)));
    assert_eq!(
        capped(spliced(&network, "ADD", &exclusions)).ip(),
        "240.0.0.3"
    );
}

#[test]
fn exclusions_are_not_multiplied_by_the_pools_that_share_them() {
    let pools = items(1000, |n| format!("{}/24", address(n << 8)));
    let network = Network::new(json!({"pools": {"cidr": pools, "exclude": "@"}}));
    let exclusions = format!("{:?}", items(65_000, |n| address(2 * n)));
    assert_eq!(
        capped(spliced(&network, "ADD", &exclusions)).ip(),
        "240.0.0.3"
    );
}

#[test]
fn many_long_lists_in_one_configuration_are_refused() {
    let names = vec!["a"; 4000].join(",");
    let pool = |n| json!({"cidr": format!("{}/24", address(n << 8)), "namespaces": names});
    let pools = items(1000, |n| pool(n).to_string());
    let network = Network::new(json!({"pools": ["@"]}));
    let reply = capped(spliced(&network, "ADD", &pools));
    assert!(reply.refused(6).contains("limit"));
}

#[test]
fn one_huge_string_is_not_repeated_in_the_error() {
    let huge = format!("{:?}", "x".repeat(LIMIT - 1000));
    for key in [
        "pools",
        "exclude",
        "dataDir",
        "nodeName",
        "ipv4_pools",
        "ledger",
        "resolvConf",
        "logFile",
        "kubeconfig",
    ] {
        let mut network = block_mode();
        network.config["ipam"][key] = json!("@");
        let reply = capped(spliced(&network, "ADD", &huge));
        assert!(reply.code().is_some(), "{key}: {:?}", reply.status);
        assert!(reply.stdout.len() + reply.stderr.len() < 20_000, "{key}");
    }
    for key in ["name", "cniVersion"] {
        let mut network = block_mode();
        network.config[key] = json!("@");
        let reply = capped(spliced(&network, "ADD", &huge));
        assert!(
            reply.code().is_some() && reply.stdout.len() < 20_000,
            "{key}"
        );
    }
}

#[test]
fn a_gc_list_of_50_000_attachments_fits_under_the_cap() {
    let mut network = block_mode();
    let kept = format!("{:064}", 49_999);
    let address = network.add(&kept).ip();
    network.add("unlisted").ok();
    network.config["cni.dev/valid-attachments"] = json!(["@"]);
    let list = items(50_000, |n| {
        format!(r#"{{"containerID":"{n:064}","ifname":"eth0"}}"#)
    });
    capped(spliced(&network, "GC", &list)).ok();
    let leases = network.show()["leases"].take();
    assert_eq!(leases.as_array().unwrap().len(), 1);
    assert_eq!(leases[0]["address"], address);
}

#[test]
fn copies_of_one_pool_are_refused_before_the_exclusions_are_applied_to_each() {
    let copies = vec!["240.0.0.0/8"; 64];
    let network = Network::new(json!({"pools": copies, "exclude": "@"}));
    let excluded = items(65_536, |n| format!("\"{}\"", address(2 * n)));
    assert_refused(&network, &format!("[{excluded}]"), "overlaps");
}

#[test]
fn a_file_that_the_configuration_names_is_read_only_up_to_its_limit() {
    let add = || block_mode().call("ADD", "a");
    for call in [
        add().key("nodename_file", json!("/dev/zero")),
        add().ipam("resolvConf", json!("/dev/zero")),
    ] {
        assert!(capped(call).refused(5).contains("longer than the limit"));
    }
}
