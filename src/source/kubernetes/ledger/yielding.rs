//! An owner's requests to the ledger when it gives up part of a claim.

use ipnet::IpNet;

use super::claims::{self, BlockClaim, Freshness, region};
use super::client::{BlockClaims, granted};
use super::summary::ClaimSummary;
use crate::address::AddressSet;
use crate::allocate::{Claim, Origin, halves};
use crate::kube::Result;

impl BlockClaims<'_> {
    /// Every claim of the address space, as the API server has them cached.
    pub fn all_claims(&self) -> Result<Vec<ClaimSummary>> {
        let claims = self.select(&[], Freshness::Any)?.items;
        Ok(claims.into_iter().map(ClaimSummary::from).collect())
    }

    /// Claims both halves of `whole`, which stays claimed. `None` if that cannot be done now; a
    /// half that is left behind goes back at the next refresh.
    ///
    /// Any other claim that overlaps the halves was made while the whole was there, so it sees the
    /// whole or a half, and withdraws.
    ///
    /// A half with nothing `held` says so from the start. Those who wait would take a single address
    /// for leased, and give up just before it goes back.
    pub fn claim_halves(&self, whole: &Claim, held: &AddressSet) -> Result<Option<Vec<Claim>>> {
        let mut written = Vec::new();
        for half in halves(whole.cidr) {
            let used = (!held.overlaps(half)).then_some(0);
            let Some(claim) = self.create_or_renew(half, used)? else {
                for other_half in &written {
                    claims::delete(self.api, other_half)?;
                }
                return Ok(None);
            };
            written.push(claim);
        }
        let Some(last) = written.last() else {
            return Ok(None);
        };
        let since = Freshness::Since(&last.metadata.resource_version);
        let now = self.in_region(region(whole.cidr.network()), since)?.items;
        let stands = |claim: &BlockClaim| {
            now.iter()
                .any(|listed| listed.reference() == claim.reference())
        };
        let has_whole = now
            .iter()
            .any(|listed| listed.metadata.uid == whole.reference.uid);
        if !has_whole || !written.iter().all(stands) {
            return Ok(None);
        }
        Ok(Some(written.iter().map(granted).collect()))
    }

    fn create_or_renew(&self, block: IpNet, used: Option<u32>) -> Result<Option<BlockClaim>> {
        let mut claim = self.draft(block, Origin::Node)?;
        claim.status.used = used;
        if let Some(created) = self.submit(claim)? {
            return Ok(Some(created));
        }
        rare_path!("a half is left from an earlier halving");
        match self.get(block, Freshness::Latest)? {
            Some(mut left) if self.is_ours(&left) => {
                left.status.used = used;
                self.renew(left)
            }
            _ => Ok(None),
        }
    }

    /// Writes `status.used`, and gives the claim at its new version. `None` if it has changed or gone.
    pub fn publish_use(&self, own: &Claim, used: u32) -> Result<Option<Claim>> {
        let claim = self.get(own.cidr, Freshness::Any)?;
        let Some(mut claim) = claim.filter(|claim| claim.metadata.uid == own.reference.uid) else {
            return Ok(None);
        };
        claim.status.used = Some(used);
        Ok(claims::update(self.api, &claim)?.as_ref().map(granted))
    }
}
