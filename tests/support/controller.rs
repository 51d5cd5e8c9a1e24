//! `block-ipam controller`, with the rights that its manifests give it.

use std::fs;
use std::path::PathBuf;
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::cluster::{Cluster, eventually, text};
use crate::support::{EXE, Reply};

pub const USER: &str = "system:serviceaccount:kube-system:block-ipam-gc";

/// It is killed when dropped.
pub struct Controller<'a> {
    cluster: &'a Cluster,
    child: Child,
    log: PathBuf,
    url: String,
}

impl<'a> Controller<'a> {
    /// Returns once it has read the cluster. The cluster must have its roles.
    pub fn start(cluster: &'a Cluster, flags: &[&str]) -> Controller<'a> {
        let controller = Controller::launch(cluster, flags);
        controller.await_readiness(true);
        controller
    }

    /// Returns once it listens.
    pub fn launch(cluster: &'a Cluster, flags: &[&str]) -> Controller<'a> {
        let name = format!("controller-{:x}", fastrand::u64(..));
        let (kubeconfig, log) = (
            cluster.user(&name, &format!("/CN={USER}")),
            cluster.scratch(&name),
        );
        let mut command = cluster.on_network("cp", EXE);
        command.args([
            "controller",
            "--metrics-address=127.0.0.1:0",
            "--kubeconfig",
            text(&kubeconfig),
        ]);
        command.args(flags).stderr(fs::File::create(&log).unwrap());
        let mut controller = Controller {
            child: command.spawn().unwrap(),
            url: String::new(),
            cluster,
            log,
        };
        controller.url = eventually("the controller listens", || {
            Some(
                controller
                    .log()
                    .split_once("serving ")?
                    .1
                    .split_once("/metrics")?
                    .0
                    .to_owned(),
            )
        });
        controller
    }

    /// It runs no code for as long as `meanwhile` takes.
    pub fn paused(&self, meanwhile: impl FnOnce()) {
        let pid = Pid::from_raw(self.child.id() as i32);
        kill(pid, Signal::SIGSTOP).unwrap();
        meanwhile();
        kill(pid, Signal::SIGCONT).unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// `None` if the answer is an error.
    pub fn get(&self, path: &str) -> Option<String> {
        let mut curl = self.cluster.on_network("cp", "curl");
        let reply = Reply::of(curl.args(["--disable", "-sf", &format!("{}{path}", self.url)]));
        reply.success().then_some(reply.stdout)
    }

    pub fn await_readiness(&self, is_ready: bool) {
        eventually("the controller's readiness changes", || {
            (self.get("/readyz").is_some() == is_ready).then_some(())
        });
    }

    /// Waits until its metrics have this line, and gives them all.
    #[track_caller]
    pub fn await_metric(&self, line: &str) -> String {
        eventually(&format!("the metrics have {line}"), || {
            self.get("/metrics")
                .filter(|all| all.lines().any(|it| it == line))
        })
    }

    /// Those of every controller, even if they were refused.
    pub fn writes(&self) -> usize {
        let requests = self.cluster.requests_by(USER).into_iter();
        let is_read = |it: &Value| {
            ["get", "list", "watch"]
                .iter()
                .any(|verb| it["verb"] == *verb)
        };
        requests.filter(|it| !is_read(it)).count()
    }
}

impl Drop for Controller<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}

/// `ready` is the condition's status, which the kubelet has written so many `minutes` ago.
pub fn report(cluster: &Cluster, node: &str, ready: &str, minutes: u64) {
    let then = std::time::SystemTime::now() - std::time::Duration::from_secs(60 * minutes);
    let then = humantime::format_rfc3339_seconds(then).to_string();
    let conditions = json!([{"type": "Ready", "status": ready, "lastHeartbeatTime": then}]);
    let path = format!("/api/v1/nodes/{node}/status");
    cluster.request(
        "PATCH",
        &path,
        &json!({"status": {"conditions": conditions}}),
    );
}

pub fn taint(cluster: &Cluster, node: &str) {
    let taints = json!([{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]);
    cluster.request(
        "PATCH",
        &format!("/api/v1/nodes/{node}"),
        &json!({"spec": {"taints": taints}}),
    );
}

/// The reasons of the Events about an object.
pub fn events_of(cluster: &Cluster, object: &Value) -> Vec<String> {
    let uid = object["metadata"]["uid"].as_str().unwrap();
    let path = format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.uid={uid}");
    let events = cluster.items(&path).into_iter();
    let mut reasons = Vec::from_iter(events.map(|it| it["reason"].as_str().unwrap().to_owned()));
    reasons.sort();
    reasons.dedup();
    reasons
}
