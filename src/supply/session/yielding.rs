//! Gives up idle addresses that other nodes have asked for.
//!
//! A claim is halved until one half is empty, and that goes back like any empty block. The halves
//! are claimed before the whole is given up, so a lease is never without a claim. If a halving is
//! cut short, the next refresh keeps the whole for as long as its file is there, and else the halves.

use std::time::Duration;

use ipnet::IpNet;

use super::ClusterSession;
use crate::address::{AddressSet, Span};
use crate::allocate::{Block, BlockId, Claim, ClaimState, Yield, next_yield, unmet};
use crate::host;
use crate::store::{Mode, Scope};
use crate::supply::kubernetes::{AddressRequest, BlockClaim, Kubernetes};
use crate::supply::{Ledger, LedgerError, Result};

impl ClusterSession<'_> {
    /// Reads the cluster's requests and answers them. Returns the blocks that were given up.
    pub fn answer_requests(&mut self, patience: Duration) -> Result<Vec<IpNet>> {
        if self.kubernetes().is_none() {
            return Ok(Vec::new());
        }
        self.lock(patience)?;
        let requests = self.kubernetes().map(Kubernetes::all_requests);
        let requests = requests.transpose()?.unwrap_or_default();
        // Listing every claim is dear, so it is only for a node that has something at stake.
        let claims = match self.kubernetes() {
            Some(ledger) if self.is_concerned(&ledger.asked_for(&requests)) => {
                ledger.all_claims()?
            }
            _ => return Ok(Vec::new()),
        };
        self.answer(&requests, &Vec::from_iter(&claims), patience)
    }

    /// The same, given the cluster's `requests` and `claims`.
    pub fn answer(
        &mut self,
        requests: &[AddressRequest],
        claims: &[&BlockClaim],
        patience: Duration,
    ) -> Result<Vec<IpNet>> {
        let Some(ledger) = self.kubernetes() else {
            return Ok(Vec::new());
        };
        let (asked, mut claimed) = (ledger.asked_for(requests), ledger.covered_by(claims));
        let Some(resolved) = self.network.resolve_offline(host::now()?) else {
            return Ok(Vec::new());
        };
        let unmet = |claimed: &AddressSet| unmet(&resolved.layout, &asked, claimed);
        if !self.is_concerned(&unmet(&claimed)) {
            return Ok(Vec::new());
        }
        self.lock(patience)?;
        let now = host::now()?;
        if !(self.network.cache()).is_some_and(|it| it.is_usable(now) && !it.claiming) {
            self.refresh()?;
        }
        let state = &self.network.state;
        state.transact(Scope::Room, Mode::Write, |records| records.reclaim(None))?;
        let mut yielded = Vec::new();
        for &range in &asked {
            while unmet(&claimed).contains(&range)
                && let Some(block) = self.yield_piece(range)?
            {
                claimed = claimed.minus(&AddressSet::of(block));
                yielded.push(block);
            }
        }
        // So that those who still wait can tell that the pool is full.
        if !unmet(&claimed).is_empty() {
            self.publish_use(claims, patience)?;
        }
        Ok(yielded)
    }

    /// Writes `status.used` on each claim of this node's, unless `claims` show that it is right.
    pub fn publish_use(&mut self, claims: &[&BlockClaim], patience: Duration) -> Result<()> {
        let tx = self.network.state.begin(Scope::Room, Mode::DryRun)?;
        let blocks = tx.blocks().to_vec();
        let own = self.network.cache().map_or(Vec::new(), |it| it.claims);
        for claim in own {
            let block = blocks.iter().find(|block| claim.backs(block));
            let listed = (claims.iter()).find(|it| it.metadata.uid == claim.reference.uid);
            let Some(used) = block.map(|block| block.held().size() as u32) else {
                continue;
            };
            let is_sticky = !claim.per_lease.is_empty();
            if is_sticky || listed.is_some_and(|it| it.status.used == Some(used)) {
                continue;
            }
            // Any write changes the version, by which the claim is checked and given back.
            self.lock(patience)?;
            let written = self.kubernetes().map(|it| it.publish_use(&claim, used));
            if let Some(written) = written.transpose()?.flatten() {
                self.amend_cache(|cache, _| {
                    let is_it = |it: &&mut Claim| it.reference.uid == written.reference.uid;
                    if let Some(claim) = cache.claims.iter_mut().find(is_it) {
                        claim.reference = written.reference;
                    }
                })?;
            }
        }
        Ok(())
    }

    fn is_concerned(&self, ranges: &[Span]) -> bool {
        let own = self.network.cache().map(|it| it.leasable());
        own.is_some_and(|own| ranges.iter().any(|range| own.overlaps(*range)))
    }

    /// Gives up one idle block in `range`, if the node can make one. It needs the cluster lock.
    pub(super) fn yield_piece(&self, range: Span) -> Result<Option<IpNet>> {
        let (network, mut passed_over) = (self.network, AddressSet::default());
        let Some(ledger) = self.kubernetes() else {
            return Ok(None);
        };
        loop {
            let tx = network.state.begin(Scope::Room, Mode::Write)?;
            let Some(resolved) = network.resolve_offline(tx.now()) else {
                return Ok(None);
            };
            let step = next_yield(&resolved, tx.blocks(), range, &passed_over);
            drop(tx);
            let cidr = match step {
                None => return Ok(None),
                Some(Yield::Halve(id, claim)) => {
                    if self.halve(ledger, &id, &claim)? {
                        continue;
                    }
                    id.cidr
                }
                Some(Yield::Return(id)) => {
                    self.give_back(ledger, None, |_, blocks, _| {
                        let is_it = |block: &&Block| block.id == id && block.is_empty();
                        blocks.iter().filter(is_it).cloned().collect()
                    })?;
                    if !network.state.store.list()?.contains(&id) {
                        return Ok(Some(id.cidr));
                    }
                    id.cidr
                }
            };
            passed_over = passed_over.union(&AddressSet::of(cidr));
        }
    }

    /// False if it could not be done now. Pods get addresses from the block throughout.
    fn halve(&self, ledger: &Kubernetes, id: &BlockId, whole: &Claim) -> Result<bool> {
        let (network, mut was_claiming) = (self.network, false);
        self.amend_cache(|cache, _| was_claiming = std::mem::replace(&mut cache.claiming, true))?;
        let Some(halves) = ledger.claim_halves(whole)? else {
            return Ok(false);
        };

        let mut tx = network.state.begin(Scope::Room, Mode::Write)?;
        let Some(mut cache) = network.cache() else {
            return Ok(false);
        };
        let resolved = network.resolve(Some(&cache), tx.now())?;
        let parts = halves.iter().map(|half| {
            let header = resolved.header(ClaimState::Claimed(half.reference.clone()));
            (resolved.block_id(half.cidr), header)
        });
        let is_there = tx.blocks().iter().any(|block| whole.backs(block));
        if !is_there || !tx.split_block(id, parts.collect())? {
            return Ok(false);
        }
        cache.claims.retain(|claim| claim.cidr != whole.cidr);
        cache.claims.extend(halves);
        network.save_cache(&tx, &cache)?;
        drop(tx);

        match ledger.give_back(whole) {
            Ok(()) => self.amend_cache(|cache, _| cache.claiming = was_claiming)?,
            // Until a refresh has given up the whole, no other node could claim a half.
            Err(LedgerError::Conflict(_)) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }
}
