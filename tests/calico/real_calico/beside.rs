//! calico-ipam, calicoctl and kube-controllers, on the same records as the plugin.

use std::collections::BTreeSet;

use serde_json::json;

use super::theirs;
use crate::cluster::eventually;
use crate::pools::check_selectors;
use crate::site::{Site, assert_says};
use crate::support::{Reply, Running};

const BLOCK: &str = "10.66.0.0/29";

#[test]
#[ignore = "needs root, kube-apiserver and CALICO_BIN"]
fn calico_ipam_agrees_with_the_table_of_selectors() {
    check_selectors(|node| theirs(node, "ADD", "a").run());
}

#[test]
#[ignore = "needs root, kube-apiserver and CALICO_BIN"]
fn both_plugins_race_for_one_pool_with_no_duplicate() {
    // More pods than addresses, so that calico-ipam tries to borrow. Both plugins run on n2.
    let site = Site::with_pool("10.66.0.0/26", 30);
    let [n1, n2, n3] = ["n1", "n2", "n3"].map(|name| site.node(name));
    let mut replies: [Vec<Reply>; 2] = Default::default();
    for round in 0..6 {
        let mut calls = Vec::new();
        for pod in (0..3).map(|pod| format!("p{round}-{pod}")) {
            calls.extend([&n1, &n2].map(|node| (0, node.call("ADD", &pod).hold())));
            let call = |(node, name)| (1, theirs(node, "ADD", &format!("{pod}-{name}")).hold());
            calls.extend([(&n2, "n2"), (&n3, "n3")].map(call));
        }
        calls.iter_mut().map(|(_, call)| call).for_each(Running::go);
        calls
            .into_iter()
            .for_each(|(plugin, call)| replies[plugin].push(call.wait()));
    }
    let mut addresses = BTreeSet::new();
    for replies in &replies {
        let served: Vec<&Reply> = replies.iter().filter(|reply| reply.success()).collect();
        assert!(served.len() >= 15, "{replies:#?}");
        served
            .iter()
            .for_each(|reply| assert!(addresses.insert(reply.ip()), "twice: {reply:?}"));
    }
    let blocks = site.blocks(None);
    assert_eq!(blocks.len(), 16);
    blocks.iter().for_each(|block| drop(site.block(block)));
}

#[test]
#[ignore = "needs root, kube-apiserver and CALICO_BIN"]
fn a_node_switches_both_ways_and_calicoctl_stays_content() {
    let site = Site::with_pool("10.66.0.0/16", 29);
    site.initialise_calico();
    let node = site.node("n1");
    let mut addresses = BTreeSet::new();
    let mut started = |pod: &str, reply: Reply| {
        assert!(addresses.insert(reply.ip()), "twice: {reply:?}");
        site.pod("n1", pod, &reply.ips());
    };
    for pod in ["a", "b"] {
        started(pod, theirs(&node, "ADD", pod).run());
    }
    for pod in ["c", "d"] {
        started(pod, node.add(pod));
    }
    let block = site.blocks(None).remove(0);
    assert_eq!(site.picture(&block), "ccPmmmmm");
    site.assert_calico_finds_no_problem();
    let shown = site.calicoctl("ipam show --show-blocks");
    assert_says(
        shown.lines().find(|line| line.contains(&block)).unwrap(),
        "8 (100%)",
    );

    node.cli(&["hand-back"]).ok();
    site.assert_calico_finds_no_problem();
    started("e", theirs(&node, "ADD", "e").run());
    theirs(&node, "DEL", "c").run().ok();
    assert_eq!(site.picture(&block), "cc.cc...");
    assert_eq!(site.all("ipamhandles").len(), 4);
    assert_eq!(site.blocks(None), [block]);
}

#[test]
#[ignore = "needs root, kube-apiserver and CALICO_BIN"]
fn calico_ipam_finds_the_affinity_of_a_node_with_the_longest_name() {
    let site = Site::with_pool("10.66.0.0/16", 29);
    let node = site.node(&vec!["n".repeat(61); 4].join("."));
    node.add("a").ok();
    node.cli(&["hand-back"]).ok();
    let affinity = site.all("blockaffinities").remove(0);
    theirs(&node, "ADD", "b").run().ok();
    assert_eq!(site.blocks(None).len(), 1);
    // Left to itself, it makes the same name.
    site.delete(&format!("{}/blockaffinities", crate::site::API));
    site.delete(&format!("{}/ipamblocks", crate::site::API));
    site.pool("pool", json!({"cidr": affinity["spec"]["cidr"]}));
    theirs(&node, "ADD", "c").run().ok();
    assert_eq!(
        site.all("blockaffinities")[0]["metadata"]["name"],
        affinity["metadata"]["name"]
    );
}

#[test]
#[ignore = "needs root, kube-apiserver and CALICO_BIN"]
fn marks_that_calicoctl_releases_come_back() {
    let site = Site::with_pool(BLOCK, 29);
    site.initialise_calico();
    let node = site.node("n1");
    node.add("a").ok();
    site.calicoctl("ipam release --ip=10.66.0.1");
    assert_eq!(site.picture(BLOCK), "m.mmmmmm");
    node.cli(&["gc"]).ok();
    assert_eq!(site.picture(BLOCK), "mPmmmmmm");
}

#[test]
#[ignore = "needs root, kube-apiserver and CALICO_BIN"]
fn the_controller_frees_calico_ipams_leaks_and_leaves_our_blocks_alone() {
    let site = Site::with_pool("10.66.0.0/24", 29);
    site.initialise_calico();
    let (node, deleted) = (site.node("n1"), site.node("n2"));
    let leak = |pod: &str, address: &str| {
        let args =
            format!("IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME={pod};IP={address}");
        theirs(&node, "ADD", pod).args(&args).run().ok();
    };
    leak("old", "10.66.0.2");
    // No Pod object vouches for any of these.
    node.ask("a", "10.66.0.1").ok();
    node.ask("b", "10.66.0.8").ok();
    deleted.ask("c", "10.66.0.16").ok();
    site.delete("/api/v1/nodes/n2");

    let _controller = site.controller();
    eventually("the old pod's address is freed", || {
        (site.picture(BLOCK) == "mP.mmmmm").then_some(())
    });
    // By the time it frees a later leak, it has had another grace period to take ours.
    leak("older", "10.66.0.2");
    eventually("the next leak is freed", || {
        (site.picture(BLOCK) == "mP.mmmmm").then_some(())
    });
    assert_eq!(
        [site.picture("10.66.0.8/29"), site.picture("10.66.0.16/29")],
        ["Pmmmmmmm"; 2]
    );
    assert_eq!(site.all("blockaffinities").len(), 3);
    node.cli(&["gc"]).ok();
    assert_eq!(site.picture(BLOCK), "mPmmmmmm");
}
