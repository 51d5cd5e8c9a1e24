use std::fs;
use std::path::Path;

use super::cluster::API_TIME;
use super::configs::Configs;
use super::hand_back;
use super::install::{Defaults, Networks, remove_defaults, say};
use super::output::warn;
use super::place::Place;
use super::status::{Result, Status};
use crate::config::NodeDefaults;
use crate::host::{Doing, if_exists};
use crate::inspect::report::{Depth, Report};
use crate::install::daemonset::uninstall_through;
use crate::install::{Plugin, Restored, StandIn};
use crate::kube::{Api, ambient_access};
use crate::source::kubernetes::PoolResource;

/// Undo install, given the same flags
///
/// Puts the original plugin back, with pods running, and removes the networks and the node's
/// defaults, unless pods may still need those. Under Calico it also does what hand-back does. The
/// executable, the state and the claims stay. Stop an agent that has --in-place-of first. It is
/// safe to run again.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  block-ipam uninstall --in-place-of host-local
  block-ipam uninstall --daemonset kube-system/block-ipam
  block-ipam uninstall --finalizers")]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true)
    .args(["in_place_of", "networks", "on_host", "node_name", "kubeconfig", "daemonset", "finalizers"]))]
pub struct Args {
    #[command(flatten)]
    place: Place,

    #[command(flatten)]
    networks: Networks,

    #[command(flatten)]
    defaults: Defaults,

    /// Instead, make this installer DaemonSet uninstall on every node, and wait for it
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = parse_name)]
    #[arg(conflicts_with_all = ["in_place_of", "networks", "on_host", "node_name", "kubeconfig"])]
    daemonset: Option<(String, String)>,

    /// Instead, take the controller's finalizer off every AddressPool, once no controller runs
    #[arg(long)]
    #[arg(conflicts_with_all = ["in_place_of", "networks", "on_host", "node_name", "kubeconfig", "daemonset"])]
    finalizers: bool,

    /// How long to wait for the DaemonSet
    #[arg(
        long,
        value_name = "TIME",
        default_value = "4m",
        requires = "daemonset"
    )]
    timeout: humantime::Duration,
}

fn parse_name(word: &str) -> std::result::Result<(String, String), &'static str> {
    let is_label = |text: &str| {
        !text.is_empty() && (text.bytes()).all(|it| it.is_ascii_alphanumeric() || it == b'-')
    };
    let parts = word.split_once('/');
    let parts = parts.filter(|(namespace, name)| is_label(namespace) && !name.is_empty());
    let (namespace, name) = parts.ok_or("write it as in kube-system/block-ipam")?;
    Ok((namespace.into(), name.into()))
}

pub fn run(args: Args) -> Result<Status> {
    let access = || ambient_access().ok_or("there is no kubeconfig in KUBECONFIG or ~/.kube");
    if args.finalizers {
        let pools = PoolResource::remove_finalizers(&Api::new(&access()?, API_TIME))?;
        say(format_args!("pools that had the finalizer: {pools}"))?;
        return Ok(Status::Fine);
    }
    if let Some((namespace, name)) = &args.daemonset {
        let nodes = uninstall_through(&access()?, namespace, name, *args.timeout)?;
        say(format_args!("nodes that have uninstalled: {nodes}"))?;
        return Ok(Status::Fine);
    }
    let networks = args.networks.files()?;
    args.place.enter()?;
    let removed = Vec::from_iter(networks.iter().map(|(_, path)| path.as_path()));
    // We stay in whereabouts' place, and its definitions may rely on them.
    let stays = (args.place.stand_in()).is_some_and(|it| it.plugin == Plugin::Whereabouts);
    let folder = args.networks.network_dir;
    let defaults_go =
        args.defaults.are_given() && !stays && !pods_may_need_defaults(&folder, &removed);
    for (_, path) in networks {
        if if_exists(fs::remove_file(&path))
            .doing("remove", &path)?
            .is_some()
        {
            say(format_args!("removed {}", path.display()))?;
        }
    }
    if defaults_go && remove_defaults()? {
        say(format_args!("removed {}", NodeDefaults::PATH))?;
    }
    let Some(stand_in) = args.place.stand_in() else {
        return Ok(Status::Fine);
    };
    restore(&stand_in)?;
    if stand_in.plugin == Plugin::CalicoIpam && folder.exists() {
        return hand_back::whatever_there_is(&Configs::in_folder(folder));
    }
    Ok(Status::Fine)
}

/// Without them, the DEL of a pod in a secondary network could not give its claim back.
fn pods_may_need_defaults(network_dir: &Path, removed: &[&Path]) -> bool {
    let mut networks = Configs::of_node(network_dir).networks_if_any();
    (networks.items).retain(|network| !removed.contains(&network.file.as_path()));
    let reports = networks.reports(Depth::Files);
    let in_use =
        |report: &&Report| report.ledger == Some("kubernetes") && !report.leases.is_empty();
    let why = match reports.items.iter().find(in_use) {
        Some(report) => format!("pods have addresses in network {}", report.title),
        None if !reports.is_whole() => "a network that may need them cannot be read".into(),
        None => return false,
    };
    warn(format_args!("the node's defaults stay, since {why}"));
    true
}

fn restore(stand_in: &StandIn) -> Result<()> {
    let (plugin, original) = (stand_in.plugin, stand_in.original());
    match stand_in.restore()? {
        Restored::Now => say(format_args!("put {plugin} back"))?,
        Restored::NotOurs => {}
        Restored::NoOriginal => warn(format_args!(
            "block-ipam stays in the place of {plugin}, since there is no original to put back"
        )),
        Restored::WouldDuplicate => warn(format_args!(
            "block-ipam stays in the place of {plugin}, which would give out running pods' \
             addresses again. Once its networks have no pod on any node, rename {} back",
            original.display()
        )),
    }
    Ok(())
}
