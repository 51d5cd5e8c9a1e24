//! Reserved and excluded addresses.

use crate::common::*;

/// 10.0.0.0/24 with these bounds and the gateway 10.0.0.2, written in each of the three ways.
fn bounded(start: &str, end: &str, allocate_reserved: bool) -> [Network; 3] {
    let range = |key: &str| json!({key: "10.0.0.0/24", "rangeStart": start, "rangeEnd": end, "gateway": "10.0.0.2"});
    let sections = [
        range("subnet"),
        json!({"ranges": [[range("subnet")]]}),
        json!({"pools": [range("cidr")]}),
    ];
    sections.map(|mut ipam| {
        ipam["allocateReservedIPAddresses"] = json!(allocate_reserved);
        Network::unsurveyed(ipam)
    })
}

#[test]
fn a_range_may_include_the_network_address_which_is_not_given_out() {
    for network in bounded("10.0.0.0", "10.0.0.1", false) {
        assert_eq!(usage(&network), [1, 0, 1, 1]);
        assert_eq!(fill(&network), ["10.0.0.1"]);
        assert_eq!(usage(&network), [1, 1, 0, 1]);
    }
}

#[test]
fn a_range_may_include_the_broadcast_address_which_is_not_given_out() {
    for network in bounded("10.0.0.254", "10.0.0.255", false) {
        assert_eq!(fill(&network), ["10.0.0.254"]);
        assert_eq!(usage(&network), [1, 1, 0, 1]);
    }
}

#[test]
fn allocate_reserved_ip_addresses_gives_out_both_edges() {
    for [start, end] in [["10.0.0.0", "10.0.0.1"], ["10.0.0.254", "10.0.0.255"]] {
        for network in bounded(start, end, true) {
            assert_eq!(fill(&network), [start, end]);
            assert_eq!(usage(&network), [2, 2, 0, 0]);
        }
    }
}

#[test]
fn the_gateway_is_never_given_out() {
    let all = |gateway: Value| {
        fill(&Network::unsurveyed(
            json!({"pools": "10.0.0.0/30", "gateway": gateway, "allocateReservedIPAddresses": true}),
        ))
    };
    assert_eq!(all(Value::Null), hosts([0, 2, 3]));
    assert_eq!(all(json!("10.0.0.2")), hosts([0, 1, 3]));
}

#[test]
fn with_no_gateway_the_result_has_none_and_its_address_is_given_out() {
    let cidr = "10.0.0.0/30";
    let runtime = json!({"ipRanges": [[{"subnet": cidr}]]});
    for (ipam, runtime) in [
        (json!({"pools": cidr, "gateway": "none"}), Value::Null),
        (
            json!({"pools": [{"cidr": cidr, "gateway": "None"}]}),
            Value::Null,
        ),
        (json!({"subnet": cidr, "gateway": "none"}), Value::Null),
        (
            json!({"ranges": [[{"subnet": cidr, "gateway": "none"}]]}),
            Value::Null,
        ),
        (
            json!({"ranges": [[{"subnet": cidr}]], "gateway": "none"}),
            Value::Null,
        ),
        (json!({"gateway": "none"}), runtime),
    ] {
        let mut network = Network::unsurveyed(ipam);
        network.config["runtimeConfig"] = runtime;
        for _ in 0..2 {
            let ips = network.add("a").ok().json()["ips"].take();
            assert_eq!(ips, json!([{"address": "10.0.0.1/30"}]));
        }
        assert_eq!(fill(&network), ["10.0.0.2"]);
    }
}

#[test]
fn a_pools_own_gateway_stands_beside_the_networks_none() {
    let pools = json!([{"cidr": "10.0.0.0/24", "gateway": "10.0.0.1"}, "fd00::/64"]);
    let reply = Network::unsurveyed(json!({"pools": pools, "gateway": "none"})).add("a");
    let expected =
        json!([{"address": "10.0.0.2/24", "gateway": "10.0.0.1"}, {"address": "fd00::1/64"}]);
    assert_eq!(reply.ok().json()["ips"], expected);
}

#[test]
fn one_ranges_gateway_is_not_given_out_by_another() {
    let network = Network::unsurveyed(json!({"ranges": [[
        {"subnet": "10.0.0.0/24", "rangeStart": "10.0.0.10", "rangeEnd": "10.0.0.11", "gateway": "10.0.0.20"},
        {"subnet": "10.0.0.0/24", "rangeStart": "10.0.0.20", "rangeEnd": "10.0.0.21"},
    ]]}));
    assert_eq!(fill(&network), hosts([10, 11, 21]));
}

#[test]
fn under_calico_a_range_keeps_the_tunnels_address_whatever_its_gateway() {
    let mut network = Network::unsurveyed(
        json!({"subnet": "10.0.0.0/29", "gateway": "10.0.0.6", "nodeName": "n1"}),
    );
    network.config["type"] = json!("calico");
    assert_eq!(fill(&network), hosts(2..=5));
}

#[test]
fn ipv6_reserves_its_first_address_but_not_its_last() {
    for mut network in both_modes("fd00::/126") {
        assert_eq!(fill(&network), ["fd00::2", "fd00::3"]);
        network.config["ipam"]["allocateReservedIPAddresses"] = json!(true);
        assert_eq!(network.add("anycast").ip(), "fd00::");
    }
}

#[test]
fn the_edges_of_inner_blocks_are_ordinary_addresses() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/28", "blockSize": 30}));
    assert_eq!(fill(&network), hosts(2..=14));
}

#[test]
fn the_smallest_subnets_have_no_edges_and_no_gateway() {
    for (cidr, expected) in [
        ("10.0.0.0/31", &["10.0.0.0", "10.0.0.1"][..]),
        ("10.0.0.7/32", &["10.0.0.7"]),
        ("fd00::/127", &["fd00::", "fd00::1"]),
        ("fd00::7/128", &["fd00::7"]),
    ] {
        for network in both_modes(cidr) {
            assert_eq!(fill(&network), expected);
            assert_eq!(network.add("fill0").json()["ips"][0].get("gateway"), None);
        }
    }
}

#[test]
fn the_ends_of_the_address_space_do_not_overflow() {
    let top = "ffff:ffff:ffff:ffff:ffff:ffff:ffff";
    for (cidr, expected) in [
        ("0.0.0.0/30".into(), vec!["0.0.0.2".into()]),
        ("255.255.255.252/30".into(), vec!["255.255.255.254".into()]),
        (
            format!("{top}:fffc/126"),
            vec![format!("{top}:fffe"), format!("{top}:ffff")],
        ),
    ] {
        for network in both_modes(&cidr) {
            assert_eq!(fill(&network), expected);
        }
    }
}

#[test]
fn exclude_takes_addresses_cidrs_and_ranges() {
    for mut network in both_modes("10.0.0.0/28") {
        network.config["ipam"]["exclude"] =
            json!(["10.0.0.2", "10.0.0.4/30, 10.0.0.9-10.0.0.13", "fd00::/64"]);
        assert_eq!(fill(&network), hosts([3, 8, 14]));
    }
}

#[test]
fn a_pools_exclusions_add_to_the_networks() {
    let network = Network::unsurveyed(
        json!({"pools": [{"cidr": "10.0.0.0/29", "exclude": "10.0.0.3"}], "exclude": "10.0.0.5"}),
    );
    assert_eq!(fill(&network), hosts([2, 4, 6]));
}

#[test]
fn a_wholly_excluded_block_is_never_claimed() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24", "exclude": "10.0.0.0/25"}));
    assert_eq!(network.add("a").ip(), "10.0.0.128");
    assert_eq!(blocks(&network), ["10.0.0.128/26"]);
}
