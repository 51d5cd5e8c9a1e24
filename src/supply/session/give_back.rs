//! Returns spare blocks to a ledger in the cluster.

use std::time::Duration;

use super::ClusterSession;
use crate::allocate::{
    Block, BlockId, Claim, ClaimState, Moment, OwnClaim, Ownership, ResolvedNetwork, spare_blocks,
};
use crate::store::{Mode, Scope};
use crate::supply::{Ledger, LedgerError, Result};

impl ClusterSession<'_> {
    /// Returns the spare blocks, if that can be done within `patience`.
    pub fn return_spares(&mut self, patience: Duration) -> Result<()> {
        self.lock(patience)?;
        match self.ledger() {
            Some(ledger) => self.give_back_spares(ledger, None),
            None => Ok(()),
        }
    }

    /// `listed` are the node's claims, if they have just been read.
    pub(super) fn give_back_spares(
        &self,
        ledger: &dyn Ledger,
        listed: Option<&[OwnClaim]>,
    ) -> Result<()> {
        self.give_back(ledger, listed, spare_blocks)
    }

    /// Returns the empty blocks that `choose` gives under the network's lock.
    pub(super) fn give_back(
        &self,
        ledger: &dyn Ledger,
        listed: Option<&[OwnClaim]>,
        choose: impl Fn(&ResolvedNetwork, &[Block], Moment) -> Vec<Block>,
    ) -> Result<()> {
        for (id, claim) in self.retire(listed, choose)? {
            match ledger.give_back(&claim) {
                Ok(()) => {
                    let mut tx = self.network.state.begin(Scope::Room, Mode::Write)?;
                    tx.remove_blocks(&[id])?;
                }
                // The claim has changed. The next refresh learns how, and tries again.
                Err(LedgerError::Conflict(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Takes blocks out of use, durably, before their claims are given up.
    fn retire(
        &self,
        listed: Option<&[OwnClaim]>,
        choose: impl Fn(&ResolvedNetwork, &[Block], Moment) -> Vec<Block>,
    ) -> Result<Vec<(BlockId, Claim)>> {
        let network = self.network;
        let mut tx = network.state.begin(Scope::Room, Mode::Write)?;
        let Some(mut cache) = network.cache() else {
            return Ok(Vec::new());
        };
        let resolved = network.resolve(Some(&cache), tx.now())?;
        let mut retired = Vec::new();
        for block in choose(&resolved, tx.blocks(), tx.now()) {
            let mut claims = listed.into_iter().flatten().map(|own| &own.claim);
            let claim = match resolved.ownership(&block) {
                Ownership::ByClaim(claim) => Some(claim),
                _ => claims.find(|claim| claim.cidr == block.id.cidr),
            };
            if let Some(claim) = claim {
                let header = resolved.header(ClaimState::Returning(claim.reference.clone()));
                let id = tx.set_header(&block.id, &network.node, header)?;
                retired.push((id, claim.clone()));
            } else if listed.is_some() {
                // The ledger has no claim for it, so there is nothing to give up.
                tx.remove_blocks(&[block.id])?;
            }
        }
        if !retired.is_empty() {
            (cache.claims).retain(|claim| retired.iter().all(|(id, _)| id.cidr != claim.cidr));
            cache.has_returned |= !resolved.cluster.is_confined;
            network.save_cache(&tx, &cache)?;
        }
        Ok(retired)
    }
}
