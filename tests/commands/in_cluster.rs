//! The commands with the `kubernetes` ledger, against a real API server.

use serde_json::json;

use crate::cluster::{Cluster, eventually, text};
use crate::metrics::samples;
use crate::support::{EXE, Network, Reply, run, snapshot};
use crate::{block_ipam, complains, rows};

const CLAIMS: &str = "/apis/block-ipam.io/v1/blockclaims";

/// A node with its kubelet's credentials and one lease.
struct Node<'a>(&'a Cluster, Network);

impl<'a> Node<'a> {
    fn new(cluster: &'a Cluster, name: &str) -> Node<'a> {
        cluster.add_node(name, "", &[]);
        let ipam = json!({"pools": "10.49.16.0/24", "nodeName": name, "kubeconfig": cluster.node_user(name)});
        let mut network = Network::new(ipam);
        network.config["ipam"]["logFile"] = json!(network.data_dir().join("log"));
        let inside = cluster.on_network("cp", "env");
        let words = [inside.get_program()].into_iter().chain(inside.get_args());
        let call = network.call("ADD", "pod").wrapper(words);
        eventually("the new rights take effect", || {
            call.clone().run().success().then_some(())
        });
        Node(cluster, network)
    }

    fn cli(&self, args: &str) -> Reply {
        let mut command = self.0.on_network("cp", EXE);
        Reply::of(
            command
                .args(args.split(' '))
                .arg("--config")
                .arg(self.1.config_file()),
        )
    }

    #[track_caller]
    fn rows(&self, args: &str, list: &str, fields: &[&str]) -> Vec<String> {
        rows(
            &self.cli(&format!("{args} -o json")).json()["networks"][0][list],
            fields,
        )
    }

    fn findings(&self, args: &str) -> Vec<String> {
        self.rows(args, "findings", &["kind", "subject"])
    }
}

#[test]
#[ignore = "needs root and a cluster's programs"]
fn commands_see_the_whole_cluster_and_work_without_it() {
    let cluster = Cluster::up(0, &[]);
    cluster.apply(&block_ipam(&["manifests"]).ok().stdout);
    let (one, two) = (Node::new(&cluster, "one"), Node::new(&cluster, "two"));
    let block_of = |node: &Node| node.rows("show", "leases", &["block"]).remove(0);
    let (ours, theirs) = (block_of(&one), block_of(&two));
    let before = snapshot(&one.1.data_dir());

    let mut blocks = [
        format!("{ours} one active 1"),
        format!("{theirs} two claimed null"),
    ];
    let mut shown = one.rows("show", "blocks", &["cidr", "node", "state", "used"]);
    blocks.sort();
    shown.sort();
    assert_eq!(shown, blocks);
    let address = two.rows("show", "leases", &["address"]).remove(0);
    assert!(
        one.cli(&format!("show --ip {address}"))
            .ok()
            .stdout
            .contains("elsewhere")
    );
    assert_eq!(one.cli("check").ok().stderr, "");
    let api_up = || samples(&one.cli("metrics").ok().stdout)[r#"api_up{network="net"}"#].to_owned();
    assert_eq!(api_up(), "1");
    let claimed = r#"pool_claimed_addresses{network="net",pool="10.49.16.0/24"}"#;
    assert!(!samples(&one.cli("metrics").stdout).contains_key(claimed));
    assert!(samples(&one.cli("metrics --cluster").stdout).contains_key(claimed));

    // Only credentials that may list Nodes can tell that one is gone.
    cluster.delete("/api/v1/nodes/two");
    let admin = format!("--kubeconfig {}", text(&cluster.admin_kubeconfig()));
    assert_eq!(
        one.findings(&format!("check {admin}")),
        [format!("ledger {theirs}")]
    );
    assert_eq!(one.cli("gc --nodes").status, Some(1));
    let sweep = |flags| {
        one.rows(
            &format!("gc --nodes {admin}{flags}"),
            "claims",
            &["node", "action"],
        )
    };
    assert_eq!(sweep(" --dry-run"), ["two marked"]);
    assert_eq!(sweep(""), ["two marked"]);
    assert_eq!(sweep(""), ["two waiting"]);
    assert_eq!(sweep(" --grace 0s"), ["two deleted"]);
    let left = cluster.items(CLAIMS);
    assert_eq!(
        Vec::from_iter(left.iter().map(|claim| &claim["spec"]["node"])),
        ["one"]
    );
    assert_eq!(two.findings("check"), [format!("unclaimed {theirs}")]);

    run(&mut cluster.script(&["api", "stop"]));
    complains(
        &one.cli("check"),
        0,
        "other nodes' claims in network net are left out",
    );
    assert_eq!(
        one.rows("show", "blocks", &["node", "state", "used"]),
        ["one active 1"]
    );
    assert_eq!(api_up(), "0");
    assert!(
        snapshot(&one.1.data_dir()) == before,
        "looking changed the state"
    );
}
