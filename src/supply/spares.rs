//! The way back to the ledger for emptied blocks, and for the addresses of ended leases.

use std::time::Duration;

use super::{ClusterSession, Network, PATIENTLY, Result};
use crate::allocate::{Ownership, ResolvedNetwork, covered_by, spare_blocks};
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
        let claimed_spares = || {
            let mut spare = spare_blocks(&resolved, tx.blocks(), tx.now());
            spare.retain(|block| matches!(resolved.ownership(block), Ownership::ByClaim(_)));
            Some(covered_by(&spare)).filter(|it| !it.is_empty())
        };
        let returned = if !resolved.policy().claims_in_cluster {
            self.remove_spares(&mut tx, &resolved)
        } else if resolved.policy().shares_blocks && !resolved.owed(tx.blocks()).is_empty() {
            drop(tx);
            ClusterSession::new(self, None).refresh_now(patience)
        } else if let Some(spare) = claimed_spares() {
            let sticky = resolved.owed(tx.blocks());
            drop(tx);
            // A pod on another node may be waiting for this very address.
            let awaited = (resolved.layout.on_request()).union(&sticky);
            let is_awaited = !spare.intersect(&awaited).is_empty();
            let patience = if is_awaited { PATIENTLY } else { patience };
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
