//! What needs no cluster: Calico's flags, what is refused, and host-local mode.

use std::process::Command;

use serde_json::{Value, json};

use crate::site::assert_says;
use crate::support::{EXE, Network, Reply};

pub fn under_calico(ipam: Value) -> Network {
    let mut network = Network::new(ipam);
    network.config["type"] = json!("calico");
    network.config["nodename"] = json!("n1");
    network
}

#[test]
fn calicos_flags_succeed_and_say_what_they_did() {
    let run = |flag| Reply::of(Command::new(EXE).arg(flag)).ok().stdout.clone();
    assert_eq!(
        run("-v"),
        concat!("block-ipam ", env!("CARGO_PKG_VERSION"), "\n")
    );
    assert_says(&run("-upgrade"), "nothing");
}

#[test]
fn hand_back_refuses_another_ledger_and_keeps_its_leases() {
    let network = Network::new(json!({"pools": "10.65.0.0/24"}));
    network.add("a").ok();
    let reply = network.cli(&["hand-back"]);
    assert_eq!(reply.status, Some(1));
    assert_says(&reply.stderr, "calico ledger");
    assert_eq!(network.block_files().len(), 1);
}

#[test]
fn in_host_local_mode_the_tunnels_address_is_never_handed_out() {
    for (extra, count) in [
        (json!({}), 5),
        (json!({"gateway": "10.65.0.6"}), 4),
        (json!({"allocateReservedIPAddresses": true}), 7),
        (
            json!({"gateway": "10.65.9.9", "allocateReservedIPAddresses": true}),
            7,
        ),
        (
            json!({"gateway": "10.65.0.6", "rangeStart": "10.65.0.1"}),
            4,
        ),
    ] {
        // Calico's main plugin has already replaced usePodCidr.
        let mut ipam = extra.clone();
        (ipam["type"], ipam["subnet"]) = (json!("host-local"), json!("10.65.0.0/29"));
        let network = under_calico(ipam);
        network
            .call("ADD", "asks")
            .args("IP=10.65.0.1")
            .run()
            .refused(101);
        for pod in 0..count {
            assert_ne!(network.add(&format!("p{pod}")).ip(), "10.65.0.1", "{extra}");
        }
        network.add("last").refused(100);
    }
}

#[test]
fn in_host_local_mode_del_works_with_calicos_dummy_subnet() {
    let network = under_calico(json!({"type": "host-local", "subnet": "10.65.0.0/30"}));
    let only = network.add("a").ip();
    network
        .call("DEL", "a")
        .ipam("subnet", json!("0.0.0.0/0"))
        .run()
        .ok();
    assert_eq!(network.add("b").ip(), only);
}
