//! Addresses that follow a StatefulSet's member.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cluster::text;
use crate::rig::{Node, Space, alone, cidr_of, path_of, shared, waits_for_others};
use crate::support::{Reply, previous_release};

pub fn nodes<'a, const N: usize>(space: Space<'a>, pools: &str) -> [Node<'a>; N] {
    space.make_namespace();
    let ipam = json!({"pools": pools, "sticky": true});
    std::array::from_fn(|index| space.node(&index.to_string(), ipam.clone()))
}

pub fn sticky_claims(space: Space) -> Vec<Value> {
    let mut claims = space.claims();
    claims.retain(|claim| claim["spec"]["node"].to_string().contains('/'));
    claims
}

#[track_caller]
pub fn assert_waits_for(reply: &Reply, node: &Node) {
    let message = reply.refused(11);
    assert!(
        message.contains(&format!("is still held on node {:?}", node.name)),
        "{message}"
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_member_keeps_its_addresses_wherever_it_goes_and_no_other_pod_gets_them() {
    let cluster = shared();
    let space = Space::new(&cluster, "member");
    let [a, b] = nodes(space, "10.5.0.0/29,fd05::/125");
    let first = space.member("db-0", &a);
    let kept = first.add(&a).ips();
    assert_eq!(kept.len(), 2);
    assert_eq!(first.add(&a).ips(), kept);
    a.cli(&["gc"]).ok();
    a.cli(&["check"]).ok();

    let second = space.member("db-0", &b);
    assert_waits_for(&second.add(&b), &a);
    first.del(&a);
    for pod in 0..4 {
        let ips = a.add(&format!("pod{pod}")).ips();
        assert!(!kept.contains(&ips[0]) && !kept.contains(&ips[1]));
    }
    a.add("late").refused(100);
    let refusal = a.ask("thief", &kept[0].to_string()).refused(101);
    assert!(
        refusal.contains("StatefulSet/member/db-0/eth0"),
        "{refusal}"
    );

    assert_eq!(second.add(&b).ips(), kept);
    b.reboot();
    assert_eq!(space.member("db-0", &b).add(&b).ips(), kept);
    let shown = a.cli(&["show", "--blocks"]).ok().stdout.clone();
    assert!(
        shown.contains("member-1 for StatefulSet/member/db-0/eth0"),
        "{shown}"
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_successor_on_the_same_node_waits_for_the_del_of_the_pod_before_it() {
    let cluster = shared();
    let space = Space::new(&cluster, "successor");
    let [a] = nodes(space, "10.5.0.0/16");
    let first = space.member("db-0", &a);
    let kept = first.add(&a).ip();
    let second = space.member("db-0", &a);
    assert!(
        second
            .add(&a)
            .refused(11)
            .contains("earlier pod on this node")
    );
    first.del(&a);
    assert_eq!(second.add(&a).ip(), kept);
    assert_ne!(second.call(&a, "ADD").ifname("net1").run().ip(), kept);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn other_pods_are_ordinary_and_only_a_name_like_a_members_costs_a_request() {
    let cluster = shared();
    let space = Space::new(&cluster, "plain");
    let [a] = nodes(space, "10.5.0.0/16");
    for (name, owner) in [
        ("web-x7k2p", Some(["apps/v1", "ReplicaSet", "web"])),
        ("web-24567", Some(["apps/v1", "ReplicaSet", "web"])),
        ("bare-0", None),
    ] {
        space.pod(name, &a.name, owner).add(&a).ok();
    }
    let static_pod = "K8S_POD_NAMESPACE=plain;K8S_POD_NAME=proxy-plain-0;K8S_POD_UID=0a1b2c";
    a.call("ADD", "static").args(static_pod).run().ok();
    assert_eq!(space.only_claim()["spec"]["node"], *a.name);
    let requests = a.requests();
    let of_pods = requests
        .iter()
        .filter(|it| it["objectRef"]["resource"] == "pods");
    let names = BTreeSet::from_iter(of_pods.map(|it| it["objectRef"]["name"].as_str().unwrap()));
    assert_eq!(names, ["bare-0", "web-24567"].into());
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn sticky_addresses_are_packed_into_one_block_and_taken_from_idle_ones_if_need_be() {
    let cluster = shared();
    let space = Space::new(&cluster, "packed");
    let [a, b] = nodes(space, "10.5.0.0/16");
    for (member, node) in [&a, &b, &a, &b].into_iter().enumerate() {
        let ip = space.member(&format!("db-{member}"), node).add(node).ips()[0];
        assert!(
            "10.5.0.0/26".parse::<ipnet::IpNet>().unwrap().contains(&ip),
            "{ip}"
        );
    }

    let space = Space::new(&cluster, "packed2");
    let [mut a, b] = nodes(space, "10.5.0.0/28");
    a.network.config["ipam"]["blockSize"] = json!(28);
    let mut given = BTreeSet::from([a.add("ordinary").ip()]);
    let waiting = space.member("db-1", &b);
    assert!(waits_for_others(&waiting.add(&b)));
    assert!(given.insert(space.member("db-0", &a).add(&a).ip()));
    assert!(given.insert(waiting.add(&b).ip()));
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_requested_address_sticks_and_a_disabled_pool_takes_none_away() {
    let cluster = shared();
    let space = Space::new(&cluster, "chosen");
    let [mut a] = nodes(space, "10.5.0.0/24,10.6.0.0/24");
    let ips = json!({"ips": ["10.5.0.77"]});
    let pod = space.member("db-0", &a);
    let asking = pod.call(&a, "ADD").key("runtimeConfig", ips);
    assert_eq!(asking.run().ip(), "10.5.0.77");
    pod.del(&a);
    a.network.config["ipam"]["pools"] =
        json!([{"cidr": "10.5.0.0/24", "disabled": true}, "10.6.0.0/24"]);
    assert_eq!(pod.add(&a).ip(), "10.5.0.77");
    assert!(space.member("db-1", &a).add(&a).ip().starts_with("10.6."));

    // Without the key it is still let go of, and not deleted.
    a.network.config["ipam"]["sticky"] = json!(false);
    a.cli(&["gc"]).ok();
    pod.del(&a);
    let claims = sticky_claims(space);
    assert_eq!(claims.len(), 2);
    assert_eq!(claims[0]["metadata"]["labels"], Value::Null);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn an_address_leaves_a_dead_node_only_on_an_administrators_word() {
    let cluster = alone();
    let space = Space::new(&cluster, "dead");
    let [a, b, c, d] = nodes(space, "10.5.0.0/16");
    space.stateful_set("db", 1);
    let kept = space.member("db-0", &a).add(&a).ip();
    a.add("ordinary").ok();
    let admin = cluster.admin_kubeconfig();
    let release = |more: &[&str]| {
        b.cli(
            &[
                &["release", "--node", &a.name, "--kubeconfig", text(&admin)],
                more,
            ]
            .concat(),
        )
    };
    let set_ready = |status: &str| {
        let conditions = json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
        cluster.request("PATCH", &format!("{}/status", a.path()), &conditions);
    };

    let pod = space.member("db-0", &b);
    set_ready("True");
    assert!(release(&[]).stderr.contains("is Ready"));
    set_ready("Unknown");
    assert!(
        release(&["--dry-run"])
            .ok()
            .stdout
            .contains("would free 2 claims")
    );
    b.cli_as_admin(&["gc", "--nodes"]).ok();
    assert_waits_for(&pod.add(&b), &a);
    release(&[]).ok();
    assert_eq!(pod.add(&b).ip(), kept);
    assert_eq!(space.claims().len(), 1);
    assert_eq!(release(&[]).status, Some(1));

    let pod = space.member("db-0", &c);
    let taint = json!({"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"});
    cluster.request("PATCH", &b.path(), &json!({"spec": {"taints": [taint]}}));
    assert_waits_for(&pod.add(&c), &b);
    c.cli_as_admin(&["gc", "--nodes"]).ok();
    assert_eq!(pod.add(&c).ip(), kept);

    // A deleted Node's pods get the hour that its blocks get.
    let pod = space.member("db-0", &d);
    cluster.delete(&c.path());
    d.cli_as_admin(&["gc", "--nodes"]).ok();
    assert_waits_for(&pod.add(&d), &c);
    let long_ago = json!({"metadata": {"annotations": {"block-ipam.io/holder-gone-since": "2020-01-01T00:00:00Z"}}});
    cluster.request("PATCH", &path_of(&space.only_claim()), &long_ago);
    d.cli_as_admin(&["gc", "--nodes"]).ok();
    assert_eq!(pod.add(&d).ip(), kept);

    // Another machine under the holder's name must wait too.
    std::fs::remove_dir_all(d.network.data_dir()).unwrap();
    d.set_machine_id("another");
    assert_waits_for(&space.member("db-0", &d).add(&d), &d);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_node_that_was_wrongly_declared_off_holds_its_running_pods_address_again() {
    let cluster = shared();
    let space = Space::new(&cluster, "alive");
    let [a, b] = nodes(space, "10.5.0.0/16");
    space.member("db-0", &a).add(&a).ok();
    a.cli_as_admin(&["release", "--node", &a.name]).ok();
    a.cli(&["gc"]).ok();
    a.cli(&["check"]).ok();
    assert_waits_for(&space.member("db-0", &b).add(&b), &a);
}

#[test]
#[ignore = "needs root, kube-apiserver and the git history"]
fn the_clusters_gc_frees_an_address_only_when_its_member_is_scaled_away_or_deleted() {
    let (old, cluster) = (previous_release(), alone());
    let space = Space::new(&cluster, "scaled");
    let [a] = nodes(space, "10.5.0.0/16");
    let set = space.stateful_set("db", 3);
    let pods = ["db-0", "db-1", "db-2"].map(|name| space.member(name, &a));
    pods.iter().for_each(|pod| _ = pod.add(&a).ok());
    pods[..2].iter().for_each(|pod| pod.del(&a));
    let left_after_gc = || {
        a.cli_as_admin(&["gc", "--nodes"]).ok();
        let claims = space.claims();
        let owners = claims.iter().map(|it| it["spec"]["node"].as_str().unwrap());
        let mut names = Vec::from_iter(owners.map(|it| it.split('/').nth(2).unwrap()));
        names.sort();
        names.join(" ")
    };
    assert_eq!(left_after_gc(), "db-0 db-1 db-2");

    let before = space.claims();
    let ipam = json!({"type": "block-ipam", "pools": "192.0.2.0/24", "kubeconfig": cluster.admin_kubeconfig()});
    let config = cluster.write(
        "old-gc.conf",
        &json!({"name": "cluster", "ipam": ipam}).to_string(),
    );
    Reply::of(
        a.program(old)
            .args(["gc", "--nodes", "--config", text(&config)]),
    )
    .ok();
    assert_eq!(space.claims(), before);

    cluster.request(
        "PATCH",
        &set,
        &json!({"spec": {"replicas": 1, "ordinals": {"start": 1}}}),
    );
    assert_eq!(left_after_gc(), "db-1 db-2");
    pods[2].del(&a);
    assert_eq!(left_after_gc(), "db-1");
    cluster.delete(&set);
    assert_eq!(left_after_gc(), "");
}

#[test]
#[ignore = "needs root, strace and kube-apiserver"]
fn a_kill_at_any_step_of_binding_or_letting_go_neither_doubles_nor_strands_an_address() {
    let cluster = shared();
    let space = Space::new(&cluster, "cut");
    let [a, b] = nodes(space, "10.5.0.0/16");
    let mut members = 0;
    for (verb, calls) in [("ADD", "writev"), ("ADD", "renameat"), ("DEL", "writev")] {
        for nth in 1.. {
            let name = format!("db-{members}");
            members += 1;
            let pod = space.member(&name, &a);
            let kept = (verb == "DEL").then(|| pod.add(&a).ip());
            let finished = a
                .doomed(pod.call_bare(&a, verb), calls, nth)
                .run()
                .success();
            pod.del(&a);
            a.cli(&["gc"]).ok();
            let ip = space.member(&name, &b).add(&b).ip();
            assert!(kept.is_none_or(|kept| kept == ip), "{verb} {calls} {nth}");
            assert_eq!(
                space.claimed_addresses().len(),
                members,
                "{verb} {calls} {nth}"
            );
            if finished {
                break;
            }
        }
    }
    assert!(
        members > 10
            && space
                .claims()
                .iter()
                .all(|it| cidr_of(it).prefix_len() == 32)
    );
    assert!(a.network.block_files().is_empty());
}
