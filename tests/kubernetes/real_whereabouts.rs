//! Beside the real whereabouts and Multus. `WHEREABOUTS` is a folder with its executable and its
//! `crds` folder, and `MULTUS` is the thin plugin.

use std::collections::BTreeSet;
use std::env;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::cluster::{Cluster, eventually, text};
use crate::rig::{CLAIMS, Space, alone, install_manifests};
use crate::support::{EXE, Reply};
use crate::take_over::lift_the_policies;
use crate::whereabouts::{CASES, addresses_of, configure, exhaust};
use crate::with_nodes::{PODS, TOOL, assert_pings, stop};
use crate::workloads::{Pod, define_attachments};

fn theirs(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("WHEREABOUTS").unwrap()).join(name)
}

/// Its resources, and its account, whose kubeconfig is returned. No DaemonSet runs.
fn install_whereabouts(cluster: &Cluster) -> PathBuf {
    cluster.kubectl(&["apply", "-f", text(&theirs("crds"))]);
    cluster.kubectl(&[
        "-n",
        "kube-system",
        "delete",
        "daemonset,deployment",
        "--all",
    ]);
    cluster.kubectl(&["wait", "--for", "condition=Established", "crd", "--all"]);
    let token = cluster.kubectl(&["-n", "kube-system", "create", "token", "whereabouts"]);
    let server = json!({
        "server": "https://10.99.0.1:6443",
        "certificate-authority": cluster.state().join("pki/ca.crt"),
    });
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "c",
        "clusters": [{"name": "c", "cluster": server}],
        "users": [{"name": "u", "user": {"token": token.trim()}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "kube-system"}}],
    });
    cluster.write("whereabouts.kubeconfig", &kubeconfig.to_string())
}

/// A result with each address cut down to its subnet, since we may give them out in another order.
fn shape(reply: &Reply) -> Value {
    let mut result = reply.json();
    for ip in result["ips"].as_array_mut().unwrap() {
        let address: ipnet::IpNet = ip["address"].as_str().unwrap().parse().unwrap();
        ip["address"] = json!(address.trunc());
    }
    let result_keys = result.as_object_mut().unwrap();
    result_keys.retain(|_, value| *value != json!({}) && *value != json!([]));
    result
}

#[test]
#[ignore = "needs root, kube-apiserver and WHEREABOUTS"]
fn real_whereabouts_gives_the_same_results_for_the_same_configurations() {
    let _quiet = alone();
    let (cluster, apart) = (Cluster::up(0, &[]), Cluster::up(0, &[]));
    let kubeconfig = install_whereabouts(&cluster);
    install_manifests(&apart);
    let mut real = Space::new(&cluster, "real").node("a", json!({}));
    real.network.config["ipam"]["kubeconfig"] = json!(kubeconfig);
    let mut ours = Space::new(&apart, "ours").node("a", json!({}));
    for (index, (keys, expected)) in CASES.into_iter().enumerate() {
        // It puts this into an object's name, where only lower case is allowed.
        let keys = keys.replace("Blue.1", "blue.1");
        for node in [&mut real, &mut ours] {
            configure(node, &format!("net{index}"), &keys);
        }
        let args = |pod: &str| format!("K8S_POD_NAMESPACE=default;K8S_POD_NAME={pod}-n{index}");
        let expected_replies = exhaust(|pod| {
            let call = real.call("ADD", &format!("{pod}-{index}")).args(&args(pod));
            call.env("NODENAME", "real-a")
                .exe(theirs("whereabouts"))
                .run()
        });
        assert_eq!(addresses_of(&expected_replies), expected, "{keys}");
        let replies = exhaust(|pod| ours.call("ADD", pod).args(&args(pod)).run());
        assert_eq!(addresses_of(&replies), expected, "{keys}");
        assert_eq!(shape(&replies[0]), shape(&expected_replies[0]), "{keys}");
    }
}

#[test]
#[ignore = "needs root, kube-apiserver and WHEREABOUTS"]
fn real_whereabouts_gives_nothing_after_adopt_and_what_it_gives_after_going_back_is_kept() {
    let _quiet = alone();
    let cluster = Cluster::up(0, &[]);
    let kubeconfig = install_whereabouts(&cluster);
    install_manifests(&cluster);
    let (space, admin) = (Space::new(&cluster, "back"), cluster.admin_kubeconfig());
    space.make_namespace();
    let [mut ours, mut real] = ["a", "b"].map(|name| space.node(name, json!({})));
    real.network.config["ipam"]["kubeconfig"] = json!(kubeconfig);
    for (index, keys) in [
        r#""range": "10.7.0.0/30""#,
        r#""range": "10.7.1.0/30", "network_name": "blue", "enable_overlapping_ranges": false"#,
        r#""range": "fd07:0:0:1::1-fd07:0:0:1::2/48""#,
    ]
    .into_iter()
    .enumerate()
    {
        for node in [&mut ours, &mut real] {
            configure(node, &format!("net{index}"), keys);
        }
        let by_whereabouts =
            |verb, pod: &Pod| pod.call(&real, verb).exe(theirs("whereabouts")).run();
        let start = || {
            let pod = space.pod(&format!("pod{index}"), &real.name, None);
            let status = json!({"status": {"podIPs": [{"ip": "10.244.0.2"}]}});
            cluster.request("PATCH", &format!("{}/status", pod.path()), &status);
            pod
        };
        let adopt = || _ = ours.cli(&["adopt", "--kubeconfig", text(&admin)]).ok();

        let first = start();
        let address = by_whereabouts("ADD", &first).ip();
        adopt();
        let other = space.pod(&format!("other{index}"), &real.name, None);
        for pod in [&other, &start()] {
            let denied = by_whereabouts("ADD", pod);
            assert!(
                denied.message().contains("block-ipam has taken over"),
                "{keys}: {denied:#?}"
            );
        }
        // In a range wider than a /64, whereabouts misreads its own record of a pod that comes back.
        if !keys.contains("/48") {
            real.cli_as_admin(&["gc"]).ok();
            lift_the_policies(&cluster);
            let second = start();
            let served = || Some(by_whereabouts("ADD", &second)).filter(Reply::success);
            assert_eq!(eventually("whereabouts serves again", served).ip(), address);
            adopt();
        }
        let given = exhaust(|pod| ours.add(pod));
        assert!(
            given.len() == 1 && given[0].ip() != address,
            "{keys}: {given:#?}"
        );
    }
}

const ATTACHMENT: &str = r#"
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: lan}
spec:
  config: |
    {"cniVersion": "1.0.0", "type": "macvlan", "master": "eth0", "mode": "bridge",
     "ipam": {"type": "whereabouts", "range": "10.7.0.0/29"}}
"#;

fn create_pod(cluster: &Cluster, name: &str) {
    let pod = cluster.run(&["pod", &name[..2], name]);
    let attached = "metadata: {annotations: {k8s.v1.cni.cncf.io/networks: lan}, ";
    cluster.apply(&pod.replace("metadata: {", attached));
}

fn second_address(cluster: &Cluster, pod: &str) -> String {
    cluster.pod_addresses(pod);
    let metadata = &cluster.get(&format!("{PODS}/{pod}"))["metadata"];
    let status = metadata["annotations"]["k8s.v1.cni.cncf.io/network-status"].as_str();
    let status: Value = serde_json::from_str(status.unwrap()).unwrap();
    status[1]["ips"][0].as_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs root, kubelet, containerd, MULTUS and WHEREABOUTS"]
fn with_nodes_under_real_multus_we_take_over_from_real_whereabouts_with_pods_running() {
    let _quiet = alone();
    let cluster = Cluster::up(2, &[]);
    define_attachments(&cluster);
    cluster.apply(ATTACHMENT);
    let (kubeconfig, admin) = (install_whereabouts(&cluster), cluster.admin_kubeconfig());
    let flat = json!({"datastore": "kubernetes", "kubernetes": {"kubeconfig": kubeconfig}});
    for (node, subnet) in [("n1", "10.67.1.0/24"), ("n2", "10.67.2.0/24")] {
        cluster.run(&["plugin", node, &env::var("MULTUS").unwrap(), "multus"]);
        cluster.run(&["plugin", node, text(&theirs("whereabouts"))]);
        let folder = "/etc/cni/net.d/whereabouts.d";
        cluster.sh(
            node,
            &format!("mkdir {folder}; echo '{flat}' >{folder}/whereabouts.conf"),
        );
        let ipam = json!({"type": "host-local", "subnet": subnet});
        let primary = json!({"cniVersion": "1.0.0", "name": "pods", "type": "ptp", "ipam": ipam});
        let multus = json!({"type": "multus", "kubeconfig": admin, "delegates": [primary]});
        cluster.install(
            node,
            &json!({"cniVersion": "1.0.0", "name": "multus", "plugins": [multus]}),
        );
    }
    let mut given = BTreeSet::new();
    for pod in ["n1-old", "n2-old"] {
        create_pod(&cluster, pod);
        given.insert(second_address(&cluster, pod));
    }

    install_manifests(&cluster);
    cluster.apply(include_str!("../../conf/whereabouts/rbac.yaml"));
    for node in ["n1", "n2"] {
        cluster.run(&["plugin", node, EXE, "whereabouts"]);
    }
    // One node goes on with whereabouts' token, and the other takes its kubelet's credential.
    let own = json!({"kubernetes": {"kubeconfig": "/etc/kubernetes/kubelet.conf"}});
    cluster.sh(
        "n2",
        &format!("echo '{own}' >/etc/cni/net.d/whereabouts.d/whereabouts.conf"),
    );
    create_pod(&cluster, "n1-new");
    eventually("the pod's event names the cure", || {
        let events = cluster.get("/api/v1/namespaces/default/events").to_string();
        events.contains("block-ipam adopt").then_some(())
    });
    let adopt = format!(
        "kubectl --kubeconfig {0} --cache-dir /run/kubectl get network-attachment-definitions -A -o yaml |
         {TOOL} adopt --config - --kubeconfig {0}",
        text(&admin)
    );
    assert!(
        cluster
            .sh("n1", &adopt)
            .contains("claimed 2 of whereabouts' 2")
    );

    let new = ["n1-new", "n1-more", "n2-new", "n2-more"];
    new[1..].iter().for_each(|pod| create_pod(&cluster, pod));
    given.extend(new.map(|pod| second_address(&cluster, pod)));
    assert_eq!(given.len(), 6);
    given
        .iter()
        .for_each(|address| assert_pings(&cluster, "n1-new", address));
    for node in ["n1", "n2"] {
        assert!(
            cluster
                .sh(node, &format!("{TOOL} gc; {TOOL} check"))
                .contains("lan: no findings")
        );
    }

    let freed = second_address(&cluster, "n2-old");
    stop(&cluster, &["n2-old"]);
    create_pod(&cluster, "n1-last");
    assert_eq!(second_address(&cluster, "n1-last"), freed);
    stop(&cluster, &[&new[..], &["n1-old", "n1-last"]].concat());
    eventually("every claim has gone back", || {
        for node in ["n1", "n2"] {
            cluster.run(&["exec", node, TOOL, "gc"]);
        }
        cluster.items(CLAIMS).is_empty().then_some(())
    });
}
