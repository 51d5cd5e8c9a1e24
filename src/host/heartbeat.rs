//! Whether a long-running thread is still going round, for the kubelet's probes.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Every request and every wait for a lock ends long before this, and so does a pass that frees the
/// claims of thousands of nodes.
const LONGEST_PASS: Duration = Duration::from_secs(30 * 60);

/// Of one thread's loop. It says nothing of the API server, since no restart would mend that.
pub struct Heartbeat {
    /// What the thread looks after.
    name: &'static str,
    /// The longest wait between two passes.
    rest: Duration,
    last_pass: Mutex<Option<Instant>>,
}

impl Heartbeat {
    pub fn new(name: &'static str, rest: Duration) -> Arc<Heartbeat> {
        let last_pass = Mutex::default();
        Arc::new(Heartbeat {
            name,
            rest,
            last_pass,
        })
    }

    pub fn begin_pass(&self) {
        *locked(&self.last_pass) = Some(Instant::now());
    }

    pub fn why_unhealthy(&self) -> Option<String> {
        let began = (*locked(&self.last_pass))?;
        let is_stuck = is_stuck(self.rest, began.elapsed());
        is_stuck.then(|| format!("a pass over {} does not end", self.name))
    }

    pub fn why_not_ready(&self) -> Option<String> {
        let is_idle = locked(&self.last_pass).is_none();
        is_idle.then(|| format!("the work on {} has not begun", self.name))
    }
}

fn is_stuck(rest: Duration, since_last_pass: Duration) -> bool {
    since_last_pass > rest.saturating_add(LONGEST_PASS)
}

/// Another thread's panic does not spread to this one.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_is_stuck_only_well_after_its_rest() {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        for (rest, since_last_pass, expected) in [
            (minutes(5), minutes(34), false),
            (minutes(5), minutes(36), true),
            (minutes(60), minutes(70), false),
            (Duration::MAX, minutes(70), false),
        ] {
            let is_stuck = is_stuck(rest, since_last_pass);
            assert_eq!(is_stuck, expected, "{rest:?} {since_last_pass:?}");
        }
    }

    #[test]
    fn a_thread_is_healthy_from_its_start_and_ready_once_it_has_begun() {
        let heartbeat = Heartbeat::new("the routes", Duration::ZERO);
        assert_eq!(heartbeat.why_unhealthy(), None);
        assert!(heartbeat.why_not_ready().unwrap().contains("the routes"));
        heartbeat.begin_pass();
        assert_eq!(heartbeat.why_not_ready(), None);
    }
}
