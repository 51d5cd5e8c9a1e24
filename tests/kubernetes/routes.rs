//! `routes`, run in the control plane's network namespace, whose link is 10.99.0.0/24 and fd99::/64.

use serde_json::{Value, json};

use crate::cluster::{Cluster, eventually};
use crate::outage::Outage;
use crate::rig::{CLAIMS, Space, alone, claim_object, path_of};
use crate::support::run;

/// The routing table, cleared of our routes before each test.
pub struct Table<'a>(&'a Cluster);

impl Table<'_> {
    pub fn cleared(cluster: &Cluster) -> Table<'_> {
        let table = Table(cluster);
        table.ip("-4 route flush proto 177");
        table.ip("-6 route flush proto 177");
        table
    }

    fn ip(&self, words: &str) -> String {
        run(self.0.on_network("cp", "ip").args(words.split(' ')))
    }

    pub fn ours(&self) -> Vec<String> {
        let listed = self.ip("-4 route show proto 177") + &self.ip("-6 route show proto 177");
        let brief = |line: &str| {
            line.split(" dev ")
                .next()
                .unwrap()
                .split(" metric ")
                .next()
                .unwrap()
                .to_owned()
        };
        listed.lines().map(brief).collect()
    }

    pub fn becomes(&self, expected: &[&str]) {
        eventually(&format!("the routes are {expected:?}"), || {
            (self.ours() == expected).then_some(())
        });
    }
}

pub fn plant(space: Space, node: &str, cidr: &str, addresses: &[&str]) -> Value {
    let mut claim = claim_object(space.name, node, cidr);
    claim["spec"]["addresses"] = json!(addresses);
    space.cluster.request("POST", CLAIMS, &claim)
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn others_blocks_are_routed_own_ones_end_here_and_foreign_routes_stay() {
    let cluster = alone();
    let (space, table) = (Space::new(&cluster, "route"), Table::cleared(&cluster));
    let node = space.node("a", json!({"pools": "10.53.0.0/16,fd53::/64"}));
    let both = ["10.99.0.60", "fd99::60"];
    let claims = [
        plant(space, &node.name, "10.53.0.0/26", &[]),
        plant(space, &node.name, "fd53::/122", &[]),
        plant(space, "b", "10.53.1.0/26", &both),
        plant(space, "b", "fd53::40/122", &both),
        plant(space, "b", "10.59.0.0/26", &both),
    ];
    let foreign = [
        "10.53.1.0/26 via 10.99.0.99",
        "10.53.9.0/26 via 10.99.0.99",
        "fd53::40/122 via fd99::99",
    ];
    foreign
        .iter()
        .for_each(|route| drop(table.ip(&format!("route add {route}"))));

    assert!(
        node.cli(&["routes", "--dry-run"])
            .ok()
            .stdout
            .contains("10.53.1.0/26")
    );
    assert!(table.ours().is_empty());
    node.cli(&["routes"]).ok();
    let expected = [
        "unreachable 10.53.0.0/26",
        "10.53.1.0/26 via 10.99.0.60",
        "unreachable fd53::/122",
        "fd53::40/122 via fd99::60",
    ];
    assert_eq!(table.ours(), expected);
    let again = node.cli(&["routes", "--output", "json"]).ok().json();
    assert_eq!(again, json!({"added": [], "removed": [], "problems": []}));

    claims
        .iter()
        .for_each(|claim| cluster.force_delete(&path_of(claim)));
    node.cli(&["routes"]).ok();
    assert!(table.ours().is_empty());
    // Deleting a route that is gone would fail.
    foreign
        .iter()
        .for_each(|route| drop(table.ip(&format!("route del {route}"))));
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_block_that_cannot_be_routed_is_reported_and_holds_up_no_other() {
    let cluster = alone();
    let (space, table) = (Space::new(&cluster, "offlink"), Table::cleared(&cluster));
    let mut node = space.node("a", json!({"pools": "10.54.0.0/16,fd54::/64,10.99.0.0/24"}));
    plant(space, "far", "10.54.0.0/26", &["10.58.0.1"]);
    plant(space, "near", "10.54.1.0/26", &["10.99.0.60"]);
    plant(space, "near", "fd54::/122", &["10.99.0.60"]);
    plant(space, &node.name, "10.99.0.128/26", &[]);

    let reply = node.cli(&["routes"]);
    assert_eq!(reply.status, Some(1));
    assert!(
        reply.stderr.contains("share a link") && reply.stderr.contains("no internal IPv6"),
        "{reply:#?}"
    );
    assert_eq!(table.ours(), ["10.54.1.0/26 via 10.99.0.60"]);

    // Its pods may still run.
    node.network.config["ipam"]["pools"] = json!("10.55.0.0/16");
    node.cli(&["routes"]).ok();
    assert_eq!(table.ours(), ["10.54.1.0/26 via 10.99.0.60"]);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn the_watcher_follows_claims_and_keeps_routes_through_an_outage_and_its_restart() {
    let cluster = alone();
    let (space, table) = (Space::new(&cluster, "watch"), Table::cleared(&cluster));
    let node = space.node("a", json!({"pools": "10.56.0.0/16"}));
    let watcher = node.daemon(&["routes", "--watch"]);
    let first = plant(space, "b", "10.56.0.0/26", &["10.99.0.60"]);
    table.becomes(&["10.56.0.0/26 via 10.99.0.60"]);
    cluster.request(
        "PATCH",
        &path_of(&first),
        &json!({"spec": {"addresses": ["10.99.0.61"]}}),
    );
    let moved = ["10.56.0.0/26 via 10.99.0.61"];
    table.becomes(&moved);

    let outage = Outage::begin(&cluster, "stop");
    // As when the link goes down and up.
    table.ip("route flush proto 177");
    table.becomes(&moved);
    drop(outage);
    plant(space, "c", "10.56.1.0/26", &["10.99.0.62"]);
    let both = [moved[0], "10.56.1.0/26 via 10.99.0.62"];
    table.becomes(&both);

    let outage = Outage::begin(&cluster, "stop");
    drop(watcher);
    let watcher = node.daemon(&["routes", "--watch"]);
    assert_eq!(node.cli(&["routes"]).status, Some(1));
    watcher.says("keeping the routes");
    assert_eq!(table.ours(), both);
    drop(outage);
    cluster.force_delete(&path_of(&first));
    table.becomes(&both[1..]);
}
