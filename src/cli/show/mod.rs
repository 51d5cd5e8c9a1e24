mod cluster;
mod lookup;
mod node;

pub use node::on_request;

use super::configs::{Configs, Credentials, Gathered, Subject};
use super::output::{Output, warn};
use super::{Result, Status};
use crate::address::Address;
use crate::inspect::cluster::{Census, Filter};
use crate::inspect::report::Depth;
use crate::store::Store;
use cluster::ClusterUsage;
use lookup::Lookup;

/// Show how full each pool is, and who holds what
///
/// Takes no lock and changes nothing. Leases are this host's; with a cluster's ledger, blocks are
/// those of every node. JSON always has the pools, blocks and leases.
///
/// On a machine with no network, or with --kubeconfig, it shows the whole cluster from its API.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  block-ipam show
  block-ipam show --blocks --leases
  block-ipam show --ip 10.233.64.17 --history
  block-ipam show --node worker-3 --context production
  block-ipam show --output json | jq '.networks[].pools'")]
pub struct Args {
    /// List the blocks
    #[arg(long)]
    blocks: bool,

    /// List the leases, or the cluster's pods
    #[arg(long)]
    leases: bool,

    /// Say what is known of one address; exit with 1 if no network has it
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    ip: Option<Address>,

    /// Also list who has held that address on this node, and when
    #[arg(long, requires = "ip")]
    history: bool,

    /// Show one node's blocks and pods, from the cluster's API
    #[arg(long, value_name = "NAME", conflicts_with_all = ["ip", "config", "data_dir"])]
    node: Option<String>,

    #[command(flatten)]
    configs: Configs,

    #[command(flatten)]
    credentials: Credentials,

    #[command(flatten)]
    output: Output,
}

/// Takes an address as `ip address` and CNI results print it, too.
fn parse_address(word: &str) -> std::result::Result<Address, &'static str> {
    crate::config::parse_requested(word.trim()).ok_or("not an IPv4 or IPv6 address")
}

pub fn run(args: Args) -> Result<Status> {
    let subject = match args.node {
        Some(_) => Subject {
            node: None,
            cluster: Some(args.credentials.given_or_ambient()?),
        },
        None => args.credentials.subject(&args.configs)?,
    };
    if args.history && subject.node.is_none() {
        let problem = "--history reads a node's own records, so run it there; without it, `show \
                       --ip` names the node that has the block";
        return Err(problem.into());
    }
    let census = super::cluster::read(&subject, |api, progress| {
        Census::take(api, args.node.as_deref(), progress)
    })?;
    census.iter().flat_map(|it| &it.warnings).for_each(warn);
    let filter = Filter {
        network: args.configs.network.as_deref(),
        node: args.node.as_deref(),
        address: args.ip,
        with_pods: args.leases || args.node.is_some() || args.ip.is_some(),
    };
    let cluster = census.as_ref().map(|it| ClusterUsage::of(it, filter));
    let write_cluster = |page: &mut _, usage: &ClusterUsage| usage.write(page, &args);

    let is_only_cluster = subject.node.is_none();
    let networks = subject.node.unwrap_or(Gathered::none(0));
    let locators = Vec::from_iter(networks.items.iter().map(|it| it.config.locator.clone()));
    let reports = networks.reports(Depth::Cluster);
    let (whole, cluster_is_empty) = (
        reports.is_whole(),
        cluster.as_ref().is_none_or(ClusterUsage::is_empty),
    );
    let Some(address) = args.ip else {
        let write = |page: &mut _, report: &_| node::overview(page, report, &args);
        (args.output).with_cluster(&reports.items, write, cluster.as_ref(), write_cluster)?;
        if is_only_cluster && cluster_is_empty {
            let whose = args
                .node
                .as_ref()
                .map_or("the cluster".into(), |it| format!("node {it:?}"));
            return Err(format!("{whose} has no claim, block or podCIDR to show").into());
        }
        return Ok(Status::fine_if(whole));
    };
    let mut lookups = Vec::new();
    for report in reports.items {
        let locator = locators
            .iter()
            .find(|it| args.history && it.name == report.name);
        lookups.extend(Lookup::of(report, address, locator.map(Store::at))?);
    }
    let write = |page: &mut _, lookup: &Lookup| lookup.write(page);
    (args.output).with_cluster(&lookups, write, cluster.as_ref(), write_cluster)?;
    if lookups.is_empty() && cluster_is_empty && whole {
        return Err(format!("{address} is in no pool, range or block").into());
    }
    Ok(Status::fine_if(whole))
}
