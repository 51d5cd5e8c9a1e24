//! A node on which both the real host-local and our executable serve one network.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use crate::common::*;
use crate::host::Host;

#[derive(Clone, Copy, Debug)]
pub enum By {
    HostLocal,
    /// Our executable, with `ipam.type` still `host-local`.
    StandIn,
    /// Our executable under its own type.
    Us,
}
pub use By::{HostLocal, StandIn, Us};

pub struct Node {
    /// Only with the default `dataDir`s, which are not the same folder.
    pub host: Option<Host>,
    pub network: Network,
}

impl Node {
    pub fn with_shared_data_dir(subnets: &[&str]) -> Node {
        let ranges: Vec<Value> = subnets
            .iter()
            .map(|subnet| json!([{"subnet": subnet}]))
            .collect();
        let mut network = Network::new(json!({"type": "host-local", "ranges": ranges}));
        network.config["cniVersion"] = json!("1.0.0");
        Node {
            host: None,
            network,
        }
    }

    pub fn with_default_data_dirs(subnets: &[&str]) -> Node {
        let mut node = Node::with_shared_data_dir(subnets);
        node.network.config["ipam"]
            .as_object_mut()
            .unwrap()
            .remove("dataDir");
        node.host = Some(Host::new(&node.network));
        node
    }

    pub fn call(&self, by: By, verb: &str, container: &str) -> Call {
        let call = self.network.call(verb, container);
        match by {
            HostLocal => call.exe(tool("host-local")),
            StandIn => call,
            Us => call.ipam("type", json!("block-ipam")),
        }
    }

    pub fn run(&self, by: By, verb: &str, container: &str) -> Reply {
        self.call(by, verb, container).run()
    }

    pub fn gc(&self, valid: Value) {
        let call = self
            .call(StandIn, "GC", "")
            .key("cniVersion", json!("1.1.0"));
        call.key("cni.dev/valid-attachments", valid).run().ok();
    }

    /// host-local's folder.
    pub fn folder(&self) -> PathBuf {
        let default = self
            .host
            .as_ref()
            .map(|host| host.var_lib.join("cni/networks/net"));
        default.unwrap_or(self.network.state_dir())
    }

    /// The container that each lease file names.
    pub fn files(&self) -> BTreeMap<IpAddr, String> {
        let container = |text: String| text.split("\r\n").next().unwrap().to_owned();
        let files = lease_files(&self.folder()).into_iter();
        files.map(|(ip, text)| (ip, container(text))).collect()
    }

    pub fn holders(&self) -> Vec<String> {
        self.files().into_values().collect()
    }
}

/// Runs `test` on a node of each kind.
pub fn on_both_nodes(subnets: &[&str], test: impl Fn(Node)) {
    test(Node::with_shared_data_dir(subnets));
    test(Node::with_default_data_dirs(subnets));
}
