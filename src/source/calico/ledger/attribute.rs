//! What an IPAMBlock says of an address's holder. Two kinds of attribute are ours.
//!
//! A *mark* keeps an address for a node to lease as it likes. All but one use the handle that
//! Calico reserves for Windows, which `calicoctl ipam check` does not count as leaks. But Calico
//! deletes a block that holds nothing else as empty, so one mark, the pin, has a handle of its own.
//!
//! An *allocation* is what calico-ipam would write for one pod, with three more fields to know it
//! by. Calico routes it to its node, and frees it once the pod is gone.

use std::time::Duration;

use serde_json::{Value, json};

use super::records::{set, text};
use crate::allocate::{Attachment, Pod};
use crate::kube::Clock;

const US: &str = "block-ipam";
const WINDOWS_HANDLE: &str = "windows-reserved-ipam-handle";
const NODE_GONE: &str = "nodeGoneAt";
/// The field that names us in a mark.
const MARK_KEY: &str = "owner";
/// The same in an allocation. It differs, since whatever has [`MARK_KEY`] is a mark.
const ALLOCATION_KEY: &str = "plugin";

/// The node and network that a mark or allocation belongs to. It is kept in the attribute, because
/// Calico erases a block's labels and annotations.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub node: String,
    pub network: String,
}

impl Owner {
    pub fn handle_of(&self, container: &str) -> String {
        format!("{}.{container}", self.network)
    }

    pub fn container_of<'h>(&self, handle: &'h str) -> Option<&'h str> {
        handle.strip_prefix(&self.network)?.strip_prefix('.')
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attribute(pub Value);

impl Attribute {
    /// Calico's controller would judge a mark with a pod or a type, and Felix complains of one
    /// without a node.
    pub fn mark(owner: &Owner) -> Attribute {
        Attribute(json!({
            "secondary": { MARK_KEY: US, "node": owner.node, "network": owner.network },
        }))
    }

    /// The same mark, written afresh by its node. Fields that this release does not know stay.
    pub fn renewed(mut self, owner: &Owner, version: u64, is_pin: bool) -> Attribute {
        let pin = is_pin.then(|| format!("{US}.{}", owner.node));
        let handle = pin.as_deref().unwrap_or(WINDOWS_HANDLE);
        set(&mut self.0, &["handle_id"], handle.into());
        self.put("version", Some(version.to_string()));
        self.set_node_gone_at(None);
        self
    }

    pub fn allocation(
        owner: &Owner,
        attachment: &Attachment,
        pod: &Pod,
        clock: Clock,
    ) -> Attribute {
        let mut secondary = json!({
            ALLOCATION_KEY: US,
            "node": owner.node,
            "network": owner.network,
            "interface": attachment.ifname,
            "timestamp": clock.timestamp(),
        });
        if !pod.namespace.is_empty() && !pod.name.is_empty() {
            secondary["namespace"] = pod.namespace.as_str().into();
            secondary["pod"] = pod.name.as_str().into();
        }
        let handle = owner.handle_of(&attachment.container);
        Attribute(json!({ "handle_id": handle, "secondary": secondary }))
    }

    /// Keeps a freed address back for the IPAMConfig's cool-down.
    pub fn cooling(clock: Clock) -> Attribute {
        Attribute(json!({ "releasedAt": clock.timestamp() }))
    }

    /// The same allocation as calico-ipam's own.
    pub fn disowned(mut self) -> Attribute {
        for key in [ALLOCATION_KEY, "network", "interface", NODE_GONE] {
            self.put(key, None);
        }
        self
    }

    pub fn field(&self, key: &str) -> &str {
        text(&self.0["secondary"][key])
    }

    fn put(&mut self, key: &str, value: Option<String>) {
        if let Some(fields) = self.0.get_mut("secondary").and_then(Value::as_object_mut) {
            match value {
                Some(value) => fields.insert(key.into(), value.into()),
                None => fields.remove(key),
            };
        }
    }

    pub fn handle(&self) -> &str {
        text(&self.0["handle_id"])
    }

    pub fn is_mark(&self) -> bool {
        self.field(MARK_KEY) == US
    }

    pub fn is_pin(&self) -> bool {
        self.is_mark() && self.handle() != WINDOWS_HANDLE
    }

    fn is_ours(&self) -> bool {
        self.is_mark() || self.field(ALLOCATION_KEY) == US
    }

    pub fn owner(&self) -> Option<Owner> {
        self.is_ours().then(|| Owner {
            node: self.field("node").to_owned(),
            network: self.field("network").to_owned(),
        })
    }

    pub fn belongs_to(&self, owner: &Owner) -> bool {
        self.is_ours() && self.field("node") == owner.node && self.field("network") == owner.network
    }

    /// Whether either plugin allocated it to `attachment`. calico-ipam records no interface.
    pub fn is_for(&self, owner: &Owner, attachment: &Attachment) -> bool {
        self.handle() == owner.handle_of(&attachment.container)
            && ["", &attachment.ifname].contains(&self.field("interface"))
    }

    /// A mark, a cool-down, or our allocation for an address that was only found in use.
    pub fn is_for_no_pod(&self) -> bool {
        self.released_at().is_some() || self.is_ours() && self.field("interface").is_empty()
    }

    /// Whether it names `pod` on the owner's node, in whichever sandbox.
    pub fn names(&self, owner: &Owner, pod: &Pod) -> bool {
        !pod.name.is_empty()
            && [
                self.field("node"),
                self.field("namespace"),
                self.field("pod"),
            ] == [&owner.node, &pod.namespace, &pod.name]
    }

    /// As `namespace/name`.
    pub fn pod(&self) -> Option<String> {
        let (namespace, name) = (self.field("namespace"), self.field("pod"));
        (!name.is_empty()).then(|| format!("{namespace}/{name}"))
    }

    /// When an address that is kept back was freed.
    pub fn released_at(&self) -> Option<&str> {
        self.0["releasedAt"]
            .as_str()
            .filter(|_| self.handle().is_empty())
    }

    /// When `gc --nodes` first found the owner's Node gone.
    pub fn node_gone_at(&self) -> Option<&str> {
        Some(self.field(NODE_GONE)).filter(|time| !time.is_empty())
    }

    pub fn set_node_gone_at(&mut self, time: Option<String>) {
        self.put(NODE_GONE, time);
    }

    /// How long ago it was allocated. calico-ipam writes the time as Go prints it.
    pub fn age(&self, clock: Clock) -> Option<Duration> {
        clock.time_since(self.field("timestamp").trim_end_matches(" +0000 UTC"))
    }

    /// The holder, for messages.
    pub fn describe(&self) -> String {
        let node = self.field("node");
        match self.pod() {
            _ if self.is_mark() => format!("network {:?} on node {node:?}", self.field("network")),
            Some(pod) => format!("pod {pod:?} on node {node:?}"),
            None if self.released_at().is_some() => "its cool-down".to_owned(),
            None => format!("handle {:?}", self.handle()),
        }
    }
}
