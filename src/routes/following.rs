//! One watch of the claims, shared by two threads: one keeps the routes, and the other does the work
//! that waits for the API server. So a silent server holds up no route.

use std::io;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::watched::{Watched, may_follow, ways_in};
use crate::config::Access;
use crate::host;
use crate::source::kubernetes::{ClaimSummary, Mirror, Mirrored};

/// The kernel drops routes with their link, and the configuration may change. No claim tells of either.
pub const REVIEW_EVERY: Duration = Duration::from_secs(10);
/// Lets a rush of claims share one pass.
const BETWEEN_PASSES: Duration = Duration::from_millis(200);

/// A mirror that is started when it is first needed, and again if the way to the cluster changes.
pub struct Followed<T> {
    /// Several only while each has a problem, or is yet to answer.
    started: Vec<(Access, Mirror<T>)>,
    only: Option<String>,
    readers: Vec<SyncSender<()>>,
}

impl<T: Mirrored> Followed<T> {
    /// Narrows it to one object.
    pub fn named(&mut self, name: &str) -> &mut Self {
        if self.only.as_deref() != Some(name) {
            self.started.clear();
            self.only = Some(name.to_owned());
        }
        self
    }

    /// By the credential of any of `networks` that works. With no network, the mirror ends.
    pub fn through(&mut self, networks: &[Watched]) -> io::Result<Option<Mirror<T>>> {
        let (ways, started) = (ways_in(networks), &mut self.started);
        started.retain(|(access, _)| ways.contains(&access));
        let is_current =
            |(_, mirror): &(_, Mirror<T>)| mirror.contents().count_if_current().is_some();
        if let Some(place) = started.iter().position(is_current) {
            *started = vec![started.swap_remove(place)];
        }
        let has_failed = |next: &Access, (access, mirror): &(Access, Mirror<T>)| {
            let problem = &mirror.contents().problem;
            access != next
                && problem
                    .as_ref()
                    .is_some_and(|error| may_follow(access, next, error))
        };
        let is_due = |next: &&Access| started.iter().all(|tried| has_failed(next, tried));
        if let Some(access) = ways.into_iter().find(is_due) {
            let mirror = Mirror::start(access, self.only.as_deref(), &self.readers)?;
            started.push((access.clone(), mirror));
        }
        // Until another works, the first has what was last seen.
        Ok(started.first().map(|(_, mirror)| mirror.clone()))
    }
}

/// One thread's part in the watch.
pub struct Following {
    claims: Arc<Mutex<Followed<ClaimSummary>>>,
    wake: SyncSender<()>,
    changes: Receiver<()>,
}

impl Following {
    pub fn for_two_threads() -> [Following; 2] {
        let channels = [mpsc::sync_channel(1), mpsc::sync_channel(1)];
        let claims = Arc::new(Mutex::new(Followed {
            started: Vec::new(),
            only: None,
            readers: channels.iter().map(|(wake, _)| wake.clone()).collect(),
        }));
        channels.map(|(wake, changes)| Following {
            claims: claims.clone(),
            wake,
            changes,
        })
    }

    pub fn claims(&self, networks: &[Watched]) -> io::Result<Option<Mirror<ClaimSummary>>> {
        let mut claims = host::locked(&self.claims);
        claims.through(networks)
    }

    /// Another resource, whose changes end this thread's waits too.
    pub fn also<T>(&self) -> Followed<T> {
        Followed {
            started: Vec::new(),
            only: None,
            readers: vec![self.wake.clone()],
        }
    }

    /// Ends this thread's wait.
    pub fn waker(&self) -> SyncSender<()> {
        self.wake.clone()
    }

    /// Returns when the next pass is due: after a change, or after `longest`.
    pub fn wait(&self, longest: Duration) {
        host::sleep(BETWEEN_PASSES);
        let _ = (self.changes).recv_timeout(longest.saturating_sub(BETWEEN_PASSES));
    }
}
