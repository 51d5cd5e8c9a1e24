use serde::Serialize;

use super::configs::{Configs, Credentials};
use super::output::{BAD, Output, PLAIN, Page, TITLE, or_dash};
use super::{Result, Status};
use crate::inspect::counted;
use crate::supply::kubernetes::{Adoption, TakenOver, adopt, take_over};

/// Claim the addresses of running pods that podCIDRs or whereabouts gave them
///
/// Such addresses are unknown to the kubernetes ledger. Run this with the new configuration and an
/// administrator's kubeconfig. From podCIDRs, run it while no node is joining and before any node
/// switches. From whereabouts, run it after every node has switched. It is safe to run again. Exits
/// with 1 if something could not be claimed.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  block-ipam adopt --config new.conflist --kubeconfig /etc/kubernetes/admin.conf --dry-run
  block-ipam adopt --config new.conflist --kubeconfig /etc/kubernetes/admin.conf
  kubectl get net-attach-def -A -o yaml | block-ipam adopt --config - --kubeconfig ~/.kube/config")]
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
    /// For a network that was whereabouts'.
    #[serde(skip_serializing_if = "Option::is_none")]
    addresses: Option<Vec<TakenOver>>,
}

pub fn run(args: Args) -> Result<Status> {
    args.credentials.check()?;
    let networks = args.configs.networks().with(&args.credentials);
    let names = Vec::from_iter(networks.items.iter().map(|it| &*it.config.locator.name));
    let visited = networks.visit(|network| {
        let adopted = |nodes, addresses| Adopted {
            name: network.name().to_owned(),
            dry_run: args.dry_run,
            nodes,
            addresses,
        };
        if network.config.whereabouts().is_some() {
            let addresses = take_over(network, &names, args.dry_run)?;
            return Ok(Some(adopted(Vec::new(), Some(addresses))));
        }
        Ok(adopt(network, args.dry_run)?.map(|nodes| adopted(nodes, None)))
    });
    let whole = visited.is_whole();
    let done = visited.flatten().items;
    if done.is_empty() && whole {
        let problem = "adopt needs a network with the kubernetes ledger; name the new \
                       configuration with --config";
        return Err(problem.into());
    }
    args.output.networks(&done, write)?;
    let is_complete = |it: &Adopted| {
        it.nodes.iter().all(|it| it.problem.is_none())
            && it.addresses.iter().flatten().all(|it| it.problem.is_none())
    };
    Ok(Status::fine_if(whole && done.iter().all(is_complete)))
}

fn write(page: &mut Page, adopted: &Adopted) {
    let verb = if adopted.dry_run {
        "would claim"
    } else {
        "claimed"
    };
    if let Some(addresses) = &adopted.addresses {
        return write_addresses(page, &adopted.name, verb, addresses);
    }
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

fn write_addresses(page: &mut Page, network: &str, verb: &str, all: &[TakenOver]) {
    let claimed = all
        .iter()
        .filter(|it| it.node.is_some() && it.problem.is_none());
    let summary = match all.len() {
        0 => "whereabouts has no allocation in it that is left to adopt".to_owned(),
        all => format!(
            "{verb} {} of whereabouts' {}",
            claimed.count(),
            counted(all as u128, "allocation")
        ),
    };
    page.line(TITLE, format_args!("Network {network}: {summary}"));
    let rows = all.iter().map(|it| {
        let (style, result) = match (&it.problem, &it.node) {
            (Some(problem), _) => (BAD, problem.as_str()),
            (None, None) => (PLAIN, "free, since its pod is gone"),
            (None, Some(_)) => (PLAIN, verb),
        };
        let (address, node) = (it.address.to_string(), or_dash(it.node.as_ref()));
        (style, [address, it.pod.clone(), node, result.to_owned()])
    });
    page.table(["ADDRESS", "POD", "NODE", "RESULT"], rows);
}
