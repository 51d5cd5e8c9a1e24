use serde::Serialize;

use super::configs::{Configs, Credentials};
use super::output::{BAD, Output, PLAIN, Page, TITLE};
use super::{Result, Status};
use crate::inspect::counted;
use crate::supply::kubernetes::{Adoption, adopt};

/// Claim each Node's podCIDR for it, before the nodes move to shared pools
///
/// Pods that have addresses from their nodes' podCIDRs are unknown to the kubernetes ledger. Run
/// this once, with the new configuration and an administrator's kubeconfig, while no node is
/// joining and before any node switches. It is safe to run again. Exits with 1 if a podCIDR could
/// not be claimed whole.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  block-ipam adopt --config new.conflist --kubeconfig /etc/kubernetes/admin.conf --dry-run
  block-ipam adopt --config new.conflist --kubeconfig /etc/kubernetes/admin.conf")]
pub struct Args {
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    configs: Configs,

    #[command(flatten)]
    credentials: Credentials,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Adopted {
    name: String,
    dry_run: bool,
    nodes: Vec<Adoption>,
}

pub fn run(args: Args) -> Result<Status> {
    let networks = args.configs.networks().with(&args.credentials);
    let visited = networks.visit(|network| {
        Ok(adopt(network, args.dry_run)?.map(|nodes| Adopted {
            name: network.name().to_owned(),
            dry_run: args.dry_run,
            nodes,
        }))
    });
    let whole = visited.is_whole();
    let done = Vec::from_iter(visited.items.into_iter().flatten());
    if done.is_empty() && whole {
        let problem = "adopt needs a network with the kubernetes ledger; name the new \
                       configuration with --config";
        return Err(problem.into());
    }
    args.output.networks(&done, write)?;
    let mut all = done.iter().flat_map(|network| &network.nodes);
    Ok(Status::fine_if(whole && all.all(|it| it.problem.is_none())))
}

fn write(page: &mut Page, adopted: &Adopted) {
    let verb = if adopted.dry_run {
        "would claim"
    } else {
        "claimed"
    };
    let claimed = adopted.nodes.iter().filter(|it| !it.claimed.is_empty());
    let summary = match adopted.nodes.len() {
        0 => "no podCIDR lies in its pools, so there is nothing to adopt".to_owned(),
        all => format!(
            "{verb} {} of {}",
            claimed.count(),
            counted(all as u128, "podCIDR")
        ),
    };
    page.line(TITLE, format_args!("Network {}: {summary}", adopted.name));
    let rows = adopted.nodes.iter().map(|it| {
        let (style, result) = match &it.problem {
            Some(problem) => (BAD, problem.as_str()),
            None if it.claimed.is_empty() => (PLAIN, "already claimed"),
            None => (PLAIN, verb),
        };
        (
            style,
            [it.node.clone(), it.pod_cidr.to_string(), result.to_owned()],
        )
    });
    page.table(["NODE", "PODCIDR", "RESULT"], rows);
}
