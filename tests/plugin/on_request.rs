//! Addresses that only a pod which asks gets.

use crate::common::*;

fn ask(network: &Network, container: &str, address: &str) -> Reply {
    let call = network.call("ADD", container);
    call.args(&format!("IP={address}")).run()
}

/// 10.0.0.2 to 10.0.0.6, with two on-request addresses among them and four far outside.
fn each_way() -> [Network; 3] {
    let on_request = "10.0.0.3,10.0.0.5-10.0.0.5,10.0.0.252/30";
    let range = |key: &str| json!({key: "10.0.0.0/24", "rangeEnd": "10.0.0.6"});
    let mut sections = [range("subnet"), range("pools"), range("cidr")];
    sections
        .iter_mut()
        .for_each(|it| it["onRequest"] = json!(on_request));
    sections[2] = json!({"pools": [sections[2]]});
    sections.map(Network::unsurveyed)
}

#[test]
fn no_ordinary_pod_gets_one_even_after_holding_it() {
    for network in each_way() {
        assert_eq!(ask(&network, "fill0", "10.0.0.3").ip(), "10.0.0.3");
        network.del("fill0").ok();
        assert_eq!(fill(&network), hosts([2, 4, 6]));
        assert_mentions(
            &network.add("late").refused(100),
            &["5 given only on request"],
        );
    }
}

#[test]
fn a_pod_that_asks_gets_one_inside_or_outside_the_range() {
    for network in each_way() {
        for address in ["10.0.0.5", "10.0.0.254"] {
            let reply = ask(&network, "a", address);
            let expected = json!([{"address": format!("{address}/24"), "gateway": "10.0.0.1"}]);
            assert_eq!(reply.ok().json()["ips"], expected);
            assert_eq!(network.add("a").ip(), address);
            assert_mentions(&ask(&network, "b", address).refused(101), &["held by"]);
            network.cli(&["check"]).ok();
            network.del("a").ok();
        }
        for neither in ["10.0.0.251", "10.0.0.255"] {
            ask(&network, "a", neither).refused(101);
        }
        assert!(!blocks(&network).contains(&"10.0.0.192/26".to_owned()));
    }
}

#[test]
fn they_are_counted_apart_from_the_free_ones() {
    for network in each_way() {
        ask(&network, "a", "10.0.0.253").ok();
        assert_eq!(usage(&network), [3, 0, 3, 2]);
        let shown = network.show();
        let pool = &shown["pools"][0];
        assert_eq!([&pool["onRequest"], &pool["excluded"]], [5, 0]);
        assert_eq!(shown["blocks"][0]["state"], "active");
        for (address, status) in [("10.0.0.253", "held"), ("10.0.0.254", "on-request")] {
            let reply = network.cli(&["show", "--ip", address]);
            assert_mentions(&reply.ok().stdout, &[&format!(": {status}"), "10.0.0.0/24"]);
        }
        for command in ["show", "validate"] {
            assert_mentions(&network.cli(&[command]).ok().stdout, &["ON REQUEST"]);
        }
    }
}

#[test]
fn one_pools_list_binds_the_other_ranges_of_its_subnet() {
    let network = Network::unsurveyed(json!({"pools": [
        {"cidr": "10.0.0.0/29", "rangeEnd": "10.0.0.3", "onRequest": "10.0.0.5"},
        {"cidr": "10.0.0.0/29", "rangeStart": "10.0.0.4"},
    ]}));
    assert_eq!(fill(&network), hosts([2, 3, 4, 6]));
    ask(&network, "a", "10.0.0.5").ok();
}

#[test]
fn an_exclusion_wins_and_an_address_in_no_pool_is_warned_of() {
    let ipam =
        json!({"pools": "10.0.0.0/24", "onRequest": "10.0.0.9,10.9.0.9", "exclude": "10.0.0.9"});
    let network = Network::unsurveyed(ipam);
    assert_mentions(&ask(&network, "a", "10.0.0.9").refused(101), &["excluded"]);
    assert_mentions(
        &network.cli(&["validate"]).ok().stderr,
        &["10.9.0.9", "in no pool"],
    );
}

#[test]
fn a_network_may_have_nothing_else() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24", "onRequest": "10.0.0.0/24"}));
    network.call("STATUS", "").run().ok();
    network.add("a").refused(100);
    ask(&network, "a", "10.0.0.9").ok();
}

#[test]
fn strict_affinity_is_refused_beside_it() {
    let ipam = json!({"pools": "10.0.0.0/24", "kubeconfig": "/none", "strictAffinity": true, "onRequest": "10.0.0.9"});
    assert_invalid(ipam, &["onRequest", "strictAffinity"]);
}
