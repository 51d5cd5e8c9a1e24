//! The command's flags.

use crate::address::Address;
use crate::cli::configs::{Configs, Credentials};
use crate::cli::output::Output;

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
    pub(super) blocks: bool,

    /// List the leases, or the cluster's pods
    #[arg(long)]
    pub(super) leases: bool,

    /// Say what is known of one address; exit with 1 if no network has it
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    pub(super) ip: Option<Address>,

    /// Also list who has held that address on this node, and when
    #[arg(long, requires = "ip")]
    pub(super) history: bool,

    /// Show one node's blocks and pods, from the cluster's API
    #[arg(long, value_name = "NAME", conflicts_with_all = ["ip", "config", "data_dir"])]
    pub(super) node: Option<String>,

    #[command(flatten)]
    pub(super) configs: Configs,

    #[command(flatten)]
    pub(super) credentials: Credentials,

    #[command(flatten)]
    pub(super) output: Output,
}

/// Takes an address as `ip address` and CNI results print it, too.
pub(super) fn parse_address(word: &str) -> std::result::Result<Address, &'static str> {
    crate::config::parse_requested(word.trim()).ok_or("not an IPv4 or IPv6 address")
}
