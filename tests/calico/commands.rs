//! The operator's commands on this ledger.

use serde_json::json;

use crate::site::{API, Site, assert_says};

#[test]
#[ignore = "needs root and kube-apiserver"]
fn show_has_calicos_pools_and_the_nodes_leases() {
    let site = Site::with_pool("10.64.0.0/24", 29);
    site.calico_block("n1", "10.64.0.8/29", "ccc.....");
    let node = site.node("n1");
    node.add("a").ok();
    let shown = node
        .cli(&["show", "--blocks", "--leases", "--output", "json"])
        .ok()
        .json();
    let network = &shown["networks"][0];
    assert_eq!(
        (&network["pools"][0]["cidr"], &network["pools"][0]["used"]),
        (&json!("10.64.0.0/24"), &json!(1))
    );
    assert_eq!(network["leases"][0]["address"], "10.64.0.11");
    // The addresses of calico-ipam's pods are not this node's to lease.
    assert_eq!(
        (&network["blocks"][0]["used"], &network["blocks"][0]["free"]),
        (&json!(1), &json!(4))
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn check_finds_a_lost_affinity_and_gc_mends_it() {
    let site = Site::with_pool("10.64.0.0/29", 29);
    let node = site.node("n1");
    node.add("a").ok();
    node.cli(&["check"]).ok();
    site.delete(&format!("{API}/blockaffinities"));
    let check = node.cli(&["check"]);
    assert_eq!(check.status, Some(1), "{check:#?}");
    assert_says(&check.stdout, "BlockAffinity");
    node.cli(&["gc"]).ok();
    node.cli(&["check"]).ok();
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn check_finds_a_lease_whose_address_calico_gave_away() {
    let site = Site::with_pool("10.64.0.0/29", 29);
    let node = site.node("n1");
    node.add("a").ok();
    node.add("b").ok();
    site.reassign("10.64.0.0/29", 2, Some(json!({"handle_id": "theirs"})));
    let check = node.cli(&["check"]);
    assert_eq!(check.status, Some(1), "{check:#?}");
    assert_says(&check.stdout, "10.64.0.2");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn gc_nodes_frees_a_deleted_nodes_blocks_after_the_grace() {
    let site = Site::with_pool("10.64.0.0/24", 29);
    let [stays, returns, goes] = ["n1", "n2", "n3"].map(|name| site.node(name));
    site.calico_block("n3", "10.64.0.32/29", "c.......");
    stays.ask("a", "10.64.0.8").ok();
    returns.ask("a", "10.64.0.16").ok();
    goes.ask("a", "10.64.0.24").ok();
    goes.ask("b", "10.64.0.33").ok();
    site.delete("/api/v1/nodes/n2");
    site.delete("/api/v1/nodes/n3");

    let before = site.all("ipamblocks");
    assert_says(
        &stays.cli(&["gc", "--nodes", "--dry-run"]).ok().stdout,
        "10.64.0.24/29",
    );
    assert_eq!(site.all("ipamblocks"), before);
    stays.cli(&["gc", "--nodes"]).ok();
    stays.cli(&["gc", "--nodes"]).ok();
    assert_eq!(site.blocks(None).len(), 4);

    site.node("n2");
    stays.cli(&["gc", "--nodes", "--grace", "0s"]).ok();
    assert_eq!(
        site.blocks(None),
        ["10.64.0.16/29", "10.64.0.32/29", "10.64.0.8/29"]
    );
    assert_eq!(site.picture("10.64.0.16/29"), "Pmmmmmmm");
    assert_eq!(site.picture("10.64.0.32/29"), "c.......");
    assert_eq!(site.all("blockaffinities").len(), 3);
    stays.cli(&["check"]).ok();
}
