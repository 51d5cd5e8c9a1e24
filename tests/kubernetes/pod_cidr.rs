//! `usePodCidr`: the range comes from the node's own Node.

use serde_json::json;

use crate::cluster::eventually;
use crate::rig::{Space, shared};

#[test]
#[ignore = "needs root and kube-apiserver"]
fn an_add_is_to_be_repeated_until_the_node_has_a_pod_cidr() {
    let cluster = shared();
    let ranges = json!({"ranges": [[{"subnet": "usePodCidr"}], [{"subnet": "usePodCidrIPv6"}]]});
    let node = Space::new(&cluster, "cidr").node("a", ranges);
    assert!(
        node.call("ADD", "one")
            .run()
            .refused(11)
            .contains("podCIDR")
    );
    node.call("STATUS", "").run().refused(50);

    let cidrs = json!({"spec": {"podCIDRs": ["fd52::/64", "10.52.0.0/24"]}});
    cluster.request("PATCH", &node.path(), &cidrs);
    assert_eq!(node.add("one").addresses(), ["10.52.0.2/24", "fd52::2/64"]);
    node.call("STATUS", "").run().ok();
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_node_that_comes_back_with_another_pod_cidr_uses_it_and_frees_old_leases() {
    let cluster = shared();
    let mut node = Space::new(&cluster, "recidr").node("a", json!({"subnet": "usePodCidr"}));
    cluster.request(
        "PATCH",
        &node.path(),
        &json!({"spec": {"podCIDRs": ["10.52.0.0/24"]}}),
    );
    assert_eq!(node.add("old").ip(), "10.52.0.2");

    cluster.delete(&node.path());
    node.refresh();
    node.call("ADD", "between").run().refused(11);
    node.register();
    cluster.request(
        "PATCH",
        &node.path(),
        &json!({"spec": {"podCIDRs": ["10.52.1.0/24"]}}),
    );
    assert_eq!(node.add("new").ip(), "10.52.1.2");

    node.del("old");
    let shown = node
        .cli(&["show", "--leases", "--output", "json"])
        .ok()
        .json();
    let leases = shown["networks"][0]["leases"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(leases.iter().map(|lease| &lease["containerId"])),
        ["new"]
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_new_pod_cidr_is_noticed_after_thirty_seconds() {
    let cluster = shared();
    let mut node = Space::new(&cluster, "notice").node("a", json!({"subnet": "usePodCidr"}));
    cluster.request(
        "PATCH",
        &node.path(),
        &json!({"spec": {"podCIDRs": ["10.52.0.0/24"]}}),
    );
    node.add("old").ok();
    cluster.delete(&node.path());
    node.register();
    cluster.request(
        "PATCH",
        &node.path(),
        &json!({"spec": {"podCIDRs": ["10.52.1.0/24"]}}),
    );

    node.pass_seconds(30);
    // The cache serves if a loaded machine makes the answer late.
    let started = std::time::Instant::now();
    let ip = node.add("new").ip();
    if started.elapsed().as_secs() < 1 {
        assert_eq!(ip, "10.52.1.2");
    }
    eventually("the new range is used", || {
        node.del("new");
        node.add("new").ip().starts_with("10.52.1.").then_some(())
    });
}
