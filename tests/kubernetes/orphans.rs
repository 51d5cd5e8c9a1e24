//! Nodes that are deleted or replaced, and `gc --nodes`.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::rig::{Space, alone, cidr_of, path_of};

fn is_marked(claim: &Value) -> bool {
    claim["status"]["orphanedSince"].is_string()
}

fn age_mark(cluster: &Cluster, claim: &Value, minutes: u64) {
    let since =
        humantime::format_rfc3339_seconds(SystemTime::now() - Duration::from_secs(60 * minutes));
    cluster.request(
        "PATCH",
        &path_of(claim),
        &json!({"status": {"orphanedSince": since.to_string()}}),
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_deleted_nodes_claim_is_marked_and_freed_an_hour_later() {
    let cluster = alone();
    let space = Space::new(&cluster, "gone");
    let ipam = json!({"pools": "10.50.0.0/25"});
    let (gone, stays) = (space.node("a", ipam.clone()), space.node("b", ipam));
    gone.add("one").ok();
    let claim = space.only_claim();
    stays.add("one").ok();
    cluster.delete(&gone.path());

    let report = stays.cli_as_admin(&["check"]);
    assert!(
        report.status == Some(1) && report.stdout.contains("Node is gone"),
        "{report:#?}"
    );
    let refusal = stays.cli(&["gc", "--nodes"]);
    assert!(
        refusal.status == Some(1) && refusal.stderr.contains("administrator"),
        "{refusal:#?}"
    );
    let planned = stays.cli_as_admin(&["gc", "--nodes", "--grace", "0s", "--dry-run"]);
    assert!(planned.ok().stdout.contains("gone-a"));
    assert_eq!(cluster.get(&path_of(&claim)), claim);

    stays.cli_as_admin(&["gc", "--nodes"]).ok();
    assert!(is_marked(&cluster.get(&path_of(&claim))));
    assert_eq!(stays.cli(&["check"]).status, Some(1));
    for (minutes, left) in [(55, 2), (61, 1)] {
        age_mark(&cluster, &claim, minutes);
        stays.cli_as_admin(&["gc", "--nodes"]).ok();
        assert_eq!(space.claims().len(), left);
    }
    assert_eq!(space.only_claim()["spec"]["node"], "gone-b");
    assert!(!is_marked(&space.only_claim()));
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_node_that_comes_back_keeps_its_claim() {
    let cluster = alone();
    let space = Space::new(&cluster, "returns");
    let mut node = space.node("a", json!({"pools": "10.50.0.0/16"}));
    node.add("one").ok();
    let uid = space.only_claim()["metadata"]["uid"].clone();

    for cleared_by_gc in [true, false] {
        cluster.delete(&node.path());
        age_mark(&cluster, &space.only_claim(), 120);
        node.register();
        if cleared_by_gc {
            node.cli_as_admin(&["gc", "--nodes"]).ok();
        } else {
            node.refresh();
            node.add("two").ok();
        }
        let claim = space.only_claim();
        assert!(
            !is_marked(&claim) && claim["metadata"]["uid"] == uid,
            "{claim}"
        );
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_new_machine_under_an_old_name_leaves_the_old_claim_to_gc() {
    let cluster = alone();
    let space = Space::new(&cluster, "replaced");
    let node = space.node("a", json!({"pools": "10.50.0.0/25"}));
    node.add("one").ok();
    let old = space.only_claim();

    cluster.delete(&node.path());
    fs::remove_dir_all(node.network.data_dir()).unwrap();
    node.set_machine_id("another");
    node.register();
    assert!(!cidr_of(&old).contains(&node.add("two").ips()[0]));
    node.cli(&["gc"]).ok();
    assert_eq!(cluster.get(&path_of(&old)), old);

    node.cli_as_admin(&["gc", "--nodes", "--grace", "0s"]).ok();
    assert_eq!(space.only_claim()["spec"]["machineID"], "another");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_machine_that_changes_its_id_but_keeps_its_state_keeps_its_claim() {
    let cluster = alone();
    let space = Space::new(&cluster, "renamed");
    let mut node = space.node("a", json!({"pools": "10.50.0.0/16"}));
    node.add("one").ok();
    let old = space.only_claim();
    cluster.delete(&node.path());
    node.set_machine_id("another");
    node.register();

    node.refresh();
    assert!(cidr_of(&old).contains(&node.add("two").ips()[0]));
    node.cli_as_admin(&["gc", "--nodes", "--grace", "0s"]).ok();
    assert_eq!(
        space.only_claim()["metadata"]["uid"],
        old["metadata"]["uid"]
    );
}
