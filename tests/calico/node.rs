//! A node that calls its IPAM plugin as Calico would.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{self, Call, Network, Reply};

/// What a node has installed as `calico-ipam`.
#[derive(Clone, Debug, PartialEq)]
pub enum Plugin {
    Ours,
    PreviousRelease,
    CalicoIpam(PathBuf),
}

pub struct Node {
    pub network: Network,
    pub plugin: Plugin,
    /// The process in whose namespaces the API server can be reached.
    pub control_plane: String,
}

impl Node {
    pub fn set(&mut self, key: &str, value: Value) {
        self.network.config["ipam"][key] = value;
    }

    pub fn name(&self) -> &str {
        self.network.config["nodename"].as_str().unwrap()
    }

    fn enter(&self) -> [&str; 4] {
        ["nsenter", "--net", "--target", &self.control_plane]
    }

    /// For the pod of the same name as its container.
    pub fn call(&self, verb: &str, pod: &str) -> Call {
        self.call_to(&self.plugin, verb, pod)
    }

    pub fn call_to(&self, plugin: &Plugin, verb: &str, pod: &str) -> Call {
        let call = self.network.call(verb, pod).args(&pod_args("default", pod));
        let call = call
            .wrapper(self.enter())
            .env("HTTPS_PROXY", "")
            .env("https_proxy", "");
        match plugin {
            Plugin::Ours => call,
            Plugin::PreviousRelease => call.exe(support::previous_release()),
            Plugin::CalicoIpam(path) => self.apart(call.exe(path)),
        }
    }

    /// Gives Calico's plugin a lock and a /run, where it leaves a file, of this node's own.
    pub fn apart(&self, call: Call) -> Call {
        let private_run = r#"mount -t tmpfs tmpfs /run && exec "$@""#;
        let call = call.wrapper(["unshare", "--mount", "sh", "-c", private_run, "-"]);
        call.key("ipam_lock_file", json!(self.network.path("calico.lock")))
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

    /// Has the next call ask the API, as it does once the cache is 30 s old.
    pub fn expire(&self) {
        for (path, bytes) in self.caches() {
            let mut cache: Value = serde_json::from_slice(&bytes).unwrap();
            let age = |asked: &mut Value| {
                asked["micros"] =
                    json!(asked["micros"].as_u64().unwrap().saturating_sub(31_000_000));
            };
            age(&mut cache["asked"]);
            let admissions = cache["admissions"].as_array_mut().into_iter().flatten();
            admissions.for_each(|admission| age(&mut admission["asked"]));
            fs::write(path, cache.to_string()).unwrap();
        }
    }

    fn caches(&self) -> impl Iterator<Item = (PathBuf, Vec<u8>)> {
        let files = support::snapshot(&self.network.state_dir()).into_iter();
        files.filter(|(path, _)| path.ends_with(".kept.json"))
    }

    /// The one network of `show --output json`.
    pub fn shown(&self, args: &[&str]) -> Value {
        let reply = self.cli(&[&["show", "--output", "json"], args].concat());
        reply.ok().json()["networks"][0].take()
    }
}

pub fn pod_args(namespace: &str, pod: &str) -> String {
    format!("IgnoreUnknown=1;K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={pod}")
}
