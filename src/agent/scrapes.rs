//! The figures that a scrape gets. Taking them may wait for the API server, which a scrape must not:
//! Prometheus would give up, and never hear that the server is silent.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::host::locked;
use crate::inspect::Exposition;

/// How long after their start new figures are waited for.
const PATIENCE: Duration = Duration::from_millis(600);

pub struct Scrapes {
    take: Box<dyn Fn() -> String + Send + Sync>,
    reused_for: Duration,
    figures: Mutex<Figures>,
    renewed: Condvar,
}

struct Figures {
    text: String,
    taken: Instant,
    due: Instant,
    being_taken_since: Option<Instant>,
}

impl Scrapes {
    /// The `first` figures serve only until `take` has given some. No client can have that called
    /// again while its last result is `reused_for`.
    pub fn new(
        first: String,
        take: impl Fn() -> String + Send + Sync + 'static,
        reused_for: Duration,
    ) -> Arc<Scrapes> {
        let now = Instant::now();
        Arc::new(Scrapes {
            take: Box::new(take),
            reused_for,
            figures: Mutex::new(Figures {
                text: first,
                taken: now,
                due: now,
                being_taken_since: None,
            }),
            renewed: Condvar::new(),
        })
    }

    pub(super) fn current(self: Arc<Self>) -> String {
        let (mut figures, now) = (self.figures(), Instant::now());
        if figures.being_taken_since.is_none() && now >= figures.due {
            let shared = self.clone();
            let started = thread::Builder::new().spawn(move || shared.renew());
            figures.being_taken_since = started.is_ok().then_some(now);
        }
        let waited = (figures.being_taken_since).map_or(PATIENCE, |since| since.elapsed());
        let is_being_taken = |figures: &mut Figures| figures.being_taken_since.is_some();
        let (figures, _) = (self.renewed)
            .wait_timeout_while(figures, PATIENCE.saturating_sub(waited), is_being_taken)
            .unwrap_or_else(PoisonError::into_inner);

        let mut age = Exposition::default();
        age.gauge("age_seconds", "How long ago these metrics were taken.");
        age.sample(&[], figures.taken.elapsed().as_secs());
        figures.text.clone() + &age.text
    }

    fn renew(&self) {
        let (text, taken) = ((self.take)(), Instant::now());
        *self.figures() = Figures {
            text,
            taken,
            due: taken + self.reused_for,
            being_taken_since: None,
        };
        self.renewed.notify_all();
    }

    fn figures(&self) -> MutexGuard<'_, Figures> {
        locked(&self.figures)
    }
}
