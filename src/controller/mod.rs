//! The cluster's optional long-running process. It keeps no state, and is in no pod's way.
//!
//! | File | Job |
//! |---|---|
//! | `replica`, `watches` | what it watches, cut down to what it needs |
//! | `sweeper` | frees the claims of nodes and workloads that are gone, with the code of `gc --nodes` |
//! | `pools` | the `AddressPool`s' status and finalizers |
//! | `metrics` | the pools' figures, and its own |
//!
//! Every write names the version that it replaces, so any number may run at once.

mod metrics;
mod pools;
mod replica;
mod sweeper;
mod watches;

use std::io;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

#[cfg(test)]
pub use sweeper::{Seen, Sweeper};

use crate::config::Access;
use crate::host::{Heartbeat, locked};
use crate::inspect::cluster::Filter;
use crate::kube::{Api, ApiError, Result};
use metrics::Metrics;
use watches::Watches;

const FOR_EACH_REQUEST: Duration = Duration::from_secs(30);
/// Lets a rush of changes share one pass.
const BETWEEN_PASSES: Duration = Duration::from_secs(1);
/// No change tells that a grace has ended, or that a kubelet has stopped renewing its Lease.
const SWEEP_EVERY: Duration = Duration::from_secs(3);
/// In a large cluster some pod is always starting. So the pools are counted for at most this share of
/// the time, and their status is written no more often.
const COUNTING_SHARE: u32 = 50;
const LONGEST_BETWEEN_COUNTS: Duration = Duration::from_secs(20);

/// Gives the credentials anew for each connection, since they rotate.
pub type Credentials = Arc<dyn Fn() -> Result<Access> + Send + Sync>;

pub struct Controller {
    credentials: Credentials,
    grace: Duration,
    watches: Watches,
    metrics: Mutex<Metrics>,
    sweeping: Arc<Heartbeat>,
    counting: Arc<Heartbeat>,
    say: fn(String),
}

/// What a pass has to tell.
pub enum News {
    /// The kind of a change that was made, and a line about it.
    Changed(&'static str, String),
    Kept(String),
    Failed(ApiError),
}

impl Controller {
    /// It tells `say` what it does, and what fails.
    pub fn start(
        credentials: Credentials,
        grace: Duration,
        say: fn(String),
    ) -> io::Result<Controller> {
        Ok(Controller {
            watches: Watches::start(&credentials, say)?,
            metrics: Mutex::default(),
            sweeping: Heartbeat::new("the claims", BETWEEN_PASSES),
            counting: Heartbeat::new("the pools", 2 * LONGEST_BETWEEN_COUNTS),
            credentials,
            grace,
            say,
        })
    }

    /// Each duty has a thread, so that one that waits holds up no other.
    pub fn run(&self) -> io::Result<()> {
        thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, || self.keep_pools())?;
            self.keep_sweeping()
        })
    }

    fn keep_sweeping(&self) -> ! {
        let mut sweeper = sweeper::Sweeper::new(self.grace);
        let mut last: Option<(u64, Instant)> = None;
        loop {
            self.sweeping.begin_pass();
            let changes = self.watches.changes_to_sweep_by();
            if last.is_none_or(|(seen, at)| seen != changes || at.elapsed() >= SWEEP_EVERY) {
                last = Some((changes, Instant::now()));
                let pods = || self.watches.pod_addresses().map(Some);
                if let (Some(seen), Some(api)) = (self.watches.seen(&pods), self.api()) {
                    sweeper.pass(&api, &seen, &mut |news| self.hear(news));
                }
            }
            thread::sleep(BETWEEN_PASSES);
        }
    }

    fn keep_pools(&self) -> ! {
        let mut settled = None;
        loop {
            self.counting.begin_pass();
            let changes = self.watches.changes();
            let mut pause = BETWEEN_PASSES;
            if settled != Some(changes) {
                let (is_settled, counting) = self.count_pools();
                settled = is_settled.then_some(changes);
                pause = (counting * COUNTING_SHARE).clamp(2 * pause, LONGEST_BETWEEN_COUNTS);
                pause *= if is_settled { 1 } else { 2 };
            }
            thread::sleep(pause);
        }
    }

    /// Whether nothing is left to do, and how long the counting took.
    fn count_pools(&self) -> (bool, Duration) {
        let began = Instant::now();
        let Some((objects, census)) = self.watches.census() else {
            locked(&self.metrics).forget_pools();
            return (true, Duration::ZERO);
        };
        let usage = census.usage(Filter::default());
        let reviews = pools::review(&objects, &census, &usage);
        locked(&self.metrics).set_pools(&usage, &reviews);
        let counting = began.elapsed();
        let Some(api) = self.api() else {
            return (false, counting);
        };
        let mut is_settled = true;
        for review in &reviews {
            if let Err(error) = review.carry_out(&api, &mut |news| self.hear(news)) {
                is_settled = false;
                let is_silent = matches!(error, ApiError::NoAnswer(_));
                // Another controller has been quicker.
                if !error.is(409) {
                    self.hear(News::Failed(error));
                }
                if is_silent {
                    break;
                }
            }
        }
        (is_settled, counting)
    }

    /// It connects only if a request is made.
    fn api(&self) -> Option<Api> {
        let access = (self.credentials)().map_err(|error| self.hear(News::Failed(error)));
        Some(Api::new(&access.ok()?, FOR_EACH_REQUEST))
    }

    fn hear(&self, news: News) {
        locked(&self.metrics).count(&news);
        (self.say)(match news {
            News::Changed(_, line) | News::Kept(line) => line,
            News::Failed(error) => error.to_string(),
        });
    }

    pub fn metrics(&self) -> String {
        let is_ready = self.why_not_ready().is_none();
        locked(&self.metrics).exposition(&self.watches.states(), is_ready)
    }

    /// What only a restart would cure.
    pub fn why_unhealthy(&self) -> Option<String> {
        self.sweeping
            .why_unhealthy()
            .or_else(|| self.counting.why_unhealthy())
    }

    pub fn why_not_ready(&self) -> Option<String> {
        self.watches.problem()
    }
}
