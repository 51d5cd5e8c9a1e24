use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::configs::{Configs, Credentials};
use super::output::print;
use super::status::{Result, Status};
use crate::host::Doing;
use crate::inspect::metrics::exposition;
use crate::inspect::report::Depth;

/// Print metrics in Prometheus's text format
///
/// Takes no lock and changes no state. If a network cannot be read, the others are still
/// reported, block_ipam_errors counts it, and the exit status is 1.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  block-ipam metrics
  block-ipam metrics --file /var/lib/prometheus/node-exporter/block-ipam.prom")]
pub struct Args {
    /// Replace this file in one step, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,

    /// Also list the cluster's claims; its cost grows with the cluster, so use it on few nodes
    #[arg(long)]
    cluster: bool,

    #[command(flatten)]
    configs: Configs,

    #[command(flatten)]
    credentials: Credentials,
}

pub fn run(args: Args) -> Result<Status> {
    args.credentials.check()?;
    let depth = if args.cluster {
        Depth::Cluster
    } else {
        Depth::Node
    };
    let reports = args
        .configs
        .networks()
        .with(&args.credentials)
        .reports(depth);
    let text = exposition(&reports.items, reports.failures);
    match &args.file {
        Some(path) => replace(path, &text)?,
        None => print(text)?,
    }
    Ok(Status::fine_if(reports.is_whole()))
}

/// The collector reads only `*.prom` and runs as another user, so it never sees the draft, and can
/// read the result whatever our umask is.
fn replace(path: &Path, text: &str) -> Result<()> {
    if path.metadata().is_ok_and(|old| !old.is_file()) {
        return Err(format!("{path:?} is not a regular file").into());
    }
    let write = || {
        let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        draft.write_all(text.as_bytes())?;
        draft
            .as_file()
            .set_permissions(Permissions::from_mode(0o644))?;
        draft.persist(path).map(drop).map_err(io::Error::from)
    };
    Ok(write().doing("write", path)?)
}
