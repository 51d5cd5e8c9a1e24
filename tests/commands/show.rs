use std::fs;

use serde_json::json;

use crate::support::Network;
use crate::{add_pod, complains, damage, entry, rows};

const COUNTS: [&str; 6] = ["cidr", "total", "used", "free", "reserved", "excluded"];

#[test]
fn reserved_and_excluded_addresses_are_neither_used_nor_free() {
    let network = Network::new(json!({"pools": "10.40.0.0/24", "exclude": "10.40.0.1-10.40.0.10"}));
    network.add("a").ok();
    let shown = network.show();
    assert_eq!(
        rows(&shown["pools"], &COUNTS),
        ["10.40.0.0/24 244 1 243 3 9"]
    );
    assert_eq!(
        rows(&shown["blocks"], &["cidr", "used", "free"]),
        ["10.40.0.0/26 1 52"]
    );
}

#[test]
fn a_lease_that_is_now_excluded_is_listed_but_not_counted_in_its_pool() {
    let mut network = Network::new(json!({"pools": "10.40.0.0/24"}));
    let address = network.add("a").ip();
    network.config["ipam"]["exclude"] = json!(address);
    let shown = network.show();
    assert_eq!(
        rows(&shown["pools"], &COUNTS),
        ["10.40.0.0/24 252 0 252 3 1"]
    );
    assert_eq!(rows(&shown["leases"], &["address"]), [address]);
}

#[test]
fn counts_past_64_bits_are_exact_in_json_and_short_in_tables() {
    let network = Network::new(json!({"pools": "fd40::/48"}));
    network.add("a").ok();
    let free = (1u128 << 80) - 3;
    assert!(
        network
            .cli(&["show", "-o", "json"])
            .ok()
            .stdout
            .contains(&format!("\"free\": {free},"))
    );
    assert!(network.cli(&["show"]).ok().stdout.contains(" 1.2e24 "));
}

#[test]
fn tables_are_aligned_and_name_pods() {
    let network = Network::new(json!({"pools": "10.40.0.0/28", "blockSize": 29, "nodeName": "n1"}));
    add_pod(&network, &"ab".repeat(32), "shop", "web-0");
    network.add("b").ok();
    let text = network
        .cli(&["show", "--blocks", "--leases"])
        .ok()
        .stdout
        .clone();
    let (tables, leases) = text.split_once("ADDRESS").unwrap();
    assert_eq!(
        tables,
        "Network net on n1: block mode, file ledger

POOL          TOTAL  USED  FREE  RESERVED  EXCLUDED   BLOCKS  USAGE
10.40.0.0/28     13     2    11         3         0  1 × /29  ███░░░░░░░░░░░░░░░░░  15%

BLOCK         NODE  STATE   USED  FREE  USAGE
10.40.0.0/29  n1    active     2     4  ██████░░░░░░░░░░░░░░  33%

"
    );
    assert!(
        leases.contains("\n10.40.0.2  shop/web-0  ababababababa  eth0  "),
        "{text}"
    );
    assert!(
        leases.contains("\n10.40.0.3  -           b              eth0  "),
        "{text}"
    );
}

#[test]
fn a_lease_grows_older() {
    let network = Network::new(json!({"pools": "10.40.0.0/24"}));
    let start = std::time::Instant::now();
    network.add("a").ok();
    let age = crate::cluster::eventually("the lease is a second old", || {
        let age = network.show()["leases"][0]["ageSeconds"].as_u64().unwrap();
        (age > 0).then_some(age)
    });
    assert!((1..=start.elapsed().as_secs()).contains(&age), "{age}");
}

#[test]
fn each_node_of_a_file_ledger_has_its_blocks() {
    let network = Network::new(json!({"pools": "10.40.0.0/24", "nodeName": "n1"}));
    network.add("a").ok();
    network
        .call("ADD", "b")
        .ipam("nodeName", json!("n2"))
        .run()
        .ok();
    let shown = network.show();
    assert_eq!(
        rows(&shown["blocks"], &["cidr", "node", "used", "free"]),
        ["10.40.0.0/26 n1 1 61", "10.40.0.64/26 n2 1 63"]
    );
    assert_eq!(
        rows(&shown["pools"], &["used", "claimed", "available"]),
        ["2 126 61"]
    );
}

#[test]
fn one_address_is_looked_up() {
    let network = Network::new(json!({"pools": "10.40.0.0/24,fd40::/64", "exclude": "10.40.0.9"}));
    add_pod(&network, "a", "shop", "web-0");
    network.add("b").ok();
    for (address, status, holders) in [
        ("10.40.0.2", "held", &["a web-0"][..]),
        ("10.40.0.2/24", "held", &["a web-0"]),
        ("FD40:0::3", "held", &["b null"]),
        ("10.40.0.1", "reserved", &[]),
        ("10.40.0.9", "excluded", &[]),
        ("10.40.0.200", "free", &[]),
    ] {
        let found = entry(&network, &["show", "--ip", address], 0);
        assert_eq!(found["status"], status, "{address}");
        assert_eq!(rows(&found["leases"], &["containerId", "podName"]), holders);
    }
    assert!(
        network
            .cli(&["show", "--ip", "10.40.0.2"])
            .stdout
            .contains("Pod        shop/web-0")
    );
    complains(
        &network.cli(&["show", "--ip", "10.41.0.1"]),
        1,
        "10.41.0.1 is in no pool",
    );
    complains(
        &network.cli(&["show", "--ip", "10.40.0"]),
        2,
        "not an IPv4 or IPv6 address",
    );
}

#[test]
fn a_damaged_record_is_never_shown_as_free() {
    let network = Network::new(json!({"pools": "10.40.0.0/24"}));
    network.add("a").ok();
    damage(&network.block_files()[0], 2);
    let shown = network.show();
    assert_eq!(rows(&shown["blocks"], &["state", "used"]), ["damaged 1"]);
    assert_eq!(
        rows(&shown["leases"], &["address", "state"]),
        ["10.40.0.2 damaged"]
    );
}

#[test]
fn host_locals_leases_count_before_they_are_adopted_and_once_after() {
    let network = Network::new(json!({"type": "host-local", "subnet": "10.40.0.0/24"}));
    fs::create_dir_all(network.state_dir()).unwrap();
    fs::write(network.state_dir().join("10.40.0.7"), "old\r\neth0").unwrap();
    let leases = || rows(&network.show()["leases"], &["containerId", "state"]);
    assert_eq!(leases(), ["old host-local"]);
    assert_eq!(network.show()["pools"][0]["used"], 1);
    network.add("new").ok();
    assert_eq!(leases(), ["new leased", "old leased"]);
}

#[test]
fn ranges_from_the_runtime_are_shown_by_their_blocks() {
    let mut network = Network::new(json!({}));
    network.config["capabilities"] = json!({"ipRanges": true});
    let ranges = json!({"ipRanges": [[{"subnet": "10.40.0.0/24"}]]});
    network
        .call("ADD", "a")
        .key("runtimeConfig", ranges)
        .run()
        .ok();
    assert_eq!(
        rows(&network.show()["blocks"], &["cidr", "state", "used"]),
        ["10.40.0.0/26 active 1"]
    );
    assert!(network.cli(&["show"]).stdout.contains("10.40.0.0/26"));
    assert_eq!(crate::findings(&network), [""; 0]);
}
