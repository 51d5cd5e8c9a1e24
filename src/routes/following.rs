//! One watch of the claims, shared by two threads: one keeps the routes, and the other does the work
//! that waits for the API server. So a silent server holds up no route.

use std::io;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::watched::Watched;
use crate::config::Access;
use crate::host;
use crate::source::kubernetes::{BlockClaim, Mirror, Resource};

/// The kernel drops routes with their link, and the configuration may change. No claim tells of either.
pub const REVIEW_EVERY: Duration = Duration::from_secs(10);
/// Lets a rush of claims share one pass.
const BETWEEN_PASSES: Duration = Duration::from_millis(200);

/// A mirror that is started when it is first needed, and again if the way to the cluster changes.
pub struct Followed<T> {
    current: Option<(Access, Mirror<T>)>,
    readers: Vec<SyncSender<()>>,
}

impl<T: Resource> Followed<T> {
    /// The first of `networks` says how the cluster is reached. With none, the mirror ends.
    pub fn through(&mut self, networks: &[Watched]) -> io::Result<Option<Mirror<T>>> {
        let access = networks.first().map(|first| &first.access);
        self.current.take_if(|(old, _)| Some(&*old) != access);
        if let (None, Some(access)) = (&self.current, access) {
            self.current = Some((access.clone(), Mirror::start(access, &self.readers)?));
        }
        Ok(self.current.as_ref().map(|(_, mirror)| mirror.clone()))
    }
}

/// One thread's part in the watch.
pub struct Following {
    claims: Arc<Mutex<Followed<BlockClaim>>>,
    wake: SyncSender<()>,
    changes: Receiver<()>,
}

impl Following {
    pub fn for_two_threads() -> [Following; 2] {
        let channels = [mpsc::sync_channel(1), mpsc::sync_channel(1)];
        let claims = Arc::new(Mutex::new(Followed {
            current: None,
            readers: channels.iter().map(|(wake, _)| wake.clone()).collect(),
        }));
        channels.map(|(wake, changes)| Following {
            claims: claims.clone(),
            wake,
            changes,
        })
    }

    pub fn claims(&self, networks: &[Watched]) -> io::Result<Option<Mirror<BlockClaim>>> {
        let mut claims = self.claims.lock().unwrap_or_else(PoisonError::into_inner);
        claims.through(networks)
    }

    /// Another resource, whose changes end this thread's waits too.
    pub fn also<T>(&self) -> Followed<T> {
        Followed {
            current: None,
            readers: vec![self.wake.clone()],
        }
    }

    /// Returns when the next pass is due: after a change, or after `longest`.
    pub fn wait(&self, longest: Duration) {
        host::sleep(BETWEEN_PASSES);
        let _ = (self.changes).recv_timeout(longest.saturating_sub(BETWEEN_PASSES));
    }
}
