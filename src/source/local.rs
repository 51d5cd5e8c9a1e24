//! DEL and gc for the two sources whose blocks are claimed by their files, on this host alone.

use crate::allocate::Attachment;
use crate::cluster::Result;
use crate::node::{self, Changes, LastView, Network};
use crate::store::{Mode, Scope, Transaction};

pub fn del(network: &Network, last_view: LastView, by: &Attachment) -> Result<()> {
    if let Some(ended) = node::del(&network.state, last_view, by)?
        && node::may_have_spares(&network.state, &ended.tx)
    {
        return_spares(network, last_view, ended.tx);
    }
    Ok(())
}

pub fn gc(network: &Network, last_view: LastView, mode: Mode) -> Result<Changes> {
    if !network.state.store.has_state()? {
        return Ok(Changes::default());
    }
    let mut changes = node::gc(network, last_view, mode)?;
    if mode == Mode::Write {
        return_spares(network, last_view, network.state.begin(Scope::Room, mode)?);
    }
    changes.note_returned(network, mode)?;
    Ok(changes)
}

pub fn return_spares(network: &Network, last_view: LastView, mut tx: Transaction) {
    if let Some(view) = last_view(tx.now()) {
        network.warn_if_failed(node::SPARE_LEFT, node::remove_spares(&mut tx, &view));
    }
}
