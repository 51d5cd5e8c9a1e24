use super::configs::Configs;
use super::output::{Output, PLAIN, complain, warn};
use super::{Result, Status};
use crate::routes::{self, Adjusted, Event, Routed};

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
    let load = || {
        let found = args.configs.networks();
        let routed = found.try_map(|loaded| Ok(Routed::of(&loaded.config)?));
        Vec::from_iter(routed.items.into_iter().flatten())
    };
    if args.watch {
        routes::watch(load(), load, |event| {
            match event {
                Event::Changed(adjusted) => report(&args, adjusted)?,
                Event::Problem(problem) => complain(problem),
                Event::Warning(warning) => warn(warning),
            }
            Result::Ok(())
        })?;
        return Ok(Status::Fine);
    }
    let adjusted = routes::set(&load(), args.dry_run)?;
    report(&args, &adjusted)?;
    adjusted.problems.iter().for_each(complain);
    Ok(Status::fine_if(adjusted.problems.is_empty()))
}

fn report(args: &Args, adjusted: &Adjusted) -> Result<()> {
    let verbs = if args.dry_run {
        ["would remove", "would add"]
    } else {
        ["removed", "added"]
    };
    args.output.print(adjusted, |page| {
        for (verb, routes) in verbs.into_iter().zip([&adjusted.removed, &adjusted.added]) {
            for route in routes {
                page.line(PLAIN, format_args!("{verb} {} {}", route.cidr, route.via));
            }
        }
    })
}
