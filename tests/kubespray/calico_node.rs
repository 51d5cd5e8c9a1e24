//! The DaemonSet of `fixtures/calico.yaml`, whichever installer its image holds.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::cluster::{eventually, feed};
use crate::image::Image;
use crate::site::{NODES, Site};

const DAEMONSET: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/calico-node";

pub fn import_image(site: &Site, install: &Path, calico: &Path) {
    cni_image(install, calico).import(site, &NODES, "localhost/calico-cni:test", json!({}));
}

pub fn cni_image(install: &Path, calico: &Path) -> Image {
    let image = Image::busybox();
    image.copy(install, "/opt/cni/bin/install");
    image.copy(calico, "/opt/cni/bin/calico");
    fs::hard_link(
        image.path("/opt/cni/bin/calico"),
        image.path("/opt/cni/bin/calico-ipam"),
    )
    .unwrap();
    image
}

/// What each run of Kubespray does, with the `ipam` section that it would write.
pub fn apply(site: &Site, ipam: &Value) {
    let manifests = include_str!("fixtures/calico.yaml").replace("__IPAM__", &ipam.to_string());
    let applied = feed(
        &mut site.script(&["kubectl", "apply", "--force", "-f", "-"]),
        &manifests,
    );
    assert!(applied.status.success(), "{applied:?}");
}

/// Also asserts that no installer has failed, which a kubelet would hide by running it again.
pub fn await_rollout(site: &Site) {
    site.kubectl(&[
        "-n",
        "kube-system",
        "rollout",
        "status",
        "ds/calico-node",
        "--timeout=5m",
    ]);
    for pod in site.items("/api/v1/namespaces/kube-system/pods") {
        let installer = &pod["status"]["initContainerStatuses"][0];
        assert!(
            installer["restartCount"].as_u64().unwrap_or(0) == 0,
            "{installer}"
        );
    }
}

pub fn restart(site: &Site) {
    site.kubectl(&["-n", "kube-system", "rollout", "restart", "ds/calico-node"]);
    await_rollout(site);
}

/// The installer's `SKIP_CNI_BINARIES`.
pub fn skips(site: &Site) -> Option<String> {
    let daemonset = site.get(DAEMONSET);
    let installer = &daemonset["spec"]["template"]["spec"]["initContainers"][0];
    let mut variables = installer["env"].as_array().unwrap().iter();
    let variable = variables.find(|variable| variable["name"] == "SKIP_CNI_BINARIES")?;
    Some(variable["value"].as_str().unwrap().to_owned())
}

pub fn is_linked(site: &Site, node: &str) -> bool {
    site.sh(node, "readlink /opt/cni/bin/calico-ipam || true") == "block-ipam\n"
}

pub fn await_links(site: &Site) {
    for node in NODES {
        eventually("calico-ipam is a link to block-ipam", || {
            is_linked(site, node).then_some(())
        });
    }
}
