//! Asking for a specific address.

use crate::common::*;

fn ask(network: &Network, container: &str, ip: &str) -> Reply {
    network
        .call("ADD", container)
        .args(&format!("IP={ip}"))
        .run()
}

#[test]
fn an_address_is_asked_for_in_any_of_three_ways() {
    for network in both_modes("10.0.0.0/24,fd00::/64") {
        assert_eq!(
            ask(&network, "a", "10.0.0.200").addresses(),
            ["10.0.0.200/24", "fd00::2/64"]
        );
        let args = json!({"cni": {"ips": ["fd00::beef", "10.0.0.9"]}});
        let by_args = network.call("ADD", "b").key("args", args).run();
        assert_eq!(by_args.addresses(), ["10.0.0.9/24", "fd00::beef/64"]);
        let capability = json!({"ips": ["10.0.0.70/16", "fd00::7/128"]});
        let by_capability = network
            .call("ADD", "c")
            .key("runtimeConfig", capability)
            .run();
        assert_eq!(by_capability.addresses(), ["10.0.0.70/24", "fd00::7/64"]);
        assert_eq!(
            ask(&network, "d", "10.0.0.8,fd00::8").addresses(),
            ["10.0.0.8/24", "fd00::8/64"]
        );
    }
}

#[test]
fn a_request_claims_just_its_block() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/16"}));
    ask(&network, "a", "10.0.7.70").ok();
    assert_eq!(blocks(&network), ["10.0.7.64/26"]);
    assert_eq!(network.add("b").ip(), "10.0.7.64");
}

#[test]
fn a_request_in_another_nodes_block_names_that_node() {
    let mut network = Network::unsurveyed(json!({"pools": "10.0.0.0/16", "nodeName": "worker-7"}));
    network.add("a").ok();
    network.config["ipam"]["nodeName"] = json!("worker-8");
    assert_mentions(
        &ask(&network, "b", "10.0.0.9").refused(101),
        &["10.0.0.9", "worker-7"],
    );
}

#[test]
fn a_held_address_is_refused_naming_its_holder_until_it_is_freed() {
    for network in both_modes("10.0.0.0/24") {
        ask(&network, "holder", "10.0.0.9").ok();
        assert_eq!(ask(&network, "holder", "10.0.0.9").ip(), "10.0.0.9");
        assert_mentions(
            &ask(&network, "b", "10.0.0.9").refused(101),
            &["10.0.0.9", "holder"],
        );
        network.del("holder").ok();
        assert_eq!(ask(&network, "b", "10.0.0.9").ip(), "10.0.0.9");
    }
}

#[test]
fn reserved_excluded_and_foreign_addresses_are_refused_with_the_reason() {
    for mut network in both_modes("10.0.0.0/24") {
        network.config["ipam"]["exclude"] = json!("10.0.0.50");
        for (ip, why) in [
            ("10.0.0.0", "reserved"),
            ("10.0.0.1", "gateway"),
            ("10.0.0.255", "reserved"),
            ("10.0.0.50", "excluded"),
            ("10.0.1.5", "no configured"),
            ("fd00::5", "no configured"),
        ] {
            assert_mentions(&ask(&network, "a", ip).refused(101), &[ip, why]);
        }
        assert_eq!(holders(&network), NONE);
    }
}

#[test]
fn a_second_address_in_one_family_is_refused() {
    for network in both_modes("10.0.0.0/24") {
        network.add("a").ok();
        assert_mentions(
            &ask(&network, "a", "10.0.0.9").refused(101),
            &["already holds 10.0.0.2"],
        );
        assert_mentions(
            &ask(&network, "b", "10.0.0.8,10.0.0.9").refused(101),
            &["10.0.0.8", "10.0.0.9"],
        );
        assert_eq!(holders(&network), ["a"]);
    }
}

#[test]
fn a_refused_request_keeps_nothing_of_the_other_family() {
    for network in both_modes("10.0.0.0/24,fd00::/64") {
        network.add("a").ok();
        ask(&network, "b", "10.0.0.9,fd00::2").refused(101);
        assert_eq!(holders(&network), ["a", "a"]);
    }
}

#[test]
fn a_request_that_is_no_address_is_refused() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    assert_mentions(
        &ask(&network, "a", "10.0.0.256").refused(4),
        &["10.0.0.256"],
    );
    let by_args = network
        .call("ADD", "a")
        .key("args", json!({"cni": {"ips": ["ten"]}}));
    assert_mentions(&by_args.run().refused(7), &["args.cni.ips", "ten"]);
}

#[test]
fn as_calico_ipam_each_request_gives_one_address_and_keeps_the_other_familys() {
    let network = Network::unsurveyed(
        json!({"type": "calico-ipam", "ledger": "file", "pools": "10.0.0.0/24,fd00::/64"}),
    );
    assert_eq!(ask(&network, "a", "10.0.0.9").ip(), "10.0.0.9");
    assert_eq!(holders(&network), ["a"]);
    assert_eq!(ask(&network, "a", "fd00::9").ip(), "fd00::9");
    assert_eq!(ask(&network, "a", "10.0.0.9").ip(), "10.0.0.9");
    assert_eq!(holders(&network), ["a", "a"]);
    network.del("a").ok();
    assert_eq!(holders(&network), NONE);
}
