//! Installs Calico's resources, and a user who may do just what Calico's CNI plugin may.

use std::env;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::cluster::{Cluster, text};

pub const USER: &str = "calico-cni-plugin";

#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    V1,
    V3,
}

impl Group {
    /// The group of the tests that name none.
    pub fn chosen() -> Group {
        match env::var("CALICO_GROUP").as_deref() {
            Ok("v3") => Group::V3,
            _ => Group::V1,
        }
    }

    pub fn api_version(self) -> &'static str {
        match self {
            Group::V1 => "crd.projectcalico.org/v1",
            Group::V3 => "projectcalico.org/v3",
        }
    }

    /// What the group calls a kind of v1, and its collection.
    pub fn names(self, kind: &str) -> (&str, String) {
        let kind = match (self, kind) {
            (Group::V3, "IPAMConfig") => "IPAMConfiguration",
            _ => kind,
        };
        (
            kind,
            format!("{}s", kind.to_lowercase()).replace("tys", "ties"),
        )
    }
}

pub const KINDS: [&str; 7] = [
    "IPAMBlock",
    "BlockAffinity",
    "IPAMHandle",
    "IPAMConfig",
    "IPPool",
    "IPReservation",
    "ClusterInformation",
];

pub fn prepared(cluster: Cluster, group: Group) -> Cluster {
    install(&cluster, group);
    let resources = [Group::V1, Group::V3].map(|group| KINDS.map(|kind| group.names(kind).1));
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    let role = json!({"metadata": {"name": USER}, "rules": [
        {"apiGroups": [""], "resources": ["pods", "nodes", "namespaces"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["pods/status"], "verbs": ["patch"]},
        {"apiGroups": ["crd.projectcalico.org", "projectcalico.org"], "resources": resources.concat(),
         "verbs": ["get", "list", "create", "update", "delete"]},
        {"apiGroups": ["kubevirt.io"], "resources": ["virtualmachines", "virtualmachineinstances"],
         "verbs": ["get"]},
    ]});
    cluster.request("POST", &format!("{rbac}/clusterroles"), &role);
    let binding = json!({
        "metadata": {"name": USER},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": USER},
        "subjects": [{"kind": "User", "name": USER}],
    });
    cluster.request("POST", &format!("{rbac}/clusterrolebindings"), &binding);
    cluster.user(USER, &format!("/CN={USER}"));
    cluster
}

pub fn install(cluster: &Cluster, group: Group) {
    let folder = |key| {
        env::var_os(key)
            .filter(|it| !it.is_empty())
            .map(PathBuf::from)
    };
    // Calico's programs need more kinds than `CALICO_CRDS` may have, so that is laid over theirs.
    let mut folders = match group {
        Group::V1 => vec![
            folder("CALICO_BIN").map(|it| it.join("crds")),
            folder("CALICO_CRDS"),
        ],
        Group::V3 => vec![
            folder("CALICO_BIN")
                .map(|it| it.join("crds-v3"))
                .filter(|it| it.is_dir()),
        ],
    };
    folders.retain(Option::is_some);
    for folder in folders.iter().flatten() {
        cluster.kubectl(&[
            "apply",
            "--server-side",
            "--force-conflicts",
            "-f",
            text(folder),
        ]);
    }
    if folders.is_empty() {
        let schema = |kind| {
            open_schema(
                group.api_version(),
                group.names(kind).0,
                &group.names(kind).1,
                "Cluster",
            )
        };
        cluster.apply(&KINDS.map(|kind| schema(kind).to_string()).concat());
    }
    await_schemas(cluster);
}

pub fn await_schemas(cluster: &Cluster) {
    cluster.kubectl(&[
        "wait",
        "--for=condition=Established",
        "--timeout=120s",
        "crd",
        "--all",
    ]);
}

pub fn open_schema(api_version: &str, kind: &str, plural: &str, scope: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": {
                "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
            }}],
        },
    })
}
