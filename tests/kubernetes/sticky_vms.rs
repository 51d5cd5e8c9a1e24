//! Addresses that follow a VM.

use std::thread;

use serde_json::{Value, json};

use crate::rig::{Node, Space, alone, on_purpose, path_of, shared};
use crate::sticky::{nodes, sticky_claims};
use crate::support::Reply;

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_vm_keeps_its_address_over_a_restart_and_a_migration() {
    let cluster = alone();
    let space = Space::new(&cluster, "vm");
    let [a, b, c] = nodes(space, "10.5.0.0/16");
    for name in [
        "small".to_owned(),
        "long".repeat(14),
        "dotted.".repeat(36) + "a",
    ] {
        let vm = space.vm("VirtualMachine", &name);
        let first = space.launcher(&name, "aaaaa", &a);
        let kept = first.add(&a).ip();
        first.del(&a);
        a.cli_as_admin(&["gc", "--nodes"]).ok();

        let source = space.launcher(&name, "bbbbb", &b);
        assert_eq!(source.add(&b).ip(), kept);
        let target = space.target(&name, "ccccc", &c);
        assert_eq!(target.add(&c).ip(), kept);
        for node in [&b, &c] {
            node.cli(&["gc"]).ok();
            node.cli(&["check"]).ok();
        }
        space.target(&name, "ddddd", &a).add(&a).refused(11);
        source.del(&b);
        let claim = space.only_claim();
        assert_eq!(
            claim["metadata"]["labels"],
            json!({"vm-2/block-ipam-holder": target.name})
        );
        assert_eq!(claim["spec"]["machineID"], "vm-2-machine");
        assert!(claim["spec"]["addresses"][0].is_string());

        target.del(&c);
        let instance = space.vm("VirtualMachineInstance", &name);
        for (path, left) in [(vm, 1), (instance, 0)] {
            cluster.delete(&path);
            a.cli_as_admin(&["gc", "--nodes"]).ok();
            assert_eq!(space.claims().len(), left);
        }
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_failed_migration_leaves_no_route_to_a_target_whose_machine_id_has_changed() {
    let cluster = shared();
    let space = Space::new(&cluster, "reimaged-target");
    let [a, b] = nodes(space, "10.5.0.0/16");
    space.launcher("vm", "aaaaa", &a).add(&a).ok();
    let target = space.target("vm", "bbbbb", &b);
    target.add(&b).ok();
    b.set_machine_id("another");
    target.del(&b);
    let left = space.only_claim();
    let holders = left["metadata"]["labels"].as_object().unwrap().keys();
    assert_eq!(
        Vec::from_iter(holders),
        ["reimaged-target-0/block-ipam-holder"]
    );
    assert!(left["spec"]["addresses"][0].is_null(), "routed to b");
    a.cli_as_admin(&["check"]).ok();
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_migrating_vm_whose_binding_is_lost_keeps_its_address_until_both_launchers_have_ended() {
    let cluster = shared();
    let space = Space::new(&cluster, "lost-binding");
    let [a, b] = nodes(space, "10.5.0.0/29");
    let source = space.launcher("vm", "aaaaa", &a);
    let kept = source.add(&a).ip();
    space.target("vm", "bbbbb", &b).add(&b).ok();
    let claim = space.only_claim();
    cluster.request("DELETE", &path_of(&claim), &on_purpose(&claim));
    for node in [&a, &b] {
        node.cli(&["gc"]).ok();
    }
    // The first to repair cannot know of the second, so it must have nothing to lease from.
    let is_guard = |claim: &Value| claim["metadata"]["labels"]["block-ipam.io/guard"] == "true";
    assert_eq!(space.claims().iter().filter(|it| is_guard(it)).count(), 2);
    source.del(&a);
    assert!(!a.ask("rival", &kept).success());
    assert_eq!(space.only_claim()["spec"]["node"], *b.name);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_launcher_that_is_refused_for_a_guard_leaves_the_running_one_its_hold() {
    let cluster = shared();
    let space = Space::new(&cluster, "guarded-vm");
    let [a, b] = nodes(space, "10.5.0.0/29");
    space.launcher("vm", "aaaaa", &a).add(&a).ok();
    let mut earlier = space.only_claim();
    space.target("vm", "bbbbb", &b).add(&b).ok();
    earlier["metadata"]["resourceVersion"] =
        space.only_claim()["metadata"]["resourceVersion"].take();
    cluster.request("PUT", &path_of(&earlier), &earlier);
    b.cli(&["gc"]).ok();
    space.target("vm", "ccccc", &a).add(&a).refused(11);
    let [binding] = sticky_claims(space).try_into().unwrap();
    assert!(binding["metadata"]["labels"]["guarded-vm-0/block-ipam-holder"].is_string());
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn two_nodes_that_bind_for_one_vm_at_once_agree_on_one_address() {
    let cluster = shared();
    let space = Space::new(&cluster, "twins");
    let both: [Node; 2] = nodes(space, "10.5.0.0/16");
    for vm in ["one", "two", "three", "four"] {
        let pods = [0, 1].map(|it| space.target(vm, &format!("aaaa{it}"), &both[it]));
        let ips = thread::scope(|scope| {
            let (pods, both) = (&pods, &both);
            let add = |it: usize| {
                crate::cluster::eventually("the pod has an address", || {
                    Some(pods[it].add(&both[it])).filter(Reply::success)
                })
            };
            let racers = [0, 1].map(|it| scope.spawn(move || add(it).ip()));
            racers.map(|racer| racer.join().unwrap())
        });
        assert_eq!(ips[0], ips[1]);
    }
    assert_eq!(space.claims().len(), 4);
}
