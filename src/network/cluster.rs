//! One call's dealings with the cluster: refreshing the kept copy, claiming and returning blocks.
//!
//! They take turns through a second lock, always taken before the network's. The network's lock is
//! never held across an API call, so a slow server delays only those who need its answer.

use std::time::{Duration, Instant};

use ipnet::IpNet;

use super::Network;
use super::error::{Error, Result};
use super::site::{Site, backs};
use super::state::State;
use crate::address::Span;
use crate::allocate::{Attachment, Block, BlockId, ClaimRef, Tenure};
use crate::cluster::{self, Api, ApiError, Claim, Kept, Node};
use crate::host::{self, Doing};
use crate::ledger::{Holding, Ledger, Outcome, Wish};
use crate::store::Lock;

/// How long a call waits for an answer that it can do without, and for one that it needs.
pub const BRIEFLY: Duration = Duration::from_secs(1);
pub const PATIENTLY: Duration = Duration::from_secs(15);
const BETWEEN_EVENTS: Duration = Duration::from_secs(300);
const NAMESPACES_KEPT: usize = 16;

pub struct Link<'a> {
    network: &'a Network<'a>,
    namespace: Option<&'a str>,
    turn: Option<Lock>,
    /// When this call first had to wait; its patience counts from then.
    since: Option<Instant>,
    refreshed: bool,
    gave_up: bool,
}

impl<'a> Link<'a> {
    pub fn new(network: &'a Network<'a>, namespace: Option<&'a str>) -> Link<'a> {
        Link {
            network,
            namespace,
            turn: None,
            since: None,
            refreshed: false,
            gave_up: false,
        }
    }

    /// Locks the network and resolves its configuration, asking the cluster first if it is due.
    pub fn enter(&mut self, caller: Option<&'a Attachment>) -> Result<(State<'a>, Site)> {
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
    pub fn claim(&mut self, wish: &Wish) -> Result<Option<Outcome>> {
        let network = self.network;
        let (true, Some(ledger)) = (self.prepare(PATIENTLY)?, network.ledger()) else {
            return Ok(None);
        };
        let outcome = ledger.claim(wish)?;
        match &outcome {
            Outcome::Granted(claim) => self.install(claim)?,
            Outcome::Denied(_) if wish.containing.is_some() => {}
            Outcome::Denied(why) => self.amend(|kept, state| {
                kept.full.retain(|(pool, ..)| *pool != wish.pool.cidr);
                kept.full.push((wish.pool.cidr, state.now, why.clone()));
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

    /// Returns the spare blocks, if that can be done within `patience`.
    pub fn return_spares(&mut self, patience: Duration) -> Result<()> {
        self.take_turn(patience)?;
        self.network
            .ledger()
            .map_or(Ok(()), |ledger| self.give_back(&*ledger, None))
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
            cluster::report_exhaustion(api, &self.network.node, message)?;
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
            .journal
            .warn(format_args!("going by what was last learnt: {error}"));
        self.amend(|kept, state| kept.unanswered = Some(state.now))
    }

    fn amend(&self, change: impl FnOnce(&mut Kept, &State)) -> Result<()> {
        let state = self.network.lock(None)?;
        if let Some(mut kept) = self.network.kept() {
            change(&mut kept, &state);
            kept.write(&self.network.kept_path())?;
        }
        Ok(())
    }

    fn refresh(&self, api: &Api) -> Result<()> {
        let network = self.network;
        let old = network.kept();
        let mut namespaces = old
            .iter()
            .flat_map(Kept::namespaces)
            .cloned()
            .collect::<Vec<_>>();
        namespaces.retain(|name| Some(&**name) != self.namespace);
        namespaces.splice(..0, self.namespace.map(str::to_owned));
        namespaces.truncate(NAMESPACES_KEPT);
        let blocks = network.lock(None)?.blocks;

        let ledger = network.ledger();
        let (mut kept, holdings) = network.ask(api, ledger.as_deref(), &blocks, &namespaces)?;
        if let Some(old) = old {
            (kept.reported, kept.full) = (old.reported, old.full);
        }
        let state = network.lock(None)?;
        kept.write(&network.kept_path())?;
        let Some(ledger) = ledger else {
            return Ok(());
        };
        let strays = strays(&holdings, &kept.claims);
        for block in self.unconfirmed(state, &network.site_from(Some(kept))?, &holdings)? {
            match ledger.confirm(block.id.cidr, &block.held())? {
                Outcome::Granted(claim) => self.install(&claim)?,
                Outcome::Denied(why) => {
                    let cidr = block.id.cidr;
                    network
                        .journal
                        .warn(format_args!("block {cidr} gives no new lease: {why}"));
                }
            }
        }
        for stray in strays {
            match ledger.give_back(stray.cidr, &stray.reference) {
                Err(error) if error.is(409) => {}
                result => result?,
            }
        }
        self.give_back(&*ledger, Some(&holdings))
    }

    /// Gives each of our claims a file, and returns the blocks that need the ledger's word: those
    /// claimed but not vouched for, and those whose leases have lost their claim.
    fn unconfirmed(
        &self,
        mut state: State,
        site: &Site,
        holdings: &[Holding],
    ) -> Result<Vec<Block>> {
        let node = &*self.network.node;
        state.heal(site, node)?;
        for cidr in holdings.iter().map(|holding| holding.claim.cidr) {
            if !state.covered().overlaps(cidr) {
                state.open_block(
                    BlockId {
                        cidr,
                        node: node.into(),
                    },
                    Tenure::Local,
                    site,
                    true,
                )?;
            }
        }
        state.blocks.retain(|block| {
            let cidr = block.id.cidr;
            let claimed = holdings.iter().any(|holding| holding.claim.cidr == cidr);
            let ours = block.is_of(&site.ledger) || site.layout.pool_using(cidr).is_some();
            site.claim_of(block).is_none()
                && !is_returning(block)
                && (claimed || ours && !block.is_empty())
        });
        Ok(state.blocks)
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
        let site = network.site_from(Some(kept.clone()))?;
        let tenure = Tenure::Claimed(claim.reference.clone());
        match state.ids(|block| block.id.cidr == cidr).first() {
            Some(id) => drop(state.set_header(id, &network.node, site.header(tenure))?),
            None => {
                let node = network.node.as_str().into();
                state.open_block(BlockId { cidr, node }, tenure, &site, false)?;
            }
        }
        Ok(kept.write(&network.kept_path())?)
    }

    /// `holdings`, if we have just read them, say which claims still exist.
    fn give_back(&self, ledger: &dyn Ledger, holdings: Option<&[Holding]>) -> Result<()> {
        for (id, claim) in self.retire_spares(holdings)? {
            match ledger.give_back(id.cidr, &claim) {
                // The claim has changed; the next refresh learns how, and tries again.
                Err(error) if error.is(409) => {}
                result => {
                    result?;
                    self.network.lock(None)?.remove_block(&id)?;
                }
            }
        }
        Ok(())
    }

    /// Takes the spare blocks out of use, durably, before their claims are given up.
    fn retire_spares(&self, holdings: Option<&[Holding]>) -> Result<Vec<(BlockId, ClaimRef)>> {
        let network = self.network;
        let mut state = network.lock(None)?;
        let Some(mut kept) = network.kept() else {
            return Ok(Vec::new());
        };
        let site = network.site_from(Some(kept.clone()))?;
        let mut retired = Vec::new();
        for block in network.spare(&state, &site) {
            let listed = holdings.into_iter().flatten().map(|holding| &holding.claim);
            let known = site
                .claim_of(&block)
                .into_iter()
                .chain(listed)
                .find(|it| it.cidr == block.id.cidr);
            match (known, holdings) {
                (Some(Claim { reference, .. }), _) => {
                    let header = site.header(Tenure::Returning(reference.clone()));
                    retired.push((
                        state.set_header(&block.id, &network.node, header)?,
                        reference.clone(),
                    ));
                }
                (None, Some(_)) => state.remove_block(&block.id)?,
                (None, None) => {}
            }
        }
        if !retired.is_empty() {
            kept.claims
                .retain(|claim| retired.iter().all(|(id, _)| id.cidr != claim.cidr));
            kept.write(&network.kept_path())?;
        }
        Ok(retired)
    }
}

impl Network<'_> {
    /// Asks the cluster, changing nothing. The copy lists the claims that `blocks` can rely on.
    pub(super) fn ask(
        &self,
        api: &Api,
        ledger: Option<&dyn Ledger>,
        blocks: &[Block],
        namespaces: &[String],
    ) -> Result<(Kept, Vec<Holding>)> {
        let mut kept = Kept::new(self.kept_source(), host::now()?);
        let Some(ledger) = ledger else {
            let node = Node::get(api, &self.node)?;
            kept.pod_cidrs = node.map_or(Vec::<IpNet>::new(), |node| node.pod_cidrs());
            return Ok((kept, Vec::new()));
        };
        let uids = blocks.iter().filter_map(|block| match block.tenure()? {
            Tenure::Claimed(claim) | Tenure::Returning(claim) => Some(claim.uid.as_str()),
            Tenure::Local => None,
        });
        kept.offer = ledger.offer(namespaces)?;
        let holdings = ledger.holdings(&uids.collect::<Vec<_>>())?;
        let sound = holdings
            .iter()
            .filter(|holding| holding.sound)
            .map(|holding| &holding.claim);
        kept.claims = sound
            .filter(|claim| blocks.iter().any(|it| backs(claim, it)))
            .cloned()
            .collect();
        Ok((kept, holdings))
    }
}

/// Our claims that overlap one that we rely on, as a create leaves them that arrives after its call
/// has died. They can never count, and never get a file through which they would go back.
fn strays<'h>(holdings: &'h [Holding], relied_on: &[Claim]) -> Vec<&'h Claim> {
    let unsound = holdings.iter().filter(|holding| !holding.sound);
    let claims = unsound.map(|holding| &holding.claim);
    claims
        .filter(|claim| {
            relied_on
                .iter()
                .any(|it| Span::from(it.cidr).overlaps(claim.cidr))
        })
        .collect()
}

fn is_returning(block: &Block) -> bool {
    matches!(block.tenure(), Some(Tenure::Returning(_)))
}

/// Whether the error says more than that there was no usable answer.
fn is_final(error: &Error) -> bool {
    matches!(
        error,
        Error::Api(ApiError::Setup { missing: true, .. }) | Error::Config(_)
    )
}
