//! Reboots and power cuts, after which no DEL comes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Command;
use std::time::SystemTime;

use serde_json::json;

use crate::host::{mount, on_private_host, unmount};
use crate::node::{MODES, Mode, Node};
use crate::support::{Call, Reply, run, tool};

/// Makes the files older than the boot, as a real reboot would.
fn backdate(node: &Node) {
    for path in node.files().keys() {
        let file = File::open(path).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
}

/// Runs 40 pods on ext4, and restarts the node from what had reached the disk.
fn cut_power_under_40_pods(
    node: &mut Node,
    adapt: impl Fn(Call) -> Call,
) -> BTreeMap<String, Reply> {
    let data = node.network.data_dir();
    let (disk, copy) = (node.network.path("disk"), node.network.path("copy"));
    File::create(&disk).unwrap().set_len(16 << 20).unwrap();
    run(Command::new(tool("mkfs.ext4")).arg("-q").arg(&disk));
    mount(["-o", "loop", disk.to_str().unwrap()], &data);
    for id in (0..40).map(|n| format!("pod{n}")) {
        node.admit(&id, adapt(node.network.call("ADD", &id)).run());
    }
    // Commits the journal, as ext4 does every 5 s: names reach the disk, unsynced contents do not.
    let unrelated = File::create(data.join("unrelated"));
    unrelated.unwrap().sync_all().unwrap();
    fs::copy(&disk, &copy).unwrap();
    unmount(&data);
    mount(["-o", "loop", copy.to_str().unwrap()], &data);
    let pods = node.pods.clone();
    node.reboot();
    pods
}

#[test]
#[ignore = "needs root, a loop device and mkfs.ext4"]
fn a_power_cut_strands_no_address() {
    on_private_host(|| {
        for mode in MODES {
            let mut node = Node::sized(mode, 6);
            cut_power_under_40_pods(&mut node, |call| call);
            node.audit();
            node.network.cli(&["check"]).ok();
        }
    });
}

#[test]
#[ignore = "needs root, a loop device and mkfs.ext4"]
fn persistent_leases_all_survive_a_power_cut() {
    on_private_host(|| {
        for mode in MODES {
            let mut node = Node::sized(mode, 6).with("persistent", json!(true));
            node.pods = cut_power_under_40_pods(&mut node, |call| call);
            assert_eq!(node.pods.len(), 40);
            node.audit();
        }
    });
}

#[test]
#[ignore = "needs root, a loop device, mkfs.ext4 and host-local"]
fn what_a_power_cut_strands_under_host_local_is_recovered() {
    on_private_host(|| {
        let mut node = Node::sized(Mode::Mirrored, 6);
        let host_local = |call: Call| {
            let call = call.key("cniVersion", json!("1.0.0"));
            call.exe(tool("host-local"))
        };
        cut_power_under_40_pods(&mut node, host_local);
        // The empty files show that the cut lost what was not synced.
        let empty = node.files().into_values().filter(Vec::is_empty).count();
        assert!(empty > 1, "only the lock file is empty");
        node.audit();
    });
}

#[test]
#[ignore = "needs root"]
fn leases_of_an_earlier_boot_are_free() {
    on_private_host(|| {
        for mode in MODES {
            let mut node = Node::small(mode);
            node.start("with-netns");
            node.assert_rest_is_free();
            node.reboot();
            node.add("new");
            node.audit();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_del_from_before_the_reboot_does_not_free_the_next_holder() {
    on_private_host(|| {
        for mode in MODES {
            let mut node = Node::small(mode);
            node.start("old");
            node.reboot();
            node.assert_rest_is_free();
            node.network.call("DEL", "old").netns("").run().ok();
            node.audit();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_container_added_again_after_a_reboot_holds_its_address_in_this_boot() {
    on_private_host(|| {
        for mode in MODES {
            let mut node = Node::small(mode);
            node.add("same");
            let before = node.held();
            node.reboot();
            node.add("same");
            assert_eq!(node.held(), before);
            node.audit();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn damage_left_by_an_earlier_boot_heals_silently() {
    on_private_host(|| {
        for mode in MODES {
            let mut node = Node::small(mode);
            node.assert_rest_is_free();
            for (index, path) in node.network.block_files().iter().enumerate() {
                fs::write(path, vec![0; index * 700]).unwrap();
            }
            node.reboot();
            backdate(&node);
            node.add("first");
            assert!(!node.pods["first"].stderr.contains("damage"));
            node.audit();
            node.network.cli(&["check"]).ok();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_persistent_lease_ends_only_when_asked_to() {
    on_private_host(|| {
        for mode in MODES {
            let mut node = Node::small(mode).with("persistent", json!(true));
            node.start("deleted");
            node.start("unlisted");
            let machines = node.pods.clone();
            node.reboot();
            node.pods = machines;
            node.network.call("GC", "").run().ok();
            node.network.cli(&["gc"]).ok();
            node.audit();

            node.stop("deleted");
            node.lose("unlisted");
            let valid = Vec::from_iter(node.pods.keys().map(String::as_str));
            node.network.gc(&valid).ok();
            node.audit();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_lease_stays_persistent_when_the_key_is_dropped() {
    on_private_host(|| {
        let mut node = Node::small(Mode::Persistent);
        node.start("machine");
        let machines = node.pods.clone();
        node.reboot();
        node.pods = machines;
        node.with("persistent", json!(false)).audit();
    });
}

#[test]
#[ignore = "needs root"]
fn one_del_after_a_reboot_does_not_strand_the_pods_that_get_none() {
    on_private_host(|| {
        for mode in MODES {
            let mut node = Node::small(mode).with("reuseDelaySeconds", json!(0));
            node.add("old");
            node.assert_rest_is_free();
            node.reboot();
            node.network.del("old").ok();
            node.audit();
        }
    });
}

#[test]
#[ignore = "needs root and host-local"]
fn host_local_files_older_than_the_boot_are_adopted_only_if_in_use() {
    on_private_host(|| {
        let mut node = Node::small(Mode::Mirrored);
        node.network.config["cniVersion"] = json!("1.0.0");
        for id in ["stranded", "running"] {
            node.admit(
                id,
                node.network.call("ADD", id).exe(tool("host-local")).run(),
            );
        }
        // A clock that was set late makes a running pod's files look as old as the others.
        let netns = node.network.netns("running");
        netns.configure(&node.pods["running"].addresses());
        backdate(&node);
        node.lose("stranded");
        node.audit();
        node.assert_mirrored();
    });
}

#[test]
#[ignore = "needs root"]
fn a_file_left_from_host_local_mode_does_not_take_over_a_later_lease() {
    on_private_host(|| {
        let mut node = Node::small(Mode::Mirrored);
        node.add("old");
        node.reboot();
        let mirrored = node.network.config.clone();
        let mut blocks = Node::small(Mode::Blocks).network.config["ipam"].take();
        blocks["dataDir"] = json!(node.network.data_dir());
        node.network.set_ipam(blocks);
        node.assert_rest_is_free();
        node.network.config = mirrored;
        node.audit();
    });
}
