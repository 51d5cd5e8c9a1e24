//! Every claim in the cluster, once or as they change.

use std::ops::ControlFlow;
use std::thread;
use std::time::Duration;

use kube::core::WatchEvent;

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

/// Tells every change for as long as the process lives, through any outage.
pub fn follow(access: &Access, mut tell: impl FnMut(Change)) -> ! {
    let mut version = None;
    let mut failures = 0;
    loop {
        // A new client each time, since the kubelet's certificate rotates.
        match resume(&Api::new(access), &mut version, &mut tell) {
            Ok(()) => failures = 0,
            // The API server no longer remembers that far back.
            Err(error) if error.is(410) => version = None,
            Err(error) => {
                failures = (failures + 1).min(4);
                tell(Change::Interrupted(claims::explain(error)));
            }
        }
        // Random, or a restarted API server would meet every node at once.
        thread::sleep(Duration::from_millis(fastrand::u64(100..1000) << failures));
    }
}

fn resume(api: &Api, version: &mut Option<String>, tell: &mut impl FnMut(Change)) -> Result<()> {
    let version = match version {
        Some(version) => version,
        None => {
            let all = all_claims(api)?;
            tell(Change::All(all.items));
            version.insert(all.metadata.resource_version)
        }
    };
    // Short, because only its end reveals a connection that died in silence.
    let length = Duration::from_secs(fastrand::u64(60..120));
    api.allow(length + PATIENCE);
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
                WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
                WatchEvent::Error(_) => {}
            }
            ControlFlow::Continue(())
        },
    )
}
