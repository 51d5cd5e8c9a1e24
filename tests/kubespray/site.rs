//! A two-node cluster as Kubespray leaves it, and an inventory for it. n1 is the control plane.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use crate::ansible::{CONF, FIXTURES, Run, kubespray, playbook, roles_with_kubespray};
use crate::cluster::{Cluster, eventually, text};
use crate::support::{EXE, Reply, previous_conf, run, tool};

pub const NODES: [&str; 2] = ["n1", "n2"];

/// Ansible and two nodes keep a small machine busy.
pub static TURN: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// `block-ipam.yml`.
    Playbook,
    /// Kubespray's `cluster.yml --tags network`.
    Kubespray,
}

pub struct Site {
    cluster: Cluster,
    way: Way,
    /// The variables of the group `k8s_cluster`.
    pub vars: Value,
    pub control_plane: &'static [&'static str],
    pub nodes: &'static [&'static str],
    _turn: MutexGuard<'static, ()>,
}

impl Deref for Site {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Site {
    pub fn up(way: Way, pod_cidrs: &str, mut vars: Value) -> Site {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let has_daemonset =
            vars["kube_network_plugin"] == "calico" || vars["kube_network_plugin_multus"] == true;
        let settings = [
            ("CLUSTER_SYSTEMD", "1"),
            ("CLUSTER_SCHEDULER", if has_daemonset { "1" } else { "0" }),
            ("CLUSTER_NODE_PREFIX6", "120"),
            ("CLUSTER_POD_CIDRS", pod_cidrs),
        ];
        let cluster = Cluster::up(2, &settings);
        let (kubectl, admin) = (tool("kubectl"), cluster.admin_kubeconfig());
        cluster.run(&[
            "exec",
            "n1",
            "ln",
            "-sf",
            text(&kubectl),
            "/usr/local/bin/kubectl",
        ]);
        cluster.run(&[
            "exec",
            "n1",
            "cp",
            text(&admin),
            "/etc/kubernetes/admin.conf",
        ]);
        for node in NODES {
            // It leads no further than "cp".
            cluster.sh(node, "ip route add default via 10.99.0.1");
        }
        vars["block_ipam_file"] = EXE.into();
        if way == Way::Kubespray {
            vars.as_object_mut()
                .unwrap()
                .extend(kubespray_vars(&cluster));
        }
        Site {
            cluster,
            way,
            vars,
            control_plane: &["n1"],
            nodes: &NODES,
            _turn,
        }
    }

    pub fn ansible(&self, args: &[&str]) -> Run {
        match self.way {
            Way::Playbook => Run::of(
                self.command()
                    .arg(format!("{CONF}/block-ipam.yml"))
                    .args(args),
            ),
            Way::Kubespray => {
                self.kubespray("cluster.yml", &[&["--tags", "network"], args].concat())
            }
        }
    }

    /// One of Kubespray's playbooks, with our roles first on the path.
    pub fn kubespray(&self, playbook: &str, args: &[&str]) -> Run {
        let mut command = self.command();
        command.env("ANSIBLE_ROLES_PATH", roles_with_kubespray());
        command.env("ANSIBLE_LIBRARY", kubespray().join("library"));
        // As in Kubespray's ansible.cfg: a run with --limit needs the other hosts' facts.
        command.env("ANSIBLE_CACHE_PLUGIN", "jsonfile");
        command.env("ANSIBLE_CACHE_PLUGIN_CONNECTION", self.scratch("facts"));
        Run::of(command.arg(kubespray().join(playbook)).args(args))
    }

    /// The playbook of the previous release, beside its role.
    pub fn previous_playbook(&self) -> PathBuf {
        previous_conf(&self.scratch("")).join("kubespray/block-ipam.yml")
    }

    /// A run with these variables changed.
    pub fn ansible_with(&self, vars: Value) -> Run {
        self.ansible(&["--extra-vars", &vars.to_string()])
    }

    /// A run of another playbook.
    pub fn play(&self, playbook: &Path) -> Run {
        Run::of(self.command().arg(playbook))
    }

    fn command(&self) -> Command {
        let hosts = |names: &[&str]| Value::from_iter(names.iter().map(|it| (*it, Value::Null)));
        let inventory = json!({
            "kube_control_plane": {"hosts": hosts(self.control_plane)},
            "etcd": {"hosts": {"n1": null}},
            "kube_node": {"hosts": hosts(self.nodes)},
            // Without members, as in Kubespray's sample: they join at run time.
            "k8s_cluster": {"vars": self.vars},
        });
        let mut command = playbook(&self.scratch(""), &inventory);
        command.env("CLUSTER_STATE", self.state());
        command.env("ANSIBLE_SSH_EXECUTABLE", format!("{FIXTURES}/ssh"));
        command.env("ANSIBLE_SSH_TRANSFER_METHOD", "piped");
        command
    }

    /// The files, rules and cluster objects that the role may touch.
    pub fn footprint(&self) -> String {
        let files =
            "find /opt/cni /etc/cni /etc/systemd/system /etc/default /usr/local/bin ! -type d \
                     -printf '%p %y %s\n' -o -name '*block-ipam*' -print | sort
                     (iptables-save; ip6tables-save) | grep BLOCK-IPAM || true";
        let kinds = "crd,clusterrole,clusterrolebinding,validatingadmissionpolicy";
        let objects = self.kubectl(&["get", kinds, "--output", "name"]);
        NODES.map(|node| self.sh(node, files)).concat() + &objects
    }

    /// Shows that the controller is at work, by a pool that is Ready and has its finalizer.
    pub fn await_controller(&self) {
        let spec = json!({"network": "spare", "cidr": "10.69.0.0/24"});
        let pool = json!({"apiVersion": "block-ipam.io/v1", "kind": "AddressPool", "metadata": {"name": "spare"}, "spec": spec});
        self.apply(&pool.to_string());
        self.kubectl(&[
            "wait",
            "--for=condition=Ready",
            "--timeout=3m",
            "addresspool/spare",
        ]);
    }

    pub fn crds(&self) -> String {
        self.kubectl(&["get", "crd", "--output", "name"])
    }

    /// Starts `<node>-<name>` on each node, and gives their addresses.
    pub fn start_pods(&self, name: &str) -> [Vec<String>; 2] {
        for node in NODES {
            self.run(&["ready", node]);
            self.create_pod(node, &format!("{node}-{name}"));
        }
        NODES.map(|node| self.pod_addresses(&format!("{node}-{name}")))
    }

    pub fn ping(&self, pod: &str, addresses: &[String]) {
        for address in addresses {
            self.await_ping(pod, address);
        }
    }

    /// The address that the echo server at `address` sees `pod` call from.
    pub fn source_seen(&self, pod: &str, address: &str) -> String {
        let url = format!("http://{address}:8080/cgi-bin/peer");
        let get = [
            "kubectl", "exec", pod, "--", "timeout", "5", "wget", "-qO-", &url,
        ];
        let answer = eventually(&format!("{pod} gets {url}"), || {
            Some(Reply::of(&mut self.script(&get))).filter(Reply::success)
        });
        answer
            .stdout
            .trim()
            .trim_matches(['[', ']'])
            .replace("::ffff:", "")
    }

    /// A pod that tells callers their address, also on port 8080 of its node.
    pub fn start_echo_pod(&self, node: &str) -> Vec<String> {
        let container = json!({
            "name": "main", "image": "localhost/busybox:test", "imagePullPolicy": "Never",
            "command": ["sh", "-ec", echo_server("/tmp")],
            "ports": [{"containerPort": 8080, "hostPort": 8080}],
        });
        let spec = json!({"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [container]});
        let pod = json!({"metadata": {"name": "echo"}, "spec": spec});
        self.request("POST", "/api/v1/namespaces/default/pods", &pod);
        self.pod_addresses("echo")
    }

    /// The same server on "cp", which has no route to any pod.
    pub fn start_echo_outside(&self) {
        self.run(&[
            "daemon",
            "cp",
            "echo",
            "sh",
            "-ec",
            &echo_server("/run/tmp"),
        ]);
    }

    /// Each lease on the node, as its address and container ID. Found through `PATH`.
    pub fn leases(&self, node: &str) -> Vec<(String, String)> {
        leases_on(self, node)
    }

    pub fn delete_pods(&self) {
        self.kubectl(&["delete", "pods", "--all"]);
        for node in NODES {
            eventually("the leases are freed", || {
                self.leases(node).is_empty().then_some(())
            });
        }
    }
}

fn echo_server(folder: &str) -> String {
    format!(
        r#"cd {folder}; mkdir cgi-bin
           printf '#!/bin/sh\necho; echo $REMOTE_ADDR\n' >cgi-bin/peer; chmod +x cgi-bin/peer
           exec busybox httpd -f -p 8080"#
    )
}

/// Stands in for what the rest of `cluster.yml` would have done.
fn kubespray_vars(cluster: &Cluster) -> serde_json::Map<String, Value> {
    let archive = cluster.scratch("cni-plugins-linux-1.3.0.tgz");
    let plugins = tool("ptp");
    let mut tar = Command::new("tar");
    run(tar
        .arg("-chzf")
        .arg(&archive)
        .arg("-C")
        .arg(plugins.parent().unwrap())
        .arg("ptp"));
    let vars = json!({
        "downloads": {"cni": {"dest": archive}}, "kube_owner": "root",
        // The nodes have no sudo, and their /usr is read-only.
        "ansible_become": false, "kubelet_flexvolumes_plugins_dir": "/var/lib/flexvolume",
    });
    vars.as_object().unwrap().clone()
}

/// Each address with its container. What a host only found in use, as Calico's tunnel is, has none.
pub fn leases_on(cluster: &Cluster, host: &str) -> Vec<(String, String)> {
    let shown = cluster.sh(host, "block-ipam show --leases --output json");
    let shown: Value = serde_json::from_str(&shown).unwrap();
    let field = |lease: &Value, key: &str| lease[key].as_str().unwrap().to_owned();
    let leases = shown["networks"][0]["leases"].as_array().unwrap().iter();
    leases
        .filter(|lease| lease["containerId"].is_string())
        .map(|lease| (field(lease, "address"), field(lease, "containerId")))
        .collect()
}
