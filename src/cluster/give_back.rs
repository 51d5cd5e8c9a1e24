//! Returns empty blocks to a ledger in the cluster.

use super::error::{LedgerError, Result};
use super::ledger::Ledger;
use super::link::ClusterLock;
use crate::address::AddressSet;
use crate::allocate::{
    Block, BlockId, Claim, ClaimState, Moment, OwnClaim, Ownership, View, covered_by, spare_blocks,
};
use crate::store::{Mode, Scope, Transaction};

/// The addresses of the spare blocks that have a claim to give back.
pub fn claimed_spares(tx: &Transaction, view: &View) -> AddressSet {
    let mut spare = spare_blocks(view, tx.blocks(), tx.now());
    spare.retain(|block| matches!(view.ownership(block), Ownership::ByClaim(_)));
    covered_by(&spare)
}

/// `listed` are the node's claims, if they have just been read.
pub fn give_back_spares(
    ledger: &impl Ledger,
    lock: &ClusterLock,
    listed: Option<&[OwnClaim]>,
) -> Result<()> {
    give_back(ledger, lock, listed, spare_blocks)
}

/// Returns the empty blocks that `choose` gives under the network's lock.
pub fn give_back(
    ledger: &impl Ledger,
    lock: &ClusterLock,
    listed: Option<&[OwnClaim]>,
    choose: impl Fn(&View, &[Block], Moment) -> Vec<Block>,
) -> Result<()> {
    let state = &ledger.cluster().network.state;
    // A block that has been retired cannot serve again before the ledger has answered.
    if listed.is_none() {
        ledger.check_answers(lock)?;
    }
    for (id, claim) in retire(ledger, listed, choose)? {
        match ledger.give_back(lock, &claim) {
            Ok(()) => state
                .begin(Scope::Room, Mode::Write)?
                .remove_blocks(&[id])?,
            // The claim has changed. The next refresh learns how, and tries again.
            Err(LedgerError::Conflict(_)) => {
                rare_path!("a claim has changed under its return");
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Takes blocks out of use, durably, before their claims are given up.
fn retire(
    ledger: &impl Ledger,
    listed: Option<&[OwnClaim]>,
    choose: impl Fn(&View, &[Block], Moment) -> Vec<Block>,
) -> Result<Vec<(BlockId, Claim)>> {
    let cluster = ledger.cluster();
    let mut tx = cluster.network.state.begin(Scope::Room, Mode::Write)?;
    let Some(mut cache) = cluster.cache() else {
        return Ok(Vec::new());
    };
    let view = ledger.view(&cache, tx.now())?;
    let mut retired = Vec::new();
    for block in choose(&view, tx.blocks(), tx.now()) {
        tx.remember_resting(&block, view.reuse_delay);
        let mut claims = listed.into_iter().flatten().map(|own| &own.claim);
        let claim = match view.ownership(&block) {
            Ownership::ByClaim(claim) => Some(claim),
            _ => claims.find(|claim| claim.cidr == block.id.cidr),
        };
        if let Some(claim) = claim {
            let header = view.header(ClaimState::Returning(claim.reference.clone()));
            let id = tx.set_header(&block.id, view.node, header)?;
            retired.push((id, claim.clone()));
        } else if listed.is_some() {
            // The ledger has no claim for it, so there is nothing to give up.
            tx.remove_blocks(&[block.id])?;
        }
    }
    if !retired.is_empty() {
        (cache.claims).retain(|claim| retired.iter().all(|(id, _)| id.cidr != claim.cidr));
        cache.has_returned |= !view.is_confined;
        cluster.save_cache(&tx, &cache)?;
    }
    Ok(retired)
}
