//! From calico-ipam and back, on a live node.

use serde_json::{Value, json};

use crate::site::{Site, assert_says};
use crate::support::snapshot;

const BLOCK: &str = "10.63.0.8/29";

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_switched_node_fills_calicos_blocks_before_it_takes_another() {
    let site = Site::with_pool("10.63.0.0/16", 29);
    site.calico_block("n1", BLOCK, "cc.cc...");
    site.calico_block("n1", "10.63.0.16/29", ".ccccc..");
    site.calico_block("n2", "10.63.0.24/29", ".c......");
    let (node, before) = (site.node("n1"), site.block(BLOCK));
    let mut addresses = ["a", "b", "c"].map(|pod| node.add(pod).ip());
    addresses.sort();
    assert_eq!(addresses, ["10.63.0.10", "10.63.0.13", "10.63.0.16"]);
    assert_eq!(site.picture(BLOCK), "ccPccm..");
    let after = site.block(BLOCK);
    assert_eq!(
        after["attributes"].as_array().unwrap()[..4],
        before["attributes"].as_array().unwrap()[..]
    );
    assert_eq!(
        after["sequenceNumberForAllocation"]["2"],
        1_798_200_385_187_810_725_u64
    );
    assert_eq!(after["sequenceNumber"], 1_798_200_385_187_810_726_u64);

    // An old pod's DEL frees its address at once.
    node.del("old-0");
    assert_eq!(site.picture(BLOCK), ".cPccm..");
    assert!(
        site.all("ipamhandles")
            .iter()
            .all(|it| it["spec"]["handleID"] != "k8s-pod-network.old-0")
    );
    assert_eq!(node.add("d").ip(), "10.63.0.14");
    assert_eq!(site.blocks(Some("n1")).len(), 2);
    node.add("e").ok();
    assert_eq!(site.blocks(Some("n1")).len(), 3);
    assert_eq!(site.picture("10.63.0.24/29"), ".c......");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_block_in_a_later_pool_comes_before_a_new_block() {
    let site = Site::with_pool("10.63.0.0/24", 29);
    site.pool("an-earlier", json!({"cidr": "10.63.1.0/24"}));
    site.calico_block("n1", BLOCK, "cc......");
    assert_eq!(site.node("n1").add("a").ip(), "10.63.0.10");
    assert_eq!(site.blocks(None), [BLOCK]);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn what_a_newer_calico_wrote_survives_and_its_cool_down_is_kept() {
    let site = Site::with_pool(BLOCK, 29);
    site.calico_block("n1", BLOCK, "cccccccc");
    site.limits(true, 0);
    site.put("IPAMConfig", "default", json!({"ipCooldownSeconds": 1200}));
    let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
    site.reassign(BLOCK, 1, Some(json!({"releasedAt": now})));
    site.reassign(
        BLOCK,
        2,
        Some(json!({"releasedAt": "2020-01-01T00:00:00Z"})),
    );
    site.reassign(
        BLOCK,
        3,
        Some(json!({"handle_id": "vm", "alternateOwnerAttrs": {"pod": "target"}})),
    );
    site.reassign(BLOCK, 4, None);
    let before = site.block(BLOCK)["attributes"].take();
    let node = site.node("n1");
    node.add("a").ok();
    let second = node.add("b");
    // An older schema drops these fields, and then the addresses are simply allocated.
    let knows_cool_down = before[1]["releasedAt"].is_string();
    assert_eq!(second.success(), knows_cool_down);
    assert_eq!(
        site.picture(BLOCK),
        if knows_cool_down {
            "ccacaccc"
        } else {
            "ccccaccc"
        }
    );
    node.del("a");
    assert_eq!(
        site.holder(BLOCK, 4)["releasedAt"].is_string(),
        knows_cool_down
    );
    assert_eq!(node.add("c").success(), !knows_cool_down);
    let after = site.block(BLOCK)["attributes"].take();
    for kept in [&before[1], &before[3]] {
        assert!(
            after.as_array().unwrap().contains(kept),
            "{kept} is not in {after}"
        );
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn hand_back_writes_each_lease_as_calico_ipam_would() {
    let site = Site::with_pool("10.63.0.0/16", 29);
    site.pool("six", json!({"cidr": "fd63::/125", "blockSize": 125}));
    site.calico_block("n1", BLOCK, "c.......");
    let mut node = site.node("n1");
    node.set("assign_ipv6", json!("true"));
    site.pod("n1", "web", &node.add("web").ips());
    node.add("gone").ok();
    node.add("No-Pod").ok();
    node.del("gone");

    let untouched = (
        site.all("ipamblocks"),
        site.all("ipamhandles"),
        snapshot(&node.network.data_dir()),
    );
    assert_says(
        &node.cli(&["hand-back", "--dry-run"]).ok().stdout,
        "default/web",
    );
    assert_eq!(
        (
            site.all("ipamblocks"),
            site.all("ipamhandles"),
            snapshot(&node.network.data_dir())
        ),
        untouched
    );

    let report = node.cli(&["hand-back", "--output", "json"]).ok().json();
    assert_eq!(report["networks"][0]["leases"].as_array().unwrap().len(), 4);
    assert_eq!(
        [site.picture(BLOCK), site.picture("fd63::/125")],
        ["cc.c....", ".c.c...."]
    );
    let block = site.block(BLOCK);
    let holder = |offset: usize| {
        &block["attributes"][block["allocations"][offset].as_u64().unwrap() as usize]
    };
    assert_eq!(holder(1)["handle_id"], "k8s-pod-network.web");
    assert_eq!(holder(1)["secondary"]["pod"], "web");
    // Calico's controller would free the address of a pod that it cannot find.
    assert_eq!(holder(3)["secondary"]["pod"], Value::Null);
    let handle = site.get(&site.path("ipamhandles/k8s-pod-network.no-pod"));
    assert_eq!(handle["spec"]["handleID"], "k8s-pod-network.No-Pod");
    assert_eq!(handle["spec"]["block"], json!({BLOCK: 1, "fd63::/125": 1}));
    assert!(node.network.block_files().is_empty());

    let done = site.all("ipamblocks");
    node.cli(&["hand-back"]).ok();
    assert_eq!(site.all("ipamblocks"), done);
    // A call that still reaches this plugin does no harm.
    assert_eq!(node.add("late").ips()[0].to_string(), "10.63.0.10");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn hand_back_can_be_repeated_after_a_failure_at_either_end() {
    let site = Site::with_block(BLOCK);
    let node = site.node("n1");
    node.add("a").ok();
    let files = snapshot(&node.network.data_dir());
    let mut cut_off = node.network.config.clone();
    cut_off["kubernetes"]["k8s_api_root"] = json!("https://127.0.0.1:1");
    let mut offline = site.node("n1");
    offline.network.config = cut_off;
    assert_eq!(offline.cli(&["hand-back"]).status, Some(1));
    assert_eq!(node.add("b").ip(), "10.63.0.9");
    node.del("b");

    node.cli(&["hand-back"]).ok();
    // As if it had been killed before it removed the files.
    files
        .iter()
        .for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());
    node.cli(&["hand-back"]).ok();
    assert_eq!(site.picture(BLOCK), "c.......");
    assert_eq!(
        site.all("ipamhandles")[0]["spec"]["block"],
        json!({BLOCK: 1})
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn hand_back_keeps_addresses_in_use_whose_state_was_lost() {
    let site = Site::with_block("10.63.8.0/29");
    let node = site.node("n1");
    let netns = node.network.netns("a");
    netns.configure(&node.call("ADD", "a").netns(&netns).run().addresses());
    std::fs::remove_dir_all(node.network.data_dir()).unwrap();
    assert_says(&node.cli(&["hand-back"]).ok().stdout, "unknown-10-63-8-0");
    assert_eq!(site.picture("10.63.8.0/29"), "c.......");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn hand_back_reports_an_address_that_calico_gave_to_another() {
    let site = Site::with_block(BLOCK);
    let node = site.node("n1");
    node.add("a").ok();
    site.reassign(BLOCK, 0, Some(json!({"handle_id": "theirs"})));
    let reply = node.cli(&["hand-back"]);
    assert_eq!(reply.status, Some(1));
    assert_says(&reply.stdout, "theirs");
    assert_eq!(
        site.block(BLOCK)["attributes"],
        json!([{"handle_id": "theirs"}])
    );
}
