//! What a refusal says of a pool that is all claimed. No I/O.

use std::collections::BTreeMap;

use super::claims::BlockClaim;
use crate::address::AddressSet;
use crate::cluster::largest_holders;

/// A clause with the cluster's figures, from the `claims` that overlap the `eligible` addresses.
pub fn describe<'c>(eligible: &AddressSet, claims: impl Iterator<Item = &'c BlockClaim>) -> String {
    let mut idle = BTreeMap::<&str, u128>::new();
    let (mut leased, mut unreported, mut sticky, mut orphaned) = (0, 0, 0, 0);
    for claim in claims.filter(|claim| eligible.overlaps(claim.spec.cidr)) {
        let size = eligible.intersect(&AddressSet::of(claim.spec.cidr)).size();
        if claim.is_sticky() {
            sticky += size;
            continue;
        }
        // An empty claim goes back, so one that has not been reported on has a lease at least.
        let used = claim.status.used.map_or(1, u128::from).min(size);
        match claim.status.used {
            _ if claim.mark().is_some() => orphaned += size,
            None if size > 1 => unreported += size,
            _ => leased += used,
        }
        *idle.entry(&claim.spec.node).or_default() += size - used;
    }
    let nodes = idle.len();
    let counts = [
        (leased, "last reported as leased"),
        (unreported, "in claims whose use is not reported yet"),
        (sticky, "kept for workloads"),
        (
            orphaned,
            "on nodes that are gone, which `block-ipam gc --nodes` frees",
        ),
    ];
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    let mut parts = Vec::from_iter(counts.map(|(count, what)| format!("{count} {what}")));
    let at_most = if unreported > 0 { ", at most" } else { "" };
    parts.extend(largest_holders(idle).map(|holders| format!("idle{at_most}: {holders}")));
    let plural = if nodes == 1 { "" } else { "s" };
    let figures = String::from_iter(parts.iter().map(|part| format!("; {part}")));
    format!("every block of it is claimed ({nodes} node{plural}{figures})")
}
