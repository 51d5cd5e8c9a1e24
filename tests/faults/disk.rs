//! Full and read-only disks.

use std::fs::{self, File};
use std::io;

use serde_json::json;

use crate::host::{mount, on_private_host};
use crate::node::{MODES, Node};
use crate::support::Network;

/// Uses up every byte and every inode.
fn fill_disk(node: &Node) {
    let ballast = node.network.data_dir().join("ballast");
    fs::create_dir(&ballast).unwrap();
    let mut file = File::create(ballast.join("bytes")).unwrap();
    let full = io::copy(&mut io::repeat(1), &mut file).unwrap_err();
    assert_eq!(full.kind(), io::ErrorKind::StorageFull);
    let refused = (0..).find_map(|n| File::create(ballast.join(n.to_string())).err());
    assert_eq!(refused.unwrap().kind(), io::ErrorKind::StorageFull);
}

fn on_small_disks(test: impl Fn(&mut Node)) {
    on_private_host(|| {
        for mode in MODES {
            println!("{mode:?}");
            let mut node = Node::small(mode);
            let tmpfs = ["-t", "tmpfs", "-o", "size=256k,nr_inodes=64", "tmpfs"];
            mount(tmpfs, node.network.data_dir());
            test(&mut node);
        }
    });
}

fn free_disk(node: &Node) {
    fs::remove_dir_all(node.network.data_dir().join("ballast")).unwrap();
}

#[test]
#[ignore = "needs root"]
fn del_and_gc_work_on_a_full_disk() {
    on_small_disks(|node| {
        ["a", "b", "c", "d"].iter().for_each(|id| node.add(id));
        fill_disk(node);
        node.stop("a");
        node.stop("c");
        node.network.gc(&["b"]).ok();
        node.lose("d");
        assert_eq!(node.network.show()["leases"].as_array().unwrap().len(), 2);
        free_disk(node);
        node.audit();
    });
}

#[test]
#[ignore = "needs root"]
fn del_for_a_network_with_no_state_works_on_a_full_disk() {
    on_small_disks(|node| {
        fill_disk(node);
        assert!(node.network.add("a").refused(5).contains("No space left"));
        node.network.del("a").ok();
        free_disk(node);
        node.audit();
    });
}

#[test]
#[ignore = "needs root"]
fn add_on_a_full_disk_says_so_and_keeps_nothing() {
    on_small_disks(|node| {
        node.add("a");
        fill_disk(node);
        let refusal = node.fill_by(|call| call).refused(5);
        assert!(refusal.contains("No space left"), "{refusal}");
        free_disk(node);
        node.audit();
    });
}

#[test]
#[ignore = "needs root"]
fn del_on_a_read_only_disk_says_that_it_could_not_free() {
    on_small_disks(|node| {
        node.add("a");
        mount(["-o", "remount,ro"], node.network.data_dir());
        assert!(node.network.del("a").refused(5).contains("Read-only"));
        mount(["-o", "remount,rw"], node.network.data_dir());
        node.audit();
    });
}

#[test]
#[ignore = "needs strace"]
fn a_block_that_cannot_be_read_fails_only_the_dels_that_it_may_concern() {
    for pools in ["10.20.8.0/24", "10.20.8.0/24,fd20:8::/64"] {
        let sizes = json!({"pools": pools, "blockSize": 29, "blockSizeIPv6": 122});
        let network = Network::unsurveyed(sizes);
        (0..7).for_each(|n| _ = network.add(&format!("c{n}")).ok());
        let second = network.block_files()[1].display().to_string();
        let failing = [
            "strace",
            "-o/dev/null",
            "-einject=read:error=EIO",
            "-P",
            &second,
        ];
        let del = |id| network.call("DEL", id).wrapper(failing).run();
        del("c0").ok();
        del("c0").ok();
        assert!(del("c6").refused(5).contains("10.20.8.8_29"));

        let gc = network
            .call("GC", "")
            .key("cni.dev/valid-attachments", json!([]));
        gc.wrapper(failing).run().refused(5);
        let leases = network.show()["leases"].take();
        assert_eq!(leases.as_array().unwrap().len(), 1, "{leases}");
    }
}
