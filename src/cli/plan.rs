use clap::value_parser;
use ipnet::IpNet;

use super::output::{BAD, GOOD, Output, PLAIN, Page, TITLE, complain, or_dash};
use super::status::{Result, Status};
use crate::config::parse_cidr;
use crate::inspect::plan::{Cluster, Plan};
use crate::inspect::{counted, figure};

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

pub fn run(args: Args) -> Result<Status> {
    let cluster = Cluster {
        pools: args.pool.iter().flat_map(|cidrs| cidrs.0.clone()).collect(),
        nodes: args.nodes,
        pods_per_node: args.pods_per_node,
        block_size: args.block_size,
        block_size_ipv6: args.block_size_ipv6,
        node_prefix: args.node_prefix,
        node_prefix_ipv6: args.node_prefix_ipv6,
    };
    let plan = match Plan::of(&cluster) {
        Ok(plan) => plan,
        Err(error) => {
            complain(error);
            return Ok(Status::Usage);
        }
    };
    args.output.print(&plan, |page| write(page, &plan))?;
    Ok(Status::fine_if(plan.block.fits))
}

fn write(page: &mut Page, plan: &Plan) {
    let (nodes, pods) = (
        counted(plan.nodes.into(), "node"),
        counted(plan.pods_per_node.into(), "pod"),
    );
    page.line(TITLE, format_args!("{nodes} with {pods} each"));
    let modes = [("block", &plan.block), ("host-local", &plan.host_local)];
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
        if verdict.fits {
            let line = format_args!("In {mode} mode it fits: there is room for {most}.");
            page.line(GOOD, line);
        } else {
            let problems = verdict.problems.join("; ");
            page.line(
                BAD,
                format_args!("In {mode} mode it does not fit: {problems}."),
            );
        }
    }
}
