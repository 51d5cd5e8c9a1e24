//! Asks the ledger for addresses, and puts its answer to use.

use super::{ClusterSession, PATIENTLY};
use crate::address::AddressSet;
use crate::allocate::{BlockRequest, Claim, ClaimState};
use crate::host;
use crate::recovery::Opening;
use crate::store::{Mode, Scope};
use crate::supply::{Applicant, ClusterCache, Outcome, Result};

pub enum Claimed {
    Granted,
    Denied(String),
    /// The state may have changed while the call waited for the cluster lock or refreshed.
    ChooseAgain,
}

impl ClusterSession<'_> {
    /// Asks the ledger for a block or an address, and gives the block a file.
    pub fn claim(&mut self, request: &BlockRequest, by: &Applicant) -> Result<Claimed> {
        let (Some(cache), Some(ledger)) = (self.prepare_claim(request)?, self.ledger()) else {
            return Ok(Claimed::ChooseAgain);
        };
        let outcome = cache.from_pod_cidr.claim(ledger, request, by)?;
        self.accept(request, outcome)
    }

    /// The cache, once the call has the cluster lock and `request` is known to be current. `None`
    /// if the call has to choose again first.
    pub(super) fn prepare_claim(&mut self, request: &BlockRequest) -> Result<Option<ClusterCache>> {
        let had_lock = self.holds_lock();
        self.lock(PATIENTLY)?;
        if !had_lock {
            return Ok(None);
        }
        let (cache, now) = (self.network.cache(), host::now()?);
        let is_current = |cache: &ClusterCache| cache.is_fresh(now) && !cache.claiming;
        if !self.has_refreshed() && !cache.as_ref().is_some_and(is_current) {
            self.refresh()?;
            return Ok(None);
        }
        self.mark_refreshed();
        if !self.begin_claim(request)? {
            return Ok(None);
        }
        Ok(cache)
    }

    pub(super) fn accept(&mut self, request: &BlockRequest, outcome: Outcome) -> Result<Claimed> {
        let claim = match outcome {
            Outcome::Granted(claim) => claim,
            Outcome::Allocated(claim, address) => {
                self.allocated = self.allocated.union(&AddressSet::of(address));
                claim
            }
            Outcome::Denied(why) => {
                self.note_denial(request, &why, false)?;
                return Ok(Claimed::Denied(why));
            }
            Outcome::Taken(why, shortage) => {
                self.shortages.push(shortage);
                self.note_denial(request, &why, shortage.may_be_idle)?;
                return Ok(Claimed::Denied(why));
            }
        };
        self.install(&claim)?;
        self.withdraw_requests(claim.cidr)?;
        Ok(Claimed::Granted)
    }

    /// Notes that a claim is under way. A requested address of a shared block is about to lose its
    /// mark, so no other call may lease it from here on. False if one just has.
    fn begin_claim(&self, request: &BlockRequest) -> Result<bool> {
        let network = self.network;
        let tx = network.state.begin(Scope::Room, Mode::Write)?;
        let Some(mut cache) = network.cache() else {
            return Ok(false);
        };
        cache.claiming = true;
        if let Some(address) = request.containing
            && network.source.policy().shares_blocks
        {
            if tx
                .block_of(address)
                .is_some_and(|it| !it.is_vacant(address))
            {
                return Ok(false);
            }
            for claim in &mut cache.claims {
                claim.leasable = claim.leasable.minus(&AddressSet::of(address));
            }
        }
        network.save_cache(&tx, &cache)?;
        Ok(true)
    }

    fn note_denial(&mut self, request: &BlockRequest, why: &str, may_be_idle: bool) -> Result<()> {
        if self.network.source.policy().shares_blocks {
            let pools = request.choices.iter();
            (self.denied).extend(pools.map(|pool| (pool.cidr, why.to_owned())));
            return self.amend_cache(|cache, _| cache.claiming = false);
        }
        if request.containing.is_some() {
            return Ok(());
        }
        let pool = request.pool.cidr;
        // An owner may yield at any moment, and one request shows all of so small a pool.
        if may_be_idle && pool.prefix_len() >= request.pool.family().largest_block() {
            self.denied.push((pool, why.to_owned()));
            return Ok(());
        }
        self.amend_cache(|cache, now| {
            cache.full.retain(|(other, ..)| *other != pool);
            cache.full.push((pool, now, why.to_owned()));
        })
    }

    /// Puts a claim to use.
    pub(super) fn install(&self, claim: &Claim) -> Result<()> {
        let (network, cidr) = (self.network, claim.cidr);
        network.state.transact(Scope::Room, Mode::Write, |records| {
            let Some(mut cache) = network.cache() else {
                // The state has just been wiped. The next refresh adopts the claim.
                return Ok(());
            };
            cache.claims.retain(|other| other.cidr != cidr);
            cache.claims.push(claim.clone());
            cache.claiming = false;
            let resolved = network.resolve(Some(&cache), records.tx.now())?;
            let claimed = ClaimState::Claimed(claim.reference.clone());
            match records.tx.ids(|block| block.id.cidr == cidr).first() {
                Some(id) => {
                    let header = resolved.header(claimed);
                    records.tx.set_header(id, &network.node, header)?;
                }
                None => records.open_blocks(&resolved, &[cidr], &claimed, Opening::New)?,
            }
            network.save_cache(&records.tx, &cache)
        })
    }
}
