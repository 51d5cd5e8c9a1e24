//! The operator's commands on this ledger.

use serde_json::json;

use crate::site::{NETWORK, Site, assert_says};
use crate::support::alerts::{TICKING, assert_alerts};

#[test]
#[ignore = "needs root and kube-apiserver"]
fn show_has_calicos_pools_and_the_nodes_leases() {
    let site = Site::with_pool("10.64.0.0/16", 29);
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
        (&json!("10.64.0.0/16"), &json!(1))
    );
    assert_eq!(network["leases"][0]["address"], "10.64.0.11");
    // The addresses of calico-ipam's pods are not this node's to lease.
    assert_eq!(
        (&network["blocks"][0]["used"], &network["blocks"][0]["free"]),
        (&json!(1), &json!(2))
    );
    let figures = json!({"marked": 3, "idleMarked": 2, "borrowed": 0, "unallocated": 65530, "borrowing": true});
    assert_eq!(network["pools"][0]["shared"], figures);
    site.calico_block("n2", "10.64.0.16/29", "c.......");
    for (host, status) in [
        (8, "elsewhere"),
        (11, "held"),
        (12, "free"),
        (15, "free"),
        (16, "elsewhere"),
        (17, "free"),
    ] {
        assert_eq!(
            node.shown(&["--ip", &format!("10.64.0.{host}")])["status"],
            status,
            "{host}"
        );
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn check_finds_a_lost_affinity_and_gc_mends_it() {
    let site = Site::with_block("10.64.0.0/29");
    let node = site.node("n1");
    node.add("a").ok();
    node.cli(&["check"]).ok();
    site.delete(&site.path("blockaffinities"));
    let check = node.cli(&["check"]);
    assert_eq!(check.status, Some(1), "{check:#?}");
    assert_says(&check.stdout, "BlockAffinity");
    node.cli(&["gc"]).ok();
    node.cli(&["check"]).ok();
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn check_finds_a_lease_whose_address_calico_gave_away() {
    let site = Site::with_block("10.64.0.0/29");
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
fn check_accepts_a_lease_that_calico_ipam_allocated_to_the_same_container() {
    let site = Site::with_block("10.64.0.0/29");
    let node = site.node("n1");
    assert_eq!(node.add("a").ip(), "10.64.0.1");
    node.add("b").ok();
    for (container, status) in [("b", 0), ("another", 1)] {
        let handle = format!("{NETWORK}.{container}");
        let allocation = json!({"handle_id": handle, "secondary": {"node": "n1"}});
        site.reassign("10.64.0.0/29", 2, Some(allocation));
        let check = node.cli(&["check"]);
        assert_eq!(check.status, Some(status), "{check:#?}");
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn gc_nodes_frees_a_deleted_nodes_blocks_after_the_grace() {
    let site = Site::with_block("10.64.0.8/29");
    let [stays, returns, goes] = ["n1", "n2", "n3"].map(|name| site.node(name));
    site.calico_block("n2", "10.64.0.16/29", "........");
    site.calico_block("n3", "10.64.0.24/29", "........");
    for node in [&stays, &returns, &goes] {
        node.add("a").ok();
    }
    site.calico_block("n3", "10.64.0.32/29", "c.......");
    goes.ask("b", "10.64.0.33").ok();
    goes.ask("borrower", "10.64.0.15").ok();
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
    assert_eq!(site.picture("10.64.0.16/29"), "Pmmmmm..");
    assert_eq!(site.picture("10.64.0.8/29"), "Pmmmmm..");
    assert_eq!(site.all("ipamhandles").len(), 1);
    assert_eq!(site.picture("10.64.0.32/29"), "c.......");
    assert_eq!(site.all("blockaffinities").len(), 3);
    stays.cli(&["check"]).ok();
}

#[test]
#[ignore = "needs root, kube-apiserver and promtool"]
fn metrics_count_idle_marks_and_alerts_go_by_what_calico_has_left() {
    let site = Site::with_block("10.64.0.8/29");
    site.pool(
        "small",
        json!({"cidr": "10.65.0.0/29", "blockSize": 29, "assignmentMode": "Manual"}),
    );
    site.calico_block("n2", "10.65.0.0/29", "cccccc..");
    let node = site.node("n1");
    let add_small = |pod| {
        node.call("ADD", pod)
            .ipam("ipv4_pools", json!(["small"]))
            .run()
    };
    let metrics = || node.cli(&["metrics", "--cluster"]).ok().stdout.clone();
    node.add("a").ok();
    add_small("b").ok();
    let text = metrics();
    for (name, pool, value) in [
        ("marked", "10.64.0.0/16", 6),
        ("idle_marked", "10.64.0.0/16", 5),
        ("unallocated", "10.64.0.0/16", 65530),
        ("borrowed", "10.64.0.0/16", 0),
        ("borrowed", "10.65.0.0/29", 1),
        ("unallocated", "10.65.0.0/29", 1),
    ] {
        let labels = format!("network=\"k8s-pod-network\",pool=\"{pool}\"");
        assert_says(
            &text,
            &format!("block_ipam_pool_{name}_addresses{{{labels}}} {value}\n"),
        );
    }
    // The small pool is wholly claimed, which matters only where nodes cannot borrow.
    assert_alerts(&text, TICKING, &[]);
    add_small("c").ok();
    assert_alerts(&metrics(), TICKING, &["PoolNearlyAllocated"]);
    node.del("c");
    site.limits(true, 0);
    assert_alerts(&metrics(), TICKING, &["PoolNearlyClaimed"]);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn with_only_a_kubeconfig_the_cluster_is_shown_checked_and_rid_of_a_dead_nodes_marks() {
    let site = Site::with_pool("10.64.0.0/16", 29);
    let (n1, n2) = (site.node("n1"), site.node("n2"));
    let (web, db) = (n1.add("web").ips(), n2.add("db").ips());
    site.pod("n1", "web", &web);
    site.pod("n2", "db", &db);
    let admin = site.admin_kubeconfig();
    let run = |args: &[&str]| {
        let mut command = site.on_network("cp", crate::support::EXE);
        crate::support::Reply::of(command.args(args).env("KUBECONFIG", &admin))
    };
    let shown = run(&["show", "--output", "json"]).ok().json();
    let pool = &shown["cluster"]["networks"][0]["pools"][0];
    assert_eq!(
        [&pool["total"], &pool["claimed"], &pool["used"]],
        [65536, 16, 2]
    );
    assert_says(
        &run(&["show", "--ip", &db[0].to_string()]).stdout,
        "default/db on node n2",
    );
    run(&["check"]).ok();

    site.pod("n2", "twin", &web);
    site.delete("/api/v1/nodes/n2");
    let report = run(&["check"]).stdout;
    for words in [
        "duplicate",
        "default/twin on node n2, which has no claim",
        "release --node n2",
    ] {
        assert_says(&report, words);
    }
    assert_says(&run(&["gc", "--nodes"]).ok().stdout, "marked");
    assert_says(
        &run(&["release", "--node", "n2", "--dry-run"]).ok().stdout,
        "would free 1",
    );
    assert_eq!(site.blocks(None).len(), 2);
    run(&["release", "--node", "n2"]).ok();
    assert_eq!(site.blocks(None), site.blocks(Some("n1")));
    assert_eq!(site.all("blockaffinities").len(), 1);
}
