//! Returns spare blocks to a ledger in the cluster.

use std::time::Duration;

use super::ClusterSession;
use crate::allocate::{BlockId, ClaimRef, ClaimState};
use crate::network::Result;
use crate::supply::Claim;
use crate::supply::{Ledger, OwnClaim};

impl ClusterSession<'_> {
    /// Returns the spare blocks, if that can be done within `patience`.
    pub fn return_spares(&mut self, patience: Duration) -> Result<()> {
        self.take_turn(patience)?;
        self.network
            .ledger()
            .map_or(Ok(()), |ledger| self.give_back(&*ledger, None))
    }

    /// `holdings`, if we have just read them, say which claims still exist.
    pub(super) fn give_back(
        &self,
        ledger: &dyn Ledger,
        holdings: Option<&[OwnClaim]>,
    ) -> Result<()> {
        for (id, claim) in self.retire_spares(holdings)? {
            match ledger.give_back(id.cidr, &claim) {
                // The claim has changed; the next refresh learns how, and tries again.
                Err(error) if error.is(409) => {}
                result => {
                    result?;
                    self.network.lock(None)?.remove_block(&id)?;
                }
            }
        }
        Ok(())
    }

    /// Takes the spare blocks out of use, durably, before their claims are given up.
    fn retire_spares(&self, holdings: Option<&[OwnClaim]>) -> Result<Vec<(BlockId, ClaimRef)>> {
        let network = self.network;
        let mut state = network.lock(None)?;
        let Some(mut kept) = network.kept() else {
            return Ok(Vec::new());
        };
        let site = network.site_from(Some(kept.clone()))?;
        let mut retired = Vec::new();
        for block in network.spare(&state, &site) {
            let listed = holdings.into_iter().flatten().map(|holding| &holding.claim);
            let known = site
                .claim_of(&block)
                .into_iter()
                .chain(listed)
                .find(|it| it.cidr == block.id.cidr);
            match (known, holdings) {
                (Some(Claim { reference, .. }), _) => {
                    let header = site.header(ClaimState::Returning(reference.clone()));
                    retired.push((
                        state.set_header(&block.id, &network.node, header)?,
                        reference.clone(),
                    ));
                }
                (None, Some(_)) => state.remove_block(&block.id)?,
                (None, None) => {}
            }
        }
        if !retired.is_empty() {
            kept.claims
                .retain(|claim| retired.iter().all(|(id, _)| id.cidr != claim.cidr));
            kept.write(&network.kept_path())?;
        }
        Ok(retired)
    }
}
