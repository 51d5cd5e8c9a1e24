//! The files that each release left on a node open whole, with its pods still running.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::host::{Holder, on_private_host};
use crate::node::{MODES, Mode, Node};
use crate::pods::{IN_A_POD, command_under, ip};
use crate::support::fixture::{Fixture, RELEASES};
use crate::support::{EXE, Netns, Network, Reply};

const PODS: [&str; 4] = ["mounted", "unmounted", "dead", "bare"];

/// The node as it was when it was recorded. Its namespaces are made again, so the leases get their
/// new inodes.
fn recorded(release: &str, mode: Mode, pods: &[&str]) -> Node {
    let mut node = Node::small(mode).with("nodeName", json!("node-1"));
    let mut fixture = Fixture::of(release, &format!("{mode:?}").to_lowercase()).in_this_boot();
    fs::create_dir_all("/run/netns").unwrap();
    for &pod in pods {
        let added = fixture.result(pod);
        if let Some(path) = fixture.lease_word(pod, "netns") {
            let netns = Netns::new(path.clone().into());
            if let Some(nsid) = fixture.lease_word(pod, "nsid") {
                let (host, id) = nsid.split_once(':').unwrap();
                ip(&format!("netns set {pod} {id}"));
                fixture.replace(
                    &format!("nsid={host}:"),
                    &format!("nsid={}:", hosts_cookie()),
                );
            }
            if let Some(mount) = fixture.lease_word(pod, "mnt") {
                fixture.replace(
                    &format!(" mnt={mount} "),
                    &format!(" mnt={} ", root_mount()),
                );
            }
            netns.configure(&added.addresses());
            let inode = fixture.lease_word(pod, "inode").unwrap();
            fixture.replace(
                &format!("{path} inode={inode}"),
                &format!("{path} inode={}", netns.path.metadata().unwrap().ino()),
            );
            node.netns.insert(pod.into(), netns);
        }
        node.admit(pod, added);
    }
    fixture.copy_to(&node.network);
    node
}

/// The ID of the mount at `/`, by which a stored lease may name this mount namespace.
fn root_mount() -> String {
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    let root = mounts
        .lines()
        .rfind(|line| line.split(' ').nth(4) == Some("/"));
    root.unwrap().split(' ').next().unwrap().to_owned()
}

/// The number by which a lease names this host's netns.
fn hosts_cookie() -> String {
    let network = Network::new(json!({"pools": "10.31.0.0/29"}));
    let netns = network.netns("probe");
    network.call("ADD", "probe").netns(&netns).run().ok();
    let block = fs::read_to_string(&network.block_files()[0]).unwrap();
    let (_, nsid) = block.split_once("nsid=").unwrap();
    nsid.split(':').next().unwrap().to_owned()
}

/// These fields of each object in a list, joined by spaces.
fn rows(list: &Value, fields: &[&str]) -> Vec<String> {
    let row = |item: &Value| {
        let words = fields
            .iter()
            .map(|field| item[field].as_str().unwrap_or("-"));
        Vec::from_iter(words).join(" ")
    };
    list.as_array().unwrap().iter().map(row).collect()
}

#[test]
#[ignore = "needs root"]
fn every_lease_is_shown_repeated_and_freed_by_its_del() {
    on_private_host(|| {
        for release in RELEASES {
            for mode in MODES {
                let mut node = recorded(release, mode, &PODS);
                let before = node.files();
                node.network.cli(&["check"]).ok();
                let fields = [
                    "address",
                    "containerId",
                    "ifname",
                    "podNamespace",
                    "podName",
                ];
                let mut wanted = Vec::new();
                for family in 0..2 {
                    for pod in PODS {
                        let address = node.pods[pod].ips()[family];
                        wanted.push(format!("{address} {pod} eth0 shop {pod}"));
                    }
                }
                assert_eq!(rows(&node.network.show()["leases"], &fields), wanted);
                assert!(node.files() == before, "{release} {mode:?}");

                let again = node.network.call("ADD", "mounted");
                let again = again.netns(&node.netns["mounted"]).run();
                assert_eq!(again.ok().json(), node.pods["mounted"].json());
                assert_eq!(again.stderr, "", "{release} {mode:?}");
                node.stop("bare");
                node.audit();
                if mode == Mode::Mirrored {
                    node.assert_mirrored();
                }
            }
        }
    });
}

#[test]
#[ignore = "needs root"]
fn leases_stay_live_and_keep_their_proof() {
    on_private_host(|| {
        for release in RELEASES {
            for mode in MODES {
                let mut node = recorded(release, mode, &PODS);
                let inside = Holder::inside(&node.netns["unmounted"]);
                node.netns["unmounted"].unmount();
                node.lose("dead");

                // From a pod, only a netns ID can show that a lease is dead.
                if release == "359db8f" {
                    let freed = command_under(&IN_A_POD, &node.network, "gc")["freed"].take();
                    assert_eq!(freed, json!([]));
                }
                let freed = command_under(&[], &node.network, "gc")["freed"].take();
                assert_eq!(freed.as_array().unwrap().len(), 2, "{release}: {freed}");
                node.audit();
                drop(inside);
                node.lose("unmounted");
                node.audit();
            }
        }
    });
}

#[test]
#[ignore = "needs root"]
fn leases_that_were_kept_after_persistent_was_turned_on_stay_through_a_reboot() {
    on_private_host(|| {
        for release in RELEASES {
            let mut node = recorded(release, Mode::Persistent, &["before", "after"]);
            let machines = node.pods.clone();
            node.reboot();
            node.pods = machines;
            node.audit();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn the_saved_configuration_finds_the_network_and_the_history_goes_on() {
    on_private_host(|| {
        for mode in MODES {
            let mut node = recorded("ee149ba", mode, &PODS);
            let mut show = Command::new(EXE);
            show.args(["show", "--output", "json", "--data-dir"]);
            let found = Reply::of(show.arg(node.network.data_dir())).ok().json();
            let pools = &found["networks"][0]["pools"];
            assert_eq!(rows(pools, &["cidr"]), ["10.30.0.0/29", "fd30::/125"]);
            assert_eq!(*pools, node.network.show()["pools"]);

            node.add("next");
            let asked = ["show", "--ip", "10.30.0.6", "--history", "--output", "json"];
            let shown = node.network.cli(&asked).ok().json();
            let holders = &shown["networks"][0]["history"]["holders"];
            assert_eq!(
                rows(holders, &["containerId", "podName", "endedBy"]),
                ["deleted deleted DEL", "next - -"]
            );
        }
    });
}
