//! Host-local mode: ranges that are wholly this node's.

use crate::common::*;

#[test]
fn a_fresh_range_is_handed_out_in_order_across_blocks() {
    let network = Network::unsurveyed(json!({"subnet": "10.0.0.0/25"}));
    assert_eq!(fill(&network), hosts(2..=126));
    assert_mentions(
        &network.add("late").refused(100),
        &["10.0.0.0/25", "125 used", "3 reserved"],
    );
}

#[test]
fn each_range_set_gives_one_address_the_runtimes_first() {
    let network = Network::unsurveyed(json!({
        "ranges": [[{"subnet": "10.0.3.0/24"}, {"subnet": "10.0.4.0/24"}], [{"subnet": "fd00::/64"}]],
        "subnet": "10.0.2.0/24",
    }));
    let call = network.call("ADD", "a").key(
        "runtimeConfig",
        json!({"ipRanges": [[{"subnet": "10.0.1.0/24"}]]}),
    );
    assert_eq!(
        call.run().addresses(),
        ["10.0.1.2/24", "10.0.2.2/24", "10.0.3.2/24", "fd00::2/64"]
    );
}

#[test]
fn the_ip_ranges_capability_alone_is_enough() {
    let network = Network::unsurveyed(json!({}));
    let ranges = json!({"ipRanges": [[{"subnet": "10.0.1.0/24", "rangeStart": "10.0.1.50"}]]});
    assert_eq!(
        network
            .call("ADD", "a")
            .key("runtimeConfig", ranges)
            .run()
            .ip(),
        "10.0.1.50"
    );
    assert_mentions(&network.add("b").refused(7), &["ipRanges"]);
    network.del("a").ok();
    assert_eq!(holders(&network), NONE);
}

#[test]
fn a_subnet_with_both_families_is_dual_stack() {
    let both = "10.0.0.0/24, fd00::/64";
    for ipam in [
        json!({"subnet": both}),
        json!({"ranges": [[{"subnet": both}]]}),
    ] {
        assert_eq!(first_addresses(ipam), ["10.0.0.2/24", "fd00::2/64"]);
    }
    let bounded = json!({"subnet": both, "rangeStart": "fd00::9,10.0.0.7"});
    assert_eq!(first_addresses(bounded), ["10.0.0.7/24", "fd00::9/64"]);
}

#[test]
fn a_subnet_with_two_cidrs_of_one_family_uses_both_in_turn() {
    assert_eq!(
        fill(&Network::unsurveyed(
            json!({"subnet": "10.0.1.0/30,10.0.0.0/30"})
        )),
        ["10.0.1.2", "10.0.0.2"]
    );
}

#[test]
fn a_changed_node_name_changes_nothing() {
    let mut network = Network::unsurveyed(json!({"subnet": "10.0.0.0/29", "nodeName": "before"}));
    network.add("a").ok();
    network.config["ipam"]["nodeName"] = json!("after");
    assert_eq!(network.add("a").ip(), "10.0.0.2");
    assert_eq!(fill(&network), hosts(3..=6));
}

#[test]
fn bad_ranges_are_refused_with_their_place() {
    let subnet = "10.0.0.0/24";
    assert_invalid(json!({}), &["pools", "subnet"]);
    assert_invalid(
        json!({"subnet": "10.0.0.5/24"}),
        &["ipam.subnet", "host bits", subnet],
    );
    assert_invalid(
        json!({"subnet": subnet, "rangeStart": "10.0.1.1"}),
        &["rangeStart", "10.0.1.1"],
    );
    assert_invalid(
        json!({"subnet": subnet, "rangeStart": "10.0.0.9", "rangeEnd": "10.0.0.8"}),
        &["after"],
    );
    assert_invalid(
        json!({"subnet": subnet, "gateway": "fd00::1"}),
        &["gateway"],
    );
    assert_invalid(
        json!({"ranges": [{"subnet": subnet}]}),
        &["ipam.ranges[0]", "list"],
    );
    assert_invalid(
        json!({"ranges": [[{"subnet": subnet}], []]}),
        &["ipam.ranges[1]", "empty"],
    );
    assert_invalid(
        json!({"ranges": [[{"subnet": subnet}, {"subnet": "fd00::/64"}]]}),
        &["families"],
    );
    assert_invalid(
        json!({"subnet": subnet, "ranges": [[{"subnet": "10.0.0.0/25"}]]}),
        &["overlaps"],
    );
    assert_invalid(
        json!({"subnet": subnet, "pools": "10.1.0.0/16"}),
        &["keep one"],
    );
    assert_invalid(json!({"subnet": "usePodCidr"}), &["kubeconfig"]);
}
