//! An ADD's dealings with the cluster about its workload's addresses.

use super::{Claimed, ClusterSession, PATIENTLY};
use crate::address::Address;
use crate::allocate::{Pod, Workload};
use crate::supply::kubernetes::{Hold, StickyRequest, workload_of};
use crate::supply::{Outcome, Result};

impl ClusterSession<'_> {
    /// Takes no lock, so that pods which turn out to be ordinary wait for nobody.
    pub fn workload_of(&self, pod: &Pod, ifname: &str) -> Result<Option<Workload>> {
        let Some(api) = self.network.api() else {
            return Ok(None);
        };
        api.allow(PATIENTLY);
        Ok(workload_of(api, pod, ifname)?)
    }

    /// Makes this node a holder of the workload's address, for this call alone to lease. Else it
    /// gives the address, and the node that has yet to let go of it.
    pub fn hold(
        &mut self,
        request: &StickyRequest,
    ) -> Result<std::result::Result<Claimed, (Address, String)>> {
        if self.prepare_claim(&request.new)?.is_none() {
            return Ok(Ok(Claimed::ChooseAgain));
        }
        let outcome = match self.kubernetes().map(|it| it.hold(request)).transpose()? {
            Some(Hold::Answered(outcome)) => outcome,
            Some(Hold::Wait(address, node)) => {
                self.amend_cache(|cache, _| cache.claiming = false)?;
                return Ok(Err((address, node)));
            }
            None => Outcome::Denied("only the kubernetes ledger has sticky addresses".into()),
        };
        // A new sticky address must be unclaimed, even by this node.
        let range = (request.new.containing).map_or(request.new.pool.range, Into::into);
        if !matches!(outcome, Outcome::Allocated(..)) && self.yield_piece(range)?.is_some() {
            self.amend_cache(|cache, _| cache.claiming = false)?;
            return Ok(Ok(Claimed::ChooseAgain));
        }
        self.accept(&request.new, outcome).map(Ok)
    }
}
