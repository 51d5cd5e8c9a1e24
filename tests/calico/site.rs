//! A cluster with Calico's resources, and nodes that call the plugin as Calico would.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::{env, fs};

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::cluster::{Cluster, text};
use crate::support::{self, Call, Network, Reply};

pub const API: &str = "/apis/crd.projectcalico.org/v1";
pub const USER: &str = "calico-cni-plugin";
pub const NETWORK: &str = "k8s-pod-network";

const KINDS: [(&str, &str); 6] = [
    ("IPAMBlock", "ipamblocks"),
    ("BlockAffinity", "blockaffinities"),
    ("IPAMHandle", "ipamhandles"),
    ("IPAMConfig", "ipamconfigs"),
    ("IPPool", "ippools"),
    ("IPReservation", "ipreservations"),
];

/// Pools and limits hold for a whole cluster, so tests take turns.
static TURN: Mutex<()> = Mutex::new(());
static SHARED: LazyLock<Cluster> = LazyLock::new(|| prepared(Cluster::up(0, &[])));

pub struct Site<'a> {
    cluster: &'a Cluster,
    _turn: MutexGuard<'static, ()>,
}

impl Deref for Site<'_> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        self.cluster
    }
}

/// Installs the schemas, and a user who may do just what Calico's CNI plugin may.
pub fn prepared(cluster: Cluster) -> Cluster {
    let folder = |key| {
        env::var_os(key)
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
    };
    let programs = folder("CALICO_BIN").map(|bin| bin.join("crds"));
    let apply = |folder: &PathBuf| {
        cluster.kubectl(&[
            "apply",
            "--server-side",
            "--force-conflicts",
            "-f",
            text(folder),
        ]);
    };
    // Calico's programs need more kinds than `CALICO_CRDS` may have, so that is laid over theirs.
    let folders: Vec<PathBuf> = programs.into_iter().chain(folder("CALICO_CRDS")).collect();
    folders.iter().for_each(apply);
    if folders.is_empty() {
        cluster.apply(
            &KINDS
                .map(|(kind, plural)| open_schema(kind, plural).to_string())
                .concat(),
        );
    }
    cluster.kubectl(&[
        "wait",
        "--for=condition=Established",
        "--timeout=120s",
        "crd",
        "--all",
    ]);

    let mut resources = KINDS.map(|(_, plural)| plural).to_vec();
    resources.push("clusterinformations");
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    let role = json!({"metadata": {"name": USER}, "rules": [
        {"apiGroups": [""], "resources": ["pods", "nodes", "namespaces"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["pods/status"], "verbs": ["patch"]},
        {"apiGroups": ["crd.projectcalico.org"], "resources": resources,
         "verbs": ["get", "list", "create", "update", "delete"]},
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

fn open_schema(kind: &str, plural: &str) -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.crd.projectcalico.org")},
        "spec": {
            "group": "crd.projectcalico.org",
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {
                "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
            }}],
        },
    })
}

impl<'a> Site<'a> {
    /// The shared cluster, emptied of what the last test left.
    pub fn fresh() -> Site<'static> {
        let site = Site::of(&SHARED);
        for (_, plural) in KINDS {
            site.delete(&format!("{API}/{plural}"));
        }
        site.delete("/api/v1/namespaces/default/pods?gracePeriodSeconds=0");
        site.delete("/api/v1/nodes");
        site
    }

    /// With one pool called "pool".
    pub fn with_pool(cidr: &str, block_size: u8) -> Site<'static> {
        let site = Site::fresh();
        site.pool("pool", json!({"cidr": cidr, "blockSize": block_size}));
        site
    }

    pub fn of(cluster: &'a Cluster) -> Site<'a> {
        Site {
            cluster,
            _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner),
        }
    }

    /// Creates one of Calico's objects, or merges `spec` into it.
    pub fn put(&self, kind: &str, name: &str, spec: Value) {
        let listed = KINDS.iter().find(|(listed, _)| *listed == kind);
        let plural = listed.map_or(format!("{}s", kind.to_lowercase()), |(_, it)| {
            it.to_string()
        });
        let object = json!({
            "apiVersion": "crd.projectcalico.org/v1", "kind": kind, "metadata": {"name": name}, "spec": spec,
        });
        self.upsert(&format!("{API}/{plural}"), name, &object);
    }

    fn upsert(&self, collection: &str, name: &str, object: &Value) {
        let member = format!("{collection}/{name}");
        if self.request_as("admin", "PATCH", &member, object).0 != 200 {
            self.request("POST", collection, object);
        }
    }

    pub fn pool(&self, name: &str, spec: Value) {
        self.put("IPPool", name, spec);
    }

    pub fn limits(&self, auto_allocate: bool, max_blocks: u32) {
        let spec = json!({"strictAffinity": true, "autoAllocateBlocks": auto_allocate, "maxBlocksPerHost": max_blocks});
        self.put("IPAMConfig", "default", spec);
    }

    pub fn namespace(&self, name: &str, labels: Value) {
        self.upsert(
            "/api/v1/namespaces",
            name,
            &json!({"metadata": {"name": name, "labels": labels}}),
        );
    }

    /// A Pod object that no kubelet runs, showing its addresses as a running one does.
    pub fn pod(&self, node: &str, name: &str, addresses: &[IpAddr]) {
        let pods = "/api/v1/namespaces/default/pods";
        let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "none"}]});
        self.request(
            "POST",
            pods,
            &json!({"metadata": {"name": name}, "spec": spec}),
        );
        let ips: Vec<Value> = addresses.iter().map(|ip| json!({"ip": ip})).collect();
        let status = json!({"status": {"phase": "Running", "podIP": addresses[0], "podIPs": ips}});
        self.request("PATCH", &format!("{pods}/{name}/status"), &status);
    }

    pub fn all(&self, plural: &str) -> Vec<Value> {
        self.items(&format!("{API}/{plural}"))
    }

    /// The CIDRs of the blocks, as one node's or, with `None`, anyone's.
    pub fn blocks(&self, node: Option<&str>) -> Vec<String> {
        let is_wanted =
            |it: &Value| node.is_none_or(|node| it["spec"]["affinity"] == format!("host:{node}"));
        let blocks = self.all("ipamblocks").into_iter().filter(is_wanted);
        blocks
            .map(|block| block["spec"]["cidr"].as_str().unwrap().to_owned())
            .collect()
    }

    /// A block's `spec`, checked for the consistency that Calico relies on without checking.
    pub fn block(&self, cidr: &str) -> Value {
        let spec = self.get(&format!("{API}/ipamblocks/{}", name_of(cidr)))["spec"].take();
        let numbers = |key: &str| spec[key].as_array().unwrap().iter().map(Value::as_u64);
        let mut unallocated: Vec<u64> = numbers("unallocated").flatten().collect();
        unallocated.sort();
        let empty = (0..)
            .zip(numbers("allocations"))
            .filter(|(_, slot)| slot.is_none());
        assert_eq!(
            unallocated,
            empty.map(|(offset, _)| offset).collect::<Vec<_>>(),
            "{spec}"
        );
        let used: BTreeSet<u64> = numbers("allocations").flatten().collect();
        assert_eq!(
            used,
            (0..numbers("attributes").count() as u64).collect(),
            "{spec}"
        );
        spec
    }

    /// One character for each address: `.` free, `m` marked, `P` the pin, `c` Calico's own.
    pub fn picture(&self, cidr: &str) -> String {
        let spec = self.block(cidr);
        let symbol = |slot: &Value| match slot.as_u64().map(|at| &spec["attributes"][at as usize]) {
            None => '.',
            Some(it) if it["secondary"]["owner"] != "block-ipam" => 'c',
            Some(it) if it["handle_id"] == "windows-reserved-ipam-handle" => 'm',
            Some(_) => 'P',
        };
        spec["allocations"]
            .as_array()
            .unwrap()
            .iter()
            .map(symbol)
            .collect()
    }

    /// A block as an older calico-ipam leaves it, with pod `old-N` at each `c` of the picture.
    pub fn calico_block(&self, node: &str, cidr: &str, picture: &str) {
        let offsets = |wanted| {
            picture
                .match_indices(wanted)
                .map(|(at, _)| at)
                .collect::<Vec<_>>()
        };
        let taken = offsets('c');
        let attribute = |at| {
            json!({
                "handle_id": format!("{NETWORK}.old-{at}"),
                "secondary": {"node": node, "namespace": "default", "pod": format!("old-{at}")},
            })
        };
        let allocations = (0..picture.len()).map(|at| taken.iter().position(|it| *it == at));
        self.put(
            "IPAMBlock",
            &name_of(cidr),
            json!({
                "cidr": cidr,
                "affinity": format!("host:{node}"),
                "allocations": allocations.collect::<Value>(),
                "unallocated": offsets('.'),
                "attributes": taken.iter().map(attribute).collect::<Value>(),
                "sequenceNumber": 1_798_200_385_187_810_725_u64,
                "strictAffinity": false,
            }),
        );
        let affinity =
            json!({"cidr": cidr, "node": node, "state": "confirmed", "deleted": "false"});
        self.put(
            "BlockAffinity",
            &format!("{node}-{}", name_of(cidr)),
            affinity,
        );
    }

    /// Frees one address, or gives it to `attribute`, behind the plugin's back.
    pub fn reassign(&self, cidr: &str, offset: usize, attribute: Option<Value>) {
        let spec = self.block(cidr);
        let slots = spec["allocations"].as_array().unwrap().iter();
        let mut holders: Vec<Option<Value>> = slots
            .map(|slot| Some(spec["attributes"][slot.as_u64()? as usize].clone()))
            .collect();
        holders[offset] = attribute;
        let mut indices = 0..;
        let free = (0..holders.len()).filter(|at| holders[*at].is_none());
        self.put("IPAMBlock", &name_of(cidr), json!({
            "allocations": holders.iter().map(|it| it.as_ref().and_then(|_| indices.next())).collect::<Value>(),
            "attributes": holders.iter().flatten().cloned().collect::<Value>(),
            "unallocated": free.collect::<Value>(),
        }));
    }

    /// Calico's configuration as Kubespray writes it, with no key of ours.
    pub fn calico_config(&self, node: &str) -> Value {
        json!({
            "cniVersion": "0.3.1",
            "name": NETWORK,
            "type": "calico",
            "datastore_type": "kubernetes",
            "nodename": node,
            "log_level": "error",
            "ipam": {"type": "calico-ipam", "assign_ipv4": "true"},
            "policy": {"type": "k8s"},
            "kubernetes": {"kubeconfig": self.state().join(format!("pki/{USER}.kubeconfig"))},
        })
    }

    /// Makes the Node if there is none, and gives it empty state.
    pub fn node(&self, name: &str) -> Node {
        self.upsert("/api/v1/nodes", name, &json!({"metadata": {"name": name}}));
        let mut network = Network::new(json!({}));
        network.config = self.calico_config(name);
        network.config["ipam"]["dataDir"] = text(&network.data_dir()).into();
        let control_plane = fs::read_to_string(self.state().join("cp/init.stat")).unwrap();
        Node {
            network,
            control_plane: control_plane.split(' ').next().unwrap().to_owned(),
        }
    }
}

pub struct Node {
    pub network: Network,
    /// The process in whose namespaces the API server can be reached.
    control_plane: String,
}

impl Node {
    pub fn set(&mut self, key: &str, value: Value) {
        self.network.config["ipam"][key] = value;
    }

    fn enter(&self) -> [&str; 4] {
        ["nsenter", "--net", "--target", &self.control_plane]
    }

    /// For the pod of the same name as its container.
    pub fn call(&self, verb: &str, pod: &str) -> Call {
        let call = self.network.call(verb, pod).args(&pod_args("default", pod));
        call.wrapper(self.enter())
            .env("HTTPS_PROXY", "")
            .env("https_proxy", "")
    }

    pub fn add(&self, pod: &str) -> Reply {
        self.call("ADD", pod).run()
    }

    pub fn add_in(&self, namespace: &str, pod: &str) -> Reply {
        self.call("ADD", pod).args(&pod_args(namespace, pod)).run()
    }

    /// As for the `ipAddrs` annotation.
    pub fn ask(&self, pod: &str, address: &str) -> Reply {
        let args = format!("{};IgnoreUnknown=1;IP={address}", pod_args("default", pod));
        self.call("ADD", pod).args(&args).run()
    }

    pub fn del(&self, pod: &str) {
        self.call("DEL", pod).run().ok();
    }

    pub fn cli(&self, args: &[&str]) -> Reply {
        let [nsenter, options @ ..] = self.enter();
        let mut command = std::process::Command::new(nsenter);
        command
            .args(options)
            .arg(support::EXE)
            .args(args)
            .arg("--config");
        command.env_remove("HTTPS_PROXY").env_remove("https_proxy");
        Reply::of(command.arg(self.network.config_file()))
    }

    /// Has the next call ask the API, as it does once the kept copy is 30 s old.
    pub fn expire(&self) {
        let files = support::snapshot(&self.network.state_dir()).into_keys();
        files
            .filter(|path| path.ends_with(".kept.json"))
            .for_each(|path| fs::remove_file(path).unwrap());
    }
}

fn pod_args(namespace: &str, pod: &str) -> String {
    format!("IgnoreUnknown=1;K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={pod}")
}

pub fn name_of(cidr: &str) -> String {
    cidr.replace(['.', ':', '/'], "-")
}

#[track_caller]
pub fn assert_in(reply: &Reply, cidr: &str) {
    let cidr: IpNet = cidr.parse().unwrap();
    assert!(
        reply.ips().iter().any(|ip| cidr.contains(ip)),
        "not in {cidr}: {reply:#?}"
    );
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in: {text}");
}
