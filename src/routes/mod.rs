//! Routes each other node's blocks to that node, for the `kubernetes` ledger.

mod adjust;
mod claim_again;
mod watch;

pub use adjust::Adjusted;
pub use watch::{Event, watch};

use crate::config::{Access, Config, Source};
use crate::evidence::Caller;
use crate::host::routes::RouteTable;
use crate::kube::Api;
use crate::store::Log;
use crate::supply::kubernetes::all_claims;
use crate::supply::{self, Network};
use adjust::adjust;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("routes needs a network with the kubernetes ledger")]
    NoNetwork,
    #[error("the watch has ended")]
    WatchEnded,
    #[error(transparent)]
    Kernel(#[from] std::io::Error),
    #[error(transparent)]
    Other(#[from] supply::Error),
}

/// A network whose claims are to be routed.
pub struct Routed {
    config: Config,
    access: Access,
    address_space: String,
    /// This node's name in it.
    node: String,
    pools: Vec<ipnet::IpNet>,
}

impl Routed {
    /// `None` unless it has the `kubernetes` ledger.
    pub fn of(config: &Config) -> supply::Result<Option<Routed>> {
        let Source::Kubernetes {
            access,
            address_space,
            ..
        } = &config.source
        else {
            return Ok(None);
        };
        let log = Log::new(&config.locator);
        let network = Network::open(config, &log, Caller::Operator)?;
        let layout = network.source.layout(None)?;
        Ok(Some(Routed {
            config: config.clone(),
            access: access.clone(),
            address_space: address_space.clone().unwrap_or_default(),
            node: network.node.clone(),
            pools: layout.pools().map(|pool| pool.cidr).collect(),
        }))
    }

    fn has(&self, claim: &supply::kubernetes::Spec) -> bool {
        claim.network == self.config.locator.name && claim.address_space == self.address_space
    }
}

/// Sets the routes once. The first of `networks` says how the cluster is reached.
pub fn set(networks: &[Routed], dry_run: bool) -> Result<Adjusted, Error> {
    let access = &networks.first().ok_or(Error::NoNetwork)?.access;
    let table = RouteTable::open()?;
    let claims = all_claims(&Api::new(access)).map_err(supply::Error::from)?;
    Ok(adjust(&table, networks, claims.items.iter(), dry_run)?)
}
