//! `show --ip ADDRESS --history`.

use std::fs;
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::support::Network;
use crate::{add_pod, complains, entry, rows};

fn holders(network: &Network, address: &str) -> Value {
    entry(network, &["show", "--ip", address, "--history"], 0)["history"]["holders"].take()
}

fn who(network: &Network, address: &str) -> Vec<String> {
    rows(
        &holders(network, address),
        &["containerId", "podName", "endedBy"],
    )
}

fn one_address() -> Network {
    Network::new(json!({"pools": "10.48.0.0/30"}))
}

#[test]
fn each_holder_is_listed_with_its_times_and_how_its_lease_ended() {
    let mut network = one_address();
    let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    add_pod(&network, "a", "shop", "web");
    add_pod(&network, "a", "shop", "web");
    network.del("a").ok();
    add_pod(&network, "b", "shop", "db");
    network.cli(&["release", "--ip", "10.48.0.2"]).ok();
    network.add("c").ok();
    assert_eq!(
        who(&network, "10.48.0.2"),
        ["a web DEL", "b db released by hand", "c null null"]
    );
    let times = rows(&holders(&network, "10.48.0.2"), &["from", "until"]).join(" ");
    assert!(
        [&*started].into_iter().chain(times.split(' ')).is_sorted(),
        "{times}"
    );
    let table = network
        .cli(&["show", "--ip", "10.48.0.2", "--history"])
        .stdout;
    assert!(
        table.contains("shop/web") && table.contains("  now  "),
        "{table}"
    );

    network.del("c").ok();
    network.config["ipam"]["pools"] = json!("10.48.1.0/30");
    network.cli(&["gc"]).ok();
    assert_eq!(who(&network, "10.48.0.2").len(), 3);
    complains(&network.cli(&["show", "--history"]), 2, "--ip");
}

#[test]
#[ignore = "needs root"]
fn it_survives_a_reboot() {
    let network = one_address();
    fs::write(network.path("boot"), "an earlier one").unwrap();
    let mount = r#"mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@""#;
    let boot = network.path("boot");
    let earlier = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        mount,
        boot.to_str().unwrap(),
    ];
    network.call("ADD", "a").wrapper(earlier).run().ok();
    network.add("b").ok();
    assert_eq!(
        who(&network, "10.48.0.2"),
        ["a null a reboot ended it", "b null null"]
    );
}

#[test]
fn it_is_bounded_and_a_lease_older_than_its_records_is_still_listed() {
    let network = Network::new(json!({"pools": "10.48.0.0/24"}));
    network.add("old").ok();
    let nodes = network.state_dir().join("nodes");
    for pod in ["a", "b", "c"] {
        let file = fs::File::options()
            .create(true)
            .append(true)
            .open(nodes.join(".history"));
        file.unwrap().set_len(4 << 20).unwrap();
        network.add(pod).ok();
    }
    let sizes = fs::read_dir(&nodes)
        .unwrap()
        .map(|it| it.unwrap().metadata().unwrap().len());
    assert!(sizes.sum::<u64>() < 5 << 20);
    assert_eq!(who(&network, "10.48.0.2"), ["old null null"]);
    network.del("old").ok();
    let [ended] =
        <[Value; 1]>::try_from(holders(&network, "10.48.0.2").as_array().unwrap().clone()).unwrap();
    assert!(
        ended["from"].is_string() && ended["endedBy"] == "DEL",
        "{ended}"
    );
}

#[test]
fn a_record_that_is_damaged_or_cannot_be_written_fails_no_call() {
    let network = one_address();
    network.add("a").ok();
    let nodes = network.state_dir().join("nodes");
    fs::write(
        nodes.join(".history"),
        b"\xff\n{\"time\": 18446744073709551615}\n{\"time\": 1, \"addr",
    )
    .unwrap();
    network.del("a").ok();
    assert_eq!(who(&network, "10.48.0.2"), ["a null DEL"]);

    for name in [".history", ".counters"] {
        fs::remove_file(nodes.join(name)).unwrap();
        nix::unistd::mkfifo(&nodes.join(name), nix::sys::stat::Mode::S_IRWXU).unwrap();
    }
    assert_eq!(network.add("b").ok().stderr, "");
    assert_eq!(who(&network, "10.48.0.2"), ["b null null"]);
    assert_eq!(network.del("b").ok().stderr, "");
}
