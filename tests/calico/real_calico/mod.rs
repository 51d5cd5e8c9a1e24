//! Beside Calico's own programs. `CALICO_BIN` names a folder with `calico`, `calico-ipam`,
//! `calicoctl`, `kube-controllers`, `calico-node`, `calico-felix` and `crds/`.

mod beside;
mod compared;
mod with_nodes;

use std::env;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::cluster::text;
use crate::node::{Node, Plugin};
use crate::site::Site;
use crate::support::{Call, Reply};

fn program(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("CALICO_BIN").expect("CALICO_BIN is set")).join(name)
}

fn calico_ipam() -> Plugin {
    Plugin::CalicoIpam(program("calico-ipam"))
}

/// The same call, to the real calico-ipam.
fn theirs(node: &Node, verb: &str, pod: &str) -> Call {
    node.call_to(&calico_ipam(), verb, pod)
}

impl Site<'_> {
    /// What calico-node and the installer would have made.
    fn initialise_calico(&self) {
        self.put(
            "ClusterInformation",
            "default",
            json!({"datastoreReady": true, "clusterGUID": "test"}),
        );
        self.put(
            "KubeControllersConfiguration",
            "default",
            json!({
                "healthChecks": "Disabled",
                "prometheusMetricsPort": 0,
                "controllers": {
                    "node": {"leakGracePeriod": "2s"},
                    // From v3.32 it would hold up the others until calico-node's DaemonSet is there.
                    "policyMigration": {"enabled": "Disabled"},
                },
            }),
        );
    }

    /// `scripts/cluster ACTION... env SETTINGS... NAME`, for one of Calico's programs.
    fn calico(&self, action: &[&str], settings: &[&str], name: &str) -> Command {
        let mut command = self.script(action);
        let kubeconfig = format!("KUBECONFIG={}", text(&self.admin_kubeconfig()));
        command
            .args(["env", "DATASTORE_TYPE=kubernetes", &kubeconfig])
            .args(settings)
            .arg(program(name));
        command
    }

    /// What calico-node does for `node` at each start.
    fn allocate_tunnels(&self, host: &str, node: &str) {
        let mut command = self.calico(
            &["exec", host],
            &[&format!("NODENAME={node}")],
            "calico-node",
        );
        Reply::of(command.args(["-allocate-tunnel-addrs", "-allocate-tunnel-addrs-run-once"])).ok();
    }

    fn calicoctl(&self, args: &str) -> String {
        let mut command = self.calico(&["exec", "cp"], &[], "calicoctl");
        Reply::of(
            command
                .args(args.split(' '))
                .arg("--allow-version-mismatch"),
        )
        .ok()
        .stdout
        .clone()
    }

    #[track_caller]
    fn assert_calico_finds_no_problem(&self) {
        let report = self.calicoctl("ipam check --show-problem-ips");
        assert!(
            report.contains("Check complete; found 0 problems."),
            "{report}"
        );
    }

    /// Runs Calico's node controller until the result is dropped.
    fn controller(&self) -> Controller<'_> {
        let mut command = self.calico(
            &["daemon", "cp", "calico"],
            &["ENABLED_CONTROLLERS=node"],
            "kube-controllers",
        );
        Reply::of(command.args(["-status-file", "/run/calico-status.json"])).ok();
        Controller(self)
    }
}

struct Controller<'a>(&'a Site<'a>);

impl Drop for Controller<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = std::fs::read_to_string(self.0.state().join("cp/log/calico.log"));
            eprintln!("kube-controllers said:\n{}", log.unwrap_or_default());
        }
        let _ = self.0.script(&["kill", "cp", "calico", "KILL"]).output();
    }
}
