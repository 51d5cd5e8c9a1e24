//! The whole cluster's view: claims whose node is gone or replaced, and claims that overlap.
//!
//! Claims are always read before Nodes. The other way round, a node that joined in between would
//! seem to be gone.

use std::collections::BTreeMap;
use std::time::Duration;

use super::claims::{self, BlockClaim, Freshness};
use super::client::BlockClaims;
use super::resource::forbidden_unless;
use super::{requests, workloads};
use crate::address::Span;
use crate::allocate::Origin;
use crate::cluster::{Action, Collected, Listed};
use crate::kube::{Api, ApiError, Node, Result};

/// The Nodes, by name.
struct Machines(BTreeMap<String, Node>);

impl Machines {
    fn read(api: &Api) -> Result<Machines> {
        let entry = |node: Node| (node.metadata.name.clone(), node);
        Ok(Machines(Node::list(api)?.into_iter().map(entry).collect()))
    }

    fn gone(&self, node: &str, claim: &BlockClaim) -> Option<&'static str> {
        claim.why_orphaned(self.0.get(node).map(Node::machine_id))
    }

    fn orphaned(&self, claim: &BlockClaim) -> Option<&'static str> {
        (claim.nodes().iter()).find_map(|node| self.gone(node, claim))
    }
}

impl BlockClaim {
    /// Why it cannot be a node's any more, given the machine ID of that Node if there is one. An
    /// empty ID proves nothing.
    pub fn why_orphaned(&self, machine_id: Option<&str>) -> Option<&'static str> {
        let claimed = &self.spec.machine_id;
        match machine_id {
            None => Some("its Node is gone"),
            Some(id) if id == claimed || id.is_empty() || claimed.is_empty() => None,
            // A migrating VM's claim names the machine of only one holder, and for a while after.
            Some(_) if self.is_sticky() && !self.names_its_holder() => None,
            Some(_) => Some("its Node is now another machine"),
        }
    }
}

impl BlockClaims<'_> {
    /// Every node's claims in the network, each with its problem.
    pub fn list(&self) -> Result<Vec<Listed>> {
        let claims = self.select(&[], Freshness::Latest)?.items;
        audit(self.api, claims, self.network, self.node)
    }
}

/// `claims` are those of one address space.
fn audit(
    api: &Api,
    mut claims: Vec<BlockClaim>,
    network: &str,
    own_node: &str,
) -> Result<Vec<Listed>> {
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
            None => claim.mark().map(|_| "its Node is gone or replaced"),
        };
        let orphaned = orphaned.map(|why| format!("{why}; `block-ipam gc --nodes` frees it"));
        let confined = (claim.origin() == Origin::Confined).then(|| {
            "the node left its podCIDR with pods running, and claims only there until \
             `block-ipam adopt` has been run"
                .to_owned()
        });
        let nodes = claim.nodes();
        let node = (nodes.iter().find(|node| **node == own_node)).or(nodes.first());
        listed.push(Listed {
            workload: claim.is_sticky().then(|| claim.spec.node.clone()),
            share: None,
            cidr: claim.spec.cidr,
            node: node.map_or(&*claim.spec.node, |node| node).to_owned(),
            problem: overlap.or(orphaned).or(confined),
        });
    }
    Ok(listed)
}

/// Covers every network, since one that no configuration names any more has claims too.
pub fn collect(api: &Api, grace: Duration, dry_run: bool) -> Result<Vec<Collected>> {
    let claims = BlockClaim::list(api)?;
    let machines = Machines::read(api).map_err(for_administrators)?;
    let mut sweep = Sweep {
        api,
        dry_run,
        collected: Vec::new(),
    };
    for claim in claims {
        let mut left = Some(claim.clone());
        for node in claim.nodes() {
            let Some(claim) = left.take() else { break };
            let marked_for = claim.mark().and_then(|mark| api.clock().time_since(mark));
            let is_gone = machines.gone(node, &claim).is_some();
            let is_off = machines.0.get(node).is_some_and(Node::is_out_of_service);
            left = match Action::due(is_gone, marked_for, grace) {
                _ if is_off && claim.is_sticky() => sweep.apply(claim, node, Action::Delete)?,
                // The mark may be for the other holder.
                Some(Action::Unmark) if machines.orphaned(&claim).is_some() => Some(claim),
                Some(action) => sweep.apply(claim, node, action)?,
                None => Some(claim),
            };
        }
        if let Some(unheld) = left.filter(|claim| claim.nodes().is_empty()) {
            sweep.free_if_unwanted(unheld)?;
        }
    }
    if !dry_run {
        requests::delete_expired(api)?;
    }
    Ok(sweep.collected)
}

/// Frees the claims of a node that is off, in every network, and lets its sticky addresses move.
pub fn release_node(api: &Api, node: &str, dry_run: bool) -> Result<Vec<Collected>> {
    let mut sweep = Sweep {
        api,
        dry_run,
        collected: Vec::new(),
    };
    for lost in 0.. {
        let mut claims = BlockClaim::list(api)?;
        claims.retain(|claim| claim.nodes().contains(&node));
        let expected = sweep.collected.len() + claims.len();
        for claim in claims {
            sweep.apply(claim, node, Action::Delete)?;
        }
        if sweep.collected.len() == expected {
            break;
        }
        api.back_off(lost)?;
    }
    Ok(sweep.collected)
}

fn for_administrators(error: ApiError) -> ApiError {
    let remedy = "this needs an administrator's kubeconfig, or the CronJob in \
                  conf/kubernetes/gc-nodes.yaml";
    forbidden_unless(error, remedy)
}

/// Every write names the version that was read, so a claim confirmed meanwhile is left alone.
struct Sweep<'a> {
    api: &'a Api,
    dry_run: bool,
    collected: Vec<Collected>,
}

impl Sweep<'_> {
    /// Does it to `node`'s part in the claim. Returns the claim as it is now, if that is known.
    fn apply(
        &mut self,
        mut claim: BlockClaim,
        node: &str,
        action: Action,
    ) -> Result<Option<BlockClaim>> {
        rare_path!("a claim of a node or workload that has gone is dealt with");
        let cidr = claim.spec.cidr;
        let action = match action {
            // A binding that was never verified was never used.
            Action::Delete
                if claim.is_sticky() && claim.is_verified() && node != claim.spec.node =>
            {
                Action::Release
            }
            action => action,
        };
        match action {
            Action::Mark => claim.set_mark(Some(self.api.clock().timestamp())),
            Action::Unmark => claim.set_mark(None),
            Action::Release => claim.remove_holder(node),
            Action::Wait | Action::Keep | Action::Delete => {}
        }
        let (is_done, left) = match action {
            Action::Delete => (self.dry_run || claims::delete(self.api, &claim)?, None),
            Action::Mark | Action::Unmark | Action::Release if !self.dry_run => {
                let written = claims::update(self.api, &claim)?;
                (written.is_some(), written)
            }
            _ => (true, Some(claim)),
        };
        if is_done {
            self.collected.push(Collected {
                cidr,
                node: node.to_owned(),
                action,
                problem: None,
            });
        }
        Ok(left)
    }

    fn free_if_unwanted(&mut self, unheld: BlockClaim) -> Result<()> {
        let Some(workload) = unheld.workload() else {
            return Ok(());
        };
        let name = unheld.spec.node.clone();
        match workloads::is_gone(self.api, &workload) {
            Ok(true) => drop(self.apply(unheld, &name, Action::Delete)?),
            Ok(false) => {}
            Err(error) => self.collected.push(Collected {
                cidr: unheld.spec.cidr,
                node: name,
                action: Action::Keep,
                problem: Some(for_administrators(error).to_string()),
            }),
        }
        Ok(())
    }
}
