use std::sync::mpsc;

use super::configs::{Configs, Gathered, Loaded};
use super::output::{Output, PLAIN, complain, hold_back_repeats, warn};
use super::status::{Result, Status};
use crate::routes::{self, Adjusted, Event, Watched, Watcher};

/// Route other nodes' blocks to them
///
/// For the kubernetes ledger with ptp, on nodes that share a link. Each other node's block gets a
/// route via that node, and this node's own blocks become unreachable but for their pods. The routes
/// carry protocol 177, and no other route is touched. With --watch it also claims this node's blocks
/// again if the cluster forgets them.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  block-ipam routes --dry-run
  block-ipam routes --watch")]
pub struct Args {
    /// Keep running, and follow the claims as they change
    #[arg(long)]
    watch: bool,

    /// Say what would be done, and change nothing
    #[arg(long, conflicts_with = "watch")]
    dry_run: bool,

    #[command(flatten)]
    configs: Configs,

    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args) -> Result<Status> {
    if args.watch {
        return watch(&args);
    }
    let adjusted = routes::set(watched(&args.configs.networks()), args.dry_run)?;
    report(&args.output, &adjusted, args.dry_run)?;
    adjusted.problems.iter().for_each(complain);
    Ok(Status::fine_if(adjusted.problems.is_empty()))
}

/// Runs until something fails.
fn watch(args: &Args) -> Result<Status> {
    hold_back_repeats();
    let mut networks = watched(&args.configs.networks());
    let (wake, changes) = mpsc::sync_channel(1);
    let first = networks.first().ok_or(routes::Error::NoNetwork)?;
    let mut watcher = Watcher::start(&first.access, &wake, true)?;
    loop {
        routes::wait_for(&changes, routes::REVIEW_EVERY);
        let now = Some(watched(&args.configs.networks()));
        networks = now.filter(|now| !now.is_empty()).unwrap_or(networks);
        for event in watcher.pass(&mut networks)? {
            tell(&args.output, event)?;
        }
    }
}

/// A network that is known only from its state may be gone, or flat, so it gets no routes.
pub fn watched(networks: &Gathered<Loaded>) -> Vec<Watched> {
    let watched = networks.try_map(|it| Ok(Watched::of(&it.config, !it.is_saved)?));
    let mut watched = watched.flatten().items;
    // The first one's credential is used to follow the cluster.
    watched.sort_by_key(|network| network.access.refuses_programs);
    watched
}

pub fn tell(output: &Output, event: Event) -> Result<()> {
    match event {
        Event::Changed(adjusted) => report(output, &adjusted, false)?,
        Event::Problem(problem) => complain(problem),
        Event::Warning(warning) => warn(warning),
    }
    Ok(())
}

fn report(output: &Output, adjusted: &Adjusted, dry_run: bool) -> Result<()> {
    let verbs = if dry_run {
        ["would remove", "would add"]
    } else {
        ["removed", "added"]
    };
    output.print(adjusted, |page| {
        for (verb, routes) in verbs.into_iter().zip([&adjusted.removed, &adjusted.added]) {
            for route in routes {
                page.line(PLAIN, format_args!("{verb} {} {}", route.cidr, route.via));
            }
        }
    })
}
