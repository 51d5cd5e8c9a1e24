//! The end of leases that were taken over from whereabouts.

use super::error::Result;
use crate::allocate::{Attachment, Lease, NetnsRef};
use crate::store::{Freed, Mode, Scope};
use crate::supply::{self, ClusterSession, Network, PATIENTLY};

/// Before a DEL that finds no record: `adopt` may have claimed the attachment's address for this
/// node since its last refresh. If that cannot be learnt now, `gc` frees it.
pub fn take_up(network: &Network, by: &Attachment) {
    let tx = network.state.begin(Scope::Attachment(by), Mode::DryRun);
    if tx.is_ok_and(|tx| tx.own().is_empty())
        && let Err(error) = ClusterSession::new(network, None).refresh_now(PATIENTLY)
    {
        let warning = format_args!(
            "any address that whereabouts gave {by} is left for `block-ipam gc`: {error}"
        );
        network.state.log.warn(warning);
    }
}

/// Frees the leases that have no netns to be judged by, and whose pods the API no longer has.
pub fn free_podless(network: &Network) -> Result<Vec<Freed>> {
    let is_unjudged = |lease: &Lease| {
        lease.netns == NetnsRef::default() && !lease.pod.uid.is_empty() && !lease.is_persistent()
    };
    // The leases come first: the pod of a later one might not be in the list.
    let mut tx = network.state.begin(Scope::Everything, Mode::DryRun)?;
    let mut leases = tx.leases()?;
    leases.retain(|(_, lease)| is_unjudged(lease) && !tx.may_be_elsewhere(lease));
    let ledger = network.ledger();
    let ledger = ledger.as_deref().and_then(|it| it.as_kubernetes());
    let Some(ledger) = ledger.filter(|_| !leases.is_empty()) else {
        return Ok(Vec::new());
    };
    network.allow(PATIENTLY);
    let pods = ledger.own_pods().map_err(supply::Error::from)?;
    leases.retain(|(_, lease)| !pods.contains(&lease.pod.uid));

    let mut tx = network.state.begin(Scope::Everything, Mode::Write)?;
    for (entry, lease) in tx.leases()? {
        if leases.iter().any(|(_, podless)| *podless == lease) {
            tx.reclaim(&entry, "its pod is gone")?;
        }
    }
    let freed = tx.freed().to_vec();
    network.return_spares(tx, PATIENTLY);
    Ok(freed)
}
