//! Owners give up idle addresses to nodes that find nothing to claim.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::cluster::{Cluster, eventually};
use crate::rig::{Node, REQUESTS, Space, alone, cidr_of, shared, waits_for_others};
use crate::support::{EXE, previous_release, run};

/// Two nodes that have one pod each and, between them, all of the pool.
fn crowded<'a>(space: Space<'a>) -> ([Node<'a>; 3], BTreeSet<IpAddr>) {
    let ipam = json!({"pools": "10.2.0.0/25", "blockSize": 26});
    let nodes = ["a", "b", "c"].map(|name| space.node(name, ipam.clone()));
    let held = nodes[..2].iter().flat_map(|node| node.add("first").ips());
    let held = held.collect();
    (nodes, held)
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_third_node_gets_an_address_after_an_owners_next_gc() {
    let cluster = shared();
    let space = Space::new(&cluster, "third");
    let ([a, b, c], held) = crowded(space);
    assert!(waits_for_others(&c.add("late")));
    let [request] = space.requests().try_into().unwrap();
    assert_eq!(request["spec"]["node"], *c.name);
    assert_eq!(request["spec"]["range"], "10.2.0.0-10.2.0.127");

    let done = a.cli(&["gc", "--output", "json"]).ok().json();
    let returned = done["networks"][0]["returned"].as_array().unwrap();
    assert!(returned[0].as_str().unwrap().ends_with("/27"), "{done}");
    // The first owner has yielded enough, so the second keeps its block whole.
    b.cli(&["gc"]).ok();
    let sizes = space
        .claims()
        .into_iter()
        .map(|it| cidr_of(&it).prefix_len());
    assert_eq!(BTreeSet::from_iter(sizes), [26, 27].into());

    assert!(!held.contains(&c.call("ADD", "late").run().ips()[0]));
    assert_eq!(space.requests(), [] as [Value; 0]);
    for node in [&a, &b, &c] {
        node.cli(&["check"]).ok();
    }
    assert!(held.contains(&a.add("first").ips()[0]));
    a.del("first");
    assert_eq!(space.claims().len(), 2);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn with_retries_a_pool_fills_to_its_last_address_and_is_then_known_to_be_full() {
    let cluster = shared();
    let space = Space::new(&cluster, "fills");
    let ipam = json!({"pools": "10.2.0.0/26,fd02::/122", "blockSize": 27, "blockSizeIPv6": 123});
    let nodes = ["a", "b", "c", "d"].map(|name| space.node(name, ipam.clone()));
    let (mut random, mut given) = (fastrand::Rng::with_seed(3), BTreeSet::new());
    let mut waits = 0;
    let refusal = (0..).find_map(|pod| {
        let node = random.choice(&nodes).unwrap();
        let mut reply = node.add(&format!("pod{pod}"));
        for round in 0.. {
            if !waits_for_others(&reply) {
                break;
            }
            assert!(round < 3, "{reply:?}");
            nodes.iter().for_each(|it| _ = it.cli(&["gc"]).ok());
            waits += 1;
            reply = node.add(&format!("pod{pod}"));
        }
        if !reply.success() {
            return Some(reply);
        }
        assert!(reply.ips().into_iter().all(|ip| given.insert(ip)));
        None
    });
    refusal.unwrap().refused(100);
    assert_eq!(given.len(), 2 * 61);
    assert!(waits > 2);
    let claimed = space.claimed_addresses();
    for node in &nodes {
        let is_its_own = |ip: &IpAddr| claimed[ip]["spec"]["node"] == *node.name;
        assert!(node.leases().iter().all(is_its_own));
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn an_address_that_is_freed_in_a_pool_known_to_be_full_is_still_yielded() {
    let cluster = shared();
    let space = Space::new(&cluster, "stale");
    let ipam = json!({"pools": "10.2.0.0/29", "blockSize": 29});
    let [a, mut b] = ["a", "b"].map(|name| space.node(name, ipam.clone()));
    let ips = Vec::from_iter((0..5).map(|pod| a.add(&format!("pod{pod}")).ip()));
    assert!(waits_for_others(&b.add("late")));
    a.cli(&["gc"]).ok();
    assert_eq!(space.only_claim()["status"]["used"], 5);
    b.add("late").refused(100);

    a.del("pod3");
    a.cli(&["gc"]).ok();
    b.pass_seconds(6);
    assert_eq!(b.add("late").ip(), ips[3]);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_requested_address_is_yielded_if_it_is_idle_and_else_moves_at_its_del() {
    let cluster = shared();
    let space = Space::new(&cluster, "begged");
    let [a, b] = ["a", "b"].map(|name| space.node(name, json!({"pools": "10.2.0.0/16"})));
    a.ask("db", "10.2.0.9").ok();
    for (pod, address) in [("idle", "10.2.0.10"), ("db", "10.2.0.9")] {
        assert!(waits_for_others(&b.ask(pod, address)));
    }
    a.cli(&["gc"]).ok();
    assert_eq!(b.ask("idle", "10.2.0.10").ip(), "10.2.0.10");
    assert!(b.ask("db", "10.2.0.9").refused(101).contains(&a.name));
    a.del("db");
    assert_eq!(b.ask("db", "10.2.0.9").ip(), "10.2.0.9");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn owners_that_never_answer_leave_a_full_pool_and_a_request_that_expires() {
    let cluster = alone();
    let space = Space::new(&cluster, "deaf");
    space.plant("other", "10.2.0.0/25");
    let mut node = space.node("a", json!({"pools": "10.2.0.0/25"}));
    assert!(waits_for_others(&node.add("late")));
    node.pass_seconds(361);
    node.add("late").refused(100);

    let [request] = space.requests().try_into().unwrap();
    let path = format!(
        "{REQUESTS}/{}",
        request["metadata"]["name"].as_str().unwrap()
    );
    node.cli_as_admin(&["gc", "--nodes"]).ok();
    let past = json!({"spec": {"expires": "2020-01-01T00:00:00Z"}});
    cluster.request("PATCH", &path, &past);
    node.cli_as_admin(&["gc", "--nodes"]).ok();
    assert_eq!(space.requests(), [] as [Value; 0]);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn with_strict_affinity_an_owner_yields_no_part_of_a_block() {
    let cluster = shared();
    let space = Space::new(&cluster, "whole");
    let owner = space.node("a", json!({"pools": "10.2.0.0/26", "strictAffinity": true}));
    owner.add("one").ok();
    let other = space.node("b", json!({"pools": "10.2.0.0/26"}));
    assert!(waits_for_others(&other.add("late")));
    owner.cli(&["gc"]).ok();
    assert_eq!(space.only_claim()["spec"]["cidr"], "10.2.0.0/26");
    owner.del("one");
    owner.cli(&["gc"]).ok();
    other.add("late").ok();
}

#[test]
#[ignore = "needs root, strace, kube-apiserver, the git history and time"]
fn a_kill_at_any_step_of_a_halving_leaves_every_lease_claimed_in_either_release() {
    let (old, cluster) = (previous_release(), shared());
    let space = Space::new(&cluster, "halved");
    let ipam = json!({"pools": "10.2.0.0/29", "blockSize": 29});
    let [mut owner, mut other] = ["a", "b"].map(|name| space.node(name, ipam.clone()));
    let (mut interrupted, mut round) = (0, 0);
    for calls in ["writev", "renameat", "unlink"] {
        for nth in 1.. {
            round += 1;
            let mut held = BTreeSet::new();
            for (pod, address) in [("low", "10.2.0.2"), ("high", "10.2.0.5")] {
                held.extend(owner.ask(pod, address).ips());
            }
            other.pass_seconds(31);
            assert!(waits_for_others(&other.add("late")));

            let finished = owner.doomed_gc(calls, nth).success();
            let claims = space.claims();
            let size = |claim: &Value| 1 << (32 - cidr_of(claim).prefix_len());
            interrupted += u32::from(claims.iter().map(size).sum::<u32>() > 8);
            let is_claimed = |ip: &IpAddr| claims.iter().any(|it| cidr_of(it).contains(ip));
            assert!(held.iter().all(is_claimed), "{calls} {nth}");
            if round % 2 == 0 {
                owner.pass_seconds(31);
                let reply = owner.call("ADD", "extra").exe(old).run();
                assert!(!reply.success() || held.insert(reply.ips()[0]), "{reply:?}");
            }
            owner.cli(&["gc"]).ok();
            owner.cli(&["check"]).ok();
            assert_eq!(BTreeSet::from_iter(owner.leases()), held, "{calls} {nth}");
            let claimed = space.claimed_addresses();
            assert!(held.iter().all(|ip| claimed.contains_key(ip)));
            assert!(held.insert(other.add("late").ips()[0]), "{calls} {nth}");

            other.del("late");
            for pod in ["low", "high", "extra"] {
                owner.del(pod);
            }
            for node in [&owner, &other] {
                node.cli(&["gc"]).ok();
            }
            assert_eq!(space.claims(), [] as [Value; 0], "{calls} {nth}");
            if finished {
                break;
            }
        }
    }
    assert!(interrupted > 3, "{interrupted} kills came during a halving");
}

#[test]
#[ignore = "needs root, strace and kube-apiserver"]
fn at_no_step_of_its_yielding_does_the_last_idle_address_count_as_leased() {
    let cluster = shared();
    let space = Space::new(&cluster, "last-idle");
    let ipam = json!({"pools": "10.2.0.0/29", "blockSize": 30, "exclude": "10.2.0.4/30"});
    let [owner, mut other] = ["a", "b"].map(|name| space.node(name, ipam.clone()));
    let mut claimed_alone = 0;
    for nth in 1.. {
        owner.ask("first", "10.2.0.2").ok();
        assert!(waits_for_others(&other.add("late")));

        let finished = owner.doomed_gc("writev", nth).success();
        let sizes = Vec::from_iter(space.claims().iter().map(|it| cidr_of(it).prefix_len()));
        claimed_alone += u32::from(sizes == [31, 32, 32]);
        for reply in [other.ask("late", "10.2.0.3"), other.add("late")] {
            assert!(reply.success() || waits_for_others(&reply), "{reply:?}");
        }
        owner.cli(&["gc"]).ok();
        other.pass_seconds(6);
        assert_eq!(other.add("late").ip(), "10.2.0.3");

        owner.del("first");
        other.del("late");
        for node in [&owner, &other] {
            node.cli(&["gc"]).ok();
        }
        if finished {
            break;
        }
    }
    assert!(claimed_alone > 0, "no kill came just before its return");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn each_feature_whose_resource_is_not_installed_names_the_cure() {
    let _quiet = alone();
    let cluster = Cluster::up(0, &[]);
    let manifests = run(Command::new(EXE).arg("manifests"));
    let is_left_out = |object: &str| {
        object.contains("name: addressrequests.") || object.contains("name: addresspools.")
    };
    let partial = Vec::from_iter(manifests.split("\n---\n").filter(|it| !is_left_out(it)));
    cluster.apply(&partial.join("\n---\n"));
    let space = Space::new(&cluster, "partial");
    let probe = space.node("probe", json!({"pools": "10.3.0.0/16"}));
    eventually("claims can be made", || {
        probe.add("one").success().then_some(())
    });
    let cure = "block-ipam manifests | kubectl apply -f -";

    let ([a, _, c], _) = crowded(space);
    let refusal = c.add("late").refused(100);
    assert!(refusal.contains(cure), "{refusal}");
    assert!(a.cli(&["gc"]).ok().stderr.contains(cure));
    let pooled = space.node("pooled", json!({"ledger": "kubernetes"}));
    assert!(pooled.add("one").refused(7).contains(cure));
    let agent = a.daemon(&["agent", "--no-routes"]);
    assert!(agent.says("requests are unseen").contains(cure));
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_node_with_no_block_is_told_the_clusters_figures_who_has_idle_addresses_and_the_cure() {
    let cluster = shared();
    let space = Space::new(&cluster, "told");
    for (node, cidr, status) in [
        ("busy", "10.2.0.0/26", json!({"used": 62})),
        ("idle", "10.2.0.64/26", json!({"used": 4})),
        (
            "gone",
            "10.2.0.128/25",
            json!({"used": 127, "orphanedSince": "2999-01-01T00:00:00Z"}),
        ),
    ] {
        let claim = space.plant(node, cidr);
        cluster.request(
            "PATCH",
            &crate::rig::path_of(&claim),
            &json!({"status": status}),
        );
    }
    let told = space
        .node("a", json!({"pools": "10.2.0.0/24"}))
        .add("late")
        .refused(11);
    for words in [
        "253 for all nodes, 3 reserved",
        "3 nodes; 66 last reported as leased; 127 on nodes that are gone",
        "idle: 60 on \"idle\")",
        "if this lasts, add a pool",
    ] {
        assert!(told.contains(words), "{told}");
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn with_strict_affinity_an_empty_block_is_yielded_and_one_with_a_pod_is_not() {
    let cluster = shared();
    let space = Space::new(&cluster, "strictly");
    let ipam = json!({"pools": "10.2.0.0/26", "strictAffinity": true});
    let [a, b] = ["a", "b"].map(|name| space.node(name, ipam.clone()));
    a.add("passing").ok();
    a.del("passing");
    assert!(waits_for_others(&b.add("pod")));
    a.cli(&["gc"]).ok();
    b.add("pod").ok();

    assert!(waits_for_others(&a.add("late")));
    b.cli(&["gc"]).ok();
    a.add("late").refused(100);
    assert_eq!(space.only_claim()["spec"]["cidr"], "10.2.0.0/26");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_request_from_a_clock_that_is_behind_is_answered() {
    let cluster = shared();
    let space = Space::new(&cluster, "behind");
    let ([a, _b, c], _) = crowded(space);
    assert!(waits_for_others(&c.add("late")));
    let [request] = space.requests().try_into().unwrap();
    let name = request["metadata"]["name"].as_str().unwrap();
    let expires = humantime::format_rfc3339_seconds(SystemTime::now() - Duration::from_secs(60));
    let as_written = json!({"spec": {"expires": expires.to_string()}});
    cluster.request("PATCH", &format!("{REQUESTS}/{name}"), &as_written);
    a.cli(&["gc"]).ok();
    c.add("late").ok();
}
