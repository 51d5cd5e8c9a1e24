//! The copy that a node keeps of what the API told it, so that most calls ask nothing.

use std::fs;
use std::path::Path;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::address::{AddressSet, Family};
use crate::allocate::{ClaimRef, Moment};
use crate::config::{PoolOptions, PoolSelection};
use crate::store::{self, replace_file};

const FRESH_FOR: Duration = Duration::from_secs(30);
/// `gc --nodes` waits this long before it frees a claim, so no node can still be relying on it.
const USABLE_FOR: Duration = Duration::from_secs(3600);
/// How long a silent API server, or a full pool, is not asked again.
const LEFT_ALONE_FOR: Duration = Duration::from_secs(5);

/// A node's right to a block.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub cidr: IpNet,
    pub reference: ClaimRef,
    /// The part of the block that is ours to lease.
    pub leasable: AddressSet,
}

/// The pools that a ledger dictates.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Offer {
    pub pools: Vec<(IpNet, PoolOptions)>,
    /// The namespaces for which the pools' `namespaces` have been worked out, if any pool has them.
    pub namespaces: Option<Vec<String>>,
}

impl Offer {
    /// As in calico-ipam, a pod that names its pool or address is not bound by the pool's choice of
    /// namespaces, and may have an address that the ledger keeps back: that is what it is kept for.
    pub fn open_to(&mut self, selection: &PoolSelection, requested: &AddressSet) {
        for (cidr, options) in &mut self.pools {
            let mut named = selection.of(Family::of(*cidr)).pools.iter();
            if requested.overlaps(*cidr) || named.any(|word| options.is_called(*cidr, word)) {
                options.namespaces = None;
                options.exclude = options.exclude.minus(requested).into();
            }
        }
    }
}

/// Only a cache: one that cannot be read, in this release or another, is asked for again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterCache {
    /// Whom it was learnt from; another ledger or kubeconfig makes it void.
    pub source: String,
    pub asked: Moment,
    pub unanswered: Option<Moment>,
    pub reported: Option<Moment>,
    /// A claim was begun and has not been seen to its end, so the ledger may have one more.
    pub claiming: bool,
    pub pod_cidrs: Vec<IpNet>,
    pub offer: Option<Offer>,
    pub claims: Vec<Claim>,
    /// Pools in which the ledger had no block for us, and why.
    pub full: Vec<(IpNet, Moment, String)>,
}

impl ClusterCache {
    pub fn new(source: String, asked: Moment) -> ClusterCache {
        ClusterCache {
            source,
            asked,
            unanswered: None,
            reported: None,
            claiming: false,
            pod_cidrs: Vec::new(),
            offer: None,
            claims: Vec::new(),
            full: Vec::new(),
        }
    }

    pub fn read(path: &Path, source: &str) -> Option<ClusterCache> {
        let kept: ClusterCache = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        (kept.source == source).then_some(kept)
    }

    pub fn write(&self, path: &Path) -> store::Result<()> {
        replace_file(path, &serde_json::to_vec(self).unwrap_or_default(), false)
    }

    pub fn is_fresh(&self, now: Moment) -> bool {
        self.asked.is_within(FRESH_FOR, now)
    }

    pub fn is_usable(&self, now: Moment) -> bool {
        self.asked.is_within(USABLE_FOR, now)
    }

    pub fn was_just_unanswered(&self, now: Moment) -> bool {
        self.unanswered
            .is_some_and(|at| at.is_within(LEFT_ALONE_FOR, now))
    }

    /// Why `pool` had no block for us, if that was a moment ago.
    pub fn was_just_full(&self, pool: IpNet, now: Moment) -> Option<&str> {
        let mut recent = self
            .full
            .iter()
            .filter(|(_, at, _)| at.is_within(LEFT_ALONE_FOR, now));
        recent
            .find(|(cidr, ..)| *cidr == pool)
            .map(|(.., why)| why.as_str())
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &String> {
        self.offer
            .iter()
            .flat_map(|offer| offer.namespaces.iter().flatten())
    }

    pub fn knows_namespace(&self, namespace: Option<&str>) -> bool {
        let known = self
            .offer
            .as_ref()
            .and_then(|offer| offer.namespaces.as_ref());
        known
            .zip(namespace)
            .is_none_or(|(known, asked)| known.iter().any(|name| name == asked))
    }
}
