//! Routes each other node's blocks to that node, for the `kubernetes` ledger.

mod adjust;
mod claim_again;
mod watch;

pub use adjust::Adjusted;
pub use watch::{Event, REVIEW_EVERY, Watcher, wait_for};

use std::time::Duration;

use ipnet::IpNet;

use crate::config::{Access, Config, Layout, SharedPools, Source};
use crate::evidence::Caller;
use crate::host::routes::RouteTable;
use crate::kube::Api;
use crate::store::Log;
use crate::supply::kubernetes::{BlockClaim, PoolResource, Spec, pools_of};
use crate::supply::{self, Network};
use adjust::adjust;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("routes needs a network with the kubernetes ledger")]
    NoNetwork,
    #[error(transparent)]
    Kernel(#[from] std::io::Error),
    #[error(transparent)]
    Other(#[from] supply::Error),
}

/// A network with the `kubernetes` ledger.
pub struct Watched {
    pub config: Config,
    pub access: Access,
    /// False if its claims are only to be looked after.
    pub is_routed: bool,
    address_space: String,
    /// This node's name in it.
    node: String,
    has_address_pools: bool,
    pools: Vec<IpNet>,
}

impl Watched {
    /// `None` with another source.
    pub fn of(config: &Config, may_route: bool) -> supply::Result<Option<Watched>> {
        let Source::Kubernetes {
            access,
            address_space,
            pools,
        } = &config.source
        else {
            return Ok(None);
        };
        let log = Log::new(&config.locator);
        let network = Network::open(config, &log, Caller::Operator)?;
        Ok(Some(Watched {
            config: config.clone(),
            access: access.clone(),
            is_routed: may_route && !config.is_flat,
            address_space: address_space.clone().unwrap_or_default(),
            node: network.node.clone(),
            has_address_pools: matches!(pools, SharedPools::Resources),
            pools: cidrs(&*network.source.layout(None)?),
        }))
    }

    pub fn open<T>(&self, work: impl FnOnce(&Network) -> supply::Result<T>) -> supply::Result<T> {
        let log = Log::new(&self.config.locator);
        work(&Network::open(&self.config, &log, Caller::Operator)?)
    }

    fn has(&self, claim: &Spec) -> bool {
        claim.network == self.config.locator.name && claim.address_space == self.address_space
    }

    fn needs_address_pools(&self) -> bool {
        self.is_routed && self.has_address_pools
    }

    fn take_pools_from<'a>(&mut self, all: impl IntoIterator<Item = &'a PoolResource>) {
        if self.has_address_pools {
            let own = pools_of(&self.config.locator.name, all);
            self.pools = cidrs(&Layout::of_resources(&own, &self.config.rules).unwrap_or_default());
        }
    }
}

fn cidrs(layout: &Layout) -> Vec<IpNet> {
    layout.pools().map(|pool| pool.cidr).collect()
}

/// Sets the routes once. The first of `networks` says how the cluster is reached.
pub fn set(mut networks: Vec<Watched>, dry_run: bool) -> Result<Adjusted, Error> {
    let api = Api::new(&networks.first().ok_or(Error::NoNetwork)?.access);
    let table = RouteTable::open()?;
    api.allow(Duration::from_secs(30));
    let claims = BlockClaim::list(&api).map_err(supply::Error::from)?;
    if networks.iter().any(Watched::needs_address_pools) {
        let pools = PoolResource::list(&api).map_err(supply::Error::from)?;
        networks
            .iter_mut()
            .for_each(|it| it.take_pools_from(&pools));
    }
    Ok(adjust(&table, &networks, claims.iter(), dry_run)?)
}
