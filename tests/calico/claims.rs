//! What the plugin writes into Calico's records, and what it answers.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::schemas::USER;
use crate::site::{Site, assert_in, assert_says};
use crate::support::Running;

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_new_block_is_marked_but_for_its_headroom_pinned_and_confirmed() {
    let site = Site::with_pool("10.60.0.0/22", 29);
    let rest = [
        "10.60.0.8/29",
        "10.60.0.16/28",
        "10.60.0.32/27",
        "10.60.0.64/26",
        "10.60.0.128/25",
        "10.60.1.0/24",
        "10.60.2.0/23",
    ];
    site.put("IPReservation", "rest", json!({"reservedCIDRs": rest}));
    let result = site.node("n1").add("a").ok().json();
    assert_eq!(
        result["ips"],
        json!([{"version": "4", "address": "10.60.0.1/32"}])
    );
    assert_eq!(result["routes"], json!([{"dst": "10.60.0.1/32"}]));

    assert_eq!(site.picture("10.60.0.0/29"), ".Pmmmm..");
    let block = site.block("10.60.0.0/29");
    assert_eq!(block["affinity"], "host:n1");
    for attribute in block["attributes"].as_array().unwrap() {
        let fields = &attribute["secondary"];
        assert_eq!(
            (&fields["node"], &fields["pod"], &fields["type"]),
            (&json!("n1"), &Value::Null, &Value::Null)
        );
    }
    let affinity = site.get(&site.path("blockaffinities/n1-10-60-0-0-29"));
    assert_eq!(affinity["spec"]["state"], "confirmed");
    // The hash is the one that calico-ipam writes for this name.
    assert_eq!(
        affinity["metadata"]["labels"],
        json!({
            "projectcalico.org/affinity-type": "host",
            "projectcalico.org/ip-version": "4",
            "projectcalico.org/hostname-hash": "DM7EHBDU4L3ELKRER4A46T6QMKAGARQI4CVWBO26S4I2IDAAW6CA",
        })
    );
    assert!(site.all("ipamhandles").is_empty());
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn pods_within_a_block_need_no_api_server() {
    let site = Site::with_pool("10.60.0.0/16", 26);
    let node = site.node("n1");
    node.add("first").ok();
    let before = site.requests();
    for pod in ["a", "b", "c"] {
        node.add(pod).ok();
        node.del(pod);
    }
    assert_eq!(site.requests(), before);
    site.run(&["api", "freeze"]);
    let unanswered = node.add("d");
    site.run(&["api", "thaw"]);
    unanswered.ok();
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn ipv6_is_assigned_only_when_asked_for() {
    let site = Site::with_pool("10.60.0.0/16", 26);
    site.pool("six", json!({"cidr": "fd60::/112"}));
    let mut node = site.node("n1");
    node.set("assign_ipv4", Value::Null);
    assert_eq!(node.add("four").ips().len(), 1);
    node.set("assign_ipv6", json!("true"));
    let both = node.add("both").addresses();
    assert!(
        both[0].ends_with("/32") && both[1].ends_with("/128"),
        "{both:?}"
    );
    node.set("assign_ipv4", json!("false"));
    assert!(node.add("six").ip().starts_with("fd60::"));
    let sizes: Vec<String> = site
        .blocks(Some("n1"))
        .iter()
        .map(|it| it.split('/').nth(1).unwrap().into())
        .collect();
    assert_eq!(sizes, ["26", "122"]);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn it_works_under_its_own_name_and_with_the_policy_keys() {
    let site = Site::with_pool("10.60.0.0/16", 26);
    let mut node = site.node("n1");
    let (pki, name_file) = (site.state().join("pki"), node.network.path("nodename"));
    fs::write(&name_file, "n1").unwrap();
    node.set("type", json!("block-ipam"));
    node.set("ledger", json!("calico"));
    let config = &mut node.network.config;
    (config["kubernetes"], config["nodename"]) = (Value::Null, Value::Null);
    config["nodename_file"] = json!(name_file);
    config["policy"] = json!({
        "type": "k8s",
        "k8s_api_root": "https://10.99.0.1:6443/api/v1/",
        "k8s_client_certificate": pki.join(format!("{USER}.crt")),
        "k8s_client_key": pki.join(format!("{USER}.key")),
        "k8s_certificate_authority": pki.join("ca.crt"),
    });
    assert_in(&node.add("a"), &site.blocks(Some("n1"))[0]);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn requested_addresses_come_one_call_for_each_family() {
    let site = Site::with_pool("10.60.0.0/16", 29);
    site.pool("six", json!({"cidr": "fd60::/112"}));
    let mut node = site.node("n1");
    node.set("assign_ipv6", json!("true"));
    assert_eq!(node.ask("a", "10.60.7.12").addresses(), ["10.60.7.12/32"]);
    assert_eq!(node.ask("a", "fd60::99").addresses(), ["fd60::99/128"]);
    assert_eq!(node.add("a").addresses(), ["10.60.7.12/32", "fd60::99/128"]);
    assert_eq!(site.picture("10.60.7.8/29"), "....a...");

    let handle = site.get(&site.path("ipamhandles/k8s-pod-network.a"));
    assert_eq!(
        handle["spec"]["block"],
        json!({"10.60.7.8/29": 1, "fd60::80/122": 1})
    );

    node.ask("b", "10.60.7.12").refused(101);
    let refusal = site.node("n2").ask("b", "10.60.7.12").refused(101);
    assert_says(&refusal, "pod \"default/a\" on node \"n1\"");
    site.calico_block("n1", "10.60.9.0/29", ".c......");
    assert_says(&node.ask("b", "10.60.9.1").refused(101), "default/old-1");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn racing_nodes_fill_a_pool_to_its_last_address() {
    let site = Site::with_pool("10.60.0.0/27", 30);
    let nodes = ["n1", "n2", "n3", "n4"].map(|name| site.node(name));
    let pods = nodes.iter().flat_map(|node| {
        (0..10).map(move |pod| node.call("ADD", &format!("p{pod}-{}", node.name())).hold())
    });
    let mut calls: Vec<Running> = pods.collect();
    calls.iter_mut().for_each(Running::go);
    let replies: Vec<_> = calls.into_iter().map(Running::wait).collect();
    let (served, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.success());
    for reply in refused {
        assert_says(&reply.refused(100), "Calico has allocated all the others");
    }
    let addresses = BTreeSet::from_iter(served.iter().map(|reply| reply.ip()));
    assert_eq!((served.len(), addresses.len()), (32, 32));
    assert_eq!(site.blocks(None).len(), 8);
    assert_eq!(site.all("blockaffinities").len(), 8);
    assert_eq!(site.all("ipamhandles").len(), 32);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn two_networks_of_one_node_never_share_an_address() {
    let site = Site::with_pool("10.60.0.0/16", 29);
    let (one, mut other) = (site.node("n1"), site.node("n1"));
    other.network.config["name"] = json!("second");
    let taken = one.add("a").ip();
    assert_ne!(other.add("a").ip(), taken);
    assert_eq!(site.blocks(Some("n1")).len(), 2);
    assert_says(&other.ask("b", &taken).refused(101), "k8s-pod-network");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_spare_block_is_deleted_unless_calico_uses_it() {
    let site = Site::with_block("10.60.0.8/29");
    site.calico_block("n1", "10.60.0.16/29", "c.......");
    site.calico_block("n1", "10.60.0.24/29", "........");
    let node = site.node("n1");
    let pods = Vec::from_iter((0..17).map(|pod| format!("p{pod}")));
    let addresses = Vec::from_iter(pods.iter().map(|pod| node.add(pod).ip()));
    assert_eq!(node.network.block_files().len(), 3);
    let others = pods
        .iter()
        .zip(addresses)
        .filter(|(_, address)| address != "10.60.0.8");
    others.for_each(|(pod, _)| node.del(pod));
    node.cli(&["gc"]).ok();
    assert_eq!(site.blocks(None), ["10.60.0.16/29", "10.60.0.8/29"]);
    assert_eq!(site.picture("10.60.0.16/29"), "c.......");
    assert_eq!(site.all("blockaffinities").len(), 2);
    assert_eq!(node.network.block_files().len(), 1);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_tight_pool_is_marked_in_runs_and_idle_runs_go_back() {
    let site = Site::with_pool("10.60.0.0/20", 26);
    let node = site.node("n1");
    let marks = || {
        site.picture(&site.blocks(None)[0])
            .matches(['m', 'P'])
            .count()
    };
    let pods = Vec::from_iter((0..40).map(|pod| format!("p{pod}")));
    node.add(&pods[0]).ok();
    assert_eq!(marks(), 16);
    pods.iter().for_each(|pod| _ = node.add(pod).ok());
    assert_eq!(marks(), 48);
    pods[1..].iter().for_each(|pod| node.del(pod));
    node.cli(&["gc"]).ok();
    assert_eq!(marks(), 17);
}
