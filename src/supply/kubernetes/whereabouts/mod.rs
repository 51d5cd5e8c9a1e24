//! Taking over from whereabouts, with pods running.
//!
//! whereabouts takes the lowest address that its own records lack, so the two cannot share a range.
//! No node claims in one until `adopt` has claimed each address of those records for its pod's node.

mod heir;
mod notes;
mod policy;
mod records;
mod take_over;

use ipnet::IpNet;

pub use take_over::{TakeOver, TakenOver, take_over};

use super::claims::{Freshness, INSTALL, forbidden_unless};
use super::{Kubernetes, Result};
use crate::address::AddressSet;
use crate::allocate::OwnClaim;
use crate::config::{Layout, Pool, Whereabouts};
use crate::kube::{ApiError, PodObject};
use notes::{Note, Noted};
use records::IpPool;

/// One configuration of whereabouts', as its records know it.
pub struct Definition {
    /// With which the names of its records start.
    prefix: String,
    is_sliced: bool,
    address_space: String,
    cidrs: Vec<IpNet>,
    /// The part of them that it gives out.
    addresses: AddressSet,
}

impl Definition {
    fn new(config: &Whereabouts, address_space: &str, layout: &Layout) -> Definition {
        let ranges: AddressSet = layout.pools().map(|pool| pool.range).collect();
        Definition {
            prefix: match &*config.network_name {
                "" => String::new(),
                name => format!("{name}-"),
            },
            is_sliced: config.is_sliced,
            address_space: address_space.to_owned(),
            cidrs: layout.pools().map(|pool| pool.cidr).collect(),
            addresses: ranges.union(&layout.on_request()),
        }
    }

    fn subnets(&self) -> AddressSet {
        self.cidrs.iter().copied().collect()
    }

    /// The addresses of the allocations that `adopt` has not dealt with.
    fn unadopted(&self, pools: &[IpPool]) -> AddressSet {
        let entries = pools.iter().flat_map(|pool| pool.entries(self));
        let unadopted = entries.filter(|entry| entry.noted == Noted::No);
        unadopted.filter_map(|entry| entry.address).collect()
    }
}

impl Kubernetes<'_> {
    fn definition(&self) -> Option<Definition> {
        Some(Definition::new(
            self.whereabouts?,
            self.address_space,
            &self.written,
        ))
    }

    fn whereabouts_pools(&self, of: &Definition) -> Result<Option<Vec<IpPool>>> {
        (of.pools(self.api)).map_err(|error| forbidden_unless(error, INSTALL))
    }

    /// Fails while whereabouts has allocations in `pool` that no claim may protect.
    pub(super) fn wait_for_take_over(&self, pool: &Pool) -> Result<()> {
        let Some(definition) = self.definition() else {
            return Ok(());
        };
        let Some(pools) = self.whereabouts_pools(&definition)? else {
            return Ok(());
        };
        let ours = AddressSet::of(pool.range).union(&pool.on_request);
        let mut unadopted = definition.unadopted(&pools).intersect(&ours);
        let by_address =
            |it: &IpPool| Note::on(&it.metadata, self.address_space).has_only_addresses();
        if unadopted.is_empty() && !pools.iter().any(by_address) {
            unadopted = self.reserved_in_unused_range(&definition, &ours)?;
        }
        match unadopted.size() {
            0 => Ok(()),
            count => Err(ApiError::NotReady(format!(
                "whereabouts has given out {count} of the addresses in {}, and may give out more; \
                 once every node has switched, run `block-ipam adopt`",
                pool.cidr
            ))),
        }
    }

    /// The reservations in `range`, unless it is in use already. Then they are taken to be what an
    /// `adopt` that read none has left behind, since they must not stop a network that works.
    fn reserved_in_unused_range(&self, of: &Definition, range: &AddressSet) -> Result<AddressSet> {
        let reservations = match of.reservations(self.api) {
            Err(error) if error.is(403) => Vec::new(),
            reservations => reservations?,
        };
        let reserved = AddressSet::from_iter(reservations.iter().map(|(address, _)| *address));
        let reserved = reserved.intersect(range);
        if reserved.is_empty() {
            return Ok(reserved);
        }
        let claims = self.select(&[], Freshness::Any)?.items;
        if claims.iter().any(|claim| range.overlaps(claim.spec.cidr)) {
            return Ok(AddressSet::default());
        }
        Ok(reserved)
    }

    /// The UIDs of those claims in which whereabouts has allocated, as it does if it serves a
    /// network again while a node still has a claim there.
    pub(super) fn contested_by_whereabouts(&self, listed: &[OwnClaim]) -> Result<Vec<String>> {
        let Some(definition) = self.definition().filter(|_| !listed.is_empty()) else {
            return Ok(Vec::new());
        };
        let pools = self.whereabouts_pools(&definition)?.unwrap_or_default();
        let unadopted = definition.unadopted(&pools);
        let contested = listed
            .iter()
            .filter(|own| unadopted.overlaps(own.claim.cidr));
        Ok(contested
            .map(|own| own.claim.reference.uid.clone())
            .collect())
    }

    /// The UIDs of this node's pods that have not finished.
    pub fn own_pods(&self) -> Result<Vec<String>> {
        let mut uids = Vec::new();
        PodObject::for_each(self.api, Some(self.node), |pod| {
            uids.extend((!pod.has_finished()).then_some(pod.metadata.uid));
        })?;
        Ok(uids)
    }
}
