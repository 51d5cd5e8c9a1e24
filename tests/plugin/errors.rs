//! The specification's errors, and our limits.

use crate::common::*;

fn network() -> Network {
    Network::unsurveyed(json!({"pools": "10.0.0.0/24"}))
}

#[test]
fn an_error_is_the_specifications_json_on_stdout_in_the_callers_version() {
    let network = network();
    let reply = network
        .call("ADD", "a")
        .key("cniVersion", json!("0.4.0"))
        .args("IP=10.9.9.9")
        .run();
    let error = reply.json();
    assert_eq!(
        (reply.status, &error["cniVersion"], &error["code"]),
        (Some(1), &json!("0.4.0"), &json!(101))
    );
    assert!(error["msg"].as_str().is_some_and(|msg| !msg.is_empty()));
}

#[test]
fn an_unknown_version_or_one_older_than_the_verb_is_code_1() {
    let network = network();
    network.add("a").ok();
    for (verb, version) in [
        ("ADD", "1.2.0"),
        ("ADD", "0.5.0"),
        ("ADD", "one"),
        ("CHECK", "0.3.1"),
        ("GC", "1.0.0"),
        ("STATUS", "1.0.0"),
    ] {
        let reply = network
            .call(verb, "a")
            .key("cniVersion", json!(version))
            .run();
        assert_mentions(&reply.refused(1), &[version]);
    }
}

#[test]
fn a_missing_or_bad_variable_is_code_4_and_named() {
    let network = network();
    for key in ["CNI_CONTAINERID", "CNI_IFNAME", "CNI_NETNS"] {
        assert_mentions(
            &network.call("ADD", "a").without_env(key).run().refused(4),
            &[key],
        );
    }
    for (key, value) in [
        ("CNI_COMMAND", "RESERVE"),
        ("CNI_CONTAINERID", "two words"),
        ("CNI_CONTAINERID", "-"),
        ("CNI_CONTAINERID", "a\nb"),
        ("CNI_CONTAINERID", "../a"),
        ("CNI_IFNAME", "sixteen-letters0"),
        ("CNI_IFNAME", "a/b"),
        ("CNI_IFNAME", "a b"),
        ("CNI_IFNAME", ".."),
    ] {
        assert_mentions(
            &network.call("ADD", "a").env(key, value).run().refused(4),
            &[key],
        );
    }
    assert_eq!(blocks(&network), NONE);
}

#[test]
fn stdin_that_is_not_json_is_code_6() {
    for stdin in [&b""[..], b"{", b"{} {}", b"\xff\xfe", b"name: net"] {
        for verb in ["ADD", "DEL", "CHECK", "GC"] {
            network().call(verb, "a").stdin(stdin).run().refused(6);
        }
    }
}

#[test]
fn stdin_may_be_8_mib_and_no_more() {
    let network = network();
    let padded = |size: usize| {
        let mut stdin = network.config.to_string().into_bytes();
        stdin.resize(size, b' ');
        network.call("ADD", "a").stdin(stdin).run()
    };
    assert_mentions(&padded((8 << 20) + 1).message(), &["8 MiB"]);
    padded(8 << 20).ok();
}

#[test]
fn a_container_id_may_be_255_bytes_and_no_more() {
    let network = Network::unsurveyed(
        json!({"pools": "10.0.0.0/24,fd00:1111:2222:3333:4444:5555:6666:0/112", "ledger": "file"}),
    );
    let long = "x".repeat(253);
    let args = format!("K8S_POD_NAMESPACE={long};K8S_POD_NAME={long};K8S_POD_UID={long}");
    let call = |verb, end: &str| {
        let call = network.call(verb, &format!("{long}{end}"));
        call.ifname("%%%%%%%%%%%%%%%").args(&args).run()
    };
    assert_mentions(&call("ADD", "abc").refused(4), &["255"]);
    let first = call("ADD", "aa").addresses();
    assert_ne!(call("ADD", "ab").addresses(), first);
    assert_eq!(call("ADD", "aa").addresses(), first);
    call("DEL", "aa").ok();
    assert_eq!(
        holders(&network),
        [format!("{long}ab"), format!("{long}ab")]
    );
}

#[test]
fn a_network_name_never_leads_outside_data_dir() {
    let network = network();
    let outside = network.path("outside");
    for name in [
        "..",
        ".",
        "../outside",
        "a/../../outside",
        outside.to_str().unwrap(),
        "",
        "a\0",
    ] {
        for verb in ["ADD", "DEL", "GC"] {
            assert_mentions(
                &network
                    .call(verb, "a")
                    .key("name", json!(name))
                    .run()
                    .refused(7),
                &["name"],
            );
        }
    }
    assert!(snapshot(&network.path("")).is_empty());
}

#[test]
fn a_node_name_never_leads_outside_its_folder() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/16"}));
    let outside = network.path("outside");
    let names = [
        "..",
        ".",
        "../../../outside",
        outside.to_str().unwrap(),
        ".roster",
        "a b\n\0",
        "%2E",
        "nöde",
    ];
    for (index, name) in names.into_iter().enumerate() {
        for container in ["a", "b"] {
            network
                .call("ADD", &format!("{container}{index}"))
                .ipam("nodeName", json!(name))
                .run()
                .ok();
        }
    }
    let files = network.block_files();
    assert_eq!(files.len(), names.len());
    let nodes = network.state_dir().join("nodes");
    assert!(
        files
            .iter()
            .all(|file| file.ancestors().nth(2) == Some(&nodes))
    );
    assert!(
        snapshot(&network.path(""))
            .keys()
            .all(|file| file.starts_with(network.state_dir()))
    );
}

#[test]
fn there_may_be_1024_pools_and_65536_exclusions() {
    let pools = |count: u32| Vec::from_iter((0..count).map(|index| format!("fd00:{index:x}::/64")));
    assert_eq!(
        first_addresses(json!({"pools": pools(1024)})),
        ["fd00::2/64"]
    );
    assert_invalid(json!({"pools": pools(1025)}), &["1024"]);
    let excluding = |count| json!({"pools": "10.0.0.0/24", "exclude": vec!["10.0.0.2"; count]});
    assert_eq!(first_addresses(excluding(65_536)), ["10.0.0.3/24"]);
    assert_invalid(excluding(65_537), &["exclude", "65536"]);
}
