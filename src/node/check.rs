//! CHECK.

use super::error::{Error, Result};
use super::network::{LastView, Network};
use crate::address::Address;
use crate::allocate::Attachment;
use crate::store::{Mode, Scope};

/// `previous` are the addresses of `prevResult`, which other plugins may have added to.
pub fn check(
    network: &Network,
    last_view: LastView,
    caller: &Attachment,
    previous: Option<&[Address]>,
) -> Result<()> {
    let mismatch = |problem: String| Err(Error::Mismatch(problem));
    let scope = Scope::Attachment(caller);
    network.state.transact(scope, Mode::Write, |records| {
        let view = last_view(records.tx.now());
        // The lease may be one that host-local gave.
        if let Some(view) = view.as_ref().filter(|_| records.tx.has_lease_files()) {
            records.heal(view)?;
        }
        let held = Vec::from_iter(records.tx.held().map(|(address, _)| address));
        if held.is_empty() {
            let name = network.name();
            return mismatch(format!("{caller} holds no lease in network {name}"));
        }
        let Some(previous) = previous else {
            return Ok(());
        };
        if let Some(address) = held.iter().find(|address| !previous.contains(address)) {
            return mismatch(format!("{caller} holds {address}, which prevResult lacks"));
        }
        let is_ours = |address: Address| {
            records.tx.block_of(address).is_some()
                || view
                    .iter()
                    .any(|view| view.layout.pool_of(address).is_some())
        };
        match previous
            .iter()
            .find(|address| is_ours(**address) && !held.contains(address))
        {
            Some(address) => mismatch(format!(
                "prevResult has {address}, which {caller} does not hold"
            )),
            None => Ok(()),
        }
    })
}
