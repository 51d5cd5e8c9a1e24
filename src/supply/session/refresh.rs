//! Renews the cache, and brings the node's claims and its block files into agreement.

use super::{ClusterSession, from_pod_cidr, shares};
use crate::address::AddressSet;
use crate::allocate::{Action, Claim, ClaimState, History, OwnClaim, ResolvedNetwork, reconcile};
use crate::host;
use crate::recovery::{Opening, Records};
use crate::store::{Mode, Scope};
use crate::supply::cache::Admission;
use crate::supply::network::usable_claims;
use crate::supply::{ClusterCache, Error, Files, Holding, Ledger, LedgerError, Outcome, Result};

/// What is left to ask of the ledger once the files are in order.
#[derive(Default)]
struct Errands {
    confirm: Vec<Holding>,
    give_back: Vec<Claim>,
}

impl ClusterSession<'_> {
    /// Refreshes, unless all that the cache lacks is the caller's namespace, and looks that up.
    pub(super) fn refresh_for_namespace(&mut self) -> Result<()> {
        let (namespace, now) = (self.namespace, host::now()?);
        let network = self.network;
        let lacking = || network.cache().filter(|it| !it.is_fresh_on(namespace, now));
        if !lacking().is_some_and(|cache| cache.is_fresh(now)) {
            self.refresh()?;
        }
        let (Some(offer), Some(ledger)) = (lacking().and_then(|it| it.offer), self.ledger()) else {
            return Ok(());
        };
        let admission = Admission {
            closed: ledger.closed_to(namespace, &offer)?,
            namespace: namespace.to_owned(),
            asked: now,
        };
        self.amend_cache(|cache, _| cache.admit(admission))
    }

    /// The session must hold the cluster lock.
    pub(super) fn refresh(&mut self) -> Result<()> {
        self.refresh_trusting(Files::Complete)
    }

    /// The same, with the files taken to be `at_best` so.
    pub(super) fn refresh_trusting(&mut self, at_best: Files) -> Result<()> {
        self.allocated = AddressSet::default();
        self.denied.clear();
        match self.renew_cache(at_best) {
            Ok(()) => {
                self.has_renewed = true;
                self.mark_refreshed();
            }
            // The claims went with their resource, and that answer takes effect at once.
            Err(error @ Error::Ledger(LedgerError::NotInstalled(_))) => {
                let tx = self.network.state.begin(Scope::Room, Mode::Write)?;
                tx.remove_cluster_cache(&self.network.node)?;
                return Err(error);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn renew_cache(&self, at_best: Files) -> Result<()> {
        let (network, old) = (self.network, self.network.cache());
        let tx = network.state.begin(Scope::Room, Mode::Write)?;
        let (blocks, now) = (tx.blocks().to_vec(), tx.now());
        drop(tx);
        let files = old.as_ref().map_or(Files::Doubtful, |old| old.files(now));
        let files = files.max(at_best);
        let (mut cache, mut listed) = network.ask_cluster(self.ledger(), &blocks, files, now)?;
        cache.listed = Some(now);
        if let Some(old) = &old {
            if files == Files::Complete {
                cache.listed = old.listed;
            }
            cache.requests = old.requests.clone();
            (cache.reported, cache.full) = (old.reported, old.full.clone());
            cache.has_returned = old.has_returned;
            if old.selectors() == cache.selectors() {
                cache.admissions = old.admissions.clone();
            }
        }
        let Some(ledger) = self.ledger() else {
            return network.save_cache(&network.state.begin(Scope::Room, Mode::Write)?, &cache);
        };
        let pod_cidrs = from_pod_cidr::pod_cidrs_if_needed(ledger, &listed, &cache)?;

        let errands = network
            .state
            .transact(Scope::Room, Mode::Write, |records| {
                let mut resolved = network.resolve(Some(&cache), now)?;
                let used = listed.iter().filter(|own| !own.origin.is_a_gift());
                records.heal_knowing(&resolved, &used.map(|own| own.claim.cidr).collect())?;
                cache.from_pod_cidr =
                    from_pod_cidr::assess(records, &resolved, &listed, &pod_cidrs)?;
                shares::review(records, &resolved, &mut listed, old.as_ref())?;
                cache.claims = usable_claims(&listed, &blocks);
                resolved.cluster.claims = cache.claims.clone();
                let errands = reconcile_files(records, &resolved, &listed, old.as_ref())?;
                network.save_cache(&records.tx, &until_confirmed(&cache, old.as_ref(), &listed))?;
                Ok::<_, Error>(errands)
            })?;
        self.run_errands(ledger, errands, &cache)?;
        self.give_back_spares(ledger, Some(&listed))
    }

    fn run_errands(&self, ledger: &dyn Ledger, todo: Errands, new: &ClusterCache) -> Result<()> {
        for holding in &todo.confirm {
            let cidr = holding.cidr;
            match ledger.confirm(holding, new.from_pod_cidr.origin())? {
                Outcome::Granted(claim) | Outcome::Allocated(claim, _) => self.install(&claim)?,
                Outcome::Denied(why) | Outcome::Taken(why, _) => {
                    self.amend_cache(|cache, _| cache.claims.retain(|it| it.cidr != cidr))?;
                    let warning = format_args!("block {cidr} gives no new lease: {why}");
                    self.network.state.log.warn(warning);
                }
            }
        }
        if !todo.confirm.is_empty() {
            self.amend_cache(|cache, _| cache.asked = new.asked)?;
        }
        for claim in todo.give_back {
            match ledger.give_back(&claim) {
                Ok(()) | Err(LedgerError::Conflict(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

fn reconcile_files(
    records: &mut Records,
    network: &ResolvedNetwork,
    listed: &[OwnClaim],
    old: Option<&ClusterCache>,
) -> Result<Errands> {
    let history = match (old, records.tx.roster()?) {
        (Some(old), Some(roster)) if !old.claiming => {
            let relied_on = old.claims.iter().map(|claim| claim.cidr).collect();
            let strangers = records.last_look.iter().flat_map(|it| it.strangers.spans());
            History::Complete(
                roster
                    .doubtful
                    .union(&relied_on)
                    .union(&strangers.collect()),
            )
        }
        _ => History::Incomplete,
    };
    let (mut errands, mut confirm) = (Errands::default(), Vec::new());
    for action in reconcile(network, records.tx.blocks(), listed, &history) {
        match action {
            Action::Adopt(cidr) => {
                records.open_blocks(network, &[cidr], &ClaimState::Local, Opening::Unexplained)?;
            }
            Action::Confirm(cidr) => confirm.push(cidr),
            Action::Return(claim) => errands.give_back.push(claim),
        }
    }
    for own in listed {
        if let Some((attachment, pod)) = &own.heir {
            records.inherit(network, own.claim.cidr.addr().into(), attachment, pod)?;
        }
    }
    // An adopted block must not look empty, and go back, while host-local has leases in it.
    records.reconcile_lease_files(network)?;
    for id in records.tx.ids(|block| confirm.contains(&block.id.cidr)) {
        let holding = shares::holding(records, network, listed, id.cidr)?;
        errands.confirm.push(holding);
    }
    Ok(errands)
}

/// The cache to go by if the refresh is cut short. A claim that is still listed but has to be
/// confirmed goes on serving for as long as the `old` cache would have, and no longer.
fn until_confirmed(
    new: &ClusterCache,
    old: Option<&ClusterCache>,
    listed: &[OwnClaim],
) -> ClusterCache {
    let mut cache = new.clone();
    let Some(old) = old.filter(|old| old.is_usable(new.asked)) else {
        return cache;
    };
    for own in listed.iter().filter(|own| !own.confirmed) {
        let is_same = |it: &&Claim| it.reference.uid == own.claim.reference.uid;
        if let Some(before) = old.claims.iter().find(is_same) {
            cache.claims.push(Claim {
                leasable: own.claim.leasable.intersect(&before.leasable),
                ..own.claim.clone()
            });
            cache.asked = old.asked;
        }
    }
    cache
}
