//! What a node's optional long-running process adds to the watcher. No call depends on it.

mod http;
mod yielder;

pub use http::MetricsServer;

use std::sync::mpsc::{self, Receiver, SyncSender};

use crate::routes::{self, Error, Event, REVIEW_EVERY, Watched, Watcher};
use yielder::Yielder;

/// Follows the cluster for as long as some network has the `kubernetes` ledger.
pub struct Agent {
    routes: bool,
    wake: SyncSender<()>,
    changes: Receiver<()>,
    following: Option<(Watcher, Yielder)>,
}

impl Agent {
    pub fn new(routes: bool) -> Agent {
        let (wake, changes) = mpsc::sync_channel(1);
        Agent {
            routes,
            wake,
            changes,
            following: None,
        }
    }

    /// The first of `networks` says how the cluster is reached.
    pub fn pass(&mut self, networks: &mut [Watched]) -> Result<Vec<Event>, Error> {
        let access = networks.first().map(|first| first.access.clone());
        (self.following).take_if(|(watcher, _)| Some(&watcher.access) != access.as_ref());
        let Some(access) = access else {
            return Ok(Vec::new());
        };
        let (watcher, yielder) = match &mut self.following {
            Some(following) => following,
            none => none.insert((
                Watcher::start(&access, &self.wake, self.routes)?,
                Yielder::start(&access, &self.wake)?,
            )),
        };
        let mut events = watcher.pass(networks)?;
        events.extend(yielder.pass(networks, &watcher.claims));
        Ok(events)
    }

    /// Returns when the next pass is due.
    pub fn wait(&self) {
        let due = self.following.as_ref().and_then(|(_, it)| it.due_in());
        routes::wait_for(&self.changes, due.unwrap_or(REVIEW_EVERY));
    }
}
