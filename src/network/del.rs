//! DEL, which needs nothing but to know where the state is.

use super::error::Result;
use super::inherited;
use crate::address::{Address, Family};
use crate::allocate::{Attachment, Block, BlockId};
use crate::config::{Config, Layout, Locator};
use crate::evidence::Caller;
use crate::recovery::State;
use crate::store::{Entry, Log, Mode, Scope, Transaction};
use crate::supply::{BRIEFLY, ClusterSession, Network, PATIENTLY};

/// `config`, if it is usable, lets addresses and emptied blocks go back to the ledger.
pub fn del(locator: &Locator, config: Option<&Config>, log: &Log, by: &Attachment) -> Result<()> {
    let state = State::new(locator, config, log, Caller::Runtime);
    let open = || Network::open(config?, log, Caller::Runtime).ok();
    let beside_calico = config.is_some_and(|config| config.stands_in_for_calico_ipam);
    let shared = beside_calico.then(open).flatten();
    let after_whereabouts =
        config.is_some_and(|it| it.whereabouts().is_some() && it.needs_leases());
    if after_whereabouts && let Some(network) = open() {
        inherited::take_up(&network, by);
    }
    if !state.store.has_state()? {
        if let Some(network) = shared {
            free_in_ledger(&network, by);
        }
        return Ok(());
    }
    let mut tx =
        Transaction::begin_past_errors(&state.store, log, Scope::Attachment(by), Mode::Write)?;
    let own = tx.own().to_vec();
    for entry in &own {
        tx.release(entry, "DEL")?;
    }
    if tx.has_unchecked_lease_files() {
        tx.free_lease_files(|_, holder| holder.is_some_and(|it| it.covers(by)), "DEL")?;
    }
    tx.stamp_lease_files();

    if let Some(block) = tx.blocks().iter().find(|block| block.damaged) {
        let cidr = block.id.cidr;
        let resolve = |network: Network| Some(network.resolve_offline(tx.now())?.layout);
        let layout = open().and_then(resolve).unwrap_or_default();
        let found = Vec::from_iter(own.iter().map(|entry| entry.address));
        tx.check_all_read(|id| may_hold_another(id, &found, &layout))?;
        log.warn(format_args!(
            "block {cidr} is damaged; a lease that was lost in it is freed once its netns is gone"
        ));
    }

    if let Some(network) = shared.filter(|network| !are_all_marked(network, &own)) {
        drop(tx);
        if free_in_ledger(&network, by) {
            network.return_spares(state.begin(Scope::Room, Mode::Write)?, BRIEFLY);
        }
        return Ok(());
    }
    // Until the first ADD of a boot, an empty block's records tell which leases the reboot ended.
    let has_healed = || state.store.last_look().ok().flatten();
    if tx.blocks().iter().any(Block::is_empty)
        && has_healed().is_some_and(|look| look.boot == tx.now().boot)
        && let Some(network) = open()
    {
        network.return_spares(tx, BRIEFLY);
    }
    Ok(())
}

/// Whether the attachment is known to have had only marked addresses, which stay the node's.
fn are_all_marked(network: &Network, own: &[Entry]) -> bool {
    let marked = network.cache().map(|it| it.leasable()).unwrap_or_default();
    !own.is_empty() && own.iter().all(|entry| marked.contains(entry.address))
}

/// A failure must not keep the pod from ending: `gc` frees our allocations, and Calico's controller
/// those of calico-ipam.
fn free_in_ledger(network: &Network, by: &Attachment) -> bool {
    let result = ClusterSession::new(network, None).free(by, PATIENTLY);
    if let Err(error) = &result {
        let warning =
            format_args!("any address of {by} in Calico's records is left there: {error}");
        network.state.log.warn(warning);
    }
    result.is_ok()
}

/// Whether a block that cannot be read may have a lease of the attachment whose records were
/// `found` elsewhere. An attachment has one address from each family or range set.
fn may_hold_another(id: &BlockId, found: &[Address], layout: &Layout) -> bool {
    let is_served = |set: &usize| found.iter().any(|it| layout.set_of(*it) == Some(*set));
    let in_block = |set: &usize| layout.sets[*set].iter().any(|it| it.has(id.cidr));
    let has_family = found.iter().any(|it| it.family() == Family::of(id.cidr));
    !has_family
        || (0..layout.sets.len())
            .filter(in_block)
            .any(|set| !is_served(&set))
}
