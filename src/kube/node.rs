use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, ApiError, Meta};
use crate::address::Address;
use crate::host;

const NODES: &str = "/api/v1/nodes";

/// The parts of a Node that matter here.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<IpNet>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    addresses: Vec<NodeAddress>,
    node_info: NodeInfo,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct NodeAddress {
    r#type: String,
    address: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "machineID")]
    machine_id: String,
}

impl Node {
    pub fn get(api: &Api, name: &str) -> Result<Option<Node>, ApiError> {
        api.get(NODES, name)
    }

    pub fn list(api: &Api) -> Result<Vec<Node>, ApiError> {
        Ok(api.list(NODES, &[])?.items)
    }

    pub fn pod_cidrs(&self) -> Vec<IpNet> {
        self.spec.pod_cidrs.iter().map(IpNet::trunc).collect()
    }

    pub fn internal_addresses(&self) -> Vec<Address> {
        let internal = self
            .status
            .addresses
            .iter()
            .filter(|entry| entry.r#type == "InternalIP");
        internal
            .filter_map(|entry| entry.address.parse().ok())
            .collect()
    }

    pub fn machine_id(&self) -> &str {
        &self.status.node_info.machine_id
    }
}

/// Leaves a warning Event on the Node.
pub fn report_exhaustion(api: &Api, node: &str, message: &str) -> Result<(), ApiError> {
    let now = host::timestamp();
    let event = json!({
        "metadata": { "generateName": "block-ipam-" },
        // As in kubelet's events, the name stands for the UID: `kubectl describe` looks for that.
        "involvedObject": { "apiVersion": "v1", "kind": "Node", "name": node, "uid": node },
        "type": "Warning",
        "reason": "AddressPoolExhausted",
        "message": message,
        "source": { "component": "block-ipam", "host": node },
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    api.create::<Value>("/api/v1/namespaces/default/events", &event)
        .map(drop)
}
