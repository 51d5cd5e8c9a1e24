use std::fmt::Display;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use strum::VariantArray;

use super::configs::{Configs, Credentials};
use super::output::print;
use super::{Result, Status};
use crate::host::Doing;
use crate::inspect::report::{BlockState, Depth, Kind, LeaseState, PoolUsage, Report, SharedUsage};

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

type PoolGauge = (&'static str, &'static str, fn(&PoolUsage) -> u128);

const POOL_GAUGES: [PoolGauge; 6] = [
    (
        "pool_addresses",
        "Addresses that the pool can lease.",
        |pool| pool.total,
    ),
    (
        "pool_used_addresses",
        "Addresses of the pool that are held on this host.",
        |pool| pool.used,
    ),
    (
        "pool_available_addresses",
        "Addresses that this host can lease without claiming a block.",
        |pool| pool.available,
    ),
    (
        "pool_reserved_addresses",
        "Network, broadcast and gateway addresses.",
        |pool| pool.reserved,
    ),
    (
        "pool_excluded_addresses",
        "Addresses that the configuration excludes.",
        |pool| pool.excluded,
    ),
    (
        "pool_on_request_addresses",
        "Addresses that are given only to a pod that asks for one.",
        |pool| pool.on_request,
    ),
];

type SharedGauge = (&'static str, &'static str, fn(SharedUsage) -> Option<u128>);

/// Only for the `calico` ledger.
const SHARED_GAUGES: [SharedGauge; 5] = [
    (
        "pool_marked_addresses",
        "Addresses that this host has marked in Calico's blocks.",
        |it| Some(it.marked),
    ),
    (
        "pool_idle_marked_addresses",
        "Marked addresses that no lease holds, and no other node can have.",
        |it| Some(it.idle_marked),
    ),
    (
        "pool_borrowed_addresses",
        "Leases of this host in blocks that are not its own.",
        |it| Some(it.borrowed),
    ),
    (
        "pool_unallocated_addresses",
        "Addresses of the pool that no node has marked or allocated.",
        |it| it.unallocated,
    ),
    (
        "pool_borrowing",
        "Whether a node may have addresses in other nodes' blocks.",
        |it| Some(it.borrowing.into()),
    ),
];

fn exposition(reports: &[Report], failures: usize) -> String {
    let mut out = Exposition::default();
    let pools = || {
        reports
            .iter()
            .flat_map(|report| report.pools.iter().map(move |pool| (report, pool)))
    };
    for (name, help, value) in POOL_GAUGES {
        out.gauge(name, help);
        pools().for_each(|(report, pool)| out.pool_sample(report, pool, value(pool)));
    }
    out.gauge(
        "pool_claimed_addresses",
        "Addresses of the pool in any node's blocks.",
    );
    for (report, pool) in pools().filter(|(report, _)| report.knows_all_claims) {
        out.pool_sample(report, pool, pool.claimed);
    }
    for (name, help, value) in SHARED_GAUGES {
        out.gauge(name, help);
        for (report, pool) in pools() {
            if let Some(value) = pool.shared.and_then(value) {
                out.pool_sample(report, pool, value);
            }
        }
    }
    out.gauge("pool_disabled", "Whether the pool is closed to new leases.");
    pools().for_each(|(report, pool)| out.pool_sample(report, pool, pool.disabled.into()));

    out.gauge("blocks", "Blocks on this host, by state.");
    let mut here = BlockState::VARIANTS.to_vec();
    here.retain(|state| *state != BlockState::Claimed);
    for report in reports {
        out.tally(
            report,
            "state",
            &here,
            report
                .blocks
                .iter()
                .filter(|block| block.used.is_some())
                .map(|block| block.state),
        );
    }
    out.gauge("leases", "Leases on this host, by state.");
    for report in reports {
        out.tally(
            report,
            "state",
            LeaseState::VARIANTS,
            report.leases.iter().map(|lease| lease.state),
        );
    }
    out.gauge("findings", "What block-ipam check would report, by kind.");
    for report in reports {
        out.tally(
            report,
            "kind",
            Kind::VARIANTS,
            report.findings.iter().map(|finding| finding.kind),
        );
    }
    out.gauge(
        "api_up",
        "Whether the Kubernetes API answered, for networks that use it.",
    );
    for report in reports {
        if let Some(up) = report.api_up {
            out.sample(&[("network", &report.name)], u8::from(up));
        }
    }
    out.gauge(
        "errors",
        "Configurations or networks that could not be read.",
    );
    out.sample(&[], failures);
    out.gauge(
        "last_run_timestamp_seconds",
        "When these metrics were taken.",
    );
    out.sample(
        &[],
        SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs(),
    );
    out.gauge("build_info", "The release that took these metrics.");
    out.sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    out.text
}

#[derive(Default)]
struct Exposition {
    text: String,
    gauge: &'static str,
}

impl Exposition {
    /// Starts the gauge that the following samples belong to.
    fn gauge(&mut self, name: &'static str, help: &str) {
        self.text += &format!("# HELP block_ipam_{name} {help}\n# TYPE block_ipam_{name} gauge\n");
        self.gauge = name;
    }

    /// Label values are network names, addresses and our own words, so none needs escaping.
    fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        let labels = labels
            .iter()
            .map(|(name, value)| format!("{name}=\"{value}\""));
        let labels = labels.reduce(|all, label| all + "," + &label);
        let labels = labels
            .map(|labels| format!("{{{labels}}}"))
            .unwrap_or_default();
        self.text += &format!("block_ipam_{}{labels} {value}\n", self.gauge);
    }

    /// Ranges may share a CIDR, so a pool that is only part of its CIDR goes by its range.
    fn pool_sample(&mut self, report: &Report, pool: &PoolUsage, value: u128) {
        let name = if pool.range == pool.cidr.into() {
            pool.cidr.to_string()
        } else {
            pool.range.to_string()
        };
        self.sample(&[("network", &report.name), ("pool", &name)], value);
    }

    /// A sample for every one of `all`, so that a series is 0 rather than absent.
    fn tally<T: PartialEq + Display>(
        &mut self,
        report: &Report,
        label: &str,
        all: &[T],
        seen: impl Iterator<Item = T> + Clone,
    ) {
        for value in all {
            let count = seen.clone().filter(|one| one == value).count();
            self.sample(
                &[("network", &report.name), (label, &value.to_string())],
                count,
            );
        }
    }
}

/// The collector reads only `*.prom` and runs as another user, so it never sees the draft, and can
/// read the result whatever our umask is.
fn replace(path: &Path, text: &str) -> Result<()> {
    if path.metadata().is_ok_and(|old| !old.is_file()) {
        return Err(format!("{path:?} is not a regular file").into());
    }
    let draft = path.with_added_extension(format!("{:x}.draft", fastrand::u64(..)));
    let written = OpenOptions::new()
        .write(true)
        .create_new(true)
        .open(&draft)
        .and_then(|mut file| {
            file.write_all(text.as_bytes())?;
            file.set_permissions(fs::Permissions::from_mode(0o644))?;
            fs::rename(&draft, path)
        });
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    Ok(written.doing("write", path)?)
}
