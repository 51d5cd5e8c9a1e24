//! State written by format 1 must open for ever; a newer format is left alone.

use std::fs;
use std::process::Command;

use crate::common::*;
use crate::support::records;

/// tests/fixtures/format-1, which was written in a boot that has long ended. Never make it again.
fn fixture() -> Network {
    let network =
        Network::unsurveyed(json!({"pools": "192.0.2.0/24,2001:db8::/64", "nodeName": "node-1"}));
    run(Command::new("cp")
        .arg("-r")
        .arg(source("tests/fixtures/format-1"))
        .arg(network.data_dir()));
    network
}

#[test]
fn format_1_opens_whole() {
    let network = fixture();
    let before = snapshot(&network.data_dir());
    network.cli(&["check"]).ok();
    let shown = network.show();
    let leases = shown["leases"].as_array().unwrap();
    let addresses: Vec<&Value> = leases.iter().map(|lease| &lease["address"]).collect();
    assert_eq!(addresses, ["192.0.2.2", "2001:db8::2"]);
    for lease in leases {
        assert_eq!([&lease["containerId"], &lease["ifname"]], ["vm", "eth0"]);
        assert_mentions(
            &lease.to_string(),
            &["machines", "vm 100%", "0b6f1c52", "/run/netns/vm"],
        );
    }
    assert!(snapshot(&network.data_dir()) == before);
}

#[test]
fn a_persistent_lease_of_format_1_is_still_held() {
    let network = fixture();
    let ips = json!([
        {"address": "192.0.2.2/24", "gateway": "192.0.2.1"},
        {"address": "2001:db8::2/64", "gateway": "2001:db8::1"},
    ]);
    // From the lease alone, with its pools gone.
    let reply = network
        .call("ADD", "vm")
        .ipam("pools", json!("10.0.0.0/24"))
        .run();
    assert_eq!(
        (&reply.ok().json()["ips"], reply.stderr.as_str()),
        (&ips, "")
    );
    network
        .call("ADD", "other")
        .args("IP=192.0.2.2")
        .run()
        .refused(101);
    network.del("vm").ok();
    network.call("ADD", "other").args("IP=192.0.2.2").run().ok();
}

#[test]
fn the_other_records_of_format_1_keep_their_meaning() {
    let network = fixture();
    let ipv4 = |container| network.add(container).ips()[0].to_string();
    assert_eq!(ipv4("never-seen"), "192.0.2.5");
    assert_eq!(ipv4("deleted"), "192.0.2.4");
    network.call("CHECK", "before-reboot").run().refused(103);
    assert_eq!(ipv4("before-reboot"), "192.0.2.3");
    assert_eq!(blocks(&network), ["192.0.2.0/29", "2001:db8::/125"]);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24,fd00::/64"}));
    network.add("a").ok();
    let last = network.block_files().pop().unwrap();
    let same_size = fs::read_to_string(&last)
        .unwrap()
        .replacen("format=1", "format=2", 1);
    for text in [&same_size, "block-ipam format=10\n"] {
        fs::write(&last, text).unwrap();
        let before = records(&network.data_dir());
        for reply in [
            network.add("b"),
            network.del("a"),
            network.gc(&[]),
            network.call("CHECK", "a").run(),
        ] {
            assert_mentions(&reply.refused(102), &["format version", "newer"]);
        }
        network.call("STATUS", "").run().refused(50);
        for command in [&["gc"][..], &["release", "--container", "a", "--force"]] {
            assert_eq!(network.cli(command).status, Some(1));
        }
        assert!(records(&network.data_dir()) == before);
    }
}
