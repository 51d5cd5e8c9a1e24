//! A node that has come to shared pools from its podCIDR, with pods running.
//!
//! Other nodes' pods then live in the pools too, and no claim says where until `adopt` has claimed
//! each podCIDR for its Node. A node that finds that this was not done keeps to its own podCIDR.

use ipnet::IpNet;

use super::cache::FromPodCidr;
use super::ledger::{Answer, BlockClaims};
use crate::address::{AddressSet, Span};
use crate::allocate::{BlockRequest, Origin, OwnClaim, Ownership, View};
use crate::cluster::Result;
use crate::config::Sizing;
use crate::recovery::Records;

const CONFINED: &str = "this node claims only inside its podCIDR, because it had pods there that no \
    claim backed, and other nodes may have such pods too; run `block-ipam adopt`";

/// The Node's podCIDRs, if it has to be decided whether the node is confined to them.
pub fn pod_cidrs_if_needed(
    ledger: &BlockClaims,
    listed: &[OwnClaim],
    has_returned: bool,
) -> Result<Vec<IpNet>> {
    // A pod whose claim has just gone back may still have its address. That is no arrival.
    if listed.is_empty() && !has_returned || is_confined(listed) {
        return Ok(ledger.own_node()?.pod_cidrs());
    }
    Ok(Vec::new())
}

fn is_confined(listed: &[OwnClaim]) -> bool {
    listed.iter().any(|own| own.origin == Origin::Confined)
}

/// A node that is confined also gets a block around each of its pods, for the ledger to confirm.
pub fn assess(
    records: &mut Records,
    view: &View,
    listed: &[OwnClaim],
    pod_cidrs: &[IpNet],
) -> Result<FromPodCidr> {
    let mut found = FromPodCidr::default();
    let own_part = view
        .layout
        .leasable_of(&pod_cidrs.iter().copied().collect());
    if !own_part.is_empty() {
        let strangers = records.strangers(view)?.intersect(&own_part);
        let mut blocks = records.tx.blocks().iter();
        let has_old_leases = blocks.any(|block| {
            view.ownership(block) == Ownership::OtherSource
                && !block.held().intersect(&own_part).is_empty()
        });
        if is_confined(listed) || has_old_leases || !strangers.is_empty() {
            records.cover(view, &strangers)?;
            records.reconcile_lease_files(view)?;
            records.tx.warn(CONFINED);
            found.confined_to = pod_cidrs.to_vec();
        }
    }

    let has_switched = (records.last_look.iter()).any(|look| look.source == view.header_name);
    let is_of_pod_cidr = |own: &&OwnClaim| !matches!(own.origin, Origin::Node | Origin::Inherited);
    for own in listed.iter().filter(is_of_pod_cidr) {
        let span = Span::from(own.claim.cidr);
        let is_old_bridge = |subnet: &&IpNet| {
            let mut pools = view.layout.pools().map(|pool| pool.cidr);
            span.overlaps(**subnet) && pools.any(|pool| pool.contains(*subnet) && pool != **subnet)
        };
        let bridges = records.judge.host_subnets()?.iter().filter(is_old_bridge);
        let bridged: AddressSet = bridges.copied().collect();
        // Given back, it could go to a node that this one would look for on the bridge.
        if !has_switched || !bridged.is_empty() {
            found.pinned = found.pinned.union(&AddressSet::of(span));
        }
        if found.confined_to.is_empty() {
            found.last_resort = found.last_resort.union(&bridged);
        }
    }
    Ok(found)
}

impl FromPodCidr {
    pub(super) fn is_confined(&self) -> bool {
        !self.confined_to.is_empty()
    }

    /// What the node's new claims record.
    pub(super) fn origin(&self) -> Origin {
        if self.confined_to.is_empty() {
            Origin::Node
        } else {
            Origin::Confined
        }
    }

    /// Asks the ledger for a block, inside the podCIDR if the node is confined to that.
    pub(super) fn claim(&self, ledger: &BlockClaims, wanted: &BlockRequest) -> Result<Answer> {
        let mut pod_cidrs = self.confined_to.iter();
        let Some(pod_cidr) = pod_cidrs.find(|cidr| wanted.pool.has(**cidr)) else {
            return Ok(ledger.claim(wanted, self.origin())?);
        };
        let mut request = wanted.clone();
        let pool = &mut request.pool;
        pool.eligible = pool.eligible.intersect(&AddressSet::of(*pod_cidr));
        pool.block_size = pool.block_size.max(pod_cidr.prefix_len());
        // No other node competes for the podCIDR, however small it is.
        if pool.sizing == Sizing::Shrinking {
            pool.sizing = Sizing::WholeFirst;
        }
        if (wanted.containing).is_some_and(|address| !Span::from(*pod_cidr).contains(address)) {
            return Ok(Answer::Denied(CONFINED.to_owned()));
        }
        Ok(match ledger.claim(&request, Origin::Confined)? {
            Answer::Denied(_) | Answer::Taken(..) if wanted.containing.is_none() => {
                Answer::Denied(CONFINED.into())
            }
            answer => answer,
        })
    }
}
