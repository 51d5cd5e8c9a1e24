//! What an administrator does to a cluster's ledgers, with no network's configuration.

use std::time::Duration;

use super::calico::IpamBlocks;
use super::kubernetes;
use crate::cluster::Collected;
use crate::kube::{Api, ApiError, Node, Result};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum ClusterLedger {
    Kubernetes,
    Calico,
}

impl ClusterLedger {
    /// Those whose resources the cluster has.
    pub fn installed(api: &Api) -> Result<Vec<ClusterLedger>> {
        let mut ledgers = Vec::new();
        if api.serves("block-ipam.io")? {
            ledgers.push(ClusterLedger::Kubernetes);
        }
        if api.serves("crd.projectcalico.org")? || api.serves("projectcalico.org")? {
            ledgers.push(ClusterLedger::Calico);
        }
        Ok(ledgers)
    }

    pub fn collect_nodes(
        self,
        api: &Api,
        grace: Duration,
        dry_run: bool,
    ) -> Result<Vec<Collected>> {
        match self {
            ClusterLedger::Kubernetes => kubernetes::collect(api, grace, dry_run),
            ClusterLedger::Calico => IpamBlocks::of_cluster(api).collect(grace, dry_run),
        }
    }

    /// The caller has made sure that the node is off.
    pub fn release_node(self, api: &Api, node: &str, dry_run: bool) -> Result<Vec<Collected>> {
        match self {
            ClusterLedger::Kubernetes => kubernetes::release_node(api, node, dry_run),
            ClusterLedger::Calico => IpamBlocks::of_cluster(api).release_node(node, dry_run),
        }
    }
}

pub fn check_not_ready(api: &Api, node: &str) -> Result<()> {
    if Node::get(api, node)?.is_some_and(|node| node.is_ready()) {
        return Err(ApiError::NotReady(format!(
            "Node {node:?} is Ready, so its pods may be using these addresses; shut it down, or \
             add --force"
        )));
    }
    Ok(())
}
