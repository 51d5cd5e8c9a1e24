//! The loop of `routes --watch`.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::adjust::{Adjusted, adjust};
use super::claim_again::ClaimKeeper;
use super::{Error, Routed};
use crate::host::routes::RouteTable;
use crate::supply::kubernetes::{BlockClaim, Change, follow};

/// The kernel drops routes with their link, and the configuration may change. No claim tells of either.
const REVIEW_EVERY: Duration = Duration::from_secs(10);
/// Lets a rush of claims share one pass over the routing table.
const BETWEEN_PASSES: Duration = Duration::from_millis(200);

pub enum Event<'a> {
    Changed(&'a Adjusted),
    /// Told once for as long as it lasts.
    Problem(&'a str),
    Warning(String),
}

/// Runs until something fails. `reload` gives the networks as they are configured now.
pub fn watch<E: From<Error>>(
    mut networks: Vec<Routed>,
    reload: impl Fn() -> Vec<Routed>,
    tell: impl Fn(Event) -> Result<(), E>,
) -> Result<(), E> {
    let access = networks.first().ok_or(Error::NoNetwork)?.access.clone();
    let table = RouteTable::open().map_err(Error::from)?;
    let (sender, changes) = mpsc::channel();
    let follower = move || follow(&access, |change| drop(sender.send(change)));
    thread::Builder::new()
        .spawn(follower)
        .map_err(Error::from)?;
    // Until the first listing, the routes of an earlier run stand.
    let mut claims: Option<BTreeMap<String, BlockClaim>> = None;
    let (mut keeper, mut problems) = (ClaimKeeper::default(), Vec::new());
    loop {
        let first = match changes.recv_timeout(REVIEW_EVERY) {
            Err(RecvTimeoutError::Disconnected) => return Err(Error::WatchEnded.into()),
            change => change.ok(),
        };
        let mut was_listed = false;
        for change in first.into_iter().chain(changes.try_iter()) {
            let entry = |claim: BlockClaim| (claim.metadata.name.clone(), claim);
            match (change, &mut claims) {
                (Change::All(all), claims) => {
                    *claims = Some(all.into_iter().map(entry).collect());
                    was_listed = true;
                }
                (Change::Interrupted(error), _) => {
                    tell(Event::Warning(format!("keeping the routes: {error}")))?;
                }
                (Change::Written(claim), Some(claims)) => claims.extend([entry(claim)]),
                (Change::Deleted(claim), Some(claims)) => _ = claims.remove(&claim.metadata.name),
                (_, None) => {}
            }
        }
        let Some(claims) = &claims else { continue };
        networks = Some(reload())
            .filter(|now| !now.is_empty())
            .unwrap_or(networks);

        let adjusted = adjust(&table, &networks, claims.values(), false).map_err(Error::from)?;
        if !(adjusted.added.is_empty() && adjusted.removed.is_empty()) {
            tell(Event::Changed(&adjusted))?;
        }
        for problem in adjusted
            .problems
            .iter()
            .filter(|it| !problems.contains(*it))
        {
            tell(Event::Problem(problem))?;
        }
        problems = adjusted.problems;
        for network in &networks {
            if let Err(error) = keeper.review(network, claims.values(), was_listed) {
                tell(Event::Warning(format!(
                    "cannot claim this node's blocks again: {error}"
                )))?;
            }
        }
        thread::sleep(BETWEEN_PASSES);
    }
}
