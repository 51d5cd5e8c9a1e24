//! The chart's life on real nodes, in each set-up.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::ROOT;
use crate::chart::CHART;
use crate::cluster::{Cluster, eventually, text};
use crate::image::Image;
use crate::pages::{as_administrator, follow};
use crate::support::{Reply, previous_conf, previous_release, run, tool};
use crate::with_nodes::{CONFLIST, NODES, cluster_with_image, start_pods};

const CLAIMS: &str = "/apis/block-ipam.io/v1/blockclaims";
const CALICO: &str = "/apis/crd.projectcalico.org/v1";

fn helm(cluster: &Cluster, args: &[&str]) -> Reply {
    let mut helm = cluster.on_network("cp", tool("helm"));
    for folder in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"] {
        helm.env(folder, cluster.scratch("helm"));
    }
    helm.env("KUBECACHEDIR", cluster.scratch("helm"));
    helm.env("KUBECONFIG", cluster.admin_kubeconfig());
    Reply::of(helm.args(args).arg("--namespace=kube-system"))
}

fn kubectl(cluster: &Cluster, line: &str) -> String {
    let words = Vec::from_iter(
        ["--namespace=kube-system"]
            .into_iter()
            .chain(line.split(' ')),
    );
    cluster.kubectl(&words)
}

/// Installs or upgrades, and waits for every node.
fn install(cluster: &Cluster, mut values: Value, flags: &[&str]) {
    // These nodes have no kube-proxy.
    values["apiServer"] = json!({"host": "10.99.0.1"});
    let file = cluster.write("values.json", &values.to_string());
    let args = [
        "upgrade",
        "--install",
        "block-ipam",
        CHART,
        "--values",
        text(&file),
    ];
    helm(cluster, &[&args, flags].concat()).ok();
    kubectl(cluster, "rollout status daemonset/block-ipam --timeout=4m");
}

fn uninstall(cluster: &Cluster) {
    helm(cluster, &["uninstall", "block-ipam"]).ok();
    let kinds = "daemonset,deployment,configmap,serviceaccount,role,clusterrole,clusterrolebinding";
    let left = kubectl(
        cluster,
        &format!("get {kinds} --all-namespaces --output=name"),
    );
    // The nodes' rights stay, with the claims.
    let left = left.replace("/block-ipam-node\n", "\n");
    assert!(!left.contains("block-ipam"), "{left}");
    eventually("its pods are gone", || {
        kubectl(cluster, "get pods --output=name")
            .is_empty()
            .then_some(())
    });
}

fn await_controller(cluster: &Cluster) {
    kubectl(
        cluster,
        "rollout status deployment/block-ipam-controller --timeout=4m",
    );
}

fn import_the_previous_release(cluster: &Cluster) {
    let image = Image::busybox();
    image.copy(previous_release(), "/usr/local/bin/block-ipam");
    let config = json!({"Entrypoint": ["/usr/local/bin/block-ipam"]});
    image.import(cluster, &NODES, "localhost/previous:0.2.0", config);
}

/// From its plain manifests, with an image that runs its executable.
fn install_the_previous_release(cluster: &Cluster) {
    let conf = previous_conf(&cluster.scratch(""));
    import_the_previous_release(cluster);
    let printed = run(Command::new(previous_release()).arg("manifests"));
    let read = |name| fs::read_to_string(conf.join("kubernetes").join(name)).unwrap();
    let daemonset =
        read("installer/daemonset.yaml").replace("localhost/block-ipam:", "localhost/previous:");
    let cron_job = read("gc-nodes.yaml");
    let all = [printed, daemonset, cron_job].join("---\n");
    let all = cluster.write(
        "previous.yaml",
        &all.replace("10.244.0.0/16", "10.77.0.0/16"),
    );
    cluster.kubectl(&["apply", "--filename", text(&all)]);
}

#[test]
#[ignore = "needs root, buildah, helm, nodes, the git history and time"]
fn it_takes_over_from_the_previous_releases_daemonset_and_leaves_with_pods_running() {
    let cluster = cluster_with_image(&NODES);
    install_the_previous_release(&cluster);
    let old = start_pods(&cluster, "old");
    cluster.await_ping("n1-old", &old[1]);
    let claims = || {
        Vec::from_iter(
            cluster
                .items(CLAIMS)
                .iter()
                .map(|it| it["metadata"]["uid"].clone()),
        )
    };
    let claimed = claims();

    let retire = "delete --ignore-not-found daemonset/block-ipam configmap/block-ipam cronjob/block-ipam-gc deployment/block-ipam-controller";
    assert!(include_str!("../../docs/reference/helm.md").contains(retire));
    kubectl(&cluster, retire);
    let mut values = json!({
        "setup": "network", "network": {"pools": ["10.77.0.0/16"]},
        "agent": {"metricsAddress": "127.0.0.1:9177"},
    });
    install(
        &cluster,
        values.clone(),
        &["--take-ownership", "--force-conflicts"],
    );
    let new = start_pods(&cluster, "new");
    assert!(new[0] != old[0] && new[1] != old[1]);
    cluster.await_ping("n1-old", &new[1]);
    assert_eq!(claims(), claimed);
    let metrics = cluster.sh("n2", "curl -s http://127.0.0.1:9177/metrics");
    assert!(metrics.contains(r#"pool="10.77.0.0/16"} 2"#), "{metrics}");
    await_controller(&cluster);

    values["network"]["pools"] = json!(["10.77.0.0/16", "fd77::/112"]);
    install(&cluster, values, &[]);
    start_pods(&cluster, "dual");
    cluster.await_ping("n1-dual", &cluster.pod_addresses("n2-dual")[1]);

    let claimed = claims();
    uninstall(&cluster);
    assert_eq!(claims(), claimed);
    for node in NODES {
        cluster.sh(node, &format!("test ! -e {CONFLIST}"));
    }
    cluster.await_ping("n1-old", &old[1]);
}

#[test]
#[ignore = "needs root, buildah, helm, nodes, the git history and time"]
fn the_previous_releases_chart_is_upgraded_with_its_values_and_with_pods_running() {
    let cluster = cluster_with_image(&NODES);
    import_the_previous_release(&cluster);
    let chart = previous_conf(&cluster.scratch("")).join("helm/block-ipam");
    let values = "--set=setup=network,apiServer.host=10.99.0.1,image.repository=localhost/previous";
    helm(&cluster, &["install", "block-ipam", text(&chart), values]).ok();
    let old = start_pods(&cluster, "old");
    cluster.await_ping("n1-old", &old[1]);

    let image = "--set=image.repository=localhost/block-ipam";
    helm(
        &cluster,
        &["upgrade", "block-ipam", CHART, "--reuse-values", image],
    )
    .ok();
    kubectl(&cluster, "rollout status daemonset/block-ipam --timeout=4m");
    await_controller(&cluster);
    let new = start_pods(&cluster, "new");
    assert_eq!(
        NODES.map(|node| cluster.pod_addresses(&format!("{node}-old")).remove(0)),
        old
    );
    assert!(new[0] != old[0] && new[1] != old[1]);
    for address in old.iter().chain(&new) {
        cluster.await_ping("n1-old", address);
    }
    as_administrator(&cluster, "kubectl block-ipam check");
    uninstall(&cluster);
}

#[test]
#[ignore = "needs root, buildah, helm, nodes, the git history and time"]
fn the_controller_replaces_the_cron_job_moves_a_dead_nodes_member_and_leaves_no_finalizer() {
    const POOL: &str = "/apis/block-ipam.io/v1/addresspools/pods";
    let cluster = cluster_with_image(&NODES);
    // The previous release's chart, with this image.
    let previous = previous_conf(&cluster.scratch("")).join("helm/block-ipam");
    let values = json!({
        "setup": "network", "apiServer": {"host": "10.99.0.1"},
        "network": {"pools": ["10.81.0.0/28"], "ipam": {"sticky": true, "ledger": "kubernetes", "pools": ""}},
        "gc": {"schedule": "*/5 * * * *", "nodeSelector": {"kubernetes.io/hostname": "n1"}},
    });
    let file = cluster.write("previous.json", &values.to_string());
    helm(
        &cluster,
        &[
            "install",
            "block-ipam",
            text(&previous),
            concat!("--set=image.tag=", env!("CARGO_PKG_VERSION")),
            "--values",
            text(&file),
        ],
    )
    .ok();
    assert!(kubectl(&cluster, "get cronjob").contains("block-ipam-gc"));
    install(&cluster, values, &[]);
    assert_eq!(kubectl(&cluster, "get cronjob --output=name"), "");
    let spec = json!({"network": "k8s-pod-network", "cidr": "10.81.0.0/28"});
    cluster.apply(&json!({"apiVersion": "block-ipam.io/v1", "kind": "AddressPool", "metadata": {"name": "pods"}, "spec": spec}).to_string());
    kubectl(
        &cluster,
        "wait --for=condition=Ready addresspool/pods --timeout=4m",
    );

    start_pods(&cluster, "a");
    cluster.kubectl(&["cordon", "n1"]);
    let container =
        json!({"name": "main", "image": "localhost/busybox:test", "command": ["sleep", "3600"]});
    let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {
        "selector": {"matchLabels": {"app": "db"}},
        "template": {"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [container], "automountServiceAccountToken": false}},
    }});
    cluster.apply(&set.to_string());
    let member_on = |node: &str| {
        eventually(&format!("db-0 runs on {node}"), || {
            let (_, pod) = cluster.request_as(
                "admin",
                "GET",
                "/api/v1/namespaces/default/pods/db-0",
                &Value::Null,
            );
            (pod["spec"]["nodeName"] == node && pod["status"]["phase"] == "Running")
                .then(|| pod["status"]["podIP"].clone())
        })
    };
    let kept = member_on("n2");
    cluster.kubectl(&["uncordon", "n1"]);
    let await_use = |used: u8| {
        eventually("the pool's status follows", || {
            let figures = &cluster.get(POOL)["status"]["addresses"];
            (figures["total"] == 13 && figures["used"] == used && figures["free"] == 13 - used)
                .then_some(())
        });
    };
    await_use(3);

    kubectl(
        &cluster,
        "scale deployment/block-ipam-controller --replicas=0",
    );
    eventually("no controller runs", || {
        (!kubectl(&cluster, "get pods").contains("controller")).then_some(())
    });
    let [_, second] = start_pods(&cluster, "b");
    cluster.await_ping("n1-b", &second);
    kubectl(
        &cluster,
        "scale deployment/block-ipam-controller --replicas=1",
    );
    await_use(5);

    // The taint comes early, and takes effect only once the node is found silent.
    let claims = cluster.items(CLAIMS).len();
    cluster.kubectl(&[
        "taint",
        "node",
        "n2",
        "node.kubernetes.io/out-of-service=off:NoSchedule",
    ]);
    let mut release = cluster.on_network("cp", crate::support::EXE);
    release.args([
        "release",
        "--node=n2",
        "--force",
        "--kubeconfig",
        text(&cluster.admin_kubeconfig()),
    ]);
    assert!(
        Reply::of(&mut release)
            .stdout
            .contains("its kubelet is running")
    );
    assert_eq!(cluster.items(CLAIMS).len(), claims);
    cluster.run(&["poweroff", "n2"]);
    cluster.kubectl(&[
        "taint",
        "node",
        "n2",
        "node.kubernetes.io/out-of-service=off:NoExecute",
    ]);
    assert_eq!(member_on("n1"), kept);
    cluster.await_ping("n1-a", kept.as_str().unwrap());
    await_use(3);
    assert!(
        cluster
            .items(CLAIMS)
            .iter()
            .all(|claim| claim["spec"]["node"] != "n2")
    );

    cluster.kubectl(&["delete", "node", "n2"]);
    uninstall(&cluster);
    kubectl(&cluster, "delete addresspool/pods --timeout=1m");
}

/// Calls a plugin on n1 as a main plugin would, and gives the address.
fn add(cluster: &Cluster, plugin: &str, container: &str, network: &Value) -> String {
    let file = cluster.write("call.json", &network.to_string());
    let result = cluster.sh(
        "n1",
        &format!(
            "ip netns add {container}; CNI_COMMAND=ADD CNI_CONTAINERID={container} CNI_IFNAME=eth0 \
         CNI_NETNS=/run/netns/{container} CNI_PATH=/opt/cni/bin {plugin} <'{}'",
            text(&file)
        ),
    );
    let result: Value = serde_json::from_str(&result).unwrap();
    result["ips"][0]["address"].as_str().unwrap().to_owned()
}

fn is_ours(cluster: &Cluster, plugin: &str) -> bool {
    (cluster.sh("n1", &format!("{plugin} --version 2>&1"))).starts_with("block-ipam ")
}

#[test]
#[ignore = "needs root, buildah, helm, nodes and time"]
fn in_host_locals_place_it_serves_running_pods_and_gives_them_back() {
    let cluster = cluster_with_image(&["n1"]);
    let plugin = "/opt/cni/bin/host-local";
    let ptp = json!({"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.78.0.0/24"}});
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [ptp]});
    cluster.run(&[
        "network",
        "n1",
        text(&cluster.write("pods", &network.to_string())),
    ]);
    cluster.run(&["ready", "n1"]);
    let start = |name| {
        cluster.create_pod("n1", name);
        cluster.pod_addresses(name).remove(0)
    };
    assert_eq!(start("before"), "10.78.0.2");

    let shown = follow(&cluster, "replace-host-local", &["n1"]);
    assert!(shown.contains("\nblock-ipam 0."), "{shown}");
    assert_eq!(start("during"), "10.78.0.3");
    // As an upgrade of the node's packages would.
    cluster.run(&["plugin", "n1", text(&tool("host-local"))]);
    eventually("the agent takes the place again", || {
        is_ours(&cluster, plugin).then_some(())
    });

    uninstall(&cluster);
    cluster.sh(
        "n1",
        &format!("cmp {plugin} '{}'", text(&tool("host-local"))),
    );
    assert_eq!(start("after"), "10.78.0.4");
}

#[test]
#[ignore = "needs root, buildah, helm, nodes and time"]
fn for_secondary_networks_it_uses_other_folders_and_uninstalling_keeps_the_claims() {
    let cluster = cluster_with_image(&["n1"]);
    // There is no pod network here that could make the node Ready.
    let not_ready = json!([{"operator": "Exists"}]);
    let paths = json!({"plugins": "/var/lib/k3s/bin", "networks": "/var/lib/k3s/net.d"});
    let values = json!({"setup": "secondary", "paths": paths, "gc": {"tolerations": not_ready}});
    install(&cluster, values, &[]);
    let ipam = json!({"type": "block-ipam", "pools": "10.79.0.0/16", "kubeconfig": "/etc/kubernetes/kubelet.conf"});
    let network = json!({"cniVersion": "1.0.0", "name": "lan", "type": "macvlan", "ipam": ipam});
    assert!(add(&cluster, "/var/lib/k3s/bin/block-ipam", "a", &network).starts_with("10.79."));
    cluster.sh(
        "n1",
        "test ! -e /opt/cni/bin/block-ipam; test ! -e /var/lib/k3s/net.d",
    );

    uninstall(&cluster);
    assert_eq!(cluster.items(CLAIMS).len(), 1);
}

#[test]
#[ignore = "needs root, buildah, helm, nodes and time"]
fn in_calico_ipams_place_it_outlasts_the_installer_collects_nodes_and_hands_back() {
    let cluster = cluster_with_image(&["n1"]);
    crate::calico::define_resources(&cluster);
    let pool = json!({
        "apiVersion": "crd.projectcalico.org/v1", "kind": "IPPool",
        "metadata": {"name": "pool"}, "spec": {"cidr": "10.80.0.0/16", "blockSize": 26},
    });
    cluster.request("POST", &format!("{CALICO}/ippools"), &pool);
    let network = |node, data| {
        json!({
            "cniVersion": "0.3.1", "name": "k8s-pod-network", "type": "calico", "nodename": node,
            "datastore_type": "kubernetes", "kubernetes": {"kubeconfig": cluster.admin_kubeconfig()},
            "ipam": {"type": "calico-ipam", "dataDir": data},
        })
    };
    let own = network("n1", "/var/lib/cni/block-ipam");
    let fixtures = format!("{ROOT}/tests/kubespray/fixtures");
    let installer = format!(
        "mkdir -p /run/image; for name in calico calico-ipam; do cp '{fixtures}/calico' /run/image/$name; done
         '{fixtures}/install-cni' /run/image /opt/cni/bin; echo '{own}' >/etc/cni/net.d/10-calico.conf"
    );
    cluster.sh("n1", &installer);
    cluster.run(&["ready", "n1"]);

    let plugin = "/opt/cni/bin/calico-ipam";
    let shown = follow(&cluster, "replace-calico-ipam", &["n1"]);
    assert!(shown.contains("\nblock-ipam "), "{shown}");
    cluster.sh("n1", &installer);
    eventually("the agent takes the place again", || {
        is_ours(&cluster, plugin).then_some(())
    });
    assert!(add(&cluster, plugin, "running", &own).starts_with("10.80."));

    cluster.add_node("gone", "1", &[]);
    add(&cluster, plugin, "lost", &network("gone", "/var/lib/gone"));
    cluster.delete("/api/v1/nodes/gone");
    await_controller(&cluster);
    eventually("the controller marks the block", || {
        let log = kubectl(&cluster, "logs deployment/block-ipam-controller");
        log.contains("of gone is marked").then_some(())
    });

    uninstall(&cluster);
    assert_eq!(cluster.sh("n1", plugin), "Calico's calico-ipam\n");
    let blocks = json!(cluster.items(&format!("{CALICO}/ipamblocks"))).to_string();
    assert!(
        blocks.contains("k8s-pod-network.running") && !blocks.contains("block-ipam.n1"),
        "{blocks}"
    );
}
