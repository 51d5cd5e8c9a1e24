//! Changing the configuration never disturbs a lease, and new leases follow today's.

use crate::common::*;

#[test]
fn a_lease_outlives_any_change_of_configuration() {
    for change in [
        json!({"pools": "10.0.0.0/24", "blockSize": 30}),
        json!({"pools": "10.0.0.0/24", "exclude": "10.0.0.2"}),
        json!({"pools": "10.0.0.0/24", "rangeStart": "10.0.0.100"}),
        json!({"pools": "10.0.0.0/24", "nodeName": "renamed"}),
        json!({"pools": [{"cidr": "10.0.0.0/24", "name": "named", "disabled": true}]}),
        json!({"pools": "10.9.0.0/16"}),
        json!({"subnet": "10.0.0.0/24"}),
        json!({"subnet": "10.9.0.0/16"}),
    ] {
        for mut network in both_modes("10.0.0.0/24") {
            let before = network.add("a").ok().json();
            network.set_ipam(change.clone());
            assert_eq!(network.add("a").json(), before, "{change}");
            network
                .call("CHECK", "a")
                .key("prevResult", before)
                .run()
                .ok();
            assert_eq!(holders(&network), ["a"]);
        }
    }
}

#[test]
fn every_address_can_be_had_once_after_block_size_changes() {
    for (before, after) in [(30, 27), (28, 31), (32, 28)] {
        for mut network in both_modes("10.0.0.0/27") {
            network.config["ipam"]["blockSize"] = json!(before);
            let mut given = add_many(&network, "c", 5);
            network.config["ipam"]["blockSize"] = json!(after);
            given.extend(fill(&network));
            given.sort_by_key(|ip| ip.parse::<std::net::IpAddr>().unwrap());
            assert_eq!(given, hosts(2..=30), "/{before} to /{after}");
        }
    }
}

#[test]
fn a_larger_block_never_covers_another_nodes_smaller_one() {
    let mut network =
        Network::unsurveyed(json!({"pools": "10.0.0.0/24", "blockSize": 30, "nodeName": "n1"}));
    network.call("ADD", "a").args("IP=10.0.0.21").run().ok();
    network.set_ipam(json!({"pools": "10.0.0.0/24", "nodeName": "n2"}));
    network.add("b").ok();
    assert_eq!(blocks(&network), ["10.0.0.20/30", "10.0.0.64/26"]);
}

#[test]
fn a_shrunken_pool_gives_nothing_from_the_rest_of_its_old_block() {
    for (key, mut network) in ["pools", "subnet"]
        .into_iter()
        .zip(both_modes("10.0.0.0/24"))
    {
        network.add("a").ok();
        network.set_ipam(json!({key: "10.0.0.8/29"}));
        assert_eq!(fill(&network), hosts(10..=14));
    }
}

#[test]
fn a_grown_pool_gives_out_its_old_broadcast_address() {
    for (key, mut network) in ["pools", "subnet"]
        .into_iter()
        .zip(both_modes("10.0.0.0/30"))
    {
        network.add("a").ok();
        network.set_ipam(json!({key: "10.0.0.0/29"}));
        assert_eq!(fill(&network), hosts(3..=6));
    }
}

#[test]
fn an_address_excluded_while_leased_is_not_given_out_after_its_del() {
    for mut network in both_modes("10.0.0.0/29") {
        network.add("a").ok();
        network.config["ipam"]["exclude"] = json!("10.0.0.2");
        network.del("a").ok();
        assert_eq!(fill(&network), hosts(3..=6));
    }
}

#[test]
fn switching_modes_duplicates_nothing_and_loses_nothing() {
    for (other, mut network) in ["subnet", "pools"]
        .into_iter()
        .zip(both_modes("10.0.0.0/29"))
    {
        add_many(&network, "c", 2);
        network.set_ipam(json!({other: "10.0.0.0/29"}));
        assert_eq!(fill(&network), hosts(4..=6));
    }
}

#[test]
fn a_repeated_add_gains_a_family_that_was_added() {
    let mut network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    network.add("a").ok();
    network.set_ipam(json!({"pools": "10.0.0.0/24,fd00::/64"}));
    assert_eq!(network.add("a").addresses(), ["10.0.0.2/24", "fd00::2/64"]);
}

#[test]
fn an_empty_block_of_an_earlier_size_goes_back() {
    let mut network = Network::unsurveyed(json!({"pools": "10.0.0.0/24", "blockSize": 25}));
    network.add("a").ok();
    network.config["ipam"]["blockSize"] = json!(28);
    network.del("a").ok();
    network.add("b").ok();
    assert_eq!(blocks(&network), ["10.0.0.0/28"]);
}
