//! STATUS fails only if no ADD could work.

use std::fs;

use crate::common::*;

fn status(network: &Network) -> Reply {
    network.call("STATUS", "").run()
}

#[test]
fn status_passes_silently_and_claims_nothing() {
    for network in both_modes("10.0.0.0/24,fd00::/64") {
        assert_eq!(status(&network).ok().stdout, "");
        assert_eq!(blocks(&network), NONE);
    }
}

#[test]
fn a_bad_configuration_is_code_50_with_its_cause() {
    for (ipam, cause) in [
        (json!({"pools": "junk"}), "junk"),
        (json!({"pools": "10.0.0.0/24", "blokSize": 26}), "blokSize"),
        (json!({"pools": "10.0.0.0/24,10.0.0.0/25"}), "overlaps"),
        (
            json!({"pools": "10.0.0.0/24", "resolvConf": "/nonexistent"}),
            "/nonexistent",
        ),
        (
            json!({"pools": "10.0.0.0/24", "nodeName": "n".repeat(300)}),
            "nodeName",
        ),
        (json!({"pools": "10.0.0.0/24", "assign_ipv6": true}), "IPv6"),
        (
            json!({"pools": "10.0.0.0/24", "ipv4_pools": "absent"}),
            "absent",
        ),
        (
            json!({"subnet": "usePodCidr", "kubeconfig": "/nonexistent"}),
            "/nonexistent",
        ),
        (
            json!({"pools": ["10.0.0.0/24", {"cidr": "fd00::/64", "disabled": true}]}),
            "no IPv6 pool",
        ),
        (json!({}), "no IP ranges"),
    ] {
        assert_mentions(&status(&Network::unsurveyed(ipam)).refused(50), &[cause]);
    }
}

#[test]
fn an_unusable_data_dir_is_code_50() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    fs::write(network.data_dir(), "a file").unwrap();
    assert_mentions(
        &status(&network).refused(50),
        &[network.data_dir().to_str().unwrap()],
    );
    network.add("a").refused(5);
}

#[test]
fn a_full_pool_fails_status_only_when_asked_to() {
    for mut network in both_modes("fd00::/64,10.0.0.0/30") {
        fill(&network);
        status(&network).ok();
        network.config["ipam"]["failStatusWhenFull"] = json!(true);
        assert_mentions(&status(&network).refused(50), &["10.0.0.0/30"]);
        network.del("fill0").ok();
        status(&network).ok();
    }
}

#[test]
fn a_full_block_is_not_a_full_pool() {
    let network = Network::unsurveyed(
        json!({"pools": "10.0.0.0/29", "blockSize": 30, "failStatusWhenFull": true}),
    );
    add_many(&network, "c", 2);
    status(&network).ok();
    assert_eq!(blocks(&network), ["10.0.0.0/30"]);
    network
        .call("STATUS", "")
        .ipam("maxBlocksPerNode", json!(1))
        .run()
        .refused(50);
}

#[test]
fn only_the_chosen_pools_count_as_room() {
    let network = Network::unsurveyed(
        json!({"pools": "10.0.0.0/30,10.0.1.0/24", "ipv4_pools": "10.0.0.0/30", "failStatusWhenFull": true}),
    );
    fill(&network);
    status(&network).refused(50);
}

#[test]
fn status_passes_when_only_some_pods_could_be_served() {
    let by_namespace = json!({"pools": [{"cidr": "10.0.0.0/24", "namespaces": "red"}], "failStatusWhenFull": true});
    status(&Network::unsurveyed(by_namespace)).ok();

    // Runtimes send capability arguments with ADD only.
    let mut by_runtime = Network::unsurveyed(json!({"failStatusWhenFull": true}));
    by_runtime.config["capabilities"] = json!({"ipRanges": true});
    status(&by_runtime).ok();
}

#[test]
fn status_fails_when_every_address_of_a_family_is_excluded() {
    for mut network in both_modes("10.0.0.0/24,fd00::/64") {
        network.config["ipam"]["exclude"] = json!("10.0.0.0/24");
        assert_mentions(&status(&network).refused(50), &["IPv4", "excluded"]);
    }
}
