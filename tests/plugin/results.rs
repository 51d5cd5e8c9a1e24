//! The result, in each version's shape.

use std::fs;

use crate::common::*;

fn dual_stack() -> Network {
    Network::unsurveyed(json!({
        "pools": "10.0.0.0/16,fd00::/64",
        "routes": [{"dst": "0.0.0.0/0"}, {"dst": "fd01::/64", "gw": "fd00::9"}],
    }))
}

/// Go prints an empty `dns` before CNI 1.1.0; it means the same as none.
fn result(network: &Network, version: Value) -> Value {
    let mut result = network
        .call("ADD", "a")
        .key("cniVersion", version)
        .run()
        .ok()
        .json();
    result
        .as_object_mut()
        .unwrap()
        .retain(|_, value| *value != json!({}));
    result
}

#[test]
fn up_to_0_2_0_the_result_has_ip4_and_ip6() {
    for (asked, version) in [
        (json!("0.1.0"), "0.1.0"),
        (json!("0.2.0"), "0.2.0"),
        (json!(null), "0.1.0"),
        (json!(""), "0.1.0"),
    ] {
        let expected = json!({
            "cniVersion": version,
            "ip4": {"ip": "10.0.0.2/16", "gateway": "10.0.0.1", "routes": [{"dst": "0.0.0.0/0"}]},
            "ip6": {"ip": "fd00::2/64", "gateway": "fd00::1", "routes": [{"dst": "fd01::/64", "gw": "fd00::9"}]},
        });
        assert_eq!(result(&dual_stack(), asked), expected);
    }
}

#[test]
fn from_0_3_0_it_has_ips_which_name_their_family_until_1_0_0() {
    for version in ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"] {
        let mut expected = json!({
            "cniVersion": version,
            "ips": [
                {"address": "10.0.0.2/16", "gateway": "10.0.0.1"},
                {"address": "fd00::2/64", "gateway": "fd00::1"},
            ],
            "routes": [{"dst": "0.0.0.0/0"}, {"dst": "fd01::/64", "gw": "fd00::9"}],
        });
        if version < "1.0.0" {
            expected["ips"][0]["version"] = json!("4");
            expected["ips"][1]["version"] = json!("6");
        }
        assert_eq!(result(&dual_stack(), json!(version)), expected);
    }
}

#[test]
fn an_address_carries_its_pools_prefix_and_gateway_whatever_its_block() {
    let network = Network::unsurveyed(
        json!({"pools": ["10.0.0.0/16", {"cidr": "10.1.0.0/20", "gateway": "10.1.15.254"}]}),
    );
    let ips = |ip: &str| {
        network
            .call("ADD", ip)
            .args(&format!("IP={ip}"))
            .run()
            .ok()
            .json()["ips"]
            .take()
    };
    assert_eq!(
        ips("10.0.9.64"),
        json!([{"address": "10.0.9.64/16", "gateway": "10.0.0.1"}])
    );
    assert_eq!(
        ips("10.1.0.1"),
        json!([{"address": "10.1.0.1/20", "gateway": "10.1.15.254"}])
    );
}

#[test]
fn routes_keep_the_fields_of_cni_1_1() {
    let routes = json!([{
        "dst": "10.9.0.0/16", "gw": "10.0.0.9", "mtu": 1400, "advmss": 1360, "priority": 5, "table": 0, "scope": 253,
    }]);
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24", "routes": routes}));
    assert_eq!(network.add("a").json()["routes"], routes);
}

#[test]
fn resolv_conf_becomes_dns() {
    let mut network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    let text = "# nameserver 192.0.2.9\nnameserver 192.0.2.1\nnameserver 2001:db8::1\ndomain a.test\n\
                search a.test b.test\noptions ndots:5 rotate\nsortlist 192.0.2.0\n";
    fs::write(network.path("resolv.conf"), text).unwrap();
    network.config["ipam"]["resolvConf"] = json!(network.path("resolv.conf"));
    let dns = json!({
        "nameservers": ["192.0.2.1", "2001:db8::1"],
        "domain": "a.test",
        "search": ["a.test", "b.test"],
        "options": ["ndots:5", "rotate"],
    });
    assert_eq!(network.add("a").json()["dns"], dns);
}

#[test]
fn version_lists_every_version_whatever_stdin_holds() {
    for stdin in [
        r#"{"cniVersion": "1.1.0"}"#,
        r#"{"cniVersion": "9.0.0"}"#,
        "",
    ] {
        let call = Call::new(json!({}), "VERSION", "").without_env("CNI_PATH");
        let reply = call.stdin(stdin).run().ok().json();
        assert!(reply["cniVersion"].is_string());
        assert_eq!(
            reply["supportedVersions"],
            json!([
                "0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"
            ])
        );
    }
}
