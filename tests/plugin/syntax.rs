//! Configurations as people and templates write them.

use crate::common::*;

#[test]
fn a_comma_separated_string_is_a_list() {
    for pools in [
        json!("10.0.0.0/30,10.0.1.0/30,fd00::/64"),
        json!(" 10.0.0.0/30 , fd00::/64,10.0.1.0/30, "),
        json!(["10.0.0.0/30", "10.0.1.0/30,fd00::/64"]),
        json!([{"cidr": "10.0.0.0/30,fd00::/64"}, {"cidr": ["10.0.1.0/30"]}]),
    ] {
        let network = Network::unsurveyed(json!({"pools": pools}));
        assert_eq!(
            fill(&network),
            ["10.0.0.2", "fd00::2", "10.0.1.2", "fd00::3"]
        );
    }
}

#[test]
fn a_bad_entry_in_a_list_is_never_dropped() {
    for bad in [
        "10.0.1.0",
        "10.0.1.0/33",
        "010.0.1.0/24",
        "10.0.1.0/24 10.0.2.0/24",
        "ten",
    ] {
        for key in ["pools", "subnet"] {
            assert_invalid(json!({key: format!("10.0.0.0/24,{bad}")}), &[key, bad]);
        }
    }
    for bad in ["10.0.0.9-10.0.0.1", "10.0.0.1-fd00::1", "10.0.0"] {
        assert_invalid(
            json!({"pools": "10.0.0.0/24", "exclude": ["10.0.0.5", bad]}),
            &["exclude[1]", bad],
        );
    }
}

#[test]
fn keys_match_in_any_letter_case() {
    let network = Network::unsurveyed(json!({}));
    let config = json!({
        "CNIVersion": "1.0.0",
        "Name": "net",
        "IPAM": {
            "TYPE": "block-ipam",
            "datadir": network.data_dir(),
            "Pools": [{"CIDR": "10.0.0.0/24", "RANGESTART": "10.0.0.9"}],
            "blocksize": 29,
            "Routes": [{"Dst": "0.0.0.0/0"}],
        },
    });
    let reply = network.call("ADD", "a").stdin(config.to_string()).run();
    assert_eq!(reply.ip(), "10.0.0.9");
    assert_eq!(reply.json()["routes"], json!([{"dst": "0.0.0.0/0"}]));
    assert_eq!(blocks(&network), ["10.0.0.8/29"]);
    network
        .call("DEL", "a")
        .stdin(config.to_string())
        .run()
        .ok();
    assert_eq!(holders(&network), NONE);
}

#[test]
fn null_and_the_empty_string_are_absent() {
    let keys = "blockSize blockSizeIPv6 maxBlocksPerNode ledger nodeName kubeconfig subnet ranges \
                rangeStart rangeEnd gateway addressSpace routes resolvConf exclude \
                allocateReservedIPAddresses assign_ipv4 assign_ipv6 ipv4_pools ipv6_pools \
                reuseDelaySeconds persistent failStatusWhenFull logFile";
    for absent in [json!(null), json!("")] {
        let mut ipam = json!({"pools": "10.0.0.0/24"});
        for key in keys.split(' ') {
            ipam[key] = absent.clone();
        }
        assert_eq!(first_addresses(ipam), ["10.0.0.2/24"]);
        assert_eq!(
            first_addresses(json!({"pools": absent, "subnet": "10.0.1.0/24"})),
            ["10.0.1.2/24"]
        );
    }
}

#[test]
fn numbers_and_booleans_may_be_quoted() {
    let network = Network::unsurveyed(json!({
        "pools": [{"cidr": "10.0.1.0/24", "disabled": "true"}, {"cidr": "10.0.0.0/24", "disabled": "false"}],
        "blockSize": "30",
        "maxBlocksPerNode": "1",
        // As Jinja prints it.
        "allocateReservedIPAddresses": "True",
    }));
    assert_eq!(fill(&network), hosts([0, 2, 3]));
}

#[test]
fn a_value_of_the_wrong_kind_is_refused_with_its_key() {
    for (key, value) in [
        ("blockSize", json!(26.5)),
        ("blockSize", json!("/26")),
        ("reuseDelaySeconds", json!(-1)),
        ("maxBlocksPerNode", json!(true)),
        ("persistent", json!("yes")),
        ("nodeName", json!(["a"])),
        ("ledger", json!("etcd")),
        ("dataDir", json!(5)),
        ("logFile", json!(true)),
        ("addressSpace", json!("Not/Valid")),
        ("routes", json!([{"gw": "10.0.0.1"}])),
        ("routes", json!([{"dst": "default"}])),
    ] {
        assert_invalid(json!({"pools": "10.0.0.0/24", key: value}), &[key]);
    }
}

#[test]
fn an_unknown_key_is_refused_with_the_nearest_known_one() {
    let cidr = "10.0.0.0/24";
    for (ipam, words) in [
        (
            json!({"pools": cidr, "block_size": 28}),
            ["block_size", "blockSize"],
        ),
        (json!({"pool": cidr}), ["\"pool\"", "\"pools\""]),
        (
            json!({"pools": [{"cidr": cidr, "namespace": "a"}]}),
            ["ipam.pools[0]", "namespaces"],
        ),
        (
            json!({"ranges": [[{"subnet": cidr, "gatway": "10.0.0.9"}]]}),
            ["gatway", "gateway"],
        ),
        (
            json!({"subnet": cidr, "routes": [{"dst": cidr, "mut": 9}]}),
            ["mut", "mtu"],
        ),
    ] {
        assert_mentions(&Network::unsurveyed(ipam).add("a").refused(2), &words);
    }
}

#[test]
fn standing_in_for_another_plugin_an_unknown_key_is_only_a_warning() {
    for ipam in [
        json!({"type": "host-local", "subnet": "10.0.0.0/24", "comment": "hi"}),
        json!({"type": "calico-ipam", "ledger": "file", "pools": "10.0.0.0/24", "comment": "hi"}),
    ] {
        let reply = Network::unsurveyed(ipam).add("a");
        assert_eq!(reply.ip(), "10.0.0.2");
        assert_mentions(&reply.stderr, &["warning", "comment"]);
    }
}

#[test]
fn a_key_given_twice_with_different_values_is_refused() {
    assert_invalid(
        json!({"pools": "10.0.0.0/24", "Pools": "10.0.1.0/24"}),
        &["pools", "twice"],
    );
}

#[test]
fn a_key_that_the_mode_cannot_use_is_refused() {
    let subnet = "10.0.0.0/24";
    assert_invalid(
        json!({"ranges": [[{"subnet": subnet}]], "gateway": "10.0.0.9"}),
        &["gateway"],
    );
    assert_invalid(
        json!({"pools": subnet, "ledger": "kubernetes"}),
        &["kubeconfig"],
    );
}

#[test]
fn the_main_plugins_keys_and_unknown_cni_args_are_ignored() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    let call = network
        .call("ADD", "a")
        .key("bridge", json!("cni0"))
        .key("mtu", json!(1450));
    let reply = call.args("COLOUR=blue;K8S_POD_NAME=a=b;IP=10.0.0.9;").run();
    assert_eq!(
        (reply.ip().as_str(), reply.stderr.as_str()),
        ("10.0.0.9", "")
    );
}
