//! IPPools, IPReservations and the IPAMConfig.

use serde_json::json;

use crate::node::Node;
use crate::site::{Site, assert_in, assert_says};
use crate::support::Reply;

/// Holds `add` to the table, on a node with known labels. `None`: the selector is refused.
pub fn check_selectors(add: impl Fn(&Node) -> Reply) {
    let site = Site::fresh();
    site.node("n1");
    site.request(
        "PATCH",
        "/api/v1/nodes/n1",
        &json!({"metadata": {
            "labels": {"zone": "east-1", "empty": "", "in": "1"},
            "annotations": {"projectcalico.org/labels": r#"{"zone": "shadowed", "rack": "7"}"#},
        }}),
    );
    site.pool("z-fallback", json!({"cidr": "10.61.1.0/24"}));
    for (selector, expected) in [
        (" ", Some(true)),
        ("all( )", Some(true)),
        ("zone=='east-1' && rack == \"7\"", Some(true)),
        ("zone == 'shadowed'", Some(false)),
        ("no != 'x' && no not in {'x'} && no notin {}", Some(true)),
        ("zone in{'a', 'east-1',} && in in {'1'}", Some(true)),
        (
            "zone in {} || no contains '' || !zone == 'east-1'",
            Some(false),
        ),
        (
            "zone startswith 'ea' && zone ends \t with '-1' && zone contains 'st'",
            Some(true),
        ),
        (
            "zone starts with '1' || zone ends with 'e' || zone != 'east-1'",
            Some(false),
        ),
        ("has( empty ) && empty == '' && !!has(zone)", Some(true)),
        ("has(zone) || has(no) && has(no)", Some(true)),
        ("(has(zone) || has(no)) && has(no)", Some(false)),
        ("zone in {,}", None),
        ("has (zone)", None),
        ("()", None),
        ("zone == x", None),
        ("zone = 'x'", None),
        ("zone IN {'x'}", None),
        ("has(zone)\n", None),
    ] {
        site.pool(
            "chosen",
            json!({"cidr": "10.61.0.0/24", "nodeSelector": selector}),
        );
        site.delete(&site.path("ipamblocks"));
        site.delete(&site.path("blockaffinities"));
        let reply = add(&site.node("n1"));
        let selected = reply.success().then(|| reply.ip().starts_with("10.61.0."));
        assert_eq!(selected, expected, "{selector:?}: {reply:#?}");
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn node_selectors_follow_calicos_language() {
    check_selectors(|node| node.add("a"));
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_bad_pool_is_named_until_it_is_disabled() {
    let site = Site::with_pool("10.61.0.0/24", 26);
    site.pool(
        "bad",
        json!({"cidr": "10.61.2.0/23", "nodeSelector": "zone = 'a'"}),
    );
    let node = site.node("n1");
    assert_says(
        &node.add("a").message(),
        "IPPool \"bad\" has a bad nodeSelector",
    );
    site.pool("bad", json!({"disabled": true}));
    assert_in(&node.add("a"), "10.61.0.0/24");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn only_open_pools_are_used_unasked_and_in_order_of_name() {
    let site = Site::fresh();
    site.pool(
        "a-disabled",
        json!({"cidr": "10.61.0.0/24", "disabled": true}),
    );
    site.pool(
        "b-tunnels",
        json!({"cidr": "10.61.1.0/24", "allowedUses": ["Tunnel"]}),
    );
    site.pool(
        "c-manual",
        json!({"cidr": "10.61.2.0/24", "assignmentMode": "Manual"}),
    );
    site.pool(
        "d-elsewhere",
        json!({"cidr": "10.61.3.0/24", "nodeSelector": "has(gpu)"}),
    );
    site.pool("f-second", json!({"cidr": "10.61.4.0/24"}));
    site.pool("e-first", json!({"cidr": "10.61.5.0/30", "blockSize": 30}));
    let node = site.node("n1");
    assert_eq!(
        [node.add("a").ip(), node.add("b").ip()],
        ["10.61.5.1", "10.61.5.2"]
    );
    assert_in(&node.add("c"), "10.61.4.0/24");

    let from = |pod, pool| {
        node.call("ADD", pod)
            .ipam("ipv4_pools", json!([pool]))
            .run()
    };
    assert_in(&from("d", "c-manual"), "10.61.2.0/24");
    assert_in(&from("e", "10.61.3.0/24"), "10.61.3.0/24");
    for pool in ["a-disabled", "b-tunnels", "no-such"] {
        assert_says(&from("f", pool).message(), pool);
    }
    assert_in(&node.add("f"), "10.61.4.0/24");
    assert_eq!(node.ask("g", "10.61.1.9").ip(), "10.61.1.9");
    node.ask("h", "10.61.0.9").refused(101);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_pools_edges_come_last_or_on_request_unless_they_are_kept_back() {
    let site = Site::with_pool("10.61.0.0/30", 30);
    let mut node = site.node("n1");
    let pods = ["a", "b", "c", "d"];
    let addresses = pods.map(|pod| node.add(pod).ip().replace("10.61.0.", ""));
    assert_eq!(addresses, ["1", "2", "0", "3"]);
    node.cli(&["check"]).ok();
    pods.iter().for_each(|pod| node.del(pod));
    assert_eq!(node.ask("a", "10.61.0.3").ip(), "10.61.0.3");
    node.del("a");

    node.set("allocateReservedIPAddresses", json!(false));
    node.ask("a", "10.61.0.3").refused(101);
    assert_eq!(
        pods.map(|pod| node.add(pod).success()),
        [true, true, false, false]
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_new_namespace_costs_one_request_and_a_known_one_none() {
    let site = Site::fresh();
    site.pool(
        "pool",
        json!({"cidr": "10.61.0.0/16", "namespaceSelector": "!has(closed)"}),
    );
    let names = Vec::from_iter((0..20).map(|number| format!("team-{number}")));
    names
        .iter()
        .for_each(|name| site.namespace(name, json!({})));
    let node = site.node("n1");
    node.add("first").ok();
    let before = site.requests();
    for round in ["a", "b"] {
        names
            .iter()
            .for_each(|name| _ = node.add_in(name, &format!("{name}-{round}")).ok());
        assert_eq!(site.requests() - before, names.len());
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn the_empty_block_of_a_pool_that_no_longer_selects_the_node_goes_back() {
    let site = Site::with_block("10.61.0.8/29");
    let node = site.node("n1");
    node.add("a").ok();
    node.del("a");
    site.pool("pool", json!({"nodeSelector": "has(gpu)"}));
    node.cli(&["gc"]).ok();
    assert!(site.blocks(None).is_empty() && site.all("blockaffinities").is_empty());
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn namespace_selectors_choose_the_pool_unless_the_pod_does() {
    let site = Site::fresh();
    site.pool(
        "a-red",
        json!({"cidr": "10.61.0.0/24", "namespaceSelector": "team == 'red'"}),
    );
    site.pool(
        "b-rest",
        json!({"cidr": "10.61.1.0/24", "namespaceSelector": "!has(team)"}),
    );
    site.namespace("red", json!({"team": "red"}));
    site.namespace("blue", json!({"team": "blue"}));
    let node = site.node("n1");
    assert_in(&node.add("a"), "10.61.1.0/24");
    assert_in(&node.add_in("red", "b"), "10.61.0.0/24");
    assert_in(&node.add("c"), "10.61.1.0/24");
    assert_says(&node.add_in("blue", "d").message(), "\"blue\"");
    assert_says(&node.add_in("no-such", "d").message(), "\"no-such\"");
    assert_in(
        &node
            .call("ADD", "e")
            .ipam("ipv4_pools", json!(["a-red"]))
            .run(),
        "10.61.0.0/24",
    );
    assert_eq!(node.ask("f", "10.61.0.200").ip(), "10.61.0.200");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn reserved_addresses_are_given_only_to_a_pod_that_asks() {
    let site = Site::with_pool("10.61.0.0/16", 29);
    let most: Vec<String> = (0..8)
        .map(|bit| format!("10.61.{}.0/{}", 1 << bit, 24 - bit))
        .collect();
    site.put("IPReservation", "most", json!({"reservedCIDRs": most}));
    let rest = [
        "10.61.0.128/25",
        "10.61.0.64/26",
        "10.61.0.32/27",
        "10.61.0.16/28",
        "10.61.0.0/29",
        "10.61.0.8/30",
        "10.61.0.13/32",
    ];
    site.put("IPReservation", "rest", json!({"reservedCIDRs": rest}));
    let node = site.node("n1");
    assert_eq!(
        ["a", "b", "c"].map(|pod| node.add(pod).ip()),
        ["10.61.0.12", "10.61.0.14", "10.61.0.15"]
    );
    node.add("d").refused(100);
    assert_eq!(node.ask("d", "10.61.0.13").ip(), "10.61.0.13");
    node.cli(&["check"]).ok();
    node.del("d");
    node.add("d").refused(100);
    node.call("ADD", "e")
        .args("IP=10.61.0.9")
        .ipam("exclude", json!("10.61.0.9"))
        .run()
        .refused(101);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn disabling_a_pool_moves_new_pods_and_keeps_old_ones() {
    let site = Site::with_pool("10.61.0.0/24", 26);
    let node = site.node("n1");
    let old = node.add("old").ip();
    site.limits(true, 1);
    site.pool("pool", json!({"disabled": true}));
    site.pool(
        "successor",
        json!({"cidr": "10.61.1.0/24", "blockSize": 28}),
    );
    node.expire();
    assert_in(&node.add("new"), "10.61.1.0/24");
    assert_eq!(node.add("old").ip(), old);
    node.del("old");
    node.cli(&["gc"]).ok();
    let blocks = site.blocks(None);
    assert!(
        blocks.len() == 1 && blocks[0].ends_with("/28"),
        "{blocks:?}"
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn max_blocks_per_host_counts_calicos_blocks_too_and_is_20_unless_set() {
    let site = Site::with_pool("10.61.0.0/24", 32);
    site.calico_block("n1", "10.61.0.7/32", "c");
    let node = site.node("n1");
    for pod in 0..19 {
        node.add(&format!("p{pod}")).ok();
    }
    assert_says(&node.add("a").refused(100), "maxBlocksPerHost is 20");
    site.limits(true, 21);
    node.expire();
    node.add("a").ok();
    assert_says(&node.add("b").refused(100), "maxBlocksPerHost is 21");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn without_auto_allocation_a_node_uses_and_keeps_the_blocks_it_was_given() {
    let site = Site::with_pool("10.61.0.0/16", 29);
    site.limits(false, 0);
    let node = site.node("n1");
    assert_says(&node.add("a").refused(100), "autoAllocateBlocks");
    let blocks = ["10.61.0.16/29", "10.61.0.24/29"];
    blocks
        .iter()
        .for_each(|block| site.calico_block("n1", block, "........"));
    let pods = Vec::from_iter((0..16).map(|pod| format!("p{pod}")));
    for pod in &pods {
        assert_in(&node.add(pod), "10.61.0.16/28");
    }
    assert_says(&node.add("a").refused(100), "autoAllocateBlocks");
    pods.iter().for_each(|pod| node.del(pod));
    node.cli(&["gc"]).ok();
    assert_eq!(site.blocks(Some("n1")), blocks);
    assert_eq!(
        blocks
            .map(|it| site.picture(it))
            .iter()
            .filter(|it| *it == "........")
            .count(),
        1
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_node_that_the_cluster_does_not_know_gets_nothing() {
    let site = Site::with_pool("10.61.0.0/24", 26);
    let node = site.node("n1");
    site.delete("/api/v1/nodes/n1");
    assert_says(&node.add("a").message(), "no Node \"n1\"");
    assert!(site.blocks(None).is_empty());
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_pool_is_found_by_its_cidr_with_host_bits_as_calico_ipam_finds_it() {
    let site = Site::with_pool("10.61.0.0/24", 26);
    site.pool("other", json!({"cidr": "10.61.1.0/24"}));
    site.pool("six", json!({"cidr": "2001:db8::/120"}));
    let node = site.node("n1");
    let add = node.call("ADD", "pod").ipam("assign_ipv6", json!("true"));
    let add = add.ipam("ipv4_pools", json!(["10.61.1.7/24"]));
    let ips = add
        .ipam("ipv6_pools", json!(["2001:db8::1/120"]))
        .run()
        .ips();
    let pools =
        ["10.61.1.0/24", "2001:db8::/120"].map(|cidr| cidr.parse::<ipnet::IpNet>().unwrap());
    assert!(
        pools[0].contains(&ips[0]) && pools[1].contains(&ips[1]),
        "{ips:?}"
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn under_a_main_plugin_that_joins_a_link_the_pods_of_a_pool_are_in_one_subnet() {
    let site = Site::with_pool("10.61.0.0/29", 30);
    let node = site.node("n1");
    let add = |pod: usize| {
        node.call("ADD", &format!("pod{pod}"))
            .key("type", json!("macvlan"))
            .run()
    };
    let replies = Vec::from_iter((0..).map(add).take_while(Reply::success));
    let mut given = Vec::from_iter(replies.iter().flat_map(Reply::addresses));
    given.sort();
    assert_eq!(
        given,
        Vec::from_iter((1..=6).map(|host| format!("10.61.0.{host}/29")))
    );
    let result = replies[0].json();
    assert!(
        result["routes"].is_null() && result["ips"][0]["gateway"].is_null(),
        "{result}"
    );
}
