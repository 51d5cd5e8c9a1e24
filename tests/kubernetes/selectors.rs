//! Pools that select their nodes.

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::rig::{Node, Space, cidr_of, shared};
use crate::support::Reply;

fn label(cluster: &Cluster, node: &Node, labels: Value) {
    cluster.request(
        "PATCH",
        &node.path(),
        &json!({"metadata": {"labels": labels}}),
    );
}

fn racks() -> Value {
    json!({"pools": [
        {"cidr": "10.61.0.0/16", "nodeSelector": "rack=a"},
        {"cidr": "10.62.0.0/16", "nodeSelector": "rack=b"},
    ]})
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn two_racks_get_two_subnets_and_follow_a_change_of_label() {
    let cluster = shared();
    let space = Space::new(&cluster, "racks");
    let [mut a, b] = ["a", "b"].map(|name| space.node(name, racks()));
    label(&cluster, &a, json!({"rack": "a"}));
    label(&cluster, &b, json!({"rack": "b"}));
    let old = a.add("old").ip();
    assert!(old.starts_with("10.61.") && b.add("one").ip().starts_with("10.62."));
    assert!(
        b.ask("two", "10.61.9.9")
            .refused(101)
            .contains("nodeSelector")
    );
    assert!(
        b.cli(&["show"])
            .ok()
            .stdout
            .contains("10.61.0.0/16 for other nodes")
    );
    assert!(
        b.cli(&["validate"])
            .ok()
            .stdout
            .contains("all on nodes rack=a")
    );

    label(&cluster, &a, json!({"rack": "b"}));
    a.refresh();
    assert!(a.add("new").ip().starts_with("10.62."));
    assert_eq!(a.add("old").ip(), old);
    a.cli(&["check"]).ok();
    let routes = b.cli(&["routes", "--dry-run"]);
    assert!(routes.stdout.contains("add 10.61."), "{routes:?}");

    a.del("old");
    a.cli(&["gc"]).ok();
    let blocks = Vec::from_iter(space.claims().iter().map(|it| cidr_of(it).to_string()));
    assert!(
        blocks.iter().all(|it| it.starts_with("10.62.")),
        "{blocks:?}"
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_node_that_no_pool_selects_is_not_ready_until_it_is_labelled() {
    let cluster = shared();
    let mut node = Space::new(&cluster, "rackless").node("a", racks());
    assert!(
        node.add("one")
            .refused(100)
            .contains("other namespaces or nodes")
    );
    node.call("STATUS", "").run().refused(50);
    label(&cluster, &node, json!({"rack": "a"}));
    node.pass_seconds(31);
    node.call("STATUS", "").run().ok();
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_selector_that_is_added_takes_effect_at_once() {
    let cluster = shared();
    let mut node = Space::new(&cluster, "added").node("a", json!({"pools": "10.61.0.0/16"}));
    label(&cluster, &node, json!({"edge": ""}));
    node.add("one").ok();
    let pools = json!([{"cidr": "10.61.0.0/16", "nodeSelector": "!edge"}, "10.62.0.0/16"]);
    node.network.config["ipam"]["pools"] = pools;
    assert!(node.add("two").ip().starts_with("10.62."));
}

/// Between bars.
const SELECTORS: &str = "rack|!rack|none|! none|rack=a|rack==a| rack = b |rack!=a|none!=a|edge=|\
    rack=|edge!=|rack in (a,b)|rack in(b)|rack notin (a, b)|none notin (a)|edge in ()|edge in (a,)|\
    size>2|size > 3|size<4|rack>1|rack=a,size=3|rack in (a,b), !edge|example.org/zone=z-1|in|\
    in in (a)|rack='a'|rack=a,|,|=a|!|!rack=a|rack a|rack in a|rack in (a|rack in ((a))|rack=a b|\
    rack===a|size>x|size>-1|-rack|Example.org/zone|a/b/c|/zone|has(rack)|rack=a && size=3|rack=ä";

#[test]
#[ignore = "needs root and kube-apiserver"]
fn selectors_mean_what_they_do_to_the_api_server() {
    let cluster = shared();
    let mut node = Space::new(&cluster, "language").node("a", json!({"pools": "10.61.0.0/16"}));
    let labels = json!({"rack": "a", "edge": "", "size": "3", "example.org/zone": "z-1"});
    label(&cluster, &node, labels);
    let only = format!("--field-selector=metadata.name={}", node.name);
    for selector in SELECTORS.split('|') {
        let option = format!("--selector={selector}");
        let listed = Reply::of(&mut cluster.script(&["kubectl", "get", "nodes", &only, &option]));
        let theirs = listed.success().then(|| listed.stdout.contains(&node.name));
        let pools = json!([{"cidr": "10.61.0.0/16", "nodeSelector": selector}]);
        node.network.config["ipam"]["pools"] = pools;
        let ours = match node.add("one").code() {
            Some(7) => None,
            code => Some(code.is_none()),
        };
        assert_eq!(ours, theirs, "{selector}: {listed:?}");
        node.del("one");
    }
}
