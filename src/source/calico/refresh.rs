//! Renews the cache, and keeps Calico's record of each block in step with the leases in its file.

use std::time::Duration;

use ipnet::IpNet;

use super::cache::{Admission, Contents};
use super::ledger::Lookup;
use super::source::Calico;
use crate::address::AddressSet;
use crate::allocate::{Block, Marking, Moment, OwnClaim, Share};
use crate::cluster::{self, Cache, ClusterLock, FRESH_FOR, Holding, Ledger, Result};
use crate::config::Layout;
use crate::host;
use crate::recovery::Records;
use crate::source::description::{Current, Shares};
use crate::store::{Mode, Scope};

impl Calico<'_> {
    /// Refreshes whatever the age of the cache.
    pub(super) fn refresh_now(&self, patience: Duration) -> Result<()> {
        self.refresh(&self.cluster.lock(patience)?)
    }

    pub(super) fn renew(&self, lock: &ClusterLock) -> Result<()> {
        let (ledger, old) = (self.ledger(&lock.api), self.cluster.cache());
        let (blocks, now) = self.network.blocks()?;
        let lookup = match &old {
            Some(old) if !old.claiming => Lookup::Known,
            _ => Lookup::Everywhere,
        };
        let offer = ledger.offer()?;
        let mut listed = ledger.own_claims(&blocks, lookup)?;
        let admissions = match &old {
            Some(old) if old.contents.offer.selectors == offer.selectors => {
                old.contents.admissions.clone()
            }
            _ => Vec::new(),
        };
        let mut new = (self.cluster).new_cache(Contents { offer, admissions }, old.as_ref(), now);
        new.claims = cluster::usable_claims(&listed, &blocks);
        let layout = self.view(&new, now)?.layout;

        let pending = (self.network.state).transact(Scope::Room, Mode::Write, |records| {
            let view = self.view(&new, now)?;
            cluster::heal(records, &view, &listed)?;
            review_marks(records, &layout, &mut listed, old.as_ref())?;
            new.claims = cluster::usable_claims(&listed, &blocks);
            cluster::reconcile_files(self, records, view, &listed, &new, old.as_ref())
        })?;
        cluster::settle(self, lock, &listed, &pending, |holding| {
            Ok(ledger.confirm(holding, &marks_to_keep(&layout, &listed, holding))?)
        })
    }

    /// Finds out which pools are closed to `namespace`, unless that is known.
    pub(super) fn look_up_namespace(&self, lock: &ClusterLock, namespace: &str) -> Result<()> {
        let now = host::now()?;
        let Some(Cache { contents, .. }) = self.cluster.cache() else {
            return Ok(());
        };
        if contents.closed_to(namespace, FRESH_FOR, now).is_some() {
            return Ok(());
        }
        let admission = Admission {
            closed: (self.ledger(&lock.api)).closed_to(namespace, &contents.offer)?,
            namespace: namespace.to_owned(),
            asked: now,
        };
        (self.cluster).amend_cache(|cache, _| cache.contents.admit(admission))
    }

    /// Asks the cluster, and changes nothing.
    pub fn ask(&self, time: Duration, blocks: &[Block], now: Moment) -> Result<Current<'_>> {
        let api = self.cluster.api.within(time);
        let ledger = self.ledger(&api);
        let (offer, admissions) = (ledger.offer()?, Vec::new());
        let listed = ledger.own_claims(blocks, Lookup::Known)?;
        let lends = offer.lends;
        let mut cache = (self.cluster).new_cache(Contents { offer, admissions }, None, now);
        cache.claims = listed.iter().map(|own| own.claim.clone()).collect();
        Ok(Current {
            view: self.view(&cache, now)?,
            shares: Some(Shares { listed, lends }),
        })
    }
}

/// Decides which marks of each claim stay leasable, and which claims need confirming. The cache
/// must be saved in the same transaction, so that no mark that is to go is leased meanwhile.
fn review_marks(
    records: &mut Records,
    layout: &Layout,
    listed: &mut [OwnClaim],
    old: Option<&Cache<Contents>>,
) -> Result<()> {
    // Calico frees the address of a pod that is gone. Its dead lease must not bring that back.
    let shares = listed.iter().filter_map(|own| own.share.as_ref());
    let free: AddressSet = shares.flat_map(|share| share.free.spans()).collect();
    let holds_free = |block: &Block| !block.held().intersect(&free).is_empty();
    if !free.is_empty() && records.tx.blocks().iter().any(holds_free) {
        records.reclaim(None)?;
    }
    let relied_on = old.map(Cache::leasable).unwrap_or_default();
    for own in listed {
        let Holding { cidr, held, used } = cluster::holding(records, own.claim.cidr)?;
        let used = used.into_iter().map(|(address, _)| address).collect();
        marking(layout, cidr).review(own, &held, &used, &relied_on);
    }
    Ok(())
}

fn marks_to_keep(layout: &Layout, listed: &[OwnClaim], holding: &Holding) -> AddressSet {
    let of_a_missing_block = Share {
        free: AddressSet::of(holding.cidr),
        ..Share::default()
    };
    let own = listed.iter().find(|own| own.claim.cidr == holding.cidr);
    let share = own.and_then(|own| own.share.as_ref());
    marking(layout, holding.cidr).keep(share.unwrap_or(&of_a_missing_block), &holding.held)
}

fn marking(layout: &Layout, block: IpNet) -> Marking {
    (layout.pool_using(block).map(Marking::of)).unwrap_or_default()
}
