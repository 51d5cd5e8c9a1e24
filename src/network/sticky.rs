//! The part of an ADD that gives a workload's pod the workload's addresses.

use super::lease::Request;
use crate::address::{AddressSet, Span};
use crate::allocate::{Attempt, Demand, Refusal, ResolvedNetwork, Workload};
use crate::config::{Openness, Pool};
use crate::supply::kubernetes::StickyRequest;

/// What an ADD knows of whose pod it serves.
pub enum Owner {
    /// It is named like a workload's, and the API has not been asked yet.
    Unknown,
    Nobody,
    Workload(Workload),
}

/// Makes each demand one for the address that the ledger has granted to this call. Returns the
/// request for the first demand that has none yet. The ranges `denied` had no address to bind.
pub fn bind_demands<'a>(
    demands: &mut [Demand<'a>],
    network: &'a ResolvedNetwork,
    attempt: &Attempt,
    workload: &Workload,
    request: &Request,
    denied: &[Span],
) -> Result<Option<StickyRequest>, Refusal> {
    for demand in demands {
        // A disabled pool gives no new address, but takes none away.
        let is_disabled = |pool: &&Pool| {
            pool.options.openness == Openness::Disabled && pool.admits(request.namespace())
        };
        let disabled = network.layout.sets[demand.set].iter().filter(is_disabled);
        let pools = Vec::from_iter(demand.pools.iter().copied().chain(disabled));
        let acceptable = match demand.requested {
            Some(address) => AddressSet::of(address),
            None => pools.iter().flat_map(|it| it.eligible.spans()).collect(),
        };
        if let Some(address) = acceptable.intersect(&network.cluster.allocated).first() {
            demand.pools = pools.into_iter().filter(|it| it.has(address)).collect();
            demand.requested = Some(address);
            continue;
        }
        let pool = demand.pools.iter().find(|it| !denied.contains(&it.range));
        let pool = pool.ok_or_else(|| attempt.full(demand))?;
        return Ok(Some(StickyRequest {
            workload: workload.clone(),
            pod: request.pod.name.clone(),
            acceptable,
            new: attempt.request(pool, &[pool], demand.requested),
        }));
    }
    Ok(None)
}
