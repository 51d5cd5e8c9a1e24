//! After the releases whose records are in `tests/fixtures`, and beside nodes of the previous one.

use std::collections::BTreeSet;

use serde_json::json;

use crate::node::{Node, Plugin};
use crate::site::{Site, assert_in};
use crate::support::fixture::Fixture;

const BLOCK: &str = "10.54.0.8/29";

/// The cluster as the release left it, and each of these nodes with the files of that fixture.
fn recorded<const N: usize>(release: &str, nodes: [(&str, &str); N]) -> (Site<'static>, [Node; N]) {
    let site = Site::fresh();
    let mut cluster = Fixture::of(release, "calico").in_this_boot();
    cluster.create_objects(|path, object| site.request("POST", path, object));
    let nodes = nodes.map(|(name, files)| {
        let node = site.node(name);
        cluster.beside(files).copy_to(&node.network);
        node
    });
    (site, nodes)
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn marks_and_allocations_keep_their_leases_and_go_with_their_dels() {
    let (site, [n1, n2]) = recorded("ee149ba", [("n1", "calico"), ("n2", "calico-borrower")]);
    let pictures = || [BLOCK, "10.55.0.0/29"].map(|block| site.picture(block));
    assert_eq!(pictures(), ["Pmmmmm.a", "...a...."]);
    for node in [&n1, &n2] {
        node.cli(&["check"]).ok();
        node.cli(&["gc"]).ok();
    }
    // The borrower took some of the headroom, which an idle mark has made up for.
    assert_eq!(pictures(), ["Pmmmm..a", "...a...."]);
    assert_eq!(site.all("blockaffinities").len(), 2);
    assert_eq!(
        ["a", "b", "fixed", "c"].map(|pod| n1.add(pod).ip()),
        ["10.54.0.8", "10.54.0.9", "10.55.0.3", "10.54.0.10"]
    );
    assert_eq!(n2.add("borrower").ip(), "10.54.0.15");
    assert!(!n2.ask("rival", "10.55.0.3").success());

    n2.del("borrower");
    n1.del("fixed");
    assert_eq!(site.picture(BLOCK), "Pmmmm...");
    assert_eq!(json!(site.all("ipamhandles")), json!([]));
    assert_eq!(n2.ask("moved", "10.55.0.3").ip(), "10.55.0.3");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn blocks_that_were_marked_whole_gain_their_headroom_and_keep_their_leases() {
    let (site, [node]) = recorded("359db8f", [("n1", "calico")]);
    let old = ["10.54.0.8", "10.54.0.9"];
    let pictures = || [BLOCK, "10.55.0.0/29"].map(|block| site.picture(block));
    assert_eq!(pictures(), ["Pmmmmmmm", "mmmPmmmm"]);

    assert_eq!(node.add("c").ip(), "10.54.0.10");
    assert_eq!(pictures(), ["Pmmmmm..", "...P...."]);
    assert_eq!(["a", "b"].map(|pod| node.add(pod).ip()), old);
    node.cli(&["check"]).ok();
    node.del("fixed");
    assert_eq!(site.node("n2").ask("moved", "10.55.0.3").ip(), "10.55.0.3");
}

#[test]
#[ignore = "needs root, kube-apiserver and the git history"]
fn a_node_of_the_previous_release_never_leases_what_another_has_borrowed() {
    let site = Site::with_pool(BLOCK, 29);
    site.calico_block("n1", BLOCK, "c.......");
    let (mut old, new) = (site.node("n1"), site.node("n2"));
    old.plugin = Plugin::PreviousRelease;
    let mut addresses = BTreeSet::from(["x", "y"].map(|pod| new.add(pod).ip()));
    for pod in ["a", "b", "c", "d", "e"] {
        assert!(addresses.insert(old.add(pod).ip()));
    }
    old.add("f").refused(100);
    assert_eq!(site.picture(BLOCK), "caaaaaaa");
    new.add("z").refused(100);
    new.del("x");
    assert_in(&new.add("z"), "10.54.0.9/32");
    new.cli(&["check"]).ok();
}
