//! DEL, which needs nothing but to know where the state is.

use super::error::Result;
use super::network::LastView;
use crate::address::{Address, Family};
use crate::allocate::{Attachment, Block, BlockId};
use crate::config::Layout;
use crate::recovery::State;
use crate::store::{Mode, Scope, Transaction};

/// A DEL that is done on this host, and still has the network's lock.
pub struct Ended<'a> {
    pub tx: Transaction<'a>,
    /// Those that the attachment has a record of.
    pub addresses: Vec<Address>,
}

/// Ends the attachment's leases. `None` if the network has no state here.
pub fn del<'a>(
    state: &'a State,
    last_view: LastView,
    by: &'a Attachment,
) -> Result<Option<Ended<'a>>> {
    if !state.store.has_state()? {
        return Ok(None);
    }
    let scope = Scope::Attachment(by);
    let mut tx = Transaction::begin_past_errors(&state.store, state.log, scope, Mode::Write)?;
    let own = tx.own().to_vec();
    for entry in &own {
        tx.release(entry, "DEL")?;
    }
    if tx.has_unchecked_lease_files() {
        tx.free_lease_files(
            |_, holder| holder.is_some_and(|holder| holder.covers(by)),
            "DEL",
        )?;
    }
    tx.stamp_lease_files();

    let addresses = Vec::from_iter(own.iter().map(|entry| entry.address));
    if let Some(block) = tx.blocks().iter().find(|block| block.damaged) {
        let cidr = block.id.cidr;
        let layout = last_view(tx.now()).unwrap_or_default().layout;
        tx.check_all_read(|id| may_hold_another(id, &addresses, &layout))?;
        state.log.warn(format_args!(
            "block {cidr} is damaged; a lease that was lost in it is freed once its netns is gone"
        ));
    }
    Ok(Some(Ended { tx, addresses }))
}

/// Whether a DEL should look for blocks to return. Until the first ADD of a boot it must not: an
/// empty block's records tell which leases the reboot ended.
pub fn may_have_spares(state: &State, tx: &Transaction) -> bool {
    let last_look = || state.store.last_look().ok().flatten();
    tx.blocks().iter().any(Block::is_empty)
        && last_look().is_some_and(|look| look.boot == tx.now().boot)
}

/// Whether a block that cannot be read may have a lease of the attachment whose records were
/// `found` elsewhere. An attachment has one address from each family or range set.
fn may_hold_another(id: &BlockId, found: &[Address], layout: &Layout) -> bool {
    let is_served = |set: &usize| {
        found
            .iter()
            .any(|address| layout.set_of(*address) == Some(*set))
    };
    let in_block = |set: &usize| layout.sets[*set].iter().any(|pool| pool.has(id.cidr));
    let has_family = found
        .iter()
        .any(|address| address.family() == Family::of(id.cidr));
    !has_family
        || (0..layout.sets.len())
            .filter(in_block)
            .any(|set| !is_served(&set))
}
