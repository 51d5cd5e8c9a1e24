//! One call's dealings with the cluster: refreshing the cache, claiming and returning blocks.
//!
//! Calls take turns through the cluster lock, always taken before the network's. The network's lock
//! is never held across an API call, so a slow server delays only those who need its answer.

mod asking;
mod claim;
mod from_pod_cidr;
mod give_back;
mod refresh;
mod shares;
mod sticky;
mod yielding;

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use ipnet::IpNet;

pub use claim::Claimed;

use super::kubernetes::Kubernetes;
use super::{ClusterCache, Error, Files, Ledger, LedgerError, Network, Result, Shortage};
use crate::address::AddressSet;
use crate::allocate::{Claim, Moment, ResolvedNetwork};
use crate::kube;
use crate::kube::ApiError;
use crate::store::{Lock, Mode, Scope, Transaction};

/// How long a call waits for an answer that it can do without, and for one that it needs.
pub const BRIEFLY: Duration = Duration::from_secs(1);
pub const PATIENTLY: Duration = Duration::from_secs(15);
const BETWEEN_EVENTS: Duration = Duration::from_secs(300);

pub struct ClusterSession<'a> {
    network: &'a Network<'a>,
    /// The Kubernetes namespace of the pod that the call is for; empty if there is none.
    namespace: &'a str,
    ledger: OnceCell<Option<Box<dyn Ledger + 'a>>>,
    stage: Stage,
    /// When this call first had to wait. Its patience counts from then.
    waiting_since: Option<Instant>,
    /// Whether this call has renewed the cache itself.
    has_renewed: bool,
    /// What the ledger has allocated to this call. It stands only while the cluster lock is held
    /// and until a refresh, which frees any allocation that has no lease.
    allocated: AddressSet,
    /// Pools in which the ledger had nothing for this call, and why, where the answer may change at
    /// any moment. Other calls ask for themselves.
    denied: Vec<(IpNet, String)>,
    /// What this call was denied because other nodes have claimed it.
    shortages: Vec<Shortage>,
}

enum Stage {
    Idle,
    /// It holds the cluster lock.
    Locked(Lock),
    /// It holds the cluster lock, and the cache is as good as new.
    Refreshed {
        _lock: Lock,
    },
    /// The cluster gave no answer, so it goes by the cache.
    Offline,
}

pub enum Resolution<'a> {
    Ready(ResolvedNetwork<'a>),
    /// The cache is due. The caller lets go of the network's lock, and refreshes with this patience.
    Due(Duration),
}

impl<'a> ClusterSession<'a> {
    pub fn new(network: &'a Network<'a>, namespace: Option<&'a str>) -> ClusterSession<'a> {
        ClusterSession {
            network,
            namespace: namespace.unwrap_or_default(),
            ledger: OnceCell::new(),
            stage: Stage::Idle,
            waiting_since: None,
            has_renewed: false,
            allocated: AddressSet::default(),
            denied: Vec::new(),
            shortages: Vec::new(),
        }
    }

    /// The network for a pod that asks for the addresses `requested`, if the cache can serve.
    pub fn resolve(&self, tx: &Transaction, requested: &AddressSet) -> Result<Resolution<'a>> {
        let (network, now) = (self.network, tx.now());
        if network.api().is_none() {
            return network.resolve(None, now).map(Resolution::Ready);
        }
        let Some(mut cache) = network.cache().filter(|it| it.is_usable(now)) else {
            return Ok(Resolution::Due(PATIENTLY));
        };
        let Some(closed) = cache.closed_to(self.namespace, now) else {
            return Ok(Resolution::Due(PATIENTLY));
        };
        if let Some(offer) = &mut cache.offer {
            offer.open_to(&network.config.selection, requested, &closed);
        }
        let mut resolved = match (network.resolve(Some(&cache), now), &self.stage) {
            (Ok(resolved), _) => resolved,
            (Err(error), Stage::Refreshed { .. }) => return Err(error),
            // The Node may have got its podCIDR since.
            (Err(_), _) => return Ok(Resolution::Due(PATIENTLY)),
        };
        resolved.cluster.allocated = self.allocated.clone();
        resolved.cluster.exhausted.extend(self.denied.clone());
        let has_asked = matches!(self.stage, Stage::Refreshed { .. } | Stage::Offline);
        let has_file = |claim: &Claim| tx.blocks().iter().any(|block| claim.backs(block));
        let is_current = cache.is_fresh(now)
            && cache.is_fresh_on(self.namespace, now)
            && cache.claims.iter().all(has_file);
        if has_asked || is_current || cache.was_just_unanswered(now) {
            return Ok(Resolution::Ready(resolved));
        }
        Ok(Resolution::Due(BRIEFLY))
    }

    /// Takes one step towards a refresh, after which the caller resolves again: the call before it
    /// in the queue for the cluster lock may have done the work.
    pub fn refresh_due(&mut self, patience: Duration) -> Result<()> {
        let had_lock = self.holds_lock();
        let mut result = self.lock(patience);
        if had_lock {
            result = result.and_then(|()| self.refresh_for_namespace());
        }
        match result {
            Err(error @ (Error::Config(_) | Error::Ledger(LedgerError::NotInstalled(_)))) => {
                Err(error)
            }
            Err(error) if patience == BRIEFLY => {
                self.go_offline();
                let warning = format_args!("going by what was last learnt: {error}");
                self.network.state.log.warn(warning);
                self.amend_cache(|cache, now| cache.unanswered = Some(now))
            }
            result => result,
        }
    }

    /// Refreshes now, whatever the age of the cache.
    pub fn refresh_now(&mut self, patience: Duration) -> Result<()> {
        self.lock(patience)?;
        self.refresh_trusting(Files::Unchecked)
    }

    /// Where the cluster has the pools, a new one or a lifted reservation should count at once. So a
    /// call is not refused on the word of the cache alone. True if it should now try again.
    pub fn refresh_before_refusing(&mut self) -> bool {
        let is_due = self.network.source.policy().pools_in_cluster
            && !self.has_renewed
            && !matches!(self.stage, Stage::Offline);
        is_due && self.refresh_now(PATIENTLY).is_ok()
    }

    /// Lets go of the cluster lock, and goes by the cache from here on.
    pub fn go_offline(&mut self) {
        self.stage = Stage::Offline;
        self.allocated = AddressSet::default();
    }

    /// Tells the cluster's operators, though not for every pod.
    pub fn report_exhaustion(&mut self, message: &str) -> Result<()> {
        let Some(api) = self.network.api() else {
            return Ok(());
        };
        let mut is_due = false;
        self.amend_cache(|cache, now| {
            is_due = !(cache.reported).is_some_and(|at| at.is_within(BETWEEN_EVENTS, now));
            if is_due {
                cache.reported = Some(now);
            }
        })?;
        self.stage = Stage::Idle;
        if is_due {
            api.allow(BRIEFLY);
            kube::report_exhaustion(api, &self.network.node, message)?;
        }
        Ok(())
    }

    pub fn has_refreshed(&self) -> bool {
        matches!(self.stage, Stage::Refreshed { .. })
    }

    fn ledger(&self) -> Option<&dyn Ledger> {
        self.ledger.get_or_init(|| self.network.ledger()).as_deref()
    }

    fn kubernetes(&self) -> Option<&Kubernetes<'_>> {
        self.ledger()?.as_kubernetes()
    }

    fn holds_lock(&self) -> bool {
        matches!(self.stage, Stage::Locked(_) | Stage::Refreshed { .. })
    }

    /// Takes the cluster lock if need be, and gives the API what is left of `patience`.
    fn lock(&mut self, patience: Duration) -> Result<()> {
        let since = *self.waiting_since.get_or_insert_with(Instant::now);
        let left = || patience.saturating_sub(since.elapsed());
        if !self.holds_lock() {
            self.stage = Stage::Locked(self.network.state.store.lock_cluster(left())?);
        }
        if left().is_zero() {
            return Err(ApiError::NoAnswer("time ran out".into()).into());
        }
        self.network.allow(left());
        Ok(())
    }

    fn mark_refreshed(&mut self) {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Idle) {
            Stage::Locked(_lock) => Stage::Refreshed { _lock },
            stage => stage,
        };
    }

    fn amend_cache(&self, change: impl FnOnce(&mut ClusterCache, Moment)) -> Result<()> {
        let tx = self.network.state.begin(Scope::Room, Mode::Write)?;
        let Some(mut cache) = self.network.cache() else {
            return Ok(());
        };
        change(&mut cache, tx.now());
        self.network.save_cache(&tx, &cache)
    }
}
