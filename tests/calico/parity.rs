//! What calico-ipam serves. `real_calico` holds the real one to the same cases.

use std::collections::BTreeSet;

use serde_json::json;

use crate::node::Node;
use crate::site::{Site, assert_in};

/// Makes a node that runs the plugin under test.
pub type NewNode = fn(&Site, &str) -> Node;

pub const CASES: [fn(NewNode); 8] = [
    one_block_serves_every_node,
    four_blocks_serve_ten_nodes,
    an_emptied_block_serves_another_node,
    a_fixed_address_moves,
    fixed_addresses_of_one_block_serve_two_nodes,
    only_the_pools_asked_for_count_towards_the_limit,
    strict_affinity_forbids_borrowing,
    strict_affinity_lets_a_fixed_address_move_with_its_block,
];

fn nodes(site: &Site, new: NewNode, count: usize) -> Vec<Node> {
    (1..=count).map(|n| new(site, &format!("n{n}"))).collect()
}

/// Starts `count` pods on the nodes in turn, and returns their addresses.
fn start(nodes: &[Node], count: usize) -> BTreeSet<String> {
    let pods = (0..count).zip(nodes.iter().cycle());
    pods.map(|(pod, node)| node.add(&format!("p{pod}")).ip())
        .collect()
}

/// Starts one pod on each of `count` nodes of ours, in a pool of as many blocks.
pub fn claim_every_block(site: &Site, count: usize) {
    start(&nodes(site, |site, name| site.node(name), count), count);
    assert_eq!(site.blocks(None).len(), count);
}

fn one_block_serves_every_node(new: NewNode) {
    let site = Site::with_pool("10.58.0.0/28", 28);
    let nodes = nodes(&site, new, 4);
    assert_eq!(start(&nodes, 16).len(), 16);
    assert!(!nodes[3].add("more").success());
    nodes[0].del("p4");
    nodes[3].add("more").ok();
}

fn four_blocks_serve_ten_nodes(new: NewNode) {
    let site = Site::with_pool("10.58.0.0/24", 26);
    assert_eq!(start(&nodes(&site, new, 10), 30).len(), 30);
}

fn an_emptied_block_serves_another_node(new: NewNode) {
    let site = Site::with_pool("10.58.0.0/26", 26);
    let nodes = nodes(&site, new, 2);
    nodes[0].add("a").ok();
    nodes[0].del("a");
    assert_in(&nodes[1].add("b"), "10.58.0.0/26");
}

fn a_fixed_address_moves(new: NewNode) {
    let site = Site::with_pool("10.58.0.0/16", 26);
    site.pool(
        "fixed",
        json!({"cidr": "10.59.0.0/24", "nodeSelector": "!all()"}),
    );
    let nodes = nodes(&site, new, 2);
    nodes[0].ask("neighbour", "10.59.0.8").ok();
    nodes[0].ask("db-on-n1", "10.59.0.7").ok();
    assert!(!nodes[1].ask("too-early", "10.59.0.7").success());
    nodes[0].del("db-on-n1");
    nodes[0].expire();
    assert_in(&nodes[0].add("ordinary"), "10.58.0.0/16");
    assert_eq!(nodes[1].ask("db-on-n2", "10.59.0.7").ip(), "10.59.0.7");
    assert_eq!(site.holder("10.59.0.0/26", 7)["secondary"]["node"], "n2");
    assert!(!nodes[0].ask("too-late", "10.59.0.7").success());
}

fn fixed_addresses_of_one_block_serve_two_nodes(new: NewNode) {
    let site = Site::with_pool("10.58.0.0/16", 26);
    let reserved = json!({"reservedCIDRs": ["10.58.1.10/32", "10.58.1.11/32"]});
    site.put("IPReservation", "fixed", reserved);
    let nodes = nodes(&site, new, 2);
    nodes[0].ask("makes-the-block", "10.58.1.1").ok();
    assert_in(&nodes[0].add("ordinary"), "10.58.1.0/26");
    assert_eq!(nodes[0].ask("a", "10.58.1.10").ip(), "10.58.1.10");
    assert_eq!(nodes[1].ask("b", "10.58.1.11").ip(), "10.58.1.11");
}

fn only_the_pools_asked_for_count_towards_the_limit(new: NewNode) {
    let site = Site::with_pool("10.58.0.0/16", 26);
    site.pool("second", json!({"cidr": "10.59.0.0/16"}));
    site.limits(true, 1);
    let node = new(&site, "n1");
    assert_in(&node.add("a"), "10.58.0.0/16");
    let named = node.call("ADD", "b").ipam("ipv4_pools", json!(["second"]));
    assert_in(&named.run(), "10.59.0.0/16");
}

fn strict_affinity_forbids_borrowing(new: NewNode) {
    let site = Site::with_pool("10.58.0.0/28", 28);
    site.limits(true, 0);
    let nodes = nodes(&site, new, 2);
    nodes[0].add("a").ok();
    assert!(!nodes[1].add("b").success());
    assert!(!nodes[1].ask("b", "10.58.0.9").success());
    assert_eq!(site.all("ipamhandles").len(), 1);
    nodes[0].ask("c", "10.58.0.9").ok();
}

fn strict_affinity_lets_a_fixed_address_move_with_its_block(new: NewNode) {
    let site = Site::fresh();
    site.pool(
        "fixed",
        json!({"cidr": "10.59.0.0/24", "nodeSelector": "!all()"}),
    );
    site.limits(true, 0);
    let nodes = nodes(&site, new, 2);
    nodes[0].ask("a", "10.59.0.7").ok();
    nodes[0].del("a");
    assert!(site.blocks(None).is_empty() && site.all("blockaffinities").is_empty());
    nodes[1].ask("b", "10.59.0.7").ok();
    assert_eq!(site.blocks(Some("n2")), ["10.59.0.0/26"]);
}

macro_rules! ours {
    ($($case:ident)*) => {
        mod ours {$(
            #[test]
            #[ignore = "needs root and kube-apiserver"]
            fn $case() {
                super::$case(|site, name| site.node(name));
            }
        )*}
    };
}

ours! {
    one_block_serves_every_node
    four_blocks_serve_ten_nodes
    an_emptied_block_serves_another_node
    a_fixed_address_moves
    fixed_addresses_of_one_block_serve_two_nodes
    only_the_pools_asked_for_count_towards_the_limit
    strict_affinity_forbids_borrowing
    strict_affinity_lets_a_fixed_address_move_with_its_block
}
