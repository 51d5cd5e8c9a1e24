//! CHECK: the attachment holds its leases, and they agree with `prevResult`.

use crate::common::*;

fn check(network: &Network, container: &str, addresses: &[&str]) -> Reply {
    let ips: Vec<Value> = addresses
        .iter()
        .map(|address| json!({"address": address}))
        .collect();
    let previous = json!({"cniVersion": "1.1.0", "ips": ips});
    network
        .call("CHECK", container)
        .key("prevResult", previous)
        .run()
}

#[test]
fn check_passes_silently_with_the_result_of_add_and_changes_nothing() {
    for version in ["0.4.0", "1.0.0", "1.1.0"] {
        for mut network in both_modes("10.0.0.0/24,fd00::/64") {
            network.config["cniVersion"] = json!(version);
            let result = network.add("a").ok().json();
            let before = snapshot(&network.data_dir());
            assert_eq!(
                network
                    .call("CHECK", "a")
                    .key("prevResult", result)
                    .run()
                    .ok()
                    .stdout,
                ""
            );
            assert!(snapshot(&network.data_dir()) == before);
        }
    }
}

#[test]
fn check_fails_for_an_attachment_with_no_lease() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    assert_mentions(
        &network.call("CHECK", "early").run().refused(103),
        &["early"],
    );
    network.add("a").ok();
    network.call("CHECK", "a").ifname("net1").run().refused(103);
    network.del("a").ok();
    check(&network, "a", &["10.0.0.2/24"]).refused(103);
}

#[test]
fn check_names_an_address_that_differs_from_prev_result() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24,fd00::/64"}));
    add_many(&network, "c", 2);
    assert_mentions(
        &check(&network, "c0", &["10.0.0.2/24"]).refused(103),
        &["fd00::2"],
    );
    check(&network, "c0", &["10.0.0.3/24", "fd00::2/64"]).refused(103);
    let extra = check(
        &network,
        "c0",
        &["10.0.0.2/24", "fd00::2/64", "10.0.0.3/24"],
    );
    assert_mentions(&extra.refused(103), &["10.0.0.3"]);
}

#[test]
fn check_passes_over_addresses_that_other_plugins_of_the_chain_added() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    network.add("a").ok();
    check(&network, "a", &["127.0.0.1/8", "10.0.0.2/24", "fd09::1/64"]).ok();
}
