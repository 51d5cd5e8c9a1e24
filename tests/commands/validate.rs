use std::net::TcpListener;

use serde_json::json;

use crate::support::Network;
use crate::{complains, entry, rows};

#[test]
fn prints_effective_settings_and_capacity_and_makes_no_state() {
    let pools = json!(["10.128.0.0/14", {"cidr": "fd42::/112", "exclude": "fd42::100/120"}]);
    let network = Network::new(json!({"pools": pools, "ledger": "file", "nodeName": "n1"}));
    let valid = entry(&network, &["validate"], 0);
    assert_eq!(
        rows(
            &valid["pools"],
            &[
                "cidr",
                "gateway",
                "blockSize",
                "blocks",
                "total",
                "reserved",
                "excluded"
            ]
        ),
        [
            "10.128.0.0/14 10.128.0.1 26 4096 262141 3 0",
            "fd42::/112 fd42::1 122 1020 65278 2 256"
        ]
    );
    assert_eq!(
        rows(
            &json!([valid]),
            &[
                "mode",
                "ledger",
                "nodeName",
                "reuseDelaySeconds",
                "warnings"
            ]
        ),
        ["block file n1 300 []"]
    );
    assert!(
        network
            .cli(&["validate"])
            .ok()
            .stdout
            .contains("4096 × /26")
    );
    assert!(!network.data_dir().exists());
}

#[test]
fn asks_the_api_nothing_and_prints_no_credential() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let root = format!("https://me:s3cret@{}", server.local_addr().unwrap());
    for (ipam, source) in [
        (json!({"subnet": "usePodCidr"}), "the Node's podCIDR"),
        (json!({"type": "calico-ipam"}), "Calico's IPPools"),
    ] {
        let mut network = Network::new(ipam);
        network.config["policy"] = json!({"k8s_api_root": root, "k8s_auth_token": "s3cret"});
        for format in ["text", "json"] {
            let reply = network.cli(&["validate", "-o", format]);
            assert!(reply.ok().stdout.contains(source), "{reply:#?}");
            assert!(!format!("{reply:?}").contains("s3cret"), "{reply:#?}");
        }
    }
    assert!(server.accept().is_err());
}

#[test]
fn refuses_what_add_refuses_in_the_same_words() {
    let two = json!([[{"subnet": "10.42.0.0/24"}], [{"subnet": "10.42.1.0/24"}]]);
    for (version, ipam) in [
        ("1.0.0", json!({"pools": "10.42.0.0/24", "blokSize": 26})),
        ("1.0.0", json!({"pools": "10.42.0.5/24"})),
        ("1.0.0", json!({"pools": "10.42.0.0/24,10.42.0.0/25"})),
        ("1.0.0", json!({"pools": "10.42.0.0/28", "blockSize": 26})),
        (
            "1.0.0",
            json!({"pools": "10.42.0.0/24", "assign_ipv6": true}),
        ),
        (
            "1.0.0",
            json!({"pools": "10.42.0.0/24", "ipv4_pools": "nonesuch"}),
        ),
        (
            "1.0.0",
            json!({"pools": "10.42.0.0/24", "ledger": "kubernetes"}),
        ),
        ("1.0.0", json!({})),
        ("0.9.0", json!({"pools": "10.42.0.0/24"})),
        ("0.2.0", json!({"ranges": two})),
    ] {
        let mut network = Network::new(ipam);
        network.config["cniVersion"] = json!(version);
        let refusal = network.add("a").json();
        complains(
            &network.cli(&["validate"]),
            1,
            refusal["msg"].as_str().unwrap(),
        );
    }
}

#[test]
fn warns_of_what_works_only_in_part() {
    for (ipam, warning) in [
        (
            json!({"pools": "10.42.0.0/24"}),
            "Kubernetes pods are refused",
        ),
        (
            json!({"type": "host-local", "subnet": "10.42.0.0/24", "rutes": 1}),
            "\"routes\"",
        ),
        (
            json!({"subnet": "10.42.0.0/24", "exclude": "10.42.0.0/24"}),
            "is reserved or excluded",
        ),
        (
            json!({"pools": [{"cidr": "10.42.0.0/24", "namespaces": ["a"]}]}),
            "pods outside the namespaces",
        ),
        (
            json!({"pools": [{"cidr": "10.42.0.0/24", "disabled": true}]}),
            "no IPv4 pool is open",
        ),
    ] {
        complains(&Network::new(ipam).cli(&["validate"]), 0, warning);
    }
}
