use clap::value_parser;
use ipnet::IpNet;
use serde::Serialize;

use super::output::{BAD, GOOD, Output, PLAIN, Page, TITLE, complain, counted, figure, or_dash};
use super::{Result, Status};
use crate::address::{Address, Family, Span};
use crate::config::{ConfigError, Layout, Pool, PoolOptions, Rules, parse_cidr};

/// kube-controller-manager refuses to cut an IPv6 CIDR into more than 2^16 podCIDRs.
const MOST_IPV6_NODE_BITS: u8 = 16;

/// Work out how many nodes and pods fit in a pool, in each mode
///
/// In block mode a node claims as many blocks as its pods need. In host-local mode it gets one
/// podCIDR of the node prefix, however many pods it runs. The block size matters only to the
/// first and the node prefix only to the second. Exits with 1 if block mode does not fit.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  block-ipam plan --pool 10.233.64.0/18 --nodes 100 --pods-per-node 110
  block-ipam plan --pool 10.0.0.0/16,fd00::/108 --nodes 500 --pods-per-node 30 --block-size 27")]
pub struct Args {
    /// The pools' CIDRs, separated by commas; may be repeated
    #[arg(long, value_name = "CIDRS", required = true, value_parser = parse_cidrs)]
    pool: Vec<Cidrs>,

    /// How many nodes the cluster will have
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    nodes: u32,

    /// How many pods each node runs at most
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pods_per_node: u32,

    /// Block mode: the prefix length of an IPv4 block [default: 26]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(20..=32))]
    block_size: Option<u32>,

    /// Block mode: the prefix length of an IPv6 block [default: 122]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(116..=128))]
    block_size_ipv6: Option<u32>,

    /// Host-local mode: the prefix length of a node's IPv4 podCIDR
    #[arg(long, value_name = "N", default_value_t = 24, value_parser = value_parser!(u8).range(1..=32))]
    node_prefix: u8,

    /// Host-local mode: the prefix length of a node's IPv6 podCIDR
    #[arg(long, value_name = "N", default_value_t = 120, value_parser = value_parser!(u8).range(1..=128))]
    node_prefix_ipv6: u8,

    #[command(flatten)]
    output: Output,
}

#[derive(Clone)]
struct Cidrs(Vec<IpNet>);

fn parse_cidrs(list: &str) -> std::result::Result<Cidrs, String> {
    let words = list
        .split(',')
        .map(str::trim)
        .filter(|word| !word.is_empty());
    let cidrs = words
        .map(parse_cidr)
        .collect::<std::result::Result<Vec<_>, _>>()?;
    if cidrs.is_empty() {
        Err("names no CIDR".into())
    } else {
        Ok(Cidrs(cidrs))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Plan {
    nodes: u32,
    pods_per_node: u32,
    block: Verdict,
    host_local: Verdict,
}

/// A pod needs an address of each family, so the tightest family decides.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Verdict {
    fits: bool,
    max_nodes: u128,
    problems: Vec<String>,
    families: Vec<Fit>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Fit {
    family: Family,
    /// Of a block or a podCIDR.
    prefix: u8,
    /// How many of those the pools hold, and how many a full node takes.
    subnets: u128,
    subnets_per_node: u128,
    /// Nodes that can each run the pods asked for.
    max_nodes: u128,
    max_pods_per_node: Option<u128>,
    max_pods: u128,
    #[serde(skip)]
    problem: Option<String>,
}

pub fn run(args: Args) -> Result<Status> {
    let plan = match Plan::of(&args) {
        Ok(plan) => plan,
        Err(error) => {
            complain(error);
            return Ok(Status::Usage);
        }
    };
    args.output.print(&plan, |page| plan.write(page))?;
    Ok(Status::fine_if(plan.block.fits))
}

/// The plugin's own reading of these CIDRs, so that the plan cannot differ from it.
fn layout(
    cidrs: impl IntoIterator<Item = IpNet>,
    rules: &Rules,
) -> std::result::Result<Layout, ConfigError> {
    let options = PoolOptions {
        origin: "--pool".into(),
        ..PoolOptions::default()
    };
    let pools: Vec<_> = cidrs
        .into_iter()
        .map(|cidr| (cidr, options.clone()))
        .collect();
    Layout::of_pools(&pools, rules)
}

impl Plan {
    fn of(args: &Args) -> Result<Plan> {
        let rules = Rules {
            block_size_v4: args.block_size,
            block_size_v6: args.block_size_ipv6,
            ..Rules::default()
        };
        let layout = layout(args.pool.iter().flat_map(|cidrs| cidrs.0.clone()), &rules)?;
        let block = layout.sets.iter().map(|pools| in_blocks(pools, args));
        let host_local = layout.sets.iter().map(|pools| in_pod_cidrs(pools, args));
        Ok(Plan {
            nodes: args.nodes,
            pods_per_node: args.pods_per_node,
            block: Verdict::of(block.collect()),
            host_local: Verdict::of(host_local.collect::<Result<_>>()?),
        })
    }

    fn write(&self, page: &mut Page) {
        let (nodes, pods) = (
            counted(self.nodes.into(), "node"),
            counted(self.pods_per_node.into(), "pod"),
        );
        page.line(TITLE, format_args!("{nodes} with {pods} each"));
        let modes = [("block", &self.block), ("host-local", &self.host_local)];
        let rows = modes.iter().flat_map(|(mode, verdict)| {
            verdict.families.iter().map(move |fit| {
                let cells = [
                    mode.to_string(),
                    fit.family.to_string(),
                    format!("{} × /{}", figure(fit.subnets), fit.prefix),
                    figure(fit.subnets_per_node),
                    figure(fit.max_nodes),
                    or_dash(fit.max_pods_per_node.map(figure)),
                    figure(fit.max_pods),
                ];
                (PLAIN, cells)
            })
        });
        let titles = [
            "MODE",
            "FAMILY",
            ">CUT INTO",
            ">PER NODE",
            ">MAX NODES",
            ">MAX PODS/NODE",
            ">MAX PODS",
        ];
        page.table(titles, rows);
        page.gap();
        for (mode, verdict) in modes {
            let most = counted(verdict.max_nodes, "such node");
            match verdict.fits {
                true => page.line(
                    GOOD,
                    format_args!("In {mode} mode it fits: there is room for {most}."),
                ),
                false => page.line(
                    BAD,
                    format_args!(
                        "In {mode} mode it does not fit: {}.",
                        verdict.problems.join("; ")
                    ),
                ),
            }
        }
    }
}

impl Verdict {
    fn of(families: Vec<Fit>) -> Verdict {
        let problems: Vec<_> = families
            .iter()
            .filter_map(|fit| fit.problem.clone())
            .collect();
        Verdict {
            fits: problems.is_empty(),
            max_nodes: families.iter().map(|fit| fit.max_nodes).min().unwrap_or(0),
            problems,
            families,
        }
    }
}

fn total(counts: impl Iterator<Item = u128>) -> u128 {
    counts.fold(0, u128::saturating_add)
}

/// Fills one node after another from the lowest block on, a run of equal blocks at a time.
fn in_blocks(pools: &[Pool], args: &Args) -> Fit {
    let pods = u128::from(args.pods_per_node);
    let runs: Vec<_> = pools.iter().flat_map(runs_of_blocks).collect();
    let (mut max_nodes, mut lacking) = (0, pods);
    for &(blocks, addresses) in &runs {
        let Some(left) = blocks.checked_sub(lacking.div_ceil(addresses)) else {
            lacking -= blocks * addresses;
            continue;
        };
        let per_node = pods.div_ceil(addresses);
        max_nodes += 1 + left / per_node;
        lacking = pods - left % per_node * addresses;
    }
    let usual = pools
        .iter()
        .min_by_key(|pool| pool.block_size)
        .unwrap_or(&pools[0]);
    let (family, max_pods) = (
        usual.family(),
        total(pools.iter().map(|pool| pool.eligible.size())),
    );
    let remedy = match max_pods / pods >= args.nodes.into() {
        true => "use smaller blocks or a larger pool",
        false => "use a larger pool",
    };
    Fit {
        family,
        prefix: usual.block_size,
        subnets: total(runs.iter().map(|(blocks, _)| *blocks)),
        subnets_per_node: pods.div_ceil(usual.block_len()),
        max_nodes,
        max_pods_per_node: None,
        max_pods,
        problem: (max_nodes < args.nodes.into()).then(|| {
            format!(
                "the {family} blocks serve {}, so {remedy}",
                counted(max_nodes, "such node")
            )
        }),
    }
}

/// `(how many blocks, addresses in each)`: those at a pool's ends lack its reserved addresses.
fn runs_of_blocks(pool: &Pool) -> Vec<(u128, u128)> {
    let block = |address: Address| Span::from(address.block(pool.block_size));
    let mut runs = Vec::new();
    for Span { first, last } in pool.eligible.spans() {
        let head = Span {
            first,
            last: block(first).last.min(last),
        };
        runs.push((1, head.size()));
        let rest = last.offset_from(head.last);
        runs.extend([
            (rest / pool.block_len(), pool.block_len()),
            (1, rest % pool.block_len()),
        ]);
    }
    runs.retain(|(blocks, addresses)| *blocks > 0 && *addresses > 0);
    runs
}

fn in_pod_cidrs(pools: &[Pool], args: &Args) -> Result<Fit> {
    let family = pools[0].family();
    let prefix = family.pick(args.node_prefix, args.node_prefix_ipv6);
    let bits = |pool: &Pool| prefix.checked_sub(pool.cidr.prefix_len());
    let subnets = total(
        pools
            .iter()
            .filter_map(bits)
            .map(|bits| 2u128.saturating_pow(bits.into())),
    );
    let capacity = match pools.iter().find(|pool| bits(pool).is_some()) {
        Some(pool) => {
            let pod_cidr = layout([pool.range.first.block(prefix)], &Rules::default())?;
            total(pod_cidr.pools().map(|range| range.eligible.size()))
        }
        None => 0,
    };
    let too_fine = |pool: &&Pool| family == Family::V6 && bits(pool) > Some(MOST_IPV6_NODE_BITS);
    let unusable = if subnets == 0 {
        Some(format!(
            "a /{prefix} podCIDR is larger than the {family} pool"
        ))
    } else if let Some(pool) = pools.iter().find(too_fine) {
        let most = pool.cidr.prefix_len() + MOST_IPV6_NODE_BITS;
        Some(format!(
            "Kubernetes cuts {pool} into podCIDRs no smaller than /{most}"
        ))
    } else if capacity < args.pods_per_node.into() {
        Some(format!(
            "a /{prefix} podCIDR holds only {}",
            counted(capacity, "pod")
        ))
    } else {
        None
    };
    let too_few = || {
        format!(
            "the {family} pool has only {} of /{prefix}",
            counted(subnets, "podCIDR")
        )
    };
    Ok(Fit {
        family,
        prefix,
        subnets,
        subnets_per_node: 1,
        max_nodes: if unusable.is_some() { 0 } else { subnets },
        max_pods_per_node: Some(capacity),
        max_pods: subnets.saturating_mul(capacity),
        problem: unusable.or_else(|| (subnets < args.nodes.into()).then(too_few)),
    })
}
