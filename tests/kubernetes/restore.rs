//! etcd restored from a snapshot, which turns every `resourceVersion` back.

use std::path::PathBuf;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::cluster::{Cluster, eventually, text};
use crate::rig::{CLAIMS, Space, alone, claim_object, path_of};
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
    // More writes than a restarting API server makes, so that it stays behind the watcher.
    for count in 0..40 {
        let labels = json!({"metadata": {"labels": {"count": count.to_string()}}});
        cluster.request("PATCH", &node.path(), &labels);
    }
    cluster.delete(&path_of(&old));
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

    cluster.delete(&path_of(&space.claims()[0]));
    claims_become(["10.67.1.0/28", "10.67.3.0/28"]);
    snapshot.restore();
    claims_become(["10.67.1.0/28", "10.67.3.0/28"]);
    // The watcher makes a claim first, and notes it in the block's file afterwards.
    eventually("check finds nothing", || {
        node.cli(&["check"]).success().then_some(())
    });
}
