//! Routes each other node's blocks to that node, for the `kubernetes` ledger.

mod adjust;
mod error;
mod following;
mod watch;
mod watched;

pub use adjust::Adjusted;
pub use error::Error;
pub use following::{Followed, Following, REVIEW_EVERY};
pub use watch::{Event, Router};
pub use watched::Watched;

use std::time::Duration;

use crate::cluster;
use crate::host::routes::RouteTable;
use crate::kube::Api;
use crate::source::kubernetes::{BlockClaim, PoolResource};
use adjust::adjust;

/// Sets the routes once. The first of `networks` says how the cluster is reached.
pub fn set(mut networks: Vec<Watched>, dry_run: bool) -> Result<Adjusted, Error> {
    let api = Api::new(
        &networks.first().ok_or(Error::NoNetwork)?.access,
        Duration::from_secs(30),
    );
    let table = RouteTable::open()?;
    let claims = BlockClaim::list(&api).map_err(cluster::Error::from)?;
    if networks.iter().any(Watched::needs_address_pools) {
        let pools = PoolResource::list(&api).map_err(cluster::Error::from)?;
        networks
            .iter_mut()
            .for_each(|it| it.take_pools_from(&pools));
    }
    Ok(adjust(&table, &networks, claims.iter(), dry_run)?)
}
