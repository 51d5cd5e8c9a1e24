//! Which pool an address comes from.

use crate::common::*;

fn shared_and_tenant() -> Network {
    Network::unsurveyed(json!({"pools": [
        {"cidr": "10.0.1.0/30", "name": "tenant", "namespaces": ["red", "blue"]},
        {"cidr": "10.0.2.0/24", "name": "shared"},
        {"cidr": "10.0.3.0/24", "name": "spare"},
        {"cidr": "fd00:1::/64", "name": "six"},
        {"cidr": "fd00:2::/64", "name": "spare-six"},
    ]}))
}

fn pod(network: &Network, container: &str, namespace: &str) -> Call {
    network
        .call("ADD", container)
        .args(&format!("K8S_POD_NAMESPACE={namespace}"))
}

#[test]
fn pools_are_used_in_the_order_written() {
    let network = Network::unsurveyed(json!({"pools": "10.0.9.0/30,10.0.1.0/30,10.0.5.0/30"}));
    assert_eq!(fill(&network), ["10.0.9.2", "10.0.1.2", "10.0.5.2"]);
}

#[test]
fn the_first_pool_is_preferred_again_once_it_has_room() {
    let network =
        Network::unsurveyed(json!({"pools": "10.0.9.0/30,10.0.1.0/24", "reuseDelaySeconds": 0}));
    assert_eq!(add_many(&network, "c", 2), ["10.0.9.2", "10.0.1.2"]);
    network.del("c0").ok();
    assert_eq!(network.add("next").ip(), "10.0.9.2");
}

#[test]
fn a_full_pool_is_named_with_its_figures_and_a_way_out() {
    let network = Network::unsurveyed(
        json!({"pools": [{"cidr": "10.0.0.0/29", "name": "small"}, "fd00::/64"]}),
    );
    add_many(&network, "c", 5);
    let message = network.add("late").refused(100);
    assert_mentions(
        &message,
        &["10.0.0.0/29", "small", "5 used", "3 reserved", "add a pool"],
    );
    assert!(!holders(&network).contains(&"late".into()));
}

#[test]
fn a_pool_with_namespaces_serves_only_those() {
    let network = shared_and_tenant();
    assert_eq!(
        pod(&network, "a", "green").run().addresses()[0],
        "10.0.2.2/24"
    );
    assert_eq!(network.add("no-namespace").addresses()[0], "10.0.2.3/24");
    assert_eq!(
        pod(&network, "b", "blue").run().addresses()[0],
        "10.0.1.2/30"
    );
    assert_eq!(
        pod(&network, "overflow", "red").run().addresses()[0],
        "10.0.2.4/24"
    );
}

#[test]
fn a_namespace_that_no_pool_admits_is_named() {
    let network =
        Network::unsurveyed(json!({"pools": [{"cidr": "10.0.0.0/24", "namespaces": "red"}]}));
    assert_mentions(&pod(&network, "a", "green").run().refused(100), &["green"]);
}

#[test]
fn a_disabled_pool_keeps_its_leases_and_gives_no_more() {
    let mut network =
        Network::unsurveyed(json!({"pools": [{"cidr": "10.0.0.0/24"}, "10.0.1.0/24"]}));
    network.add("old").ok();
    network.config["ipam"]["pools"][0]["disabled"] = json!(true);
    assert_eq!(network.add("old").ip(), "10.0.0.2");
    assert_eq!(network.add("new").ip(), "10.0.1.2");
    assert_mentions(
        &network
            .call("ADD", "asks")
            .args("IP=10.0.0.9")
            .run()
            .refused(101),
        &["disabled"],
    );
}

#[test]
fn ipv4_pools_and_ipv6_pools_choose_by_name_or_cidr() {
    let network = shared_and_tenant();
    let call = network
        .call("ADD", "a")
        .ipam("ipv4_pools", json!(["spare", "shared"]));
    let reply = call.ipam("ipv6_pools", json!("fd00:2::/64")).run();
    assert_eq!(reply.addresses(), ["10.0.3.2/24", "fd00:2::2/64"]);
    let unknown = network
        .call("ADD", "b")
        .ipam("ipv4_pools", json!(["sparse"]))
        .run();
    assert_mentions(&unknown.refused(7), &["sparse", "spare", "shared"]);
}

#[test]
fn a_chosen_pool_that_is_full_does_not_spill_into_others() {
    let mut network = Network::unsurveyed(json!({"pools": "10.0.0.0/24,10.0.1.0/30"}));
    network.config["ipam"]["ipv4_pools"] = json!("10.0.1.0/30");
    assert_eq!(fill(&network), ["10.0.1.2"]);
}

#[test]
fn annotations_choose_pools_over_the_configuration() {
    let network = shared_and_tenant();
    let call = |id| pod(&network, id, "green").ipam("ipv4_pools", json!("shared"));
    let v4 = annotated(call("a"), "ipv4pools", r#"["spare"]"#).run();
    assert_eq!(v4.addresses(), ["10.0.3.2/24", "fd00:1::2/64"]);
    let v6 = annotated(call("b"), "ipv6pools", r#"["fd00:2::/64"]"#).run();
    assert_eq!(v6.addresses(), ["10.0.2.2/24", "fd00:2::2/64"]);
    let broken = annotated(call("c"), "ipv4pools", "[spare").run();
    assert_mentions(&broken.refused(7), &["ipv4pools"]);
}

#[test]
fn nothing_gets_a_pod_into_a_pool_that_its_namespace_may_not_use() {
    let network = shared_and_tenant();
    let outsider = || pod(&network, "a", "green");
    for wanted in [r#"["tenant"]"#, r#"["10.0.1.0/30"]"#] {
        let reply = annotated(outsider(), "ipv4pools", wanted).run();
        assert_mentions(&reply.refused(7), &["green"]);
    }
    outsider()
        .ipam("ipv4_pools", json!("tenant"))
        .run()
        .refused(7);
    outsider()
        .args("K8S_POD_NAMESPACE=green;IP=10.0.1.2")
        .run()
        .refused(101);
    assert_eq!(holders(&network), NONE);
    let second_choice = annotated(outsider(), "ipv4pools", r#"["tenant", "spare"]"#);
    assert_eq!(second_choice.run().addresses()[0], "10.0.3.2/24");
}

#[test]
fn assign_ipv4_and_assign_ipv6_choose_families() {
    let pools = "10.0.0.0/24,fd00::/64";
    assert_eq!(
        first_addresses(json!({"pools": pools, "assign_ipv4": "false"})),
        ["fd00::2/64"]
    );
    assert_eq!(
        first_addresses(json!({"pools": pools, "assign_ipv6": false})),
        ["10.0.0.2/24"]
    );
    assert_invalid(
        json!({"pools": pools, "assign_ipv4": false, "assign_ipv6": false}),
        &["assign_ipv4"],
    );
    assert_invalid(
        json!({"pools": "10.0.0.0/24", "assign_ipv6": true}),
        &["no IPv6 pool"],
    );
}

#[test]
fn overlapping_pools_are_refused() {
    assert_invalid(
        json!({"pools": "10.0.0.0/16,10.0.5.0/24"}),
        &["10.0.5.0/24", "overlaps", "10.0.0.0/16"],
    );
    assert_invalid(json!({"pools": "::ffff:10.0.0.0/120"}), &["IPv4-mapped"]);
}

#[test]
fn pools_that_split_one_block_keep_their_own_namespaces() {
    let network = Network::unsurveyed(json!({"pools": [
        {"cidr": "10.0.0.0/24", "rangeEnd": "10.0.0.3", "namespaces": "red"},
        {"cidr": "10.0.0.0/24", "rangeStart": "10.0.0.4", "rangeEnd": "10.0.0.5"},
    ]}));
    assert_eq!(pod(&network, "a", "red").run().ip(), "10.0.0.2");
    assert_eq!(fill(&network), hosts([4, 5]));
}

#[test]
fn a_node_selector_is_refused_without_a_node_or_as_an_object() {
    let pools = |selector| json!({"pools": [{"cidr": "10.0.0.0/24", "nodeSelector": selector}]});
    assert_invalid(
        pools(json!("rack=a")),
        &["ipam.pools[0]", "kubernetes ledger"],
    );
    assert_invalid(pools(json!({"rack": "a"})), &["nodeSelector", "rack=a"]);
    assert_invalid(pools(json!("rack == 'a'")), &["nodeSelector", "no quotes"]);
}
