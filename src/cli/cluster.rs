//! What the commands share when they are about a whole cluster.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use super::configs::Subject;
use super::output::warn;
use super::status::Result;
use crate::cluster::Collected;
use crate::inspect::cluster::ShowProgress;
use crate::kube::{Api, ApiError};
use crate::source::ClusterLedger;

/// For each page of a list.
const PAGE_TIME: Duration = Duration::from_secs(60);
/// Enough for a request per claim after many nodes have gone; the next run does the rest.
pub const API_TIME: Duration = Duration::from_secs(300);

/// Reads the subject's cluster if it has one, showing progress on a terminal. Beside a node's own
/// report a failure is only a warning, since the credentials may be meant for that alone.
pub fn read<T>(
    subject: &Subject,
    work: impl FnOnce(&Api, ShowProgress) -> std::result::Result<T, ApiError>,
) -> Result<Option<T>> {
    let Some(access) = &subject.cluster else {
        return Ok(None);
    };
    let show = |text: &str| {
        if io::stderr().is_terminal() {
            let _ = write!(io::stderr(), "\r{text:<40}\r");
        }
    };
    let result = work(&Api::new(access, PAGE_TIME), &|what, count| {
        show(&format!("Reading {what}: {count}"))
    });
    show("");
    match result {
        Err(error) if subject.node.is_some() => {
            warn(format_args!("the cluster's pods are left out: {error}"));
            Ok(None)
        }
        result => Ok(Some(result?)),
    }
}

/// Does `work` in each ledger that the cluster has. Credentials may be for only one of them.
pub fn in_each_ledger(
    api: &Api,
    work: impl Fn(ClusterLedger, &Api) -> std::result::Result<Vec<Collected>, ApiError>,
) -> Result<Vec<(ClusterLedger, Vec<Collected>)>> {
    let api = &api.within(API_TIME);
    let (mut done, mut refusals) = (Vec::new(), Vec::new());
    for ledger in ClusterLedger::installed(api)? {
        match work(ledger, api) {
            Ok(claims) => done.push((ledger, claims)),
            Err(error) if error.is(403) || matches!(error, ApiError::Setup { .. }) => {
                refusals.push(format!("the {ledger} ledger is left out: {error}"));
            }
            Err(error) => return Err(error.into()),
        }
    }
    refusals.iter().for_each(warn);
    if done.is_empty() {
        return Err(
            "the cluster has no kubernetes or calico ledger that these credentials may change"
                .into(),
        );
    }
    Ok(done)
}
