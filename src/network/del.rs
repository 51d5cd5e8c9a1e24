//! DEL, which needs nothing but to know where the state is.

use super::Network;
use super::cluster::BRIEFLY;
use super::error::Result;
use super::state::State;
use crate::allocate::{Attachment, Block};
use crate::config::{Config, Locator};
use crate::store::{HostLocalFolder, Log, Store};

/// `config`, if it is usable, lets an emptied block go back.
pub fn del(
    locator: &Locator,
    config: Option<&Config>,
    log: &Log,
    caller: &Attachment,
) -> Result<()> {
    if !has_state(locator)? {
        return Ok(());
    }
    let mut state = State::lock(locator, config, log, Some(caller))?;
    state.in_step = state.bears_stamp();
    for entry in state.own.clone() {
        state.release(&entry, "DEL")?;
    }
    if !state.in_step {
        state.remove_files(
            |_, holder| holder.is_some_and(|holder| holder.covers(caller)),
            "DEL",
        )?;
    }
    state.stamp();
    if let Some(block) = state.blocks.iter().find(|block| block.damaged) {
        log.warn(format_args!(
            "block {} is damaged; a lease that was lost in it is freed once its netns is gone",
            block.id.cidr
        ));
    }
    let config = config.filter(|_| state.blocks.iter().any(Block::is_empty));
    if let Some(Ok(network)) = config.map(|config| Network::open(config, log)) {
        network.tidy(state, BRIEFLY);
    }
    Ok(())
}

pub(super) fn has_state(locator: &Locator) -> Result<bool> {
    Ok(Store::at(locator.folder()).exists()?
        || HostLocalFolder::unlocked(locator).has_state(locator, None)?)
}
