//! Brings the host's routes in line with the cluster's claims.

use std::collections::BTreeMap;
use std::io;

use ipnet::IpNet;
use serde::Serialize;

use super::{Network, Result};
use crate::address::Family;
use crate::host::routes::{Hop, RouteTable, Routes};
use crate::supply::kubernetes::Spec;

/// A network whose claims are to be routed.
pub struct Routed {
    name: String,
    address_space: String,
    /// This node's name in it.
    node: String,
    pools: Vec<IpNet>,
}

impl Routed {
    pub fn of(network: &Network) -> Result<Routed> {
        let config = network.config;
        let layout = config.layout(&network.node, &[])?;
        Ok(Routed {
            name: config.locator.name.clone(),
            address_space: config.address_space.clone().unwrap_or_default(),
            node: network.node.clone(),
            pools: layout.pools().map(|pool| pool.cidr).collect(),
        })
    }
}

#[derive(Serialize)]
pub struct Route {
    pub cidr: IpNet,
    pub via: Hop,
}

#[derive(Default, Serialize)]
pub struct Adjusted {
    pub added: Vec<Route>,
    pub removed: Vec<Route>,
    pub problems: Vec<String>,
}

/// A route that cannot be made is a problem to report, and holds up no other.
pub fn adjust<'a>(
    table: &RouteTable,
    networks: &[Routed],
    claims: impl Iterator<Item = &'a Spec>,
    dry_run: bool,
) -> io::Result<Adjusted> {
    let present = table.read()?;
    let mut adjusted = Adjusted::default();
    let wanted = wanted(networks, claims, &present, &mut adjusted.problems);
    for (&cidr, &via) in present
        .ours
        .iter()
        .filter(|(cidr, hop)| wanted.get(cidr) != Some(hop))
    {
        match if dry_run {
            Ok(())
        } else {
            table.remove(cidr, via)
        } {
            Ok(()) => adjusted.removed.push(Route { cidr, via }),
            Err(error) => adjusted
                .problems
                .push(format!("cannot remove {cidr} {via}: {error}")),
        }
    }
    for (&cidr, &via) in wanted
        .iter()
        .filter(|(cidr, hop)| present.ours.get(cidr) != Some(hop))
    {
        match if dry_run {
            Ok(())
        } else {
            table.add(cidr, via)
        } {
            Ok(()) => adjusted.added.push(Route { cidr, via }),
            Err(error) => adjusted
                .problems
                .push(format!("cannot add {cidr} {via}: {error}{}", hint(&error))),
        }
    }
    Ok(adjusted)
}

fn hint(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::NetworkUnreachable | io::ErrorKind::HostUnreachable => {
            "; the nodes must share a link"
        }
        io::ErrorKind::PermissionDenied => "; this needs CAP_NET_ADMIN",
        _ => "",
    }
}

fn wanted<'a>(
    networks: &[Routed],
    claims: impl Iterator<Item = &'a Spec>,
    present: &Routes,
    problems: &mut Vec<String>,
) -> BTreeMap<IpNet, Hop> {
    let mut wanted = BTreeMap::new();
    for claim in claims {
        let block = claim.cidr;
        // Only within the pools, or one node could draw any address's traffic to itself.
        let network = networks.iter().find(|network| {
            network.name == claim.network
                && network.address_space == claim.address_space
                && network.pools.iter().any(|pool| pool.contains(&block))
        });
        let Some(network) = network else {
            // Pods may outlive their pool's place in the configuration.
            if let Some(hop) = present.ours.get(&block) {
                wanted.entry(block).or_insert(*hop);
            }
            continue;
        };
        // On a bridge or a flat network the block is on the link, and a route would hide it.
        if present
            .connected
            .iter()
            .any(|subnet| subnet.contains(&block))
        {
            continue;
        }
        let family = Family::of(block);
        let address = claim
            .addresses
            .iter()
            .find(|address| address.family() == family);
        let hop = match address {
            // Each pod has a narrower route. The rest would follow the default route out, and back.
            _ if claim.node == network.node => Hop::Unreachable,
            Some(address) => Hop::Via(address.ip()),
            None => {
                let node = &claim.node;
                problems.push(format!(
                    "cannot route {block}: node {node:?} has no internal {family} address"
                ));
                continue;
            }
        };
        wanted.insert(block, hop);
    }
    wanted
}
