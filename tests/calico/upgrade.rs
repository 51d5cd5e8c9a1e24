//! Beside nodes of the first release, and after one.

use std::collections::BTreeSet;

use serde_json::json;

use crate::node::Plugin;
use crate::site::{Site, assert_in};

const BLOCK: &str = "10.54.0.8/29";

#[test]
#[ignore = "needs root, kube-apiserver and the git history"]
fn blocks_that_were_marked_whole_gain_their_headroom_and_keep_their_leases() {
    let site = Site::with_block(BLOCK);
    site.pool(
        "scarce",
        json!({"cidr": "10.55.0.0/29", "blockSize": 29, "nodeSelector": "!all()"}),
    );
    let mut node = site.node("n1");
    node.plugin = Plugin::FirstRelease;
    let old = ["a", "b"].map(|pod| node.add(pod).ip());
    node.ask("fixed", "10.55.0.3").ok();
    let pictures = || [BLOCK, "10.55.0.0/29"].map(|block| site.picture(block));
    assert_eq!(pictures(), ["Pmmmmmmm", "mmmPmmmm"]);

    node.plugin = Plugin::Ours;
    assert_eq!(node.add("c").ip(), "10.54.0.10");
    assert_eq!(pictures(), ["Pmmmmm..", "...P...."]);
    assert_eq!(["a", "b"].map(|pod| node.add(pod).ip()), old);
    node.cli(&["check"]).ok();
    node.del("fixed");
    assert_eq!(site.node("n2").ask("moved", "10.55.0.3").ip(), "10.55.0.3");
}

#[test]
#[ignore = "needs root, kube-apiserver and the git history"]
fn a_node_of_the_first_release_never_leases_what_another_has_borrowed() {
    let site = Site::with_pool(BLOCK, 29);
    site.calico_block("n1", BLOCK, "c.......");
    let (mut old, new) = (site.node("n1"), site.node("n2"));
    old.plugin = Plugin::FirstRelease;
    let mut addresses = BTreeSet::from(["x", "y"].map(|pod| new.add(pod).ip()));
    for pod in ["a", "b", "c", "d"] {
        assert!(addresses.insert(old.add(pod).ip()));
    }
    old.add("e").refused(100);
    assert_eq!(site.picture(BLOCK), "caaPmmmm");
    new.add("z").refused(100);
    new.del("x");
    assert_in(&new.add("z"), "10.54.0.9/32");
    new.cli(&["check"]).ok();
}
