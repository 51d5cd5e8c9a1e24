//! The plain manifests on real nodes, with the image that `scripts/package` builds.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::ROOT;
use crate::cluster::{Cluster, eventually, text};
use crate::release::Release;
use crate::support::{EXE, Reply, run};

pub const NODES: [&str; 2] = ["n1", "n2"];
pub const CONFLIST: &str = "/etc/cni/net.d/10-block-ipam.conflist";

/// Each node has the image, and no network.
pub fn cluster_with_image(nodes: &[&str]) -> Cluster {
    let image = Release::shared().file("image");
    let settings = [("CLUSTER_SCHEDULER", "1"), ("CLUSTER_POD_CIDRS", "")];
    let cluster = Cluster::up(nodes.len() as u8, &settings);
    for node in nodes {
        cluster.run(&["image", node, text(image)]);
    }
    cluster
}

/// Starts `<node>-<name>` on each node, and gives their first addresses.
pub fn start_pods(cluster: &Cluster, name: &str) -> [String; 2] {
    for node in NODES {
        cluster.run(&["ready", node]);
        cluster.create_pod(node, &format!("{node}-{name}"));
    }
    NODES.map(|node| cluster.pod_addresses(&format!("{node}-{name}")).remove(0))
}

#[test]
#[ignore = "needs root, buildah and nodes"]
fn the_daemonset_gives_a_cluster_its_network_and_installs_no_invalid_one() {
    let cluster = cluster_with_image(&NODES);
    let daemonset = fs::read_to_string(format!("{ROOT}/conf/kubernetes/installer/daemonset.yaml"));
    let daemonset = daemonset.unwrap().replace("10.244.0.0/16", "10.73.0.0/16");
    cluster.apply(&run(Command::new(EXE).arg("manifests")));
    cluster.apply(&daemonset);

    let [_, address] = start_pods(&cluster, "a");
    assert!(address.starts_with("10.73."), "{address}");
    cluster.await_ping("n1-a", &address);
    let logs = cluster.kubectl(&[
        "-n",
        "kube-system",
        "logs",
        "daemonset/block-ipam",
        "-c",
        "agent",
    ]);
    assert!(logs.contains("added 10.73."), "{logs}");

    let networks = || NODES.map(|node| cluster.sh(node, &format!("cat {CONFLIST}")));
    let installed = networks();
    assert!(installed[1].contains(r#""nodeName": "n2""#));
    cluster.apply(&daemonset.replace("10.73.0.0/16", "10.73.0.0/33"));
    cluster.kubectl(&[
        "-n",
        "kube-system",
        "rollout",
        "restart",
        "daemonset/block-ipam",
    ]);
    eventually("the installer says what is wrong", || {
        let pods = cluster.items("/api/v1/namespaces/kube-system/pods");
        let says_so = |pod: &Value| {
            pod["status"]["initContainerStatuses"]
                .to_string()
                .contains("10.73.0.0/33")
        };
        pods.iter().any(says_so).then_some(())
    });
    assert_eq!(networks(), installed);

    // A node that is down is reported, and holds up no other.
    cluster.run(&["poweroff", "n2"]);
    let mut uninstall = cluster.on_network("cp", EXE);
    uninstall.args([
        "uninstall",
        "--daemonset=kube-system/block-ipam",
        "--timeout=1s",
    ]);
    let reply = Reply::of(uninstall.env("KUBECONFIG", cluster.admin_kubeconfig()));
    assert!(
        !reply.success() && reply.stderr.contains("of 2 nodes"),
        "{reply:?}"
    );
    eventually("n1 has uninstalled", || {
        cluster
            .sh("n1", "ls /etc/cni/net.d")
            .is_empty()
            .then_some(())
    });
}
