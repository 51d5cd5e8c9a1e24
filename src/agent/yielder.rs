//! When to answer other nodes' requests, and when to write `status.used`.

use std::io;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use crate::config::Access;
use crate::routes::{Event, Watched};
use crate::source::kubernetes::{AddressRequest, BlockClaim, Mirror};

/// While a request stays open, a DEL may make an address idle, and no event tells of that.
const ANSWER_AGAIN_AFTER: Duration = Duration::from_secs(2);

pub struct Yielder {
    requests: Mirror<AddressRequest>,
    /// The versions of the requests that were open at the last pass.
    seen: Vec<String>,
    answer_at: Option<Instant>,
    published: Instant,
}

impl Yielder {
    pub fn start(access: &Access, wake: &SyncSender<()>) -> io::Result<Yielder> {
        Ok(Yielder {
            requests: Mirror::start(access, wake)?,
            seen: Vec::new(),
            answer_at: None,
            published: Instant::now(),
        })
    }

    pub fn due_in(&self) -> Option<Duration> {
        (self.answer_at).map(|at| at.saturating_duration_since(Instant::now()))
    }

    pub fn pass(&mut self, networks: &[Watched], claims: &Mirror<BlockClaim>) -> Vec<Event> {
        let requests = self.requests.contents();
        let open = Vec::from_iter(requests.iter().filter(|it| !it.has_expired()).cloned());
        let unseen = |error| Event::Warning(format!("other nodes' requests are unseen: {error}"));
        let mut events = Vec::from_iter(requests.problem.as_ref().map(unseen));
        drop(requests);
        let claims = claims.contents();
        if claims.listings == 0 || claims.problem.is_some() {
            self.answer_at = None;
            return events;
        }
        let claims = Vec::from_iter(claims.iter());

        let answers = self.is_time_to_answer(&open, claims.len());
        let publishes = self.published.elapsed() >= between_publications(claims.len());
        if publishes {
            self.published = Instant::now();
        }
        for watched in networks.iter().filter(|_| answers || publishes) {
            let done = watched.open(|source| {
                if answers {
                    source.answer_requests(&open, &claims)?;
                }
                if publishes {
                    source.publish_use(&claims)?;
                }
                Ok(())
            });
            let name = &watched.config.locator.name;
            events.extend(
                done.err()
                    .map(|it| Event::Warning(format!("network {name}: {it}"))),
            );
        }
        events
    }

    fn is_time_to_answer(&mut self, open: &[AddressRequest], claims: usize) -> bool {
        let now = Instant::now();
        let versions = Vec::from_iter(open.iter().map(|it| it.metadata.resource_version.clone()));
        let has_news = versions.iter().any(|it| !self.seen.contains(it));
        self.seen = versions;
        if open.is_empty() {
            self.answer_at = None;
            return false;
        }
        // Owners wait for different times, so that the later ones see that the request is met.
        let spread = (claims as u64 * 10).min(3000);
        let soon = now + Duration::from_millis(fastrand::u64(..=spread));
        let at = match self.answer_at {
            Some(at) if has_news => at.min(soon),
            at => at.unwrap_or(soon),
        };
        self.answer_at = Some(if at <= now {
            now + ANSWER_AGAIN_AFTER
        } else {
            at
        });
        at <= now
    }
}

/// Every write goes to every node's watch. This keeps those events under 2,000 a second in all.
fn between_publications(claims: usize) -> Duration {
    Duration::from_secs((claims as u64).saturating_pow(2) / 2000).max(Duration::from_secs(10))
}
