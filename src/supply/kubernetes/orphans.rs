//! The whole cluster's view: claims whose node is gone or replaced, and claims that overlap.
//!
//! Claims are always read before Nodes. The other way round, a node that joined in between would
//! seem to be gone.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Result;
use super::claims::{self, BlockClaim, Freshness};
use crate::address::Span;
use crate::allocate::Origin;
use crate::host;
use crate::kube::{Api, Node};
use crate::supply::{Action, Collected, Listed};

/// Each Node's machine ID, by name.
struct Machines(BTreeMap<String, String>);

impl Machines {
    fn read(api: &Api) -> Result<Machines> {
        let entry = |node: &Node| (node.metadata.name.clone(), node.machine_id().to_owned());
        Ok(Machines(Node::list(api)?.iter().map(entry).collect()))
    }

    /// Why the claim has no owner any more. A machine ID that is missing proves nothing.
    fn orphaned(&self, claim: &BlockClaim) -> Option<&'static str> {
        let claimed = &claim.spec.machine_id;
        match self.0.get(&claim.spec.node) {
            None => Some("its Node is gone"),
            Some(id) if id == claimed || id.is_empty() || claimed.is_empty() => None,
            Some(_) => Some("its Node is now another machine"),
        }
    }
}

/// The claims of `network` among those of one address space, each with its problem.
pub fn audit(api: &Api, mut claims: Vec<BlockClaim>, network: &str) -> Result<Vec<Listed>> {
    let machines = match Machines::read(api) {
        // A kubelet may not list Nodes; the marks that `gc --nodes` leaves still show.
        Err(error) if error.is(403) => None,
        machines => Some(machines?),
    };
    // CIDRs nest or are apart, so in this order a claim follows any that covers it.
    claims.sort_by_key(|claim| {
        (
            Span::from(claim.spec.cidr).first,
            claim.spec.cidr.prefix_len(),
        )
    });
    let mut listed = Vec::new();
    let mut outer: Option<&BlockClaim> = None;
    for (index, claim) in claims.iter().enumerate() {
        outer = outer.filter(|outer| outer.overlaps(claim.spec.cidr));
        let inner = claims
            .get(index + 1)
            .filter(|next| next.overlaps(claim.spec.cidr));
        let overlap = outer
            .or(inner)
            .map(|other| format!("it overlaps another: {}", other.objection()));
        outer = outer.or(Some(claim));
        if claim.spec.network != network {
            continue;
        }
        let orphaned = match &machines {
            Some(machines) => machines.orphaned(claim),
            None => claim
                .status
                .orphaned_since
                .as_ref()
                .map(|_| "its Node is gone or replaced"),
        };
        let orphaned = orphaned.map(|why| format!("{why}; `block-ipam gc --nodes` frees it"));
        let confined = (claim.origin() == Origin::Confined).then(|| {
            "the node left its podCIDR with pods running, and claims only there until \
             `block-ipam adopt` has been run"
                .to_owned()
        });
        listed.push(Listed {
            share: None,
            cidr: claim.spec.cidr,
            node: claim.spec.node.clone(),
            problem: overlap.or(orphaned).or(confined),
        });
    }
    Ok(listed)
}

/// Covers every network, since one that no configuration names any more has claims too.
pub fn collect(api: &Api, grace: Duration, dry_run: bool) -> Result<Vec<Collected>> {
    let claims = claims::list(api, &[], Freshness::Latest)?.items;
    let remedy = "`gc --nodes` needs an administrator's kubeconfig, or the CronJob in \
                  conf/kubernetes/gc-nodes.yaml";
    let machines = Machines::read(api).map_err(|it| claims::forbidden_unless(it, remedy))?;
    let mut collected = Vec::new();
    for mut claim in claims {
        let mark = claim.status.orphaned_since.take();
        let marked_for = mark.as_deref().and_then(host::time_since);
        let Some(action) = Action::due(machines.orphaned(&claim).is_some(), marked_for, grace)
        else {
            continue;
        };
        // Every write names the version that was read, so a claim confirmed meanwhile is left alone.
        let done = match action {
            _ if dry_run => true,
            Action::Wait => true,
            Action::Delete => claims::delete(api, &claim)?,
            Action::Unmark => claims::update(api, &claim)?.is_some(),
            Action::Mark => {
                claim.status.orphaned_since = Some(host::timestamp());
                claims::update(api, &claim)?.is_some()
            }
        };
        if done {
            collected.push(Collected {
                cidr: claim.spec.cidr,
                node: claim.spec.node,
                action,
            });
        }
    }
    Ok(collected)
}
