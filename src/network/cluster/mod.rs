//! One call's dealings with the cluster: refreshing the kept copy, claiming and returning blocks.
//!
//! They take turns through a second lock, always taken before the network's. The network's lock is
//! never held across an API call, so a slow server delays only those who need its answer.

mod give_back;
mod refresh;

use std::time::{Duration, Instant};

use super::Network;
use super::error::{Error, Result};
use super::site::ResolvedNetwork;
use super::state::State;
use crate::allocate::{Attachment, BlockId, ClaimState};
use crate::config::Source;
use crate::host::{self, Doing};
use crate::kube::{self, ApiError};
use crate::store::Lock;
use crate::supply::{BlockRequest, Outcome};
use crate::supply::{Claim, ClusterCache};

/// How long a call waits for an answer that it can do without, and for one that it needs.
pub const BRIEFLY: Duration = Duration::from_secs(1);
pub const PATIENTLY: Duration = Duration::from_secs(15);
const BETWEEN_EVENTS: Duration = Duration::from_secs(300);

pub struct ClusterSession<'a> {
    network: &'a Network<'a>,
    namespace: Option<&'a str>,
    turn: Option<Lock>,
    /// When this call first had to wait; its patience counts from then.
    since: Option<Instant>,
    refreshed: bool,
    gave_up: bool,
}

impl<'a> ClusterSession<'a> {
    pub fn new(network: &'a Network<'a>, namespace: Option<&'a str>) -> ClusterSession<'a> {
        ClusterSession {
            network,
            namespace,
            turn: None,
            since: None,
            refreshed: false,
            gave_up: false,
        }
    }

    /// Locks the network and resolves its configuration, asking the cluster first if it is due.
    pub fn enter(
        &mut self,
        caller: Option<&'a Attachment>,
    ) -> Result<(State<'a>, ResolvedNetwork)> {
        let network = self.network;
        loop {
            let state = network.lock(caller)?;
            if network.api.is_none() {
                return Ok((state, network.site_from(None)?));
            }
            let now = state.now;
            let kept = network
                .kept()
                .filter(|it| it.is_usable(now) && it.knows_namespace(self.namespace));
            let settled = self.refreshed || self.gave_up;
            let (fresh, silent) = kept.as_ref().map_or((false, false), |kept| {
                (kept.is_fresh(now), kept.was_just_unanswered(now))
            });
            let patience = match kept.map(|kept| network.site_from(Some(kept))) {
                Some(Ok(site))
                    if settled || silent || fresh && site.has_all_files(&state.blocks) =>
                {
                    return Ok((state, site));
                }
                Some(Ok(_)) => BRIEFLY,
                Some(Err(error)) if self.refreshed => return Err(error),
                _ => PATIENTLY,
            };
            drop(state);
            self.refreshed = false;
            match self.prepare(patience) {
                Err(error) if patience == BRIEFLY && !is_final(&error) => self.give_up(&error)?,
                result => drop(result?),
            }
        }
    }

    /// Asks the ledger for a block. `None` means that something else came first, such as waiting for
    /// our turn, after which the caller must choose again.
    pub fn claim(&mut self, request: &BlockRequest) -> Result<Option<Outcome>> {
        let network = self.network;
        if self.take_turn(PATIENTLY)? {
            return Ok(None);
        }
        // Only Calico changes a node's blocks as a matter of course.
        let now = host::now()?;
        let is_current = |kept: ClusterCache| kept.is_fresh(now) && !kept.claiming;
        self.refreshed |=
            network.config.source == Source::Kubernetes && network.kept().is_some_and(is_current);
        let (true, Some(ledger)) = (self.prepare(PATIENTLY)?, network.ledger()) else {
            return Ok(None);
        };
        self.amend(|kept, _| kept.claiming = true)?;
        let outcome = ledger.claim(request)?;
        match &outcome {
            Outcome::Granted(claim) => self.install(claim)?,
            Outcome::Denied(_) if request.containing.is_some() => {}
            Outcome::Denied(why) => self.amend(|kept, state| {
                kept.full.retain(|(pool, ..)| *pool != request.pool.cidr);
                kept.full.push((request.pool.cidr, state.now, why.clone()));
            })?,
        }
        Ok(Some(outcome))
    }

    /// Lets the next call have its turn, and goes by the kept copy from here on.
    pub fn stop_asking(&mut self) {
        (self.gave_up, self.turn) = (true, None);
    }

    /// Refreshes now, whatever the age of the kept copy.
    pub fn synchronise(&mut self) -> Result<()> {
        while self.network.api.is_some() && !self.prepare(PATIENTLY)? {}
        Ok(())
    }

    /// Tells the cluster's operators, though not for every pod.
    pub fn report_exhaustion(&mut self, message: &str) -> Result<()> {
        let Some(api) = &self.network.api else {
            return Ok(());
        };
        let mut due = false;
        self.amend(|kept, state| {
            due = !kept
                .reported
                .is_some_and(|at| at.is_within(BETWEEN_EVENTS, state.now));
            kept.reported = kept.reported.filter(|_| !due).or(Some(state.now));
        })?;
        self.turn = None;
        api.allow(BRIEFLY);
        if due {
            kube::report_exhaustion(api, &self.network.node, message)?;
        }
        Ok(())
    }

    /// Takes the next step towards having both the turn and a refresh. True if there was none left.
    fn prepare(&mut self, patience: Duration) -> Result<bool> {
        if self.take_turn(patience)? {
            return Ok(false);
        }
        let (false, Some(api)) = (self.refreshed, &self.network.api) else {
            return Ok(true);
        };
        let result = self.refresh(api);
        if let Err(Error::Api(ApiError::Setup { missing: true, .. })) = result {
            // The claims went with their resource, and that answer takes effect at once.
            let path = self.network.kept_path();
            host::if_exists(std::fs::remove_file(&path)).doing("remove", &path)?;
        }
        self.refreshed = result.is_ok();
        result.map(|()| false)
    }

    /// Sets the API's deadline too. True if the turn was not ours yet.
    fn take_turn(&mut self, patience: Duration) -> Result<bool> {
        let since = *self.since.get_or_insert_with(Instant::now);
        let left = || patience.saturating_sub(since.elapsed());
        let new = self.turn.is_none();
        if new {
            self.turn = Some(Lock::take(&self.network.store.cluster_lock_path(), left())?);
        }
        if left().is_zero() {
            return Err(ApiError::NoAnswer("time ran out".into()).into());
        }
        self.network.allow(left());
        Ok(new)
    }

    fn give_up(&mut self, error: &Error) -> Result<()> {
        self.stop_asking();
        self.network
            .log
            .warn(format_args!("going by what was last learnt: {error}"));
        self.amend(|kept, state| kept.unanswered = Some(state.now))
    }

    fn amend(&self, change: impl FnOnce(&mut ClusterCache, &State)) -> Result<()> {
        let state = self.network.lock(None)?;
        if let Some(mut kept) = self.network.kept() {
            change(&mut kept, &state);
            kept.write(&self.network.kept_path())?;
        }
        Ok(())
    }

    /// Puts a claim to use.
    fn install(&self, claim: &Claim) -> Result<()> {
        let (network, cidr) = (self.network, claim.cidr);
        let mut state = network.lock(None)?;
        let Some(mut kept) = network.kept() else {
            // The state has just been wiped. The next refresh adopts the claim.
            return Ok(());
        };
        kept.claims.retain(|other| other.cidr != cidr);
        kept.claims.push(claim.clone());
        kept.claiming = false;
        let site = network.site_from(Some(kept.clone()))?;
        let tenure = ClaimState::Claimed(claim.reference.clone());
        match state.ids(|block| block.id.cidr == cidr).first() {
            Some(id) => drop(state.set_header(id, &network.node, site.header(tenure))?),
            None => {
                let node = network.node.as_str().into();
                state.open_block(BlockId { cidr, node }, tenure, &site, false)?;
            }
        }
        Ok(kept.write(&network.kept_path())?)
    }
}

/// Whether the error says more than that there was no usable answer.
fn is_final(error: &Error) -> bool {
    matches!(
        error,
        Error::Api(ApiError::Setup { missing: true, .. }) | Error::Config(_)
    )
}
