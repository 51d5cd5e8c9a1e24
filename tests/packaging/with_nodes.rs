//! The installer DaemonSet, from an image put together as its Containerfile says.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::ROOT;
use crate::cluster::{Cluster, eventually};
use crate::image::Image;
use crate::support::{EXE, Reply, run};

const NODES: [&str; 2] = ["n1", "n2"];
const CONFLIST: &str = "/etc/cni/net.d/10-block-ipam.conflist";

fn import_image(cluster: &Cluster, folder: &Path) {
    let image = Image::busybox();
    let mut config = json!({});
    let recipe = fs::read_to_string(folder.join("Containerfile")).unwrap();
    for line in recipe.lines().filter(|line| !line.starts_with('#')) {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["FROM", base] if base.starts_with("busybox:") => {}
            ["COPY", "--chmod=755", "block-ipam", to] => image.copy(EXE.as_ref(), to),
            ["COPY", "--chmod=755", from, to] => image.copy(&folder.join(from), to),
            ["ENTRYPOINT", list] => config["Entrypoint"] = serde_json::from_str(list).unwrap(),
            _ => panic!("this test cannot follow {line:?}"),
        }
    }
    image.import(cluster, &NODES, "localhost/block-ipam:latest", config);
}

#[test]
#[ignore = "needs root and nodes"]
fn the_daemonset_gives_a_cluster_its_network_and_installs_no_invalid_one() {
    let cluster = Cluster::up(2, &[("CLUSTER_SCHEDULER", "1"), ("CLUSTER_POD_CIDRS", "")]);
    let folder = Path::new(ROOT).join("conf/kubernetes/installer");
    import_image(&cluster, &folder);
    let daemonset = fs::read_to_string(folder.join("daemonset.yaml")).unwrap();
    let daemonset = daemonset.replace("10.244.0.0/16", "10.73.0.0/16");
    cluster.apply(&run(Command::new(EXE).arg("manifests")));
    cluster.apply(&daemonset);

    for node in NODES {
        cluster.run(&["ready", node]);
        cluster.create_pod(node, node);
    }
    let [_, address] = NODES.map(|node| cluster.pod_addresses(node).remove(0));
    assert!(address.starts_with("10.73."), "{address}");
    let ping = [
        "kubectl", "exec", "n1", "--", "ping", "-c1", "-W2", &address,
    ];
    eventually("pods reach each other", || {
        Reply::of(&mut cluster.script(&ping))
            .success()
            .then_some(())
    });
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
}
