//! Addresses that come back with no DEL, no reboot and no operator.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::host::{Holder, on_private_host, reboot};
use crate::node::{MODES, Mode, Node};
use crate::pods::*;
use crate::support::{Call, Lifetime, Network};

fn small() -> Network {
    Network::new(json!({"pools": "10.45.0.0/29"}))
}

#[test]
#[ignore = "needs root"]
fn a_netns_named_through_proc_is_reclaimed_once_it_ends_and_not_before() {
    on_private_host(|| {
        for wrapper in [&[][..], &WITHOUT_IDS] {
            let (network, adapt) = (small(), |call: Call| call.wrapper(wrapper));
            let first = Holder::under(&["unshare", "--net"]);
            let path = format!("/proc/{}/ns/net", first.0.id());
            let lifetime = Lifetime::of(&path);
            adapt(network.call("ADD", "pod").netns(&path)).run().ok();
            let second = Holder::inside(&path);
            drop(first);
            assert_eq!(rest_by(&network, adapt), [3, 4, 5, 6], "{wrapper:?}");
            drop(second);
            lifetime.wait_for_end();
            assert_eq!(rest_by(&network, adapt), [2, 3, 4, 5, 6], "{wrapper:?}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_lease_taken_in_another_mount_namespace_is_reclaimed_from_any() {
    on_private_host(|| {
        let (network, elsewhere) = (small(), |call: Call| call.wrapper(["unshare", "--mount"]));
        let [_alive, dead] = ["alive", "dead"].map(|id| {
            let netns = network.netns(id);
            elsewhere(network.call("ADD", id).netns(&netns)).run().ok();
            netns
        });
        drop(dead);
        assert_eq!(rest_by(&network, elsewhere), [3, 4, 5, 6]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_netns_made_again_under_one_name_does_not_inherit_the_old_ones_lease() {
    on_private_host(|| {
        // With a veth first, the kernel chooses the ID, and gives each round the same.
        for veth_first in [false, true] {
            let network = small();
            for round in 0..10 {
                let netns = network.netns("same");
                if veth_first {
                    plug(&netns);
                }
                let add = network.call("ADD", &format!("round{round}"));
                netns.configure(&add.netns(&netns).run().addresses());
                drop(netns);
                // Once the kernel has freed it, the next netns can get its inode. Nothing shows when
                // that is, and the assertion holds either way.
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
            assert_eq!(rest(&network), [2, 3, 4, 5, 6]);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_later_lease_shows_that_an_id_has_passed_to_another_netns() {
    on_private_host(|| {
        let network = small();
        let start = |id: &str| {
            ip(&format!("netns add {id}"));
            crate::support::wait_until("ID 7 is free", || {
                let set = std::process::Command::new("ip")
                    .args(["netns", "set", id, "7"])
                    .output();
                set.unwrap().status.success()
            });
            network
                .call("ADD", id)
                .netns(format!("/run/netns/{id}"))
                .run()
                .ok();
        };
        start("first");
        assert_eq!(rest(&network), [3, 4, 5, 6]);
        ip("netns delete first");
        start("second");
        assert_eq!(rest(&network).len(), 4);
        network.call("CHECK", "second").run().ok();
    });
}

#[test]
#[ignore = "needs root"]
fn a_found_lease_ends_with_its_user_in_a_persistent_network_too() {
    on_private_host(|| {
        let network = Network::new(json!({"pools": "10.45.0.0/29", "persistent": true}));
        let stranger = network.netns("stranger");
        stranger.configure(&["10.45.0.4/29"]);
        assert_eq!(rest(&network), [2, 3, 5, 6]);
        drop(stranger);
        assert_eq!(rest(&network), [2, 3, 4, 5, 6]);
    });
}

#[test]
#[ignore = "needs root"]
fn turning_persistent_on_keeps_the_live_leases_and_revives_no_other() {
    on_private_host(|| {
        for mode in MODES {
            let mut node = Node::small(mode);
            for id in ["before-reboot", "also-before"] {
                node.add(id);
            }
            node.reboot();
            node.start("dead");
            node.start("machine");
            node.lose("dead");
            node = node.with("persistent", json!(true));
            node.add("later");
            let machines = node.pods.clone();
            node.reboot();
            node.pods = machines;
            node.audit();
        }
        let mut node = Node::small(Mode::Blocks);
        node.add("before-reboot");
        node.reboot();
        node.with("persistent", json!(true)).audit();
    });
}

#[test]
#[ignore = "needs root"]
fn addresses_that_were_live_until_a_reboot_are_reused_last() {
    on_private_host(|| {
        for key in ["pools", "subnet"] {
            let network = Network::new(json!({key: "10.45.0.0/29", "blockSize": 30}));
            for id in ["a", "b", "c", "d"] {
                network.add(id).ip();
            }
            network.del("c").ok();
            reboot();
            let order = ["e", "f", "g"].map(|id| network.add(id).ip());
            assert_eq!(order, ["10.45.0.6", "10.45.0.4", "10.45.0.2"], "{key}");
        }
    });
}

#[test]
#[ignore = "needs root and host-local"]
fn what_host_local_leaked_comes_back_with_age_or_when_its_file_is_deleted() {
    on_private_host(|| {
        for ipam in [
            json!({"type": "host-local", "subnet": "10.45.0.0/29"}),
            json!({"pools": "10.45.0.0/29"}),
        ] {
            let (network, host_local) = (Network::new(ipam), by_host_local("10.45.0.0/29"));
            for id in ["old", "deleted", "in-use", "ageing"] {
                host_local(network.call("ADD", id)).run().ok();
            }
            let file = |last: u8| network.state_dir().join(format!("10.45.0.{last}"));
            let written = SystemTime::now() - Duration::from_secs(700);
            File::open(file(2)).unwrap().set_modified(written).unwrap();
            assert_eq!(rest(&network), [2, 6]);

            let netns = network.netns("in-use");
            netns.configure(&["10.45.0.4/29"]);
            for last in [3, 4] {
                fs::remove_file(file(last)).unwrap();
            }
            assert_eq!(rest(&network), [2, 3, 6]);

            let later = ["unshare", "--time", "--boottime=700", "--fork"];
            assert_eq!(rest_by(&network, |it| it.wrapper(later)), [2, 3, 5, 6]);
            assert!(!file(5).exists());
        }
    });
}
