//! The rules of `conf/kubernetes/policy.yaml` that the protocol can run into.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Call, Server};

type Verdict = Result<(), (u16, String)>;

pub fn check(server: &Server, call: &Call, collection: &str, old: Option<&Value>) -> Verdict {
    let new = Some(&call.body).filter(|_| call.method != "DELETE");
    if call.node.is_none() && new.is_none() && collection.ends_with("/blockclaims") {
        let names_version = !call.body["preconditions"]["resourceVersion"].is_null();
        let is_forced = call.body["gracePeriodSeconds"] == 0;
        unless(names_version || is_forced, 403, "pods may be using")?;
    }
    let (Some(node), true) = (call.node, collection.starts_with("/apis/block-ipam.io/")) else {
        return Ok(());
    };
    let owner = new
        .or(old)
        .and_then(|object| object["spec"]["node"].as_str());
    let [kind, namespace, ..] = Vec::from_iter(owner.unwrap().split('/'))[..] else {
        return unless(owner == Some(node), 403, "only its own claims");
    };

    let (mut before, mut after) = (holders(old), holders(new));
    let most = if kind == "VirtualMachine" { 2 } else { 1 };
    let is_crowded = after.len() > most;
    let (held, holds) = (before.remove(node), after.remove(node));
    let changes_only_itself = before == after && (held.is_some() || holds.is_some());
    unless(changes_only_itself, 403, "only itself as the holder")?;
    let Some(pod) = holds else {
        return Ok(());
    };
    unless(!is_crowded, 403, "one holder, or two for a VM")?;
    let found = server.get(&format!("/api/v1/namespaces/{namespace}/pods"), pod);
    let is_its_own = held == holds || found.is_some_and(|pod| pod["spec"]["nodeName"] == node);
    unless(is_its_own, 422, "only for its own pod of that workload")
}

/// Each node that holds a sticky address, with its pod.
fn holders(claim: Option<&Value>) -> BTreeMap<&str, &str> {
    let labels = claim.and_then(|claim| claim["metadata"]["labels"].as_object());
    let labels = labels.into_iter().flatten();
    labels
        .filter_map(|(key, pod)| key.strip_suffix("/block-ipam-holder").zip(pod.as_str()))
        .collect()
}

fn unless(is_allowed: bool, code: u16, message: &str) -> Verdict {
    is_allowed.then_some(()).ok_or((code, message.to_owned()))
}
