//! Calico, its tools and crashes all change the records under us.

use std::fs;

use serde_json::json;

use crate::site::{API, Site, assert_in, assert_says};

const BLOCK: &str = "10.62.0.0/29";
const AFFINITY: &str = "n1-10-62-0-0-29";

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_refresh_puts_back_marks_the_pin_and_the_affinity() {
    let site = Site::with_pool(BLOCK, 29);
    let (node, path) = (site.node("n1"), format!("{API}/blockaffinities/{AFFINITY}"));
    node.add("a").ok();
    let labels = site.get(&path)["metadata"]["labels"].take();
    let harms: [&dyn Fn(); 7] = [
        &|| site.reassign(BLOCK, 1, None),
        &|| site.reassign(BLOCK, 5, None),
        &|| site.delete(&path),
        &|| {
            site.put(
                "BlockAffinity",
                AFFINITY,
                json!({"state": "pendingDeletion"}),
            )
        },
        &|| drop(site.request("PATCH", &path, &json!({"metadata": {"labels": null}}))),
        &|| site.put("IPAMBlock", "10-62-0-0-29", json!({"deleted": true})),
        &|| site.delete(&format!("{API}/ipamblocks")),
    ];
    for (number, harm) in harms.iter().enumerate() {
        harm();
        node.expire();
        assert_ne!(node.add("b").ip(), "10.62.0.1");
        node.del("b");
        assert_eq!(site.picture(BLOCK), "mPmmmmmm", "harm {number}");
        assert_eq!(site.block(BLOCK)["deleted"], false, "harm {number}");
        let affinity = site.get(&path);
        assert_eq!(affinity["spec"]["state"], "confirmed", "harm {number}");
        assert_eq!(affinity["metadata"]["labels"], labels, "harm {number}");
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_requested_address_is_marked_again_at_once() {
    let site = Site::with_pool(BLOCK, 29);
    let node = site.node("n1");
    node.ask("sandbox-1", "10.62.0.3").ok();
    node.del("sandbox-1");
    // Calico's main plugin does this before it asks for a pod's address again.
    site.reassign(BLOCK, 3, None);
    node.ask("sandbox-2", "10.62.0.3").ok();
    assert_eq!(site.picture(BLOCK), "mmmPmmmm");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn an_address_that_calico_took_is_no_longer_leased() {
    let site = Site::with_pool(BLOCK, 29);
    let node = site.node("n1");
    node.add("a").ok();
    site.reassign(BLOCK, 2, Some(json!({"handle_id": "vxlan-tunnel-addr-n1"})));
    node.expire();
    assert_eq!(node.add("b").ip(), "10.62.0.3");
    assert_says(
        &node.ask("c", "10.62.0.2").refused(101),
        "vxlan-tunnel-addr-n1",
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_block_that_became_another_nodes_gives_no_more_leases() {
    let site = Site::with_pool("10.62.0.0/28", 29);
    let node = site.node("n1");
    node.ask("a", "10.62.0.1").ok();
    site.delete(&format!("{API}/ipamblocks"));
    site.calico_block("n2", BLOCK, "........");
    node.expire();
    assert_in(&node.add("b"), "10.62.0.8/29");
    assert_eq!(site.picture(BLOCK), "........");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_claim_cut_short_is_finished_and_no_second_block_taken() {
    let site = Site::with_pool("10.62.0.0/16", 29);
    let node = site.node("n1");
    node.ask("a", "10.62.0.1").ok();
    node.del("a");
    // As after a kill before the block's file was written, and then before the IPAMBlock was.
    for has_block in [true, false] {
        fs::remove_dir_all(node.network.data_dir()).unwrap();
        site.put("BlockAffinity", AFFINITY, json!({"state": "pending"}));
        if !has_block {
            site.delete(&format!("{API}/ipamblocks"));
        }
        assert_in(&node.add("a"), BLOCK);
        assert_eq!(site.blocks(None), [BLOCK]);
        assert_eq!(site.all("blockaffinities")[0]["spec"]["state"], "confirmed");
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn lost_state_duplicates_no_address_in_use() {
    let site = Site::with_pool("10.62.8.0/29", 29);
    let node = site.node("n1");
    let netns = node.network.netns("a");
    let first = node.call("ADD", "a").netns(&netns).run();
    netns.configure(&first.addresses());
    fs::remove_dir_all(node.network.data_dir()).unwrap();
    assert_ne!(node.add("b").ip(), first.ip());
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_malformed_block_is_left_alone_and_reported() {
    let site = Site::with_pool("10.62.0.0/28", 29);
    site.calico_block("n1", BLOCK, "c.......");
    site.put("IPAMBlock", "10-62-0-0-29", json!({"attributes": []}));
    let (node, before) = (site.node("n1"), site.all("ipamblocks"));
    assert_in(&node.add("a"), "10.62.0.8/29");
    assert_says(&node.ask("b", "10.62.0.2").message(), "malformed");
    assert_eq!(site.all("ipamblocks")[0], before[0]);
    let check = node.cli(&["check"]);
    assert_eq!(check.status, Some(1));
    assert_says(&check.stdout, BLOCK);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_deleted_pools_block_is_not_routed_again_and_goes_when_empty() {
    let site = Site::with_pool(BLOCK, 29);
    site.pool("successor", json!({"cidr": "10.62.1.0/24"}));
    let node = site.node("n1");
    node.ask("a", "10.62.0.1").ok();
    // What `calicoctl delete ippool` does.
    site.delete(&format!("{API}/ippools/pool"));
    site.delete(&format!("{API}/blockaffinities/{AFFINITY}"));
    site.put("IPAMBlock", "10-62-0-0-29", json!({"affinity": null}));
    node.expire();
    assert_in(&node.add("b"), "10.62.1.0/24");
    assert!(site.block(BLOCK)["affinity"].is_null());
    assert_eq!(site.picture(BLOCK), "mPmmmmmm");
    node.del("a");
    node.cli(&["gc"]).ok();
    assert_eq!(site.blocks(None), site.blocks(Some("n1")));
    assert_eq!(site.all("blockaffinities").len(), 1);
}
