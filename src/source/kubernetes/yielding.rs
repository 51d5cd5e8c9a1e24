//! Gives up idle addresses that other nodes have asked for.
//!
//! A claim is halved until one half is empty, and that goes back like any empty block. The halves
//! are claimed before the whole is given up, so a lease is never without a claim. If a halving is
//! cut short, the next refresh keeps the whole for as long as its file is there, and else the halves.

use ipnet::IpNet;

use super::ledger::{AddressRequest, ClaimSummary};
use super::source::Kubernetes;
use crate::address::AddressSet;
use crate::allocate::{Block, BlockId, Claim, ClaimState, Want, Wish, Yield, next_yield};
use crate::cluster::{self, ClusterLock, Ledger, LedgerError, PATIENTLY, Result};
use crate::host;
use crate::store::{Mode, Scope};

impl Kubernetes<'_> {
    /// Returns the blocks that were given up.
    pub(super) fn read_and_answer_requests(&self) -> Result<Vec<IpNet>> {
        let api = self.cluster.api.within(PATIENTLY);
        let ledger = self.ledger(&api);
        let requests = AddressRequest::list_open(&api)?;
        // Listing every claim is dear, so it is only for a node that has something at stake.
        if !self.has_claim_in(ledger.asked_for(&requests, &self.written_layout()).iter()) {
            return Ok(Vec::new());
        }
        let claims = ledger.all_claims()?;
        self.answer_requests(&requests, self.covered_by(&claims), &claims)
    }

    /// What `claims` cover of the network's address space.
    pub fn covered_by<'c>(&self, claims: impl IntoIterator<Item = &'c ClaimSummary>) -> AddressSet {
        let space = self.address_space.unwrap_or_default();
        let inside = (claims.into_iter()).filter(|claim| *claim.address_space == *space);
        inside.map(|claim| claim.cidr).collect()
    }

    /// Answers the cluster's open `requests`, given what is `claimed` in it, and `claims` that include
    /// this node's. Returns the blocks that were given up.
    pub fn answer_requests(
        &self,
        requests: &[AddressRequest],
        mut claimed: AddressSet,
        claims: &[ClaimSummary],
    ) -> Result<Vec<IpNet>> {
        let Some(view) = self.last_view(host::now()?) else {
            return Ok(Vec::new());
        };
        let asked = (self.ledger(&self.cluster.api)).asked_for(requests, &view.layout);
        if !self.has_claim_in(asked.iter().filter(|wish| wish.is_unmet(&claimed))) {
            return Ok(Vec::new());
        }
        let lock = self.cluster.lock(PATIENTLY)?;
        self.prepare_to_yield(&lock)?;
        let mut yielded = Vec::new();
        let own = self.leasable();
        for wish in asked.iter().filter(|wish| wish.want.overlaps(&own)) {
            while wish.is_unmet(&claimed)
                && let Some(block) = self.yield_piece(&lock, &wish.want)?
            {
                rare_path!("idle addresses are yielded");
                claimed = claimed.minus(&AddressSet::of(block));
                yielded.push(block);
            }
        }
        // So that those who still wait can tell that the pool is full.
        if asked.iter().any(|wish| wish.is_unmet(&claimed)) {
            self.write_use(&lock, self.unpublished_use(claims)?)?;
        }
        Ok(yielded)
    }

    /// Makes sure of the node's claims, and frees its dead leases.
    pub(super) fn prepare_to_yield(&self, lock: &ClusterLock) -> Result<()> {
        if (self.cluster.usable_cache(host::now()?)).is_none_or(|cache| cache.claiming) {
            self.refresh(lock)?;
        }
        let state = &self.network.state;
        state.transact(Scope::Room, Mode::Write, |records| records.reclaim(None))?;
        Ok(())
    }

    /// Writes `status.used` on each claim of this node's, unless `claims` show that it is right.
    pub fn publish_use(&self, claims: &[ClaimSummary]) -> Result<()> {
        let unpublished = self.unpublished_use(claims)?;
        if unpublished.is_empty() {
            return Ok(());
        }
        self.write_use(&self.cluster.lock(PATIENTLY)?, unpublished)
    }

    /// The node's claims whose number of leases is not what `claims` say, each with that number.
    fn unpublished_use(&self, claims: &[ClaimSummary]) -> Result<Vec<(Claim, u32)>> {
        let tx = self.network.state.begin(Scope::Room, Mode::DryRun)?;
        let mut unpublished = Vec::new();
        for own in (self.cluster.cache()).map_or(Vec::new(), |cache| cache.claims) {
            let Some(block) = tx.blocks().iter().find(|block| own.backs(block)) else {
                continue;
            };
            let used = block.held().size() as u32;
            let listed = (claims.iter()).find(|claim| claim.is(&own.reference));
            let is_for_one_lease = !own.per_lease.is_empty() || own.is_guard;
            if !is_for_one_lease && listed.is_none_or(|claim| claim.used != Some(used)) {
                unpublished.push((own, used));
            }
        }
        Ok(unpublished)
    }

    /// It needs the lock, since any write changes the version by which a claim is given back.
    fn write_use(&self, lock: &ClusterLock, figures: Vec<(Claim, u32)>) -> Result<()> {
        for (own, used) in figures {
            let Some(written) = self.ledger(&lock.api).publish_use(&own, used)? else {
                continue;
            };
            self.cluster.amend_cache(|cache, _| {
                let is_same = |claim: &&mut Claim| claim.reference.uid == written.reference.uid;
                if let Some(claim) = cache.claims.iter_mut().find(is_same) {
                    claim.reference = written.reference;
                }
            })?;
        }
        Ok(())
    }

    fn has_claim_in<'w>(&self, mut wishes: impl Iterator<Item = &'w Wish>) -> bool {
        let own = self.leasable();
        wishes.any(|wish| wish.want.overlaps(&own))
    }

    fn leasable(&self) -> AddressSet {
        let cache = self.cluster.cache();
        cache.map(|cache| cache.leasable()).unwrap_or_default()
    }

    /// Gives up one idle block that is wanted, if the node can make one.
    pub(super) fn yield_piece(&self, lock: &ClusterLock, want: &Want) -> Result<Option<IpNet>> {
        let state = &self.network.state;
        let mut passed_over = AddressSet::default();
        loop {
            let tx = state.begin(Scope::Room, Mode::Write)?;
            let Some(view) = self.last_view(tx.now()) else {
                return Ok(None);
            };
            let step = next_yield(&view, tx.blocks(), want, &passed_over);
            let held = (tx.blocks().iter())
                .fold(AddressSet::default(), |all, block| all.union(&block.held()));
            drop(tx);
            let cidr = match step {
                None => return Ok(None),
                Some(Yield::Halve(id, claim)) => {
                    if self.halve(lock, &id, &claim, &held)? {
                        continue;
                    }
                    id.cidr
                }
                Some(Yield::Return(id)) => {
                    cluster::give_back(self, lock, None, |_, blocks, _| {
                        let is_chosen = |block: &&Block| block.id == id && block.is_empty();
                        blocks.iter().filter(is_chosen).cloned().collect()
                    })?;
                    if !state.store.list()?.contains(&id) {
                        return Ok(Some(id.cidr));
                    }
                    id.cidr
                }
            };
            passed_over = passed_over.union(&AddressSet::of(cidr));
        }
    }

    /// False if it could not be done now. Pods get addresses from the block throughout.
    fn halve(
        &self,
        lock: &ClusterLock,
        id: &BlockId,
        whole: &Claim,
        held: &AddressSet,
    ) -> Result<bool> {
        let (cluster, mut was_claiming) = (&self.cluster, false);
        cluster
            .amend_cache(|cache, _| was_claiming = std::mem::replace(&mut cache.claiming, true))?;
        let Some(halves) = self.ledger(&lock.api).claim_halves(whole, held)? else {
            return Ok(false);
        };

        let mut tx = self.network.state.begin(Scope::Room, Mode::Write)?;
        let Some(mut cache) = cluster.cache() else {
            return Ok(false);
        };
        let view = self.view(&cache, tx.now())?;
        let parts = halves.iter().map(|half| {
            let header = view.header(ClaimState::Claimed(half.reference.clone()));
            (view.block_id(half.cidr), header)
        });
        let is_there = tx.blocks().iter().any(|block| whole.backs(block));
        if !is_there || !tx.split_block(id, parts.collect())? {
            return Ok(false);
        }
        cache.claims.retain(|claim| claim.cidr != whole.cidr);
        cache.claims.extend(halves);
        cluster.save_cache(&tx, &cache)?;
        drop(tx);

        match self.give_back(lock, whole) {
            Ok(()) => cluster.amend_cache(|cache, _| cache.claiming = was_claiming)?,
            // Until a refresh has given up the whole, no other node could claim a half.
            Err(LedgerError::Conflict(_)) => {
                rare_path!("a halved claim has changed under its return");
                return Ok(false);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }
}
