//! ADD is idempotent for an attachment, and all-or-nothing across families.

use crate::common::*;

#[test]
fn a_repeated_add_gives_the_same_result_and_takes_nothing_more() {
    for network in both_modes("10.0.0.0/24,fd00::/64") {
        let first = network.add("a").ok().json();
        network.add("b").ok();
        assert_eq!(network.add("a").json(), first);
        assert_eq!(holders(&network), ["a", "b", "a", "b"]);
    }
}

#[test]
fn a_repeated_add_works_in_a_full_pool() {
    for network in both_modes("10.0.0.0/30") {
        assert_eq!(fill(&network), ["10.0.0.2"]);
        assert_eq!(network.add("fill0").ip(), "10.0.0.2");
    }
}

#[test]
fn each_interface_is_its_own_attachment() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    let second = |verb| network.call(verb, "a").ifname("net1").run();
    assert_eq!(network.add("a").ip(), "10.0.0.2");
    assert_eq!(second("ADD").ip(), "10.0.0.3");
    network.del("a").ok();
    second("CHECK").ok();
    assert_eq!(leases(&network).len(), 1);
}

#[test]
fn a_container_id_that_starts_another_is_a_different_container() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    for id in ["abc", "ab", "abcd", "AB"] {
        network.add(id).ok();
    }
    network.del("ab").ok();
    assert_eq!(holders(&network), ["abc", "abcd", "AB"]);
}

#[test]
fn networks_in_one_data_dir_keep_their_own_leases() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    let other = |verb| {
        let call = network.call(verb, "a").key("name", json!("other"));
        call.ipam("pools", json!("10.0.1.0/24")).run()
    };
    network.add("a").ok();
    assert_eq!(other("ADD").ip(), "10.0.1.2");
    other("DEL").ok();
    assert_eq!(holders(&network), ["a"]);
}

#[test]
fn pod_names_are_never_keys() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24", "ledger": "file"}));
    let call = |verb, container, pod: &str| {
        let args = format!("K8S_POD_NAMESPACE=shop;K8S_POD_NAME={pod};K8S_POD_UID={pod}");
        network.call(verb, container).args(&args).run()
    };
    assert_eq!(call("ADD", "old", "db-0").ip(), "10.0.0.2");
    assert_eq!(call("ADD", "new", "db-0").ip(), "10.0.0.3");
    assert_eq!(call("ADD", "new", "renamed").ip(), "10.0.0.3");
    call("DEL", "old", "db-0").ok();
    assert_eq!(holders(&network), ["new"]);
}

#[test]
fn when_one_family_is_full_nothing_of_the_other_is_kept() {
    for cidrs in ["10.0.0.0/24,fd00::/127", "10.0.0.0/31,fd00::/64"] {
        for network in both_modes(cidrs) {
            add_many(&network, "c", 2);
            network.add("late").refused(100);
            assert_eq!(holders(&network), ["c0", "c1", "c0", "c1"]);
        }
    }
}

#[test]
fn a_refused_add_keeps_no_block_that_it_claimed_on_the_way() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24,fd00::/127", "blockSize": 31}));
    add_many(&network, "c", 2);
    let before = blocks(&network);
    network.add("late").refused(100);
    assert_eq!(blocks(&network), before);
}

#[test]
fn a_failed_add_never_frees_what_the_attachment_held() {
    let mut network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    network.add("a").ok();
    network.set_ipam(json!({"pools": "10.0.0.0/24,fd00::/128"}));
    network.add("b").ok();
    network.add("a").refused(100);
    network
        .call("ADD", "a")
        .args("IP=10.0.0.3")
        .run()
        .refused(101);
    network
        .call("ADD", "a")
        .ipam("pools", json!("junk"))
        .run()
        .refused(7);
    let no_dns = network
        .call("ADD", "b")
        .ipam("resolvConf", json!(network.path("missing")));
    assert!(!no_dns.run().success());
    assert_eq!(holders(&network), ["a", "b", "b"]);
}

#[test]
fn an_add_whose_result_cannot_be_made_leases_nothing() {
    let network = Network::unsurveyed(
        json!({"ranges": [[{"subnet": "10.0.0.0/24"}], [{"subnet": "10.0.1.0/24"}]]}),
    );
    let too_old = network.call("ADD", "a").key("cniVersion", json!("0.2.0"));
    assert_mentions(&too_old.run().message(), &["0.2.0"]);
    let no_dns = network
        .call("ADD", "a")
        .ipam("resolvConf", json!(network.path("missing")));
    assert_mentions(&no_dns.run().message(), &["missing"]);
    assert_eq!(holders(&network), NONE);
}
