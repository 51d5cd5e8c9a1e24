//! Calico, its tools and crashes all change the records under us.

use std::fs;

use serde_json::json;

use crate::site::{Site, assert_in, assert_says};

const BLOCK: &str = "10.62.0.0/29";
const AFFINITY: &str = "n1-10-62-0-0-29";

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_refresh_puts_back_a_leases_mark_the_pin_and_the_affinity() {
    let site = Site::with_block(BLOCK);
    let (node, path) = (
        site.node("n1"),
        site.path(&format!("blockaffinities/{AFFINITY}")),
    );
    node.add("a").ok();
    let labels = site.get(&path)["metadata"]["labels"].take();
    let harms: [&dyn Fn(); 6] = [
        &|| site.reassign(BLOCK, 1, None),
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
        &|| site.delete(&site.path("ipamblocks")),
    ];
    for (number, harm) in harms.iter().enumerate() {
        harm();
        node.expire();
        assert_ne!(node.add("b").ip(), "10.62.0.1");
        node.del("b");
        assert!(site.picture(BLOCK).starts_with(".Pmmm"), "harm {number}");
        assert_ne!(site.block(BLOCK)["deleted"], true, "harm {number}");
        let affinity = site.get(&path);
        assert_eq!(affinity["spec"]["state"], "confirmed", "harm {number}");
        assert_eq!(affinity["metadata"]["labels"], labels, "harm {number}");
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn marks_that_are_written_again_keep_the_fields_of_a_later_release() {
    let site = Site::with_block(BLOCK);
    let node = site.node("n1");
    node.add("a").ok();
    let mut attributes = site.block(BLOCK)["attributes"].take();
    for (number, mark) in attributes.as_array_mut().unwrap().iter_mut().enumerate() {
        mark["secondary"]["later"] = json!(number.to_string());
    }
    site.put(
        "IPAMBlock",
        "10-62-0-0-29",
        json!({"attributes": attributes}),
    );
    let [pin, mark] = [1, 2].map(|offset| site.holder(BLOCK, offset)["secondary"].take());

    node.ask("b", "10.62.0.3").ok();
    for (offset, before) in [(1, pin), (2, mark)] {
        let after = site.holder(BLOCK, offset)["secondary"].take();
        assert_ne!(after["version"], before["version"]);
        assert_eq!(after["later"], before["later"]);
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_requested_address_is_allocated_again_at_once() {
    let site = Site::with_block(BLOCK);
    let node = site.node("n1");
    node.ask("sandbox-1", "10.62.0.3").ok();
    // Calico's main plugin does this before it asks for a pod's address again.
    site.reassign(BLOCK, 3, None);
    node.del("sandbox-1");
    node.ask("sandbox-2", "10.62.0.3").ok();
    assert_eq!(site.picture(BLOCK), "...a....");
    assert_eq!(site.all("ipamhandles").len(), 1);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn an_address_that_calico_took_is_no_longer_leased() {
    let site = Site::with_block(BLOCK);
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
    let site = Site::with_block(BLOCK);
    let node = site.node("n1");
    node.add("a").ok();
    site.delete(&site.path("ipamblocks"));
    site.calico_block("n2", BLOCK, "........");
    node.expire();
    assert_in(&node.add("b"), &site.blocks(Some("n1"))[0]);
    // The running pod's address is now a borrowed one.
    assert_eq!(site.picture(BLOCK), ".a......");
    assert_eq!(site.holder(BLOCK, 1)["secondary"]["node"], "n1");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_claim_cut_short_is_finished_and_no_second_block_taken() {
    let site = Site::with_block(BLOCK);
    let node = site.node("n1");
    node.add("a").ok();
    node.del("a");
    // As after a kill before the block's file was written, and then before the IPAMBlock was.
    for has_block in [true, false] {
        fs::remove_dir_all(node.network.data_dir()).unwrap();
        site.put("BlockAffinity", AFFINITY, json!({"state": "pending"}));
        if !has_block {
            site.delete(&site.path("ipamblocks"));
        }
        assert_in(&node.add("a"), BLOCK);
        assert_eq!(site.blocks(None), [BLOCK]);
        assert_eq!(site.all("blockaffinities")[0]["spec"]["state"], "confirmed");
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn lost_state_duplicates_no_address_in_use() {
    let site = Site::with_block("10.62.8.0/29");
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
fn a_pool_that_is_being_deleted_keeps_no_affinity_and_no_idle_mark() {
    let site = Site::with_block(BLOCK);
    site.pool("successor", json!({"cidr": "10.63.0.0/16"}));
    let (node, pool) = (site.node("n1"), site.path("ippools/pool"));
    node.add("a").ok();
    node.ask("fixed", "10.62.0.7").ok();
    // What Calico's controller does. It keeps the finalizer until no block is left.
    site.request(
        "PATCH",
        &pool,
        &json!({"metadata": {"finalizers": ["projectcalico.org/pool"]}}),
    );
    site.delete(&pool);
    site.delete(&site.path(&format!("blockaffinities/{AFFINITY}")));
    site.put("IPAMBlock", "10-62-0-0-29", json!({"affinity": null}));
    node.expire();
    let later = node.add("b");
    let (block, picture) = (site.block(BLOCK), site.picture(BLOCK));
    node.del("a");
    node.del("fixed");
    let left = site.blocks(None);
    site.request("PATCH", &pool, &json!({"metadata": {"finalizers": null}}));

    assert_in(&later, "10.63.0.0/16");
    assert_eq!((&block["affinity"], &*picture), (&json!(null), ".P.....a"));
    assert_eq!(left, site.blocks(Some("n1")));
    assert_eq!(site.all("blockaffinities").len(), 1);
    node.cli(&["check"]).ok();
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn an_overlapping_pool_stops_no_pod() {
    let site = Site::with_block(BLOCK);
    site.pool("second", json!({"cidr": "10.62.0.0/20", "blockSize": 26}));
    assert_in(&site.node("n1").add("a"), BLOCK);
}
