//! The end of leases that were taken over from whereabouts.

use super::error::Result;
use crate::allocate::{Attachment, Lease, NetnsRef};
use crate::store::{Freed, Mode, Scope};
use crate::supply::{self, BRIEFLY, ClusterSession, Network, PATIENTLY};

/// Before a DEL that finds no record: `adopt` may have claimed the attachment's address for this
/// node since its last refresh. Most such DELs follow a failed ADD or repeat another, so if that
/// cannot be learnt at once, `gc` frees it.
pub fn take_up(network: &Network, by: &Attachment) {
    let state = &network.state;
    let tx = state.begin(Scope::Attachment(by), Mode::DryRun);
    if !tx.is_ok_and(|tx| tx.own().is_empty()) {
        return;
    }
    let is_first_call = state.store.has_state().is_ok_and(|has_state| !has_state);
    if let Err(error) = ClusterSession::new(network, None).refresh_now(BRIEFLY) {
        state.log.warn(format_args!(
            "any address that whereabouts gave {by} is left for `block-ipam gc`: {error}"
        ));
        // No ADD has come before it, so `gc` would not know of the network.
        if is_first_call {
            state.log.note_record();
        }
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
