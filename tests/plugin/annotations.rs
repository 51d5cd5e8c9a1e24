//! A pod's choice of families and addresses.

use crate::common::*;

fn add(network: &Network, container: &str, key: &str, value: &str) -> Reply {
    annotated(network.call("ADD", container), key, value).run()
}

#[test]
fn a_pod_gets_only_the_families_that_it_names() {
    for network in both_modes("10.0.0.0/24,fd00::/64") {
        for (pod, families, expected) in [
            ("a", r#"["IPv4"]"#, &["10.0.0.2/24"][..]),
            ("b", r#"["IPv6"]"#, &["fd00::2/64"]),
            ("c", r#"["IPv6", "IPv4"]"#, &["10.0.0.3/24", "fd00::3/64"]),
            ("d", "ipv6", &["fd00::4/64"]),
            ("e", "[]", &["10.0.0.4/24", "fd00::5/64"]),
        ] {
            assert_eq!(
                add(&network, pod, "ipFamilies", families).addresses(),
                expected
            );
        }
    }
}

#[test]
fn a_family_that_is_unknown_or_has_no_pool_is_refused_and_del_still_works() {
    for network in both_modes("10.0.0.0/24") {
        let message = add(&network, "a", "ipFamilies", r#"["IPv6"]"#).refused(7);
        assert_mentions(&message, &["no IPv6 pool"]);
        let message = add(&network, "a", "ipFamilies", r#"["v4"]"#).refused(7);
        assert_mentions(&message, &["ipFamilies", "\"IPv4\" or \"IPv6\""]);
        network.add("a").ok();
        annotated(network.call("DEL", "a"), "ipFamilies", "[v4")
            .run()
            .ok();
        assert_eq!(holders(&network), NONE);
    }
}

#[test]
fn a_pod_gets_the_addresses_that_it_names() {
    for network in both_modes("10.0.0.0/24,fd00::/64") {
        let reply = add(&network, "a", "ipAddrs", r#"["10.0.0.9", "fd00::9"]"#);
        assert_eq!(reply.addresses(), ["10.0.0.9/24", "fd00::9/64"]);
        add(&network, "b", "ipAddrs", r#"["10.0.0.9"]"#).refused(101);
        let message = add(&network, "b", "ipAddrs", r#"["10.0.0"]"#).refused(7);
        assert_mentions(&message, &["ipAddrs", "10.0.0"]);
    }
}
