//! An API server that is stopped, or accepts connections and never answers.

use std::fs::File;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::cluster::{Cluster, eventually};
use crate::rig::{Node, Space, alone, shared};

/// Ends when dropped, so that a failing test leaves the others their API server.
pub struct Outage<'a>(&'a Cluster);

impl Outage<'_> {
    pub fn begin<'a>(cluster: &'a Cluster, how: &str) -> Outage<'a> {
        cluster.run(&["api", how]);
        Outage(cluster)
    }
}

impl Drop for Outage<'_> {
    fn drop(&mut self) {
        self.0.run(&["api", "start"]);
    }
}

/// Whether a call holds the lock that goes with talking to the API server.
pub fn is_asking_the_cluster(node: &Node) -> bool {
    let path = node.network.state_dir().join("nodes/.cluster-lock");
    File::open(path).unwrap().try_lock().is_err()
}

fn only_what_needs_an_answer_fails(how: &str) {
    let cluster = alone();
    let space = Space::new(&cluster, how);
    let mut node = space.node("a", json!({"pools": "10.50.0.0/16", "blockSize": 29}));
    for (pod, ip) in [("one", "IP=10.50.1.0"), ("spare", "IP=10.50.2.0")] {
        node.call("ADD", pod).args(ip).run().ok();
    }
    let tight = space.node("b", json!({"pools": "10.51.0.0/22"}));
    tight.add("only").ok();
    let outage = Outage::begin(&cluster, how);
    tight.del("only");
    tight.add("next").ok();
    node.pass_seconds(31);
    assert_eq!(node.add("two").ip(), "10.50.1.1");
    node.del("spare");

    let started = Instant::now();
    let mut claiming = node.call("ADD", "far").args("IP=10.50.3.0").spawn();
    eventually("the claim is under way or has failed", || {
        (is_asking_the_cluster(&node) || claiming.child.try_wait().unwrap().is_some()).then_some(())
    });
    assert_eq!(node.call("ADD", "three").run().ip(), "10.50.1.2");
    node.del("two");
    if how == "freeze" {
        assert!(
            claiming.child.try_wait().unwrap().is_none(),
            "the others waited for the claim"
        );
    }
    assert!(claiming.wait().refused(11).contains("API server"));
    // Well within the two minutes that kubelet gives a sandbox.
    assert!(started.elapsed() < Duration::from_secs(60));

    drop(outage);
    node.pass_seconds(31);
    node.cli(&["gc"]).ok();
    tight.del("next");
    assert_eq!(space.only_claim()["spec"]["cidr"], "10.50.1.0/29");
    assert_eq!(
        node.call("ADD", "far").args("IP=10.50.3.0").run().ip(),
        "10.50.3.0"
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn with_the_api_server_stopped_only_an_add_that_needs_a_claim_fails() {
    only_what_needs_an_answer_fails("stop");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn with_the_api_server_hanging_only_an_add_that_needs_a_claim_waits() {
    only_what_needs_an_answer_fails("freeze");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn the_cache_serves_neither_after_an_hour_nor_after_a_reboot() {
    let cluster = alone();
    let space = Space::new(&cluster, "aged");
    let mut ranged = space.node("a", json!({"subnet": "usePodCidr"}));
    cluster.request(
        "PATCH",
        &ranged.path(),
        &json!({"spec": {"podCIDRs": ["10.52.0.0/24"]}}),
    );
    let mut pooled = space.node("b", json!({"pools": "10.50.0.0/16"}));
    let rebooted = space.node("c", json!({"pools": "10.50.0.0/16"}));
    for node in [&ranged, &pooled, &rebooted] {
        node.add("one").ok();
    }

    let _outage = Outage::begin(&cluster, "stop");
    for node in [&mut ranged, &mut pooled] {
        node.pass_seconds(3000);
        node.call("ADD", "two").run().ok();
        node.pass_seconds(601);
    }
    rebooted.reboot();
    for node in [&ranged, &pooled, &rebooted] {
        node.call("ADD", "three").run().refused(11);
        node.del("one");
    }
}

#[test]
#[ignore = "needs root, kube-apiserver and strace"]
fn a_refresh_that_is_cut_short_keeps_the_blocks_that_the_node_holds() {
    let cluster = shared();
    let space = Space::new(&cluster, "slow");
    let mut node = space.node("a", json!({"pools": "10.50.0.0/26", "blockSize": 26}));
    node.add("one").ok();
    // With a new address the claim has to be confirmed, which takes three more requests.
    let moved = json!({"status": {"addresses": [{"type": "InternalIP", "address": "10.99.0.51"}]}});
    cluster.request("PATCH", &format!("{}/status", node.path()), &moved);
    node.pass_seconds(31);
    // The cache is first written once the claims have been listed. From there on, time runs out.
    let reply = node
        .tampered_add("two", "renameat", "delay_exit=1200ms:when=1")
        .run();
    assert_eq!(reply.ip(), "10.50.0.3");
    assert!(
        reply.stderr.contains("going by what was last learnt"),
        "{reply:#?}"
    );
    assert_eq!(space.only_claim()["spec"]["confirmations"], 0);
    node.cli(&["gc"]).ok();
    assert_eq!(
        space.only_claim()["spec"]["addresses"],
        json!(["10.99.0.51"])
    );
}
