//! etcd restored from a snapshot, which turns every `resourceVersion` back.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::address_pools::apply;
use crate::cluster::{Cluster, eventually, text};
use crate::controller::Controller;
use crate::outage::{Outage, is_asking_the_cluster};
use crate::pool_status::await_reason;
use crate::rig::{
    CLAIMS, Node, Space, alone, claim_object, fill, install_manifests, path_of, shared,
    waits_for_others,
};
use crate::support::run;

/// All that the cluster stored at one moment. Only for a test that has the cluster `alone`.
pub struct Snapshot<'a> {
    cluster: &'a Cluster,
    folder: PathBuf,
}

impl Snapshot<'_> {
    pub fn take(cluster: &Cluster) -> Snapshot<'_> {
        let folder = cluster.scratch(&format!("snapshot-{}", fastrand::u64(..)));
        cluster.run(&["etcd", "snapshot", text(&folder)]);
        Snapshot { cluster, folder }
    }

    /// Returns once the restarted API server serves claims again.
    pub fn restore(&self) {
        self.cluster.run(&["etcd", "restore", text(&self.folder)]);
        eventually("claims are served", || {
            let (code, _) = self
                .cluster
                .request_as("admin", "GET", CLAIMS, &Value::Null);
            (code == 200).then_some(())
        });
    }
}

struct Watcher(Child);

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// By more `writes` than a restarting API server makes, so that after a restore it stays behind.
fn advance_the_version(node: &Node, writes: usize) {
    for count in 0..writes {
        let labels = json!({"metadata": {"labels": {"count": count.to_string()}}});
        node.cluster.request("PATCH", &node.path(), &labels);
    }
}

fn version(cluster: &Cluster) -> u64 {
    let version = &cluster.get(CLAIMS)["metadata"]["resourceVersion"];
    version.as_str().unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn the_watcher_follows_the_claims_back_to_a_snapshot_and_on_from_there() {
    let cluster = alone();
    let space = Space::new(&cluster, "restore");
    let node = space.node("a", json!({"pools": "10.57.0.0/16"}));
    let plant = |cidr: &str| {
        let mut claim = claim_object(space.name, "b", cidr);
        claim["spec"]["addresses"] = json!(["10.99.0.60"]);
        cluster.request("POST", CLAIMS, &claim)
    };
    let routes_become = |expected: &[&str]| {
        eventually(&format!("the routes are {expected:?}"), || {
            let words = "route show proto 177 root 10.57.0.0/16".split(' ');
            let listed = run(cluster.on_network("cp", "ip").args(words));
            let blocks = listed.lines().filter_map(|line| line.split(' ').next());
            blocks.eq(expected.iter().copied()).then_some(())
        })
    };
    let mut command = node.command(&["routes", "--watch"]);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let _watcher = Watcher(command.spawn().unwrap());

    let old = plant("10.57.0.0/26");
    let snapshot = Snapshot::take(&cluster);
    advance_the_version(&node, 40);
    cluster.force_delete(&path_of(&old));
    plant("10.57.1.0/26");
    routes_become(&["10.57.1.0/26"]);

    let before = version(&cluster);
    snapshot.restore();
    assert!(version(&cluster) < before);
    routes_become(&["10.57.0.0/26"]);
    plant("10.57.2.0/26");
    routes_become(&["10.57.0.0/26", "10.57.2.0/26"]);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn the_controller_lists_anew_after_a_restore_that_failed_none_of_its_requests() {
    let _quiet = alone();
    // Of its own, since the controller would give other tests' pools finalizers that keep the CRD.
    let cluster = Cluster::up(0, &[]);
    install_manifests(&cluster);
    let space = Space::new(&cluster, "unseen");
    let node = space.node("a", json!({"pools": "10.57.0.0/16"}));
    apply(space, "a", json!({"cidr": "10.57.0.0/28"}));
    let snapshot = Snapshot::take(&cluster);
    advance_the_version(&node, 80);
    cluster.kubectl(&["delete", "addresspool", "unseen-a"]);
    let controller = Controller::start(&cluster, &[]);

    // As behind a load balancer, where some API server answers at all times.
    let before = version(&cluster);
    controller.paused(|| {
        // That ends the watch of the pools without an error, as a graceful shutdown does.
        cluster.kubectl(&["delete", "--timeout=3m", "crd/addresspools.block-ipam.io"]);
        // The API server closes a deleted resource's watches some seconds later.
        sleep(Duration::from_secs(7));
        snapshot.restore();
        apply(space, "b", json!({"cidr": "10.57.0.8/29"}));
        assert!(version(&cluster) < before);
    });
    assert!(await_reason(&cluster, "unseen-b", "Overlaps").contains("unseen-a"));
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn the_watcher_claims_again_what_the_cluster_forgets_and_returns_what_it_brings_back() {
    let cluster = alone();
    let space = Space::new(&cluster, "forgets");
    let node = space.node("a", json!({"pools": "10.67.0.0/16", "blockSize": 28}));
    let add = |id: &str, ip: &str| _ = node.call("ADD", id).args(&format!("IP={ip}")).run().ok();
    let claims_become = |expected: [&str; 2]| {
        eventually(&format!("the claims are {expected:?}"), || {
            let cidrs = space
                .claims()
                .into_iter()
                .map(|it| it["spec"]["cidr"].clone());
            cidrs.eq(expected).then_some(())
        })
    };
    add("first", "10.67.1.1");
    add("passing", "10.67.2.1");
    let snapshot = Snapshot::take(&cluster);
    node.del("passing");
    node.cli(&["gc"]).ok();
    add("later", "10.67.3.1");
    let mut command = node.command(&["routes", "--watch"]);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let _watcher = Watcher(command.spawn().unwrap());

    cluster.force_delete(&path_of(&space.claims()[0]));
    claims_become(["10.67.1.0/28", "10.67.3.0/28"]);
    snapshot.restore();
    claims_become(["10.67.1.0/28", "10.67.3.0/28"]);
    // The watcher makes a claim first, and notes it in the block's file afterwards.
    eventually("check finds nothing", || {
        node.cli(&["check"]).success().then_some(())
    });
}

/// A test's nodes, after a snapshot in which `earlier` had the address that `later`'s pod now has.
struct Moved<'a> {
    space: Space<'a>,
    earlier: Node<'a>,
    later: Node<'a>,
    /// Of the pods that run.
    addresses: Vec<String>,
}

impl<'a> Moved<'a> {
    fn before_the_snapshot(cluster: &'a Cluster, name: &'a str, ipam: Value) -> Moved<'a> {
        let space = Space::new(cluster, name);
        let [earlier, later] = ["a", "b"].map(|name| space.node(name, ipam.clone()));
        let addresses = vec![earlier.add("first").ip()];
        Moved {
            space,
            earlier,
            later,
            addresses,
        }
    }

    fn by_yielding(&mut self) {
        assert!(waits_for_others(&self.later.add("pod")));
        self.earlier.cli(&["gc"]).ok();
        self.addresses.push(self.later.add("pod").ip());
    }

    fn by_a_del(&mut self) {
        self.earlier.del("first");
        self.later.ask("pod", &self.addresses[0]).ok();
    }

    /// After one `gc` on each node, no pod loses its address, and the others can all be had.
    fn assert_survives(&self, order: [&Node; 2], size: usize) {
        for node in order {
            node.cli(&["gc"]).ok();
        }
        let mut all = self.addresses.clone();
        for _ in 0..8 {
            for node in [&self.earlier, &self.later] {
                all.extend(fill(node));
                self.later.cli(&["gc"]).ok();
                self.earlier.cli(&["gc"]).ok();
            }
            if all.len() >= size {
                break;
            }
        }
        let distinct = BTreeSet::from_iter(&all).len();
        assert_eq!(
            (distinct, all.len()),
            (size, size),
            "{}: {all:?}",
            self.space.name
        );
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn one_gc_on_each_node_in_any_order_protects_every_running_pod() {
    let cluster = alone();
    let one_block = json!({"pools": "10.68.0.0/28", "blockSize": 28});
    let moved = |name, ipam: &Value| Moved::before_the_snapshot(&cluster, name, ipam.clone());
    let mut halved = ["halved-ab", "halved-ba"].map(|name| moved(name, &one_block));
    let mut whole = ["whole-ab", "whole-ba"].map(|name| moved(name, &one_block));
    let singles = json!({"pools": "10.68.0.0/28"});
    let mut single = ["single-ab", "single-ba"].map(|name| moved(name, &singles));
    let snapshot = Snapshot::take(&cluster);
    halved.iter_mut().for_each(Moved::by_yielding);
    whole
        .iter_mut()
        .chain(&mut single)
        .for_each(Moved::by_a_del);
    // A claim that fails while the API server is away must not make the old one look like its result.
    let outage = Outage::begin(&cluster, "stop");
    whole[0].earlier.add("refused").refused(11);
    drop(outage);
    snapshot.restore();

    for [ab, ba] in [&halved, &whole, &single] {
        ab.assert_survives([&ab.earlier, &ab.later], 13);
        ba.assert_survives([&ba.later, &ba.earlier], 13);
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_binding_that_a_restore_brings_back_waits_for_the_pod_that_has_its_address() {
    let cluster = alone();
    let space = Space::new(&cluster, "rebound");
    let [a, b] = crate::sticky::nodes(space, "10.68.0.0/29");
    let member = space.member("db-0", &a);
    let address = member.add(&a).ip();
    member.del(&a);
    let snapshot = Snapshot::take(&cluster);
    cluster.force_delete(&path_of(&space.only_claim()));
    b.ask("pod", &address).ok();
    snapshot.restore();
    for node in [&a, &b] {
        node.cli(&["gc"]).ok();
    }

    let waits = || Some(member.add(&a).refused(11)).filter(|why| why.contains(&b.name));
    eventually("the member waits for the other pod", waits);
    b.del("pod");
    assert_eq!(member.add(&a).ip(), address);
    assert_eq!(
        space.only_claim()["spec"]["node"],
        "StatefulSet/rebound/db-0/eth0"
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_node_keeps_a_restored_binding_for_its_own_pod_that_has_the_address_in_a_block() {
    let cluster = alone();
    let space = Space::new(&cluster, "held-again");
    let [a, b] = crate::sticky::nodes(space, "10.68.0.0/24");
    let member = space.member("db-0", &a);
    let address = member.add(&a).ip();
    let snapshot = Snapshot::take(&cluster);
    member.del(&a);
    cluster.force_delete(&path_of(&space.only_claim()));
    a.ask("pod", &address).ok();
    assert_ne!(space.only_claim()["spec"]["cidr"], format!("{address}/32"));
    snapshot.restore();
    for node in [&a, &b] {
        node.cli(&["gc"]).ok();
    }

    let holder = format!("{}/block-ipam-holder", a.name);
    let labels = &space.only_claim()["metadata"]["labels"];
    assert!(labels[&holder].is_string(), "{labels}");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn an_agent_passes_over_the_pods_of_the_node_that_had_its_block_before() {
    let cluster = alone();
    let space = Space::new(&cluster, "quicker");
    let ipam = json!({"pools": "10.68.0.0/29", "blockSize": 29});
    let [slow, quick] = ["a", "b"].map(|name| space.node(name, ipam.clone()));
    slow.ask("pod", "10.68.0.4").ok();
    cluster.force_delete(&path_of(&space.only_claim()));
    quick.add("first").ok();
    let _agent = quick.daemon(&["agent", "--no-routes"]);
    eventually("the agent has run its first gc and goes on", || {
        (space.only_claim()["status"]["used"] == 1).then_some(())
    });
    let lists = || {
        let requests = quick.requests().into_iter();
        requests
            .filter(|it| it["requestURI"].to_string().contains("guard"))
            .count()
    };
    let before = lists();

    slow.cli(&["gc"]).ok();
    eventually("the agent has looked for guards", || {
        (lists() > before).then_some(())
    });
    eventually("its refresh has ended", || {
        (!is_asking_the_cluster(&quick)).then_some(())
    });
    assert_eq!(fill(&quick), ["10.68.0.3", "10.68.0.5", "10.68.0.6"]);
    slow.del("pod");
    quick.cli(&["gc"]).ok();
    assert_eq!(fill(&quick), ["10.68.0.4"]);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_claim_that_never_counted_is_no_protection_inside_another_nodes_block() {
    let cluster = shared();
    let space = Space::new(&cluster, "uncounted");
    let [a, b] =
        ["a", "b"].map(|name| space.node(name, json!({"pools": "10.68.0.0/29", "blockSize": 29})));
    b.ask("pod", "10.68.0.4").ok();
    cluster.force_delete(&path_of(&space.only_claim()));
    a.add("first").ok();
    // As a halving leaves it that was under way.
    space.plant(&b.name, "10.68.0.4/32");
    for node in [&b, &a] {
        node.cli(&["gc"]).ok();
    }
    assert_eq!(fill(&a), ["10.68.0.3", "10.68.0.5", "10.68.0.6"]);
}
