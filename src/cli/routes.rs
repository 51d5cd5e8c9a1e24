use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::configs::Configs;
use super::output::{Output, PLAIN, complain, warn};
use super::{Result, Status};
use crate::config::{Access, Source};
use crate::host::routes::RouteTable;
use crate::kube::Api;
use crate::network::routes::{Adjusted, Routed, adjust};
use crate::supply::kubernetes::{BlockClaim, Change, Spec, all_claims, follow};

/// The kernel drops routes with their link, and the configuration may change; no claim tells of either.
const REVIEW_EVERY: Duration = Duration::from_secs(10);
/// Lets a rush of claims share one pass over the routing table.
const BETWEEN_PASSES: Duration = Duration::from_millis(200);

/// Route other nodes' blocks to them
///
/// For the kubernetes ledger with ptp, on nodes that share a link. Each other node's block gets a
/// route via that node, and this node's own blocks become unreachable but for their pods. The routes
/// carry protocol 177, and no other route is touched.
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
    let (networks, access) = load(&args.configs)?;
    let table = RouteTable::open()?;
    if args.watch {
        return watch(&args, &table, networks, access);
    }
    let claims = all_claims(&Api::new(&access))?.items;
    let specs = claims.iter().map(|claim| &claim.spec);
    let adjusted = adjust(&table, &networks, specs, args.dry_run)?;
    report(&args, &adjusted)?;
    adjusted.problems.iter().for_each(complain);
    Ok(Status::fine_if(adjusted.problems.is_empty()))
}

/// The networks with the kubernetes ledger, and how the first of them reaches the cluster.
fn load(configs: &Configs) -> Result<(Vec<Routed>, Access)> {
    let mut found = configs.networks();
    found
        .items
        .retain(|loaded| loaded.config.source == Source::Kubernetes);
    let access = found
        .items
        .iter()
        .find_map(|loaded| loaded.config.access.clone());
    let routed = found.visit(|network| Ok(Routed::of(network)?));
    let access = access.filter(|_| !routed.items.is_empty());
    Ok((
        routed.items,
        access.ok_or("routes needs a network with the kubernetes ledger")?,
    ))
}

fn watch(
    args: &Args,
    table: &RouteTable,
    mut networks: Vec<Routed>,
    access: Access,
) -> Result<Status> {
    let (sender, changes) = mpsc::channel();
    thread::Builder::new().spawn(move || follow(&access, |change| drop(sender.send(change))))?;
    // Until the first listing, the routes of an earlier run stand.
    let mut claims = None;
    let mut reported = Vec::new();
    loop {
        match changes.recv_timeout(REVIEW_EVERY) {
            Ok(change) => note(&mut claims, change),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Err("the watch has ended".into()),
        }
        changes
            .try_iter()
            .for_each(|change| note(&mut claims, change));
        let Some(claims) = &claims else { continue };
        if let Ok((current, _)) = load(&args.configs) {
            networks = current;
        }
        let adjusted = adjust(table, &networks, claims.values(), false)?;
        if !(adjusted.added.is_empty() && adjusted.removed.is_empty()) {
            report(args, &adjusted)?;
        }
        adjusted
            .problems
            .iter()
            .filter(|problem| !reported.contains(*problem))
            .for_each(complain);
        reported = adjusted.problems;
        thread::sleep(BETWEEN_PASSES);
    }
}

fn note(claims: &mut Option<BTreeMap<String, Spec>>, change: Change) {
    let entry = |claim: BlockClaim| (claim.metadata.name, claim.spec);
    match (change, claims) {
        (Change::All(all), claims) => *claims = Some(all.into_iter().map(entry).collect()),
        (Change::Interrupted(error), _) => warn(format_args!("keeping the routes: {error}")),
        (Change::Written(claim), Some(claims)) => claims.extend([entry(claim)]),
        (Change::Deleted(claim), Some(claims)) => drop(claims.remove(&claim.metadata.name)),
        (_, None) => {}
    }
}

fn report(args: &Args, adjusted: &Adjusted) -> Result<()> {
    let verbs = match args.dry_run {
        true => ["would remove", "would add"],
        false => ["removed", "added"],
    };
    args.output.print(adjusted, |page| {
        for (verb, routes) in verbs.into_iter().zip([&adjusted.removed, &adjusted.added]) {
            for route in routes {
                page.line(PLAIN, format_args!("{verb} {} {}", route.cidr, route.via));
            }
        }
    })
}
