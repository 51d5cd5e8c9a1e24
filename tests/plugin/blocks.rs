//! How blocks are sized, claimed and returned with the `file` ledger.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::common::*;

fn on(network: &Network, node: &str, verb: &str, container: &str) -> Reply {
    network
        .call(verb, container)
        .ipam("nodeName", json!(node))
        .run()
}

#[test]
fn dual_stack_pools_give_one_address_each_from_a_26_and_a_122() {
    let network = Network::unsurveyed(json!({"pools": "10.128.0.0/14,fd65:10:128::/56"}));
    assert_eq!(
        network.add("a").addresses(),
        ["10.128.0.2/14", "fd65:10:128::2/56"]
    );
    assert_eq!(blocks(&network), ["10.128.0.0/26", "fd65:10:128::/122"]);
}

#[test]
fn a_node_with_150_pods_holds_three_blocks_and_keeps_them_when_block_size_changes() {
    let mut network = Network::unsurveyed(json!({"pools": "10.233.64.0/18"}));
    let original = add_many(&network, "pod", 150);
    assert_eq!(
        blocks(&network),
        ["10.233.64.0/26", "10.233.64.64/26", "10.233.64.128/26"]
    );

    let mut all: BTreeSet<String> = original.iter().cloned().collect();
    for size in [28, 24] {
        network.config["ipam"]["blockSize"] = json!(size);
        assert_eq!(add_many(&network, "pod", 150), original);
        all.extend(add_many(&network, &format!("size{size}-"), 60));
    }
    assert_eq!(all.len(), 270);
    assert_eq!(leases(&network).len(), 270);
}

#[test]
fn block_sizes_are_set_per_family_and_per_pool() {
    let claimed = |ipam| {
        let network = Network::unsurveyed(ipam);
        network.add("a").ok();
        blocks(&network)
    };
    let pools = "10.0.0.0/16,fd00::/64";
    assert_eq!(
        claimed(json!({"pools": pools, "blockSize": 20})),
        ["10.0.0.0/20", "fd00::/122"]
    );
    assert_eq!(
        claimed(json!({"pools": pools, "blockSizeIPv6": 116})),
        ["10.0.0.0/26", "fd00::/116"]
    );
    assert_eq!(
        claimed(json!({"pools": pools, "blockSize": 32, "blockSizeIPv6": 128})),
        ["10.0.0.2/32", "fd00::2/128"]
    );
    assert_eq!(
        claimed(json!({"pools": [{"cidr": "10.0.0.0/16", "blockSize": 29}], "blockSize": 24})),
        ["10.0.0.0/29"]
    );
    assert_eq!(
        claimed(json!({"pools": "10.0.0.0/28,fd00::/125"})),
        ["10.0.0.0/28", "fd00::/125"]
    );
}

#[test]
fn a_block_size_out_of_range_or_too_large_for_its_pool_is_refused() {
    for size in [0, 19, 33, 122, 282] {
        assert_invalid(
            json!({"pools": "10.0.0.0/8", "blockSize": size}),
            &["blockSize", "20 to 32"],
        );
    }
    for size in [26, 115, 129] {
        assert_invalid(
            json!({"pools": "fd00::/48", "blockSizeIPv6": size}),
            &["blockSizeIPv6", "116 to 128"],
        );
    }
    assert_invalid(
        json!({"pools": "10.0.0.0/28", "blockSize": 26}),
        &["/26", "10.0.0.0/28"],
    );
}

#[test]
fn nodes_in_one_data_dir_get_separate_blocks_and_never_borrow() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/29", "blockSize": 30}));
    assert_eq!(on(&network, "n1", "ADD", "a").ip(), "10.0.0.2");
    assert_eq!(on(&network, "n2", "ADD", "b").ip(), "10.0.0.4");
    assert_eq!(on(&network, "n1", "ADD", "c").ip(), "10.0.0.3");
    on(&network, "n1", "ADD", "d").refused(100);
    on(&network, "n3", "ADD", "d").refused(100);
    assert_eq!(on(&network, "n2", "ADD", "d").ip(), "10.0.0.5");
}

#[test]
fn max_blocks_per_node_counts_each_family_and_node_apart() {
    let network = Network::unsurveyed(json!({
        "pools": "10.0.0.0/24,fd00::/64", "blockSize": 30, "blockSizeIPv6": 126, "maxBlocksPerNode": 2,
    }));
    assert_eq!(fill(&network).len(), 2 * 6);
    assert_mentions(&network.add("late").refused(100), &["maxBlocksPerNode"]);
    let asking = network
        .call("ADD", "late")
        .ipam("assign_ipv6", json!(false))
        .args("IP=10.0.0.99");
    assert_mentions(&asking.run().refused(101), &["maxBlocksPerNode"]);
    assert_eq!(
        on(&network, "other", "ADD", "late").addresses(),
        ["10.0.0.8/24", "fd00::8/64"]
    );
}

#[test]
fn an_emptied_block_goes_back_once_the_others_have_half_a_block_free() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24", "blockSize": 29}));
    assert_eq!(add_many(&network, "c", 7), hosts(2..=8));
    for container in ["c6", "c0", "c1", "c2"] {
        network.del(container).ok();
        assert_eq!(blocks(&network), ["10.0.0.0/29", "10.0.0.8/29"]);
    }
    network.del("c3").ok();
    assert_eq!(blocks(&network), ["10.0.0.0/29"]);
    // The block's first address is still within its reuse delay.
    assert_eq!(on(&network, "other", "ADD", "d").ip(), "10.0.0.9");
}

#[test]
fn a_node_with_no_pods_keeps_one_block_of_each_pool() {
    let network = Network::unsurveyed(
        json!({"pools": "10.0.0.0/24,fd00::/64", "blockSize": 29, "blockSizeIPv6": 125}),
    );
    add_many(&network, "c", 20);
    assert_eq!(blocks(&network).len(), 6);
    for index in 0..20 {
        network.del(&format!("c{index}")).ok();
    }
    assert_eq!(blocks(&network).len(), 2);
}

#[test]
fn an_emptied_block_goes_back_when_its_pool_is_no_longer_configured() {
    let mut network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    network.add("old").ok();
    network.set_ipam(json!({"pools": "10.0.1.0/24"}));
    network.add("new").ok();
    assert_eq!(blocks(&network), ["10.0.0.0/26", "10.0.1.0/26"]);
    network.del("old").ok();
    assert_eq!(blocks(&network), ["10.0.1.0/26"]);
}

#[test]
fn the_node_name_is_ours_then_calicos_then_the_hostname() {
    let hostname = nix::unistd::gethostname()
        .unwrap()
        .into_string()
        .unwrap()
        .to_lowercase();
    for (given, expected) in [(3, "ours"), (2, "calicos"), (1, "in-file"), (0, &*hostname)] {
        let mut network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
        fs::write(network.path("nodename"), "in-file\n").unwrap();
        network.config["nodename_file"] = json!((given >= 1).then(|| network.path("nodename")));
        network.config["nodename"] = json!((given >= 2).then_some("calicos"));
        network.config["ipam"]["nodeName"] = json!((given >= 3).then_some("ours"));
        network.add("a").ok();
        let file = network
            .state_dir()
            .join(format!("nodes/{expected}/10.0.0.0_26.block"));
        assert_eq!(network.block_files(), [file]);
    }
}

#[test]
fn block_files_are_private() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    network.add("a").ok();
    let mode = network.block_files()[0]
        .metadata()
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn a_kubernetes_pod_gets_the_file_ledger_only_when_it_was_asked_for() {
    let pod = |ipam| {
        Network::unsurveyed(ipam)
            .call("ADD", "a")
            .args("K8S_POD_UID=1234")
            .run()
    };
    assert_mentions(
        &pod(json!({"pools": "10.0.0.0/24"})).refused(7),
        &["kubeconfig", "ledger", "file"],
    );
    pod(json!({"pools": "10.0.0.0/24", "ledger": "file"})).ok();
    pod(json!({"subnet": "10.0.0.0/24"})).ok();
}

#[test]
fn a_kubeconfig_chooses_the_kubernetes_ledger_unless_another_is_named() {
    let mut ours = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    ours.config["ipam"]["kubeconfig"] = json!(ours.path("missing.conf"));
    let mut calicos = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    calicos.config["kubernetes"] = json!({"kubeconfig": calicos.path("missing.conf")});
    for network in [ours, calicos] {
        assert_mentions(&network.add("a").message(), &["missing.conf"]);
        assert_eq!(blocks(&network), NONE);
        network
            .call("ADD", "a")
            .ipam("ledger", json!("file"))
            .run()
            .ok();
    }
}
