//! Where a node's blocks come from. Each source has a folder, and an arm in [`open`].
//!
//! | Source | A block is claimed by |
//! |---|---|
//! | `ranges` | nothing: the whole range is the node's |
//! | `file` | creating its file, under the network's lock |
//! | `kubernetes` | creating a `BlockClaim` |
//! | `calico` | marking or allocating addresses in an `IPAMBlock` |
//!
//! The last two are [`Ledger`]s, which a call uses through a [`ClusterSession`]. Between sessions,
//! calls go by the [`ClusterCache`].

mod cache;
pub mod calico;
mod cluster;
mod file;
pub mod kubernetes;
mod ledger;
mod network;
mod ranges;
mod session;
mod spares;

use std::rc::Rc;

pub use cache::{ClusterCache, Offer};
pub use cluster::{ClusterLedger, check_not_ready};
pub use ledger::{
    Action, Applicant, Collected, Files, Holding, Ledger, LedgerError, LedgerResult, Listed,
    Outcome, Shortage, largest_holders,
};
pub use network::Network;
pub use session::{BRIEFLY, Claimed, ClusterSession, PATIENTLY, Resolution};

use crate::allocate::Supply;
use crate::config::{Access, Config, ConfigError, Layout, Source};
use crate::evidence::Interrupted;
use crate::host::IoError;
use crate::kube::{Api, ApiError};
use crate::recovery;
use crate::store::{Store, StoreError};

/// A source of blocks, for one node.
pub trait BlockSource: Supply {
    fn describe(&self) -> Description<'_>;

    /// Its pools. Those that the cluster decides are known only from the `cache`.
    fn layout(&self, cache: Option<&ClusterCache>) -> std::result::Result<Rc<Layout>, ConfigError>;

    /// How it reaches the cluster, if it needs to.
    fn access(&self) -> Option<&Access> {
        None
    }

    /// Whether its layout depends on the Node's labels.
    fn selects_nodes(&self) -> bool {
        false
    }

    /// Tells its records from others that the same credentials reach.
    fn records_name(&self) -> String {
        self.header_name().to_owned()
    }

    fn ledger<'a>(&'a self, _api: &'a Api) -> Option<Box<dyn Ledger + 'a>> {
        None
    }

    /// Refuses an ADD that, as the network is configured, would lead to duplicates.
    fn admit(&self, _is_kubernetes_pod: bool, _store: &Store) -> Result<()> {
        Ok(())
    }
}

/// What operators are told of a source.
#[derive(Default)]
pub struct Description<'a> {
    /// `None` in host-local mode.
    pub ledger: Option<&'static str>,
    pub address_space: Option<&'a str>,
    /// Where the pools come from, if not all from the configuration.
    pub pools_from: Option<&'static str>,
    /// Whether ADD may be given ranges that no other call sees.
    pub has_hidden_ranges: bool,
    /// Something that is tolerated, but gives out duplicates.
    pub hazard: Option<&'static str>,
    /// Something that `validate` should mention.
    pub advice: Option<&'static str>,
}

impl Description<'_> {
    pub fn mode(&self) -> &'static str {
        self.ledger.map_or("host-local", |_| "block")
    }
}

/// The one place that tells the sources apart.
fn open<'a>(config: &'a Config, node: &str) -> Result<Box<dyn BlockSource + 'a>> {
    Ok(match &config.source {
        Source::Ranges(ranges) => Box::new(ranges::Source::new(config, node, ranges)?),
        Source::File { pools, by_default } => {
            Box::new(file::Source::new(config, pools, *by_default)?)
        }
        Source::Kubernetes {
            pools,
            access,
            address_space,
        } => Box::new(kubernetes::Source::new(
            config,
            node,
            pools,
            access,
            address_space.as_deref(),
        )?),
        Source::Calico { access, group } => {
            Box::new(calico::Source::new(config, node, access, *group))
        }
    })
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<recovery::Error> for Error {
    fn from(error: recovery::Error) -> Error {
        match error {
            recovery::Error::Store(error) => error.into(),
            recovery::Error::Interrupted(error) => error.into(),
        }
    }
}

impl From<IoError> for Error {
    fn from(error: IoError) -> Error {
        Error::Store(error.into())
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Error {
        Error::Ledger(error.into())
    }
}
