//! Addresses that Calico has down for one pod each: borrowed ones, and requested ones.

use std::fs;

use serde_json::json;

use crate::node::{Node, pod_args};
use crate::site::{Site, assert_in, assert_says};
use crate::support::Reply;

const BLOCK: &str = "10.57.0.0/29";

/// A pool of one block, which is n1's, and the node n2.
fn borrower() -> (Site<'static>, Node) {
    let site = Site::with_pool(BLOCK, 29);
    site.calico_block("n1", BLOCK, "cc......");
    let node = site.node("n2");
    (site, node)
}

/// A new sandbox of `pod` asks for `address`.
fn restart(node: &Node, pod: &str, address: &str) -> Reply {
    let args = format!("{};IP={address}", pod_args("default", pod));
    node.call("ADD", "new-sandbox").args(&args).run()
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_borrowed_address_is_recorded_as_calico_ipams_and_freed_at_its_del() {
    let (site, node) = borrower();
    assert_eq!(node.add("Web").ip(), "10.57.0.2");
    let holder = site.holder(BLOCK, 2);
    assert_eq!(holder["handle_id"], "k8s-pod-network.Web");
    let fields = ["node", "namespace", "pod"].map(|key| &holder["secondary"][key]);
    assert_eq!(fields, ["n2", "default", "Web"]);
    let handle = site.get(&site.path("ipamhandles/k8s-pod-network.web"));
    assert_eq!(handle["spec"]["handleID"], "k8s-pod-network.Web");
    assert_eq!(handle["spec"]["block"], json!({BLOCK: 1}));
    assert_eq!(site.blocks(Some("n1")), [BLOCK]);
    assert_eq!(site.all("blockaffinities").len(), 1);

    let shown = node.shown(&[]);
    assert_eq!(shown["leases"][0]["state"], "leased");
    let blocks = shown["blocks"].as_array().unwrap().iter();
    let blocks = Vec::from_iter(blocks.map(|it| json!([it["node"], it["state"], it["used"]])));
    assert_eq!(
        blocks,
        [json!(["n2", "borrowed", 1]), json!(["n1", "claimed", null])]
    );
    assert_eq!(shown["pools"][0]["blocks"], 1);
    node.cli(&["check"]).ok();
    site.node("n1").cli(&["check"]).ok();
    assert_eq!(node.add("Web").ip(), "10.57.0.2");

    node.del("Web");
    assert_eq!(site.picture(BLOCK), "cc......");
    assert_eq!(site.all("ipamhandles").len(), 2);
    assert!(node.network.block_files().is_empty());
    // It goes to the back of Calico's queue.
    assert_eq!(node.add("next").ip(), "10.57.0.3");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_borrowed_address_whose_del_was_lost_heals() {
    let (site, node) = borrower();
    let netns = ["a", "b"].map(|pod| node.network.netns(pod));
    for (pod, netns) in ["a", "b"].iter().zip(&netns) {
        netns.configure(&node.call("ADD", pod).netns(netns).run().addresses());
    }
    let [ends, _stays] = netns;
    drop(ends);
    assert_says(&node.cli(&["check"]).stdout, "10.57.0.2");
    node.cli(&["gc"]).ok();
    assert_eq!(site.picture(BLOCK), "cc.a....");
    assert_eq!(site.all("ipamhandles").len(), 3);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn release_and_the_gc_verb_free_an_allocation_too() {
    let (site, node) = borrower();
    ["a", "b", "c"]
        .iter()
        .for_each(|pod| _ = node.add(pod).ok());
    node.cli(&["release", "--force", "--ip", "10.57.0.2"]).ok();
    assert_eq!(site.picture(BLOCK), "cc.aa...");
    let valid = json!([{"containerID": "c", "ifname": "eth0"}]);
    let gc = node.call("GC", "").key("cniVersion", json!("1.1.0"));
    gc.key("cni.dev/valid-attachments", valid).run().ok();
    assert_eq!(site.picture(BLOCK), "cc..a...");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_del_that_cannot_reach_the_api_succeeds_and_gc_finishes_it() {
    let (site, node) = borrower();
    node.add("a").ok();
    let cut_off = json!({"kubeconfig": node.network.config["kubernetes"]["kubeconfig"], "k8s_api_root": "https://127.0.0.1:1"});
    let del = node.call("DEL", "a").key("kubernetes", cut_off).run();
    assert_says(&del.ok().stderr, "is left there");
    assert_eq!(site.picture(BLOCK), "cca.....");
    assert_says(
        &node.cli(&["check"]).stdout,
        "Calico still has it allocated",
    );
    node.cli(&["gc"]).ok();
    assert_eq!(site.picture(BLOCK), "cc......");
    node.cli(&["check"]).ok();
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn an_allocation_that_is_released_under_its_pod_comes_back() {
    let (site, node) = borrower();
    site.pod("n2", "a", &node.add("a").ips());
    site.reassign(BLOCK, 2, None);
    assert_says(&node.cli(&["check"]).stdout, "10.57.0.2");
    node.cli(&["gc"]).ok();
    assert_eq!(site.holder(BLOCK, 2)["secondary"]["pod"], "a");
    node.cli(&["check"]).ok();
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn lost_state_keeps_the_borrowed_addresses_in_use_and_frees_the_others() {
    let (site, node) = borrower();
    let netns = node.network.netns("a");
    netns.configure(&node.call("ADD", "a").netns(&netns).run().addresses());
    node.add("ended").ok();
    fs::remove_dir_all(node.network.data_dir()).unwrap();
    assert_eq!(node.add("b").ip(), "10.57.0.4");
    assert_eq!(site.picture(BLOCK), "cca.a...");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn hand_back_leaves_an_allocation_as_calico_ipams_own() {
    let (site, node) = borrower();
    node.add("a").ok();
    assert_says(&node.cli(&["hand-back"]).ok().stdout, "default/a");
    assert_eq!(site.picture(BLOCK), "ccc.....");
    let fields = site.holder(BLOCK, 2)["secondary"].take();
    let keys = Vec::from_iter(fields.as_object().unwrap().keys());
    assert_eq!(keys, ["namespace", "node", "pod", "timestamp"]);
    assert!(node.network.block_files().is_empty());
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_del_frees_only_its_own_interfaces_address() {
    let (site, node) = borrower();
    node.add("a").ok();
    node.call("ADD", "a").ifname("net1").run().ok();
    node.del("a");
    assert_eq!(site.picture(BLOCK), "cc.a....");
    let handle = site.get(&site.path("ipamhandles/k8s-pod-network.a"));
    assert_eq!(handle["spec"]["block"], json!({BLOCK: 1}));
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_container_whose_id_can_name_no_handle_is_served_and_freed() {
    let (site, node) = borrower();
    node.add("not_a_name").ok();
    assert_eq!(site.picture(BLOCK), "cca.....");
    node.del("not_a_name");
    assert_eq!(site.picture(BLOCK), "cc......");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn an_add_that_fails_in_one_family_keeps_nothing_in_the_other() {
    let (site, mut node) = borrower();
    site.pool("six", json!({"cidr": "fd57::/127", "blockSize": 127}));
    site.calico_block("n1", "fd57::/127", "cc");
    node.set("assign_ipv6", json!("true"));
    node.add("a").refused(100);
    assert_eq!(site.picture(BLOCK), "cc......");
    assert_eq!(site.all("ipamhandles").len(), 2);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_pod_that_calico_ipam_served_gets_its_address_again_with_or_without_a_del() {
    for has_del in [true, false] {
        let site = Site::with_pool("10.57.0.0/16", 29);
        site.calico_block("n1", BLOCK, ".c......");
        let (node, other) = (site.node("n1"), site.node("n2"));
        restart(&other, "old-1", "10.57.0.1").refused(101);
        if has_del {
            node.del("old-1");
        }
        assert_eq!(restart(&node, "old-1", "10.57.0.1").ip(), "10.57.0.1");
        let handles = site.all("ipamhandles");
        let handles = Vec::from_iter(handles.iter().map(|it| &it["spec"]["handleID"]));
        assert_eq!(handles, ["k8s-pod-network.new-sandbox"]);
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn an_earlier_sandbox_that_still_has_the_address_keeps_it() {
    let site = Site::with_pool("10.57.8.0/29", 29);
    site.calico_block("n1", "10.57.8.0/29", ".c......");
    let node = site.node("n1");
    let netns = node.network.netns("old");
    netns.configure(&["10.57.8.1/32".to_owned()]);
    restart(&node, "old-1", "10.57.8.1").refused(101);
    assert_eq!(site.picture("10.57.8.0/29"), ".c......");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_marked_address_is_given_on_its_node_and_elsewhere_once_it_is_reserved() {
    let site = Site::with_block(BLOCK);
    let (owner, other) = (site.node("n1"), site.node("n2"));
    owner.add("a").ok();
    owner.del("a");
    // The pin is never on a requested address, which Calico's main plugin may release.
    owner.ask("b", "10.57.0.1").ok();
    assert_eq!(site.picture(BLOCK), ".aPmmm..");
    assert_says(&other.ask("c", "10.57.0.4").refused(101), "IPReservation");
    site.put(
        "IPReservation",
        "fixed",
        json!({"reservedCIDRs": ["10.57.0.4/32"]}),
    );
    owner.cli(&["gc"]).ok();
    assert_eq!(other.ask("c", "10.57.0.4").ip(), "10.57.0.4");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_new_node_is_served_from_the_headroom_when_every_block_is_claimed() {
    let site = Site::with_pool("10.57.0.0/25", 29);
    crate::parity::claim_every_block(&site, 16);
    assert_in(&site.node("new").add("a"), "10.57.0.0/25");
    assert!(site.blocks(Some("new")).is_empty());
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn an_abandoned_block_goes_to_a_node_that_may_not_borrow() {
    let site = Site::with_pool(BLOCK, 29);
    site.calico_block("n1", BLOCK, "........");
    site.limits(true, 0);
    site.node("n2").add("a").ok();
    assert_eq!(site.blocks(Some("n2")), [BLOCK]);
    assert_eq!(site.all("blockaffinities").len(), 1);
}
