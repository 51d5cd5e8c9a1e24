//! How a claim records a sticky address.
//!
//! Its `spec.node` is the workload, which can never change, and each node that holds it has a label
//! on it, whose value is the pod. Its `status.orphanedSince` is a time that never comes, so that
//! nothing which takes the workload for a missing Node frees it.

use super::claims::{BlockClaim, Spec};
use crate::allocate::{Origin, Workload};

/// After the node's name, which is a valid prefix of a label's key however long it is.
const HOLDER: &str = "/block-ipam-holder";
const HOLDER_GONE: &str = "block-ipam.io/holder-gone-since";
const NEVER: &str = "9999-01-01T00:00:00Z";

pub(super) fn holder_label(node: &str) -> String {
    format!("{node}{HOLDER}")
}

impl BlockClaim {
    pub(super) fn for_workload(spec: Spec, workload: &Workload) -> BlockClaim {
        let node = workload.to_string();
        let mut claim = BlockClaim::new(Spec { node, ..spec }, Origin::Node);
        claim.status.orphaned_since = Some(NEVER.to_owned());
        claim
    }

    pub fn is_sticky(&self) -> bool {
        self.spec.node.contains('/')
    }

    pub(super) fn workload(&self) -> Option<Workload> {
        self.spec.node.parse().ok()
    }

    /// The nodes that may lease from it: its owner, or a sticky address's holders.
    pub fn nodes(&self) -> Vec<&str> {
        if !self.is_sticky() {
            return vec![&self.spec.node];
        }
        let keys = self.metadata.labels.keys();
        keys.filter_map(|key| key.strip_suffix(HOLDER)).collect()
    }

    /// A sticky claim is renewed for the first time once it has been seen to overlap nothing.
    pub(super) fn is_verified(&self) -> bool {
        self.spec.confirmations > 0
    }

    /// Whether `spec.machineID` and `spec.addresses` are surely those of its one holder.
    pub(super) fn names_its_holder(&self) -> bool {
        self.nodes().len() == 1 && !self.spec.addresses.is_empty()
    }

    /// Since when `gc --nodes` has found its Node, or a holder's, gone or replaced.
    pub(super) fn mark(&self) -> Option<&str> {
        if self.is_sticky() {
            return self
                .metadata
                .annotations
                .get(HOLDER_GONE)
                .map(String::as_str);
        }
        self.status.orphaned_since.as_deref()
    }

    pub(super) fn set_mark(&mut self, since: Option<String>) {
        match since {
            _ if !self.is_sticky() => self.status.orphaned_since = since,
            Some(since) => _ = self.metadata.annotations.insert(HOLDER_GONE.into(), since),
            None => _ = self.metadata.annotations.remove(HOLDER_GONE),
        }
    }

    pub(super) fn add_holder(&mut self, node: &str, pod: &str) {
        (self.metadata.labels).insert(holder_label(node), pod.to_owned());
    }

    /// The route goes with it. If there is another holder, its next refresh brings the route back.
    pub(super) fn remove_holder(&mut self, node: &str) {
        self.metadata.labels.remove(&holder_label(node));
        self.set_mark(None);
        self.spec.addresses.clear();
    }
}
