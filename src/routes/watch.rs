//! What `routes --watch` and `agent` do whenever the claims change.

use std::sync::mpsc::{Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use super::adjust::{Adjusted, adjust};
use super::claim_again::ClaimKeeper;
use super::error::Error;
use super::watched::Watched;
use crate::config::Access;
use crate::host::{self, routes::RouteTable};
use crate::source::kubernetes::{BlockClaim, Mirror, PoolResource};
use crate::store::{RouteNote, Store};

/// The kernel drops routes with their link, and the configuration may change. No claim tells of either.
pub const REVIEW_EVERY: Duration = Duration::from_secs(10);
/// Lets a rush of claims share one pass over the routing table.
const BETWEEN_PASSES: Duration = Duration::from_millis(200);

/// Problems and warnings come again with each pass, for as long as they last.
pub enum Event {
    Changed(Adjusted),
    Problem(String),
    Warning(String),
}

pub struct Watcher {
    pub access: Access,
    pub claims: Mirror<BlockClaim>,
    /// From when a network first needs them.
    pools: Option<Mirror<PoolResource>>,
    wake: SyncSender<()>,
    /// `None` if routing is left to others.
    table: Option<RouteTable>,
    keeper: ClaimKeeper,
    listings_seen: u64,
}

/// Returns when the next pass is due: after a change, or after `longest`.
pub fn wait_for(changes: &Receiver<()>, longest: Duration) {
    thread::sleep(BETWEEN_PASSES);
    let _ = changes.recv_timeout(longest.saturating_sub(BETWEEN_PASSES));
}

impl Watcher {
    /// `wake` is told when there is reason for a pass.
    pub fn start(access: &Access, wake: &SyncSender<()>, routes: bool) -> Result<Watcher, Error> {
        Ok(Watcher {
            table: routes.then(RouteTable::open).transpose()?,
            claims: Mirror::start(access, wake)?,
            access: access.clone(),
            pools: None,
            wake: wake.clone(),
            keeper: ClaimKeeper::default(),
            listings_seen: 0,
        })
    }

    pub fn pass(&mut self, networks: &mut [Watched]) -> Result<Vec<Event>, Error> {
        let mut events = Vec::new();
        if self.table.is_some() && networks.iter().any(Watched::needs_address_pools) {
            events.extend(self.read_pools(networks)?);
        }
        let claims = self.claims.contents();
        events.extend(claims.problem.as_ref().map(keeping_the_routes));
        // Until the first listing, the routes of an earlier run stand.
        if claims.listings == 0 {
            return Ok(events);
        }
        if let Some(table) = &self.table {
            let adjusted = adjust(table, networks, claims.iter(), false)?;
            if claims.problem.is_none() {
                networks.iter().for_each(|it| leave_note(it, &adjusted));
            }
            events.extend(adjusted.problems.iter().cloned().map(Event::Problem));
            if !(adjusted.added.is_empty() && adjusted.removed.is_empty()) {
                events.push(Event::Changed(adjusted));
            }
        }
        let was_listed =
            std::mem::replace(&mut self.listings_seen, claims.listings) != claims.listings;
        for watched in networks {
            let reviewed = watched
                .open(|source| (self.keeper).review(watched, source, claims.iter(), was_listed));
            events.extend(reviewed.err().map(|error| {
                Event::Warning(format!("cannot claim this node's blocks again: {error}"))
            }));
        }
        Ok(events)
    }

    fn read_pools(&mut self, networks: &mut [Watched]) -> Result<Option<Event>, Error> {
        let mirror = match &mut self.pools {
            Some(mirror) => mirror,
            none => none.insert(Mirror::start(&self.access, &self.wake)?),
        };
        let pools = mirror.contents();
        networks
            .iter_mut()
            .for_each(|it| it.take_pools_from(pools.iter()));
        Ok(pools.problem.as_ref().map(keeping_the_routes))
    }
}

fn keeping_the_routes(error: impl std::fmt::Display) -> Event {
    Event::Warning(format!("keeping the routes: {error}"))
}

/// For `check` and `metrics`. They take a note that could not be written for a stale one.
fn leave_note(network: &Watched, adjusted: &Adjusted) {
    let locator = &network.config.locator;
    let Ok(checked) = host::now() else { return };
    let own = adjusted
        .unrouted
        .iter()
        .filter(|(name, _)| *name == locator.name);
    let note = RouteNote::new(checked, own.map(|(_, block)| *block));
    let _ = Store::at(locator).put_route_note(Some(&note).filter(|_| network.is_routed));
}
