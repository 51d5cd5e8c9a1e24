//! Machines with no Kubernetes, and the example inventory for them. The Node `node1` is the host n1.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{MutexGuard, PoisonError};
use std::time::Instant;
use std::{env, fs};

use serde_json::{Value, json};

use crate::ansible::{CONF, FIXTURES, Run, ansible, kubespray};
use crate::cluster::{Cluster, eventually, text};
use crate::mirror::Mirror;
use crate::site::{TURN, leases_on};
use crate::support::page::examples;
use crate::support::{EXE, run};

pub struct BareSite {
    cluster: Cluster,
    pub mirror: Mirror,
    /// Those that the test sets over the example's.
    pub vars: Value,
    /// The folder that comes before Kubespray's roles.
    pub roles: PathBuf,
    _turn: MutexGuard<'static, ()>,
}

impl Deref for BareSite {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl BareSite {
    pub fn up(nodes: u8) -> BareSite {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = Cluster::bare(nodes);
        let inventory = cluster.scratch("inventory");
        run(Command::new("cp").args(["-r", &format!("{CONF}/example"), text(&inventory)]));
        let hosts = fs::read_to_string(inventory.join("inventory.ini")).unwrap();
        let hosts = hosts.replace("192.0.2.", "10.99.0.");
        cluster.write("inventory/inventory.ini", &hosts);
        let of_nodes = inventory.join("group_vars/all/bare-nodes.yml");
        fs::copy(format!("{FIXTURES}/bare-nodes.yml"), of_nodes).unwrap();
        BareSite {
            mirror: Mirror::start(&cluster),
            cluster,
            vars: json!({"block_ipam_file": EXE}),
            roles: format!("{CONF}/roles").into(),
            _turn,
        }
    }

    pub fn add_to_inventory(&self, line: &str) {
        let hosts = fs::read_to_string(self.scratch("inventory/inventory.ini")).unwrap();
        self.write("inventory/inventory.ini", &format!("{hosts}{line}\n"));
    }

    /// One of Kubespray's playbooks, whole but for the nodes' packages, which they have.
    pub fn kubespray(&self, playbook: &str, args: &[&str]) -> Run {
        let own = self.vars.to_string();
        self.write("inventory/group_vars/k8s_cluster/test.json", &own);

        let mut command = ansible(&self.scratch(""), &self.scratch("inventory/inventory.ini"));
        let roles = format!("{}:{}/roles", text(&self.roles), text(&kubespray()));
        let mitogen = env::var("MITOGEN").expect("scripts/tools env sets MITOGEN");
        command.envs([
            ("ANSIBLE_CONFIG", text(&kubespray().join("ansible.cfg"))),
            ("ANSIBLE_ROLES_PATH", &roles),
            (
                "ANSIBLE_CACHE_PLUGIN_CONNECTION",
                text(&self.scratch("facts")),
            ),
            ("ANSIBLE_LOG_PATH", text(&self.scratch("ansible.log"))),
            ("ANSIBLE_SSH_EXECUTABLE", &format!("{FIXTURES}/ssh")),
            ("ANSIBLE_SSH_TRANSFER_METHOD", "piped"),
            // It only saves time.
            (
                "ANSIBLE_STRATEGY_PLUGINS",
                &format!("{mitogen}/plugins/strategy"),
            ),
            ("ANSIBLE_STRATEGY", "mitogen_linear"),
            ("CLUSTER_STATE", text(&self.state())),
        ]);
        command.args(["--become", "--skip-tags=system-packages", playbook]);
        command.args(["--extra-vars", &json!(self.mirror.vars).to_string()]);
        let began = Instant::now();
        let run = Run::of(command.args(args).current_dir(kubespray()));
        println!("{playbook} took {} s", began.elapsed().as_secs());
        run
    }

    /// From here on, the cluster's `kubectl` works.
    pub fn fetch_kubeconfig(&self) {
        let kubeconfig = self.sh("n1", "cat /etc/kubernetes/admin.conf");
        fs::create_dir_all(self.admin_kubeconfig().parent().unwrap()).unwrap();
        let kubeconfig = kubeconfig.replace("127.0.0.1", "10.99.0.11");
        fs::write(self.admin_kubeconfig(), kubeconfig).unwrap();
    }

    pub fn objects(&self, kind: &str) -> Vec<Value> {
        let listed = self.kubectl(&["get", kind, "--all-namespaces", "--output=json"]);
        let listed: Value = serde_json::from_str(&listed).unwrap();
        listed["items"].as_array().unwrap().clone()
    }

    /// Starts a pod on each of these hosts. A drain leaves those that stay.
    pub fn start_pods(&self, name: &str, hosts: &[&str], stays: bool) {
        for host in hosts {
            let image = self.state().join(host).join("busybox.tar");
            self.run(&["image", host, text(&image)]);
            let pod = format!("{host}-{name}");
            self.create_pod(&node_of(host), &pod);
            if stays {
                self.kubectl(&["label", "pod", &pod, "stays=yes"]);
            }
        }
        self.kubectl(&[
            "wait",
            "--for=condition=Ready",
            "--timeout=4m",
            "pods",
            "--all",
        ]);
    }

    /// The node, name and addresses of each running pod that is not on the host's network.
    pub fn pods(&self) -> Vec<(String, String, Vec<String>)> {
        let word = |value: &Value| value.as_str().unwrap().to_owned();
        let describe = |pod: &Value| {
            let is_own = pod["spec"]["hostNetwork"] != true && pod["status"]["phase"] == "Running";
            let addresses = pod["status"]["podIPs"].as_array().filter(|_| is_own)?;
            let addresses = addresses.iter().map(|entry| word(&entry["ip"])).collect();
            Some((
                word(&pod["spec"]["nodeName"]),
                word(&pod["metadata"]["name"]),
                addresses,
            ))
        };
        self.objects("pods").iter().filter_map(describe).collect()
    }

    /// A pod of each host reaches every pod and the cluster's DNS. No two pods have one address, and
    /// each host's leases are just those of its pods.
    #[track_caller]
    pub fn assert_sound(&self, hosts: &[&str]) {
        let pods = eventually("the leases are the pods' addresses", || {
            let pods = self.pods();
            let is_exact = |host: &&str| {
                let own = pods.iter().filter(|pod| pod.0 == node_of(host));
                let leased = leases_on(self, host)
                    .into_iter()
                    .map(|(address, _)| address);
                BTreeSet::from_iter(own.flat_map(|pod| pod.2.clone())) == leased.collect()
            };
            hosts.iter().all(is_exact).then_some(pods)
        });
        let addresses = Vec::from_iter(pods.iter().flat_map(|pod| &pod.2));
        let distinct = BTreeSet::from_iter(&addresses);
        assert_eq!(distinct.len(), addresses.len(), "{pods:?}");
        for host in hosts {
            let (_, pod, _) = pods.iter().find(|pod| pod.1.starts_with(host)).unwrap();
            for address in &addresses {
                self.await_ping(pod, address);
            }
            let look_up = [
                "kubectl",
                "exec",
                pod,
                "--",
                "nslookup",
                "kubernetes.default.svc.cluster.local.",
            ];
            eventually("a Service answers", || {
                let output = self.script(&look_up).output().unwrap();
                output.status.success().then_some(())
            });
            self.sh(host, "block-ipam check");
        }
        let of_the_page = self.sh("n1", &examples("kubespray").pop().unwrap().text);
        assert!(of_the_page.contains("node1"), "{of_the_page}");
    }
}

fn node_of(host: &str) -> String {
    host.replacen('n', "node", 1)
}
