//! Who owns which block. Only getting or returning a whole block comes here.
//!
//! With the `file` ledger the block files are the claims, so a claim is made under the network's
//! lock and needs only arithmetic ([`file`]). The others live in the cluster, are never called
//! under that lock, and share the [`Ledger`] trait.

mod cache;
pub mod calico;
pub mod file;
pub mod kubernetes;

use std::time::Duration;

use ipnet::IpNet;
use serde::Serialize;

use crate::address::{Address, AddressSet};
use crate::allocate::ClaimRef;
use crate::config::{Config, Pool, Source};
use crate::kube::{Api, ApiError};
pub use cache::{Claim, ClusterCache, Offer};

pub type Result<T> = std::result::Result<T, ApiError>;

/// The block that a node would like.
pub struct BlockRequest {
    pub pool: Pool,
    /// An address that it must hold.
    pub containing: Option<Address>,
    /// The node's block files, which a new block must not overlap.
    pub local: AddressSet,
    /// Whether the node is below its limit of blocks. If not, only a block that it has may grow.
    pub may_add_block: bool,
}

pub enum Outcome {
    Granted(Claim),
    /// Why not, as a clause: "node \"n2\" has claimed it".
    Denied(String),
}

/// One of the node's claims as the ledger lists it.
pub struct OwnClaim {
    pub claim: Claim,
    /// If not, it needs [`Ledger::confirm`] before it is used.
    pub sound: bool,
}

/// Any node's claim, for operators.
#[derive(Clone, Debug, Serialize)]
pub struct Listed {
    pub cidr: IpNet,
    pub node: String,
    /// What is wrong with it, if anything.
    pub problem: Option<String>,
}

/// What `gc --nodes` did about one claim.
#[derive(Debug, Serialize)]
pub struct Collected {
    pub cidr: IpNet,
    pub node: String,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(into = "&str")]
pub enum Action {
    Mark,
    Wait,
    Unmark,
    Delete,
}

impl Action {
    /// What is due for a claim, given whether its node is gone and how long ago that was noted.
    fn due(gone: bool, marked_for: Option<Duration>, grace: Duration) -> Option<Action> {
        match marked_for {
            _ if !gone => marked_for.map(|_| Action::Unmark),
            _ if marked_for.unwrap_or_default() >= grace => Some(Action::Delete),
            Some(_) => Some(Action::Wait),
            None => Some(Action::Mark),
        }
    }
}

impl From<Action> for &str {
    fn from(action: Action) -> &'static str {
        match action {
            Action::Mark => "marked",
            Action::Wait => "waiting",
            Action::Unmark => "unmarked",
            Action::Delete => "deleted",
        }
    }
}

pub trait Ledger {
    /// The pools, if it is the ledger that decides them, as they apply to `namespaces`.
    fn offer(&self, _namespaces: &[String]) -> Result<Option<Offer>> {
        Ok(None)
    }

    /// This node's claims. `known` are the UIDs in its block files.
    fn holdings(&self, known: &[&str]) -> Result<Vec<OwnClaim>>;

    /// More addresses for this node.
    fn claim(&self, request: &BlockRequest) -> Result<Outcome>;

    /// Makes sure of a block that the node has a file for, in which it holds `leased`: adopts its
    /// own claim again, or makes a new one. Either way the claim's version changes, which voids any
    /// delete still on its way. Call it on the value that gave the holdings, which remembers `known`.
    fn confirm(&self, block: IpNet, leased: &AddressSet) -> Result<Outcome>;

    /// Fails with 409 if the claim has changed since `claim` was recorded.
    fn give_back(&self, block: IpNet, claim: &ClaimRef) -> Result<()>;

    /// Every node's claims.
    fn list(&self) -> Result<Vec<Listed>>;

    /// Marks the claims of nodes that are gone, and frees those marked for `grace`.
    fn collect_nodes(&self, grace: Duration, dry_run: bool) -> Result<Vec<Collected>>;
}

/// The cluster's ledger, if the configuration uses one.
pub fn open<'a>(config: &'a Config, node: &'a str, api: &'a Api) -> Option<Box<dyn Ledger + 'a>> {
    match config.source {
        Source::Ranges | Source::File => None,
        Source::Calico => Some(Box::new(calico::Calico::new(config, node, api))),
        Source::Kubernetes => Some(Box::new(kubernetes::Kubernetes::new(config, node, api))),
    }
}
