//! The way back to the ledger for emptied blocks, and for the addresses of ended leases.

use std::time::Duration;

use super::{ClusterSession, Network, Result};
use crate::allocate::{Ownership, ResolvedNetwork, spare_blocks};
use crate::store::Transaction;

impl Network<'_> {
    /// With a source that is on the host, removing a spare block's file returns it.
    pub fn remove_spares(&self, tx: &mut Transaction, resolved: &ResolvedNetwork) -> Result<()> {
        if resolved.policy().claims_in_cluster {
            return Ok(());
        }
        let spare = spare_blocks(resolved, tx.blocks(), tx.now());
        let ids = Vec::from_iter(spare.into_iter().map(|block| block.id));
        Ok(tx.remove_blocks(&ids)?)
    }

    /// Returns the spare blocks to whichever source, and ends the transaction. Failing to is only
    /// a warning, because the caller's own work is done.
    pub fn return_spares(&self, mut tx: Transaction, patience: Duration) {
        let Some(resolved) = self.resolve_offline(tx.now()) else {
            return;
        };
        let has_claim = |block| matches!(resolved.ownership(block), Ownership::ByClaim(_));
        let returned = if !resolved.policy().claims_in_cluster {
            self.remove_spares(&mut tx, &resolved)
        } else if !resolved.owed(tx.blocks()).is_empty() {
            drop(tx);
            ClusterSession::new(self, None).refresh_now(patience)
        } else if spare_blocks(&resolved, tx.blocks(), tx.now())
            .iter()
            .any(has_claim)
        {
            drop(tx);
            ClusterSession::new(self, None).return_spares(patience)
        } else {
            Ok(())
        };
        if let Err(error) = returned {
            let warning = format_args!("a spare block is left for `block-ipam gc`: {error}");
            self.state.log.warn(warning);
        }
    }
}
