//! Keeps the ledger's record of a shared block in step with the leases in its file.

use std::time::Duration;

use ipnet::IpNet;

use super::ClusterSession;
use crate::address::{Address, AddressSet};
use crate::allocate::{
    Attachment, Block, Holder, Lease, Marking, OwnClaim, ResolvedNetwork, Share,
};
use crate::host;
use crate::recovery::Records;
use crate::supply::{ClusterCache, Error, Holding, LedgerError, Result};

impl ClusterSession<'_> {
    /// Frees what the ledger has allocated to an attachment that has ended.
    pub fn free(&mut self, attachment: &Attachment, patience: Duration) -> Result<()> {
        let (network, now) = (self.network, host::now()?);
        if !network.state.store.has_state()? {
            network.allow(patience);
            self.ledger().map(|it| it.free(attachment)).transpose()?;
            return Ok(());
        }
        self.lock(patience)?;
        if (network.cache()).is_some_and(|cache| cache.was_just_unanswered(now)) {
            let why = "the Kubernetes API server has just failed to answer";
            return Err(LedgerError::Unavailable(why.into()).into());
        }
        match self.ledger().map(|it| it.free(attachment)) {
            Some(Ok(freed)) if !freed.is_empty() => self.amend_cache(|cache, _| {
                for claim in &mut cache.claims {
                    claim.per_lease = claim.per_lease.minus(&freed);
                }
            }),
            Some(Err(error)) => {
                if matches!(error, LedgerError::Unavailable(_)) {
                    self.amend_cache(|cache, now| cache.unanswered = Some(now))?;
                }
                Err(Error::Ledger(error))
            }
            _ => Ok(()),
        }
    }

    /// Frees what the ledger allocated to this call beyond the addresses `leased`.
    pub fn free_unused(&mut self, leased: &AddressSet) -> Result<()> {
        if self.allocated.minus(leased).is_empty() {
            return Ok(());
        }
        self.refresh()
    }
}

/// Decides which marks of each claim stay leasable, and which claims need confirming. The cache
/// must be saved in the same transaction, so that no mark that is to go is leased meanwhile.
pub fn review(
    records: &mut Records,
    network: &ResolvedNetwork,
    listed: &mut [OwnClaim],
    old: Option<&ClusterCache>,
) -> Result<()> {
    // Calico frees the address of a pod that is gone. Its dead lease must not bring that back.
    let shares = listed.iter().filter_map(|own| own.share.as_ref());
    let free: AddressSet = shares.flat_map(|share| share.free.spans()).collect();
    let holds_free = |block: &Block| !block.held().intersect(&free).is_empty();
    if !free.is_empty() && records.tx.blocks().iter().any(holds_free) {
        records.reclaim(None)?;
    }
    let relied_on = old.map(ClusterCache::leasable).unwrap_or_default();
    for own in listed.iter_mut().filter(|own| own.share.is_some()) {
        let cidr = own.claim.cidr;
        let used = used(records, cidr)?.into_iter().map(|(address, _)| address);
        marking(network, cidr).review(own, &held(records, cidr), &used.collect(), &relied_on);
    }
    Ok(())
}

pub fn holding(
    records: &mut Records,
    network: &ResolvedNetwork,
    listed: &[OwnClaim],
    cidr: IpNet,
) -> Result<Holding> {
    let mut holding = Holding {
        cidr,
        held: held(records, cidr),
        used: used(records, cidr)?,
        keep: AddressSet::default(),
    };
    if network.policy().shares_blocks {
        let missing = Share {
            free: AddressSet::of(cidr),
            ..Share::default()
        };
        let own = listed.iter().find(|own| own.claim.cidr == cidr);
        let share = own.and_then(|own| own.share.as_ref()).unwrap_or(&missing);
        holding.keep = marking(network, cidr).keep(share, &holding.held);
    }
    Ok(holding)
}

fn marking(network: &ResolvedNetwork, block: IpNet) -> Marking {
    let pool = network.layout.pool_using(block);
    pool.map(Marking::of).unwrap_or_default()
}

fn held(records: &Records, cidr: IpNet) -> AddressSet {
    let file = records.tx.blocks().iter().find(|it| it.id.cidr == cidr);
    file.map(Block::held).unwrap_or_default()
}

/// An address that is only set aside is no reason to take a free one from the ledger.
fn used(records: &mut Records, cidr: IpNet) -> Result<Vec<(Address, Lease)>> {
    let recorded = records.tx.records_in(cidr)?;
    let boots = records.tx.boots();
    let leases = (recorded.iter()).filter_map(|(address, it)| Some((*address, it.lease(boots)?)));
    let used = leases.filter(|(_, lease)| lease.holder != Holder::SetAside);
    Ok(used.map(|(it, lease)| (it, lease.clone())).collect())
}
