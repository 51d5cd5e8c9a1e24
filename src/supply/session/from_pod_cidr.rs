//! A node that has come to shared pools from its podCIDR, with pods running.
//!
//! Other nodes' pods then live in the pools too, and no claim says where until `adopt` has claimed
//! each podCIDR for its Node. A node that finds that this was not done keeps to its own podCIDR.

use ipnet::IpNet;

use crate::address::{AddressSet, Span};
use crate::allocate::{BlockRequest, Origin, OwnClaim, Ownership, ResolvedNetwork};
use crate::config::Sizing;
use crate::recovery::Records;
use crate::supply::cache::FromPodCidr;
use crate::supply::{Applicant, ClusterCache, Ledger, LedgerResult, Outcome, Result};

const CONFINED: &str = "this node claims only inside its podCIDR, because it had pods there that no \
    claim backed, and other nodes may have such pods too; run `block-ipam adopt`";

/// The Node's podCIDRs, if it has to be decided whether the node is confined to them.
pub fn pod_cidrs_if_needed(
    ledger: &dyn Ledger,
    listed: &[OwnClaim],
    cache: &ClusterCache,
) -> LedgerResult<Vec<IpNet>> {
    // A pod whose claim has just gone back may still have its address. That is no arrival.
    if listed.is_empty() && !cache.has_returned || is_confined(listed) {
        return ledger.pod_cidrs();
    }
    Ok(Vec::new())
}

fn is_confined(listed: &[OwnClaim]) -> bool {
    listed.iter().any(|own| own.origin == Origin::Confined)
}

/// A node that is confined also gets a block around each of its pods, for the ledger to confirm.
pub fn assess(
    records: &mut Records,
    network: &ResolvedNetwork,
    listed: &[OwnClaim],
    pod_cidrs: &[IpNet],
) -> Result<FromPodCidr> {
    let mut found = FromPodCidr::default();
    let own_part = network
        .layout
        .leasable_of(&pod_cidrs.iter().copied().collect());
    if !own_part.is_empty() {
        let strangers = records.strangers(network)?.intersect(&own_part);
        let mut blocks = records.tx.blocks().iter();
        let has_old_leases = blocks.any(|block| {
            network.ownership(block) == Ownership::OtherSource
                && !block.held().intersect(&own_part).is_empty()
        });
        if is_confined(listed) || has_old_leases || !strangers.is_empty() {
            records.cover(network, &strangers)?;
            records.reconcile_lease_files(network)?;
            records.tx.warn(CONFINED);
            found.confined_to = pod_cidrs.to_vec();
        }
    }

    let has_switched =
        (records.last_look.iter()).any(|it| it.source == network.supply.header_name());
    let is_of_pod_cidr = |own: &&OwnClaim| !matches!(own.origin, Origin::Node | Origin::Inherited);
    for own in listed.iter().filter(is_of_pod_cidr) {
        let span = Span::from(own.claim.cidr);
        let is_old_bridge = |subnet: &&IpNet| {
            let mut pools = network.layout.pools().map(|pool| pool.cidr);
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
    /// What the node's new claims record.
    pub(super) fn origin(&self) -> Origin {
        if self.confined_to.is_empty() {
            Origin::Node
        } else {
            Origin::Confined
        }
    }

    /// Asks the ledger for a block, inside the podCIDR if the node is confined to that.
    pub(super) fn claim(
        &self,
        ledger: &dyn Ledger,
        wanted: &BlockRequest,
        by: &Applicant,
    ) -> LedgerResult<Outcome> {
        let mut pod_cidrs = self.confined_to.iter();
        let Some(pod_cidr) = pod_cidrs.find(|it| wanted.pool.has(**it)) else {
            return ledger.claim(wanted, by, self.origin());
        };
        let mut request = wanted.clone();
        let pool = &mut request.pool;
        pool.eligible = pool.eligible.intersect(&AddressSet::of(*pod_cidr));
        pool.block_size = pool.block_size.max(pod_cidr.prefix_len());
        // No other node competes for the podCIDR, however small it is.
        if pool.sizing == Sizing::Shrinking {
            pool.sizing = Sizing::WholeFirst;
        }
        if (wanted.containing).is_some_and(|it| !Span::from(*pod_cidr).contains(it)) {
            return Ok(Outcome::Denied(CONFINED.to_owned()));
        }
        Ok(match ledger.claim(&request, by, Origin::Confined)? {
            Outcome::Denied(_) | Outcome::Taken(..) if wanted.containing.is_none() => {
                Outcome::Denied(CONFINED.into())
            }
            outcome => outcome,
        })
    }
}
