//! Calico's two API groups, and the migration from one to the other.

use serde_json::json;

use crate::cluster::Cluster;
use crate::schemas::{Group, install, prepared};
use crate::site::{Site, assert_in, assert_says};

const BLOCK: &str = "10.56.0.8/29";

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_cluster_with_only_v3_is_served_with_no_key() {
    let cluster = prepared(Cluster::up(0, &[]), Group::V3);
    let mut site = Site::of(&cluster);
    site.group = Group::V3;
    site.pool("pool", json!({"cidr": "10.56.0.0/16", "blockSize": 29}));
    let (one, other) = (site.node("n1"), site.node("n2"));
    assert_in(&one.add("a"), &site.blocks(Some("n1"))[0]);
    assert_ne!(site.all("blockaffinities")[0]["spec"]["deleted"], "false");
    one.ask("b", "10.56.0.9").ok();
    other.ask("c", "10.56.0.10").ok();
    site.limits(true, 0);
    assert_says(&other.ask("d", "10.56.0.11").refused(101), "strictAffinity");
    other.del("c");
    one.del("b");
    assert_eq!(site.blocks(None).len(), 1);
    assert_eq!(site.all("blockaffinities").len(), 1);
    one.cli(&["check"]).ok();
    one.cli(&["hand-back"]).ok();
    assert_eq!(site.all("ipamhandles").len(), 1);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn nothing_is_written_to_a_locked_datastore_and_leases_follow_a_migration() {
    let cluster = prepared(Cluster::up(0, &[]), Group::V1);
    let mut site = Site::of(&cluster);
    site.group = Group::V1;
    site.pool("pool", json!({"cidr": "10.56.0.0/16", "blockSize": 29}));
    site.calico_block("n1", BLOCK, "........");
    let mut node = site.node("n1");
    node.add("a").ok();
    node.ask("fixed", "10.56.0.15").ok();
    node.ask("ends", "10.56.0.14").ok();

    site.put(
        "ClusterInformation",
        "default",
        json!({"datastoreReady": false}),
    );
    let before = site.writes();
    node.expire();
    assert_eq!(
        node.add("b").ip(),
        "10.56.0.9",
        "marks are copied with their block"
    );
    assert_says(
        &node.ask("c", "10.56.1.1").refused(11),
        "datastoreReady is false",
    );
    node.del("ends");
    assert_says(&node.cli(&["gc"]).stderr, "datastoreReady is false");
    for command in [&["gc", "--nodes"][..], &["hand-back"]] {
        assert_eq!(node.cli(command).status, Some(1), "{command:?}");
    }
    assert_eq!(site.writes(), before);

    // As Calico's controller copies them: with new UIDs, and leaving v1 locked.
    install(&cluster, Group::V3);
    let kinds = ["IPPool", "IPAMBlock", "BlockAffinity", "IPAMHandle"];
    let records = kinds.map(|kind| site.all(&Group::V1.names(kind).1));
    site.group = Group::V3;
    for (kind, object) in kinds
        .iter()
        .zip(&records)
        .flat_map(|(kind, all)| all.iter().map(move |it| (kind, it)))
    {
        let mut spec = object["spec"].clone();
        spec.as_object_mut().unwrap().remove("deleted");
        site.put(kind, object["metadata"]["name"].as_str().unwrap(), spec);
    }
    node.network.config["calico_api_group"] = json!("projectcalico.org/v3");
    assert_eq!(node.add("c").ip(), "10.56.0.10");
    assert_eq!(site.picture(BLOCK).replace('m', "."), "P......a");
    node.cli(&["check"]).ok();
    site.group = Group::V1;
    assert_eq!(site.all("ipamblocks"), records[1]);
}
