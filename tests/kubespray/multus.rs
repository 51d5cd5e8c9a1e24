//! Thin Multus copies the primary network once, when its pod starts.

use std::env;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::cluster::eventually;
use crate::image::Image;
use crate::site::{NODES, Site, Way};
use crate::with_nodes::within;

const COPY: &str = "/etc/cni/net.d/00-multus.conf*";

/// Labelled as Kubespray labels it.
fn start_multus(site: &Site, image: &Image, command: Value) {
    image.import(site, &NODES, "localhost/multus:test", json!({}));
    let labels = json!({"app": "multus"});
    let container = json!({
        "name": "multus", "image": "localhost/multus:test", "command": command,
        "env": [{"name": "KUBERNETES_SERVICE_HOST", "value": "10.99.0.1"}, {"name": "KUBERNETES_SERVICE_PORT", "value": "6443"}],
        "volumeMounts": [{"name": "networks", "mountPath": "/host/etc/cni/net.d"}, {"name": "plugins", "mountPath": "/host/opt/cni/bin"}],
    });
    let pod = json!({
        "hostNetwork": true, "terminationGracePeriodSeconds": 0, "containers": [container],
        "volumes": [{"name": "networks", "hostPath": {"path": "/etc/cni/net.d"}}, {"name": "plugins", "hostPath": {"path": "/opt/cni/bin"}}],
    });
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    let daemonset = json!({"metadata": {"name": "multus"}, "spec": spec});
    site.request(
        "POST",
        "/apis/apps/v1/namespaces/kube-system/daemonsets",
        &daemonset,
    );
    for node in NODES {
        eventually("Multus has copied the network", || {
            let copy = site.sh(node, &format!("cat {COPY} 2>/dev/null || true"));
            copy.contains("block-ipam").then_some(())
        });
    }
}

fn change_the_network_under(image: &Image, command: Value) -> Site {
    let vars = json!({
        "kube_network_plugin": "cni", "kube_network_plugin_multus": true,
        "kube_pods_subnet": "10.70.0.0/16",
    });
    let mut site = Site::up(Way::Playbook, "", vars);
    site.ansible(&[]).changed();
    start_multus(&site, image, command);

    site.vars["kube_pods_subnet"] = "10.81.0.0/16".into();
    site.ansible(&[]).changed();
    for node in NODES {
        assert!(
            site.sh(node, &format!("cat {COPY}"))
                .contains("10.81.0.0/16")
        );
    }
    site.ansible(&[]).changed_nothing();
    site
}

#[test]
#[ignore = "needs root, Ansible, nodes and time"]
fn a_copy_of_the_network_is_renewed_when_it_differs_and_goes_with_the_network() {
    let copy = r#"cd /host/etc/cni/net.d
        echo "{\"name\": \"m\", \"type\": \"multus\", \"delegates\": [$(cat 10-*)]}" >.new
        mv .new 00-multus.conf; exec sleep 9999"#;
    let site = change_the_network_under(&Image::busybox(), json!(["sh", "-ec", copy]));
    site.ansible_with(json!({"block_ipam_state": "absent"}))
        .changed();
    assert_eq!(site.sh("n2", "ls /etc/cni/net.d"), "");
}

#[test]
#[ignore = "needs root, Ansible, nodes and MULTUS"]
fn real_multus_serves_pods_from_a_changed_network() {
    let multus = PathBuf::from(env::var_os("MULTUS").expect("MULTUS names the thin plugin"));
    let image = Image::busybox();
    image.copy(&multus, "/usr/src/multus-cni/bin/multus");
    let entrypoint = Path::new("thin_entrypoint");
    image.copy(&multus.with_file_name(entrypoint), "/bin/thin_entrypoint");
    let site = change_the_network_under(&image, json!([entrypoint]));
    let account = "--serviceaccount=kube-system:default";
    site.kubectl(&[
        "create",
        "clusterrolebinding",
        "multus",
        "--clusterrole=cluster-admin",
        account,
    ]);
    let [_, addresses] = site.start_pods("a");
    assert!(within(&addresses[0], "10.81.0.0/16"), "{addresses:?}");
    site.ping("n1-a", &addresses);
}
