use serde_json::json;

use crate::support::{Network, snapshot};
use crate::{complains, damage, entry, findings, rows};

#[test]
#[ignore = "needs root"]
fn frees_the_dead_and_their_spare_block_just_as_the_dry_run_says() {
    let network = Network::new(json!({"pools": "10.45.0.0/24", "blockSize": 29}));
    let [alive, dead] = ["alive", "dead"].map(|name| network.netns(name));
    network.call("ADD", "alive").netns(&alive).run().ok();
    network
        .call("ADD", "dead")
        .netns(&dead)
        .args("IP=10.45.0.9")
        .run()
        .ok();
    assert_eq!(findings(&network), [""; 0]);
    drop(dead);
    assert_eq!(findings(&network), ["dead 10.45.0.9"]);

    let before = snapshot(&network.data_dir());
    let mut planned = entry(&network, &["gc", "--dry-run"], 0);
    let text = network.cli(&["gc", "--dry-run"]).stdout;
    assert!(
        text.starts_with("Network net: would free 1 lease, would return 1 block\n"),
        "{text}"
    );
    assert_eq!(snapshot(&network.data_dir()), before);
    assert_eq!(rows(&planned["freed"], &["address"]), ["10.45.0.9"]);
    assert_eq!(planned["returned"], json!(["10.45.0.8/29"]));

    planned["dryRun"] = json!(false);
    assert_eq!(entry(&network, &["gc"], 0), planned);
    assert_eq!(rows(&network.show()["leases"], &["containerId"]), ["alive"]);
    assert_eq!(findings(&network), [""; 0]);
}

#[test]
fn repairs_a_damaged_block_and_keeps_its_leases() {
    let network = Network::new(json!({"pools": "10.45.1.0/24"}));
    network.add("a").ok();
    damage(&network.block_files()[0], 0);
    assert_eq!(
        entry(&network, &["gc", "--dry-run"], 0)["repaired"],
        json!(["10.45.1.0/26"])
    );
    assert_eq!(findings(&network), ["damaged 10.45.1.0/26"]);
    assert_eq!(
        entry(&network, &["gc"], 0)["repaired"],
        json!(["10.45.1.0/26"])
    );
    assert_eq!(findings(&network), [""; 0]);
    assert_eq!(rows(&network.show()["leases"], &["containerId"]), ["a"]);
}

#[test]
fn returns_an_empty_block_that_is_no_longer_configured() {
    let mut network = Network::new(json!({"pools": "10.45.2.0/24"}));
    network.add("a").ok();
    network.del("a").ok();
    network.set_ipam(json!({"pools": "10.45.3.0/24"}));
    assert_eq!(network.show()["blocks"][0]["state"], "draining");
    assert_eq!(
        entry(&network, &["gc"], 0)["returned"],
        json!(["10.45.2.0/26"])
    );
    assert!(network.block_files().is_empty());
}

#[test]
fn makes_no_state_where_there_is_none() {
    let network = Network::new(json!({"pools": "10.45.4.0/24"}));
    assert_eq!(
        network.cli(&["gc"]).ok().stdout,
        "Network net: nothing to do\n"
    );
    assert!(!network.data_dir().exists());
}

#[test]
fn nodes_needs_a_clusters_ledger_and_grace_needs_nodes_and_a_unit() {
    let network = Network::new(json!({"pools": "10.45.4.0/24"}));
    complains(
        &network.cli(&["gc", "--nodes"]),
        1,
        "kubernetes or calico ledger",
    );
    complains(&network.cli(&["gc", "--kubeconfig", "x"]), 2, "--nodes");
    complains(&network.cli(&["gc", "--grace", "2h"]), 2, "--nodes");
    complains(&network.cli(&["gc", "--nodes", "--grace", "60"]), 2, "unit");
}
