use serde_json::{Value, json};

use crate::support::{Network, Reply};
use crate::{block_ipam, complains, rows};

fn run(args: &str) -> Reply {
    block_ipam(&Vec::from_iter(["plan"].into_iter().chain(args.split(' '))))
}

#[track_caller]
fn plan(args: &str) -> Value {
    let reply = run(&format!("{args} --output json"));
    let plan = reply.json();
    assert_eq!(reply.success(), plan["block"]["fits"], "{reply:#?}");
    plan
}

/// "fits maxNodes" in block mode and in host-local mode.
#[track_caller]
fn verdicts(args: &str) -> Vec<String> {
    let plan = plan(args);
    rows(
        &json!([plan["block"], plan["hostLocal"]]),
        &["fits", "maxNodes"],
    )
}

#[test]
fn kubesprays_defaults_hold_128_nodes_in_blocks_and_64_in_pod_cidrs() {
    let nodes = |count| {
        verdicts(&format!(
            "--pool 10.233.64.0/18 --pods-per-node 110 --nodes {count}"
        ))
    };
    assert_eq!(nodes(64), ["true 128", "true 64"]);
    assert_eq!(nodes(128), ["true 128", "false 64"]);
    assert_eq!(nodes(129), ["false 128", "false 64"]);
    let text = run("--pool 10.233.64.0/18 --pods-per-node 110 --nodes 100").stdout;
    assert!(
        text.contains("In block mode it fits: there is room for 128 such nodes."),
        "{text}"
    );
    assert!(
        text.contains("does not fit: the IPv4 pool has only 64 podCIDRs of /24."),
        "{text}"
    );
}

#[test]
fn block_size_and_node_prefix_each_matter_to_one_mode() {
    let with = |flag| {
        verdicts(&format!(
            "--pool 10.233.64.0/18 --nodes 1 --pods-per-node 20 {flag}"
        ))
    };
    assert_eq!(with("--block-size 26"), ["true 256", "true 64"]);
    assert_eq!(with("--block-size 27"), ["true 512", "true 64"]);
    assert_eq!(with("--node-prefix 27"), ["true 256", "true 512"]);
    assert_eq!(with("--node-prefix 28"), ["true 256", "false 0"]);
    assert_eq!(with("--node-prefix 16"), ["true 256", "false 0"]);
}

#[test]
fn the_tighter_family_decides_and_lists_may_be_split() {
    let rest = "--nodes 20 --pods-per-node 50";
    assert_eq!(
        verdicts(&format!("--pool 10.0.0.0/16,fd43::/118 {rest}")),
        ["false 16", "false 4"]
    );
    assert_eq!(
        plan(&format!("--pool 10.0.0.0/24,10.1.0.0/24,fd43::/112 {rest}")),
        plan(&format!(
            "--pool 10.0.0.0/24 --pool 10.1.0.0/24,fd43::/112, {rest}"
        ))
    );
}

#[test]
fn a_huge_pool_is_counted_exactly() {
    let reply = run("--pool fd00::/8 --nodes 5000 --pods-per-node 110 -o json");
    assert!(
        reply
            .ok()
            .stdout
            .contains(&format!("\"maxNodes\": {},", 1u128 << 113))
    );
    assert!(
        reply.stdout.contains("Kubernetes cuts fd00::/8"),
        "{reply:#?}"
    );
}

#[test]
fn the_plugin_fills_exactly_as_many_nodes_as_planned() {
    for (pools, size, pods) in [
        ("10.43.0.0/27", 30, 4),
        ("10.43.0.0/27", 30, 5),
        ("10.43.0.0/28", 32, 3),
        ("10.43.0.0/28,10.43.1.0/29", 29, 7),
        ("10.43.0.0/29,10.43.1.0/29", 31, 3),
    ] {
        let network = Network::new(json!({"pools": pools, "blockSize": size}));
        let fills = |node: &u64| {
            (0..pods).all(|pod| {
                let call = network.call("ADD", &format!("c{node}-{pod}"));
                call.ipam("nodeName", json!(format!("n{node}")))
                    .run()
                    .success()
            })
        };
        let planned = plan(&format!(
            "--pool {pools} --block-size {size} --nodes 1 --pods-per-node {pods}"
        ));
        assert_eq!(
            planned["block"]["maxNodes"],
            (0..).take_while(fills).count(),
            "{pools} /{size} {pods}"
        );
    }
}

#[test]
fn bad_figures_are_usage_errors() {
    for (args, words) in [
        ("--pool 10.0.0.1/24 --nodes 1", "the network is 10.0.0.0/24"),
        ("--pool , --nodes 1", "names no CIDR"),
        ("--pool 10.0.0.0/24,10.0.0.0/25 --nodes 1", "overlaps"),
        ("--pool 10.0.0.0/24 --nodes 0", "--nodes"),
        (
            "--pool 10.0.0.0/24 --nodes 1 --block-size 22",
            "a /22 block does not fit",
        ),
        ("--pool 10.0.0.0/24 --nodes 1 --block-size 64", "20..=32"),
    ] {
        complains(&run(&format!("{args} --pods-per-node 1")), 2, words);
    }
}
