//! Every claim in the cluster, once or as they change.

use std::ops::ControlFlow;
use std::thread;
use std::time::{Duration, Instant};

use kube::core::WatchEvent;
use serde::de::IgnoredAny;

use super::Result;
use super::claims::{self, BlockClaim, CLAIMS, Freshness};
use crate::config::Access;
use crate::kube::{Api, ApiError, List};

const PATIENCE: Duration = Duration::from_secs(30);

pub enum Change {
    /// Replaces all that was known.
    All(Vec<BlockClaim>),
    Written(BlockClaim),
    Deleted(BlockClaim),
    /// What was known stands until the API server answers again.
    Interrupted(ApiError),
}

pub fn all_claims(api: &Api) -> Result<List<BlockClaim>> {
    api.allow(PATIENCE);
    claims::list(api, &[], Freshness::Latest)
}

/// How a watch ended without an error.
enum Ending {
    /// After the time that was asked for. The next watch can go on from this version.
    OnTime(String),
    Early {
        after: Duration,
    },
}

/// Tells every change for as long as the process lives, through any outage.
///
/// Any interruption may hide a restore of etcd, after which our version lies in the server's future.
/// The server accepts a watch from there and stays silent, so only a new listing is safe.
pub fn follow(access: &Access, mut tell: impl FnMut(Change)) -> ! {
    let mut version = None;
    let mut failures = 0;
    loop {
        // A new client each time, since the kubelet's certificate rotates.
        match resume(&Api::new(access), version.take(), &mut tell) {
            Ok(Ending::OnTime(reached)) => (version, failures) = (Some(reached), 0),
            // A load balancer may cut every quiet watch, and that should not slow us for good.
            Ok(Ending::Early { after }) if after > PATIENCE => failures = 1,
            Ok(Ending::Early { .. }) => failures += 1,
            // The API server no longer remembers that far back.
            Err(error) if error.is(410) => failures += 1,
            Err(error) => {
                failures += 1;
                tell(Change::Interrupted(claims::explain(error)));
            }
        }
        failures = failures.min(4);
        // Random, or a restarted API server would meet every node at once.
        thread::sleep(Duration::from_millis(fastrand::u64(100..1000) << failures));
    }
}

fn resume(api: &Api, version: Option<String>, tell: &mut impl FnMut(Change)) -> Result<Ending> {
    let version = match version {
        Some(ours) if has_reached(&current_version(api)?, &ours) => ours,
        _ => {
            let all = all_claims(api)?;
            tell(Change::All(all.items));
            all.metadata.resource_version
        }
    };
    watch(api, version, tell)
}

/// Lists a name that no claim has, which costs the same however many claims there are.
fn current_version(api: &Api) -> Result<String> {
    api.allow(PATIENCE);
    let nothing = api.list::<IgnoredAny>(CLAIMS, &[("fieldSelector", "metadata.name=none")])?;
    Ok(nothing.metadata.resource_version)
}

/// Versions are etcd's revisions, which only a restore lowers. False if they cannot be compared.
fn has_reached(servers: &str, ours: &str) -> bool {
    match (servers.parse::<u64>(), ours.parse::<u64>()) {
        (Ok(servers), Ok(ours)) => servers >= ours,
        _ => servers == ours,
    }
}

fn watch(api: &Api, mut version: String, tell: &mut impl FnMut(Change)) -> Result<Ending> {
    // Short, because only its end reveals a connection that died in silence.
    let length = Duration::from_secs(fastrand::u64(60..120));
    api.allow(length + PATIENCE);
    let started = Instant::now();
    let since = version.clone();
    api.watch(
        CLAIMS,
        "",
        &since,
        length,
        |event: WatchEvent<BlockClaim>| {
            match event {
                WatchEvent::Added(claim) | WatchEvent::Modified(claim) => {
                    version.clone_from(&claim.metadata.resource_version);
                    tell(Change::Written(claim));
                }
                WatchEvent::Deleted(claim) => {
                    version.clone_from(&claim.metadata.resource_version);
                    tell(Change::Deleted(claim));
                }
                WatchEvent::Bookmark(bookmark) => version = bookmark.metadata.resource_version,
                WatchEvent::Error(_) => {}
            }
            ControlFlow::Continue(())
        },
    )?;
    let after = started.elapsed();
    // The server's clock may run a little faster than ours.
    if after + Duration::from_secs(1) < length {
        return Ok(Ending::Early { after });
    }
    Ok(Ending::OnTime(version))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_is_renewed_only_from_a_version_that_the_server_has_reached() {
        for (servers, ours, expected) in [
            ("100", "100", true),
            ("100", "99", true),
            ("99", "100", false),
            ("", "100", false),
            ("a", "a", true),
            ("b", "a", false),
        ] {
            assert_eq!(has_reached(servers, ours), expected, "{servers} {ours}");
        }
    }
}
