//! What the API last told a node, so that most calls ask nothing.

use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::address::{AddressSet, Family};
use crate::allocate::{Claim, ClusterView, Moment};
use crate::config::{PoolOptions, PoolSelection};

const FRESH_FOR: Duration = Duration::from_secs(30);
/// `gc --nodes` waits this long before it frees a claim, so no node can still be relying on it.
const USABLE_FOR: Duration = Duration::from_secs(3600);
/// How long a silent API server, or a full pool, is not asked again.
const LEFT_ALONE_FOR: Duration = Duration::from_secs(5);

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
    /// The ledger and kubeconfig that it came through. With another it is not used.
    pub source: String,
    pub asked: Moment,
    /// When the API last failed to answer.
    pub unanswered: Option<Moment>,
    /// When an Event last said that a pool is exhausted.
    pub reported: Option<Moment>,
    /// A claim was begun and has not been seen to its end, so the ledger may have one more.
    pub claiming: bool,
    pub pod_cidrs: Vec<IpNet>,
    pub offer: Option<Offer>,
    pub claims: Vec<Claim>,
    /// Pools in which the ledger had no block for us, and why.
    pub full: Vec<(IpNet, Moment, String)>,
    #[serde(default)]
    pub from_pod_cidr: FromPodCidr,
}

/// What holds for a node that has come to shared pools from its podCIDR, with pods running.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FromPodCidr {
    /// The podCIDRs outside which it claims nothing, since other nodes' pods may be anywhere else.
    pub confined_to: Vec<IpNet>,
    pub pinned: AddressSet,
    pub last_resort: AddressSet,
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
            from_pod_cidr: FromPodCidr::default(),
        }
    }

    pub fn view(&self, now: Moment) -> ClusterView {
        let recent = |(pool, at, why): &(IpNet, Moment, String)| {
            at.is_within(LEFT_ALONE_FOR, now)
                .then(|| (*pool, why.clone()))
        };
        ClusterView {
            claims: self.claims.clone(),
            exhausted: self.full.iter().filter_map(recent).collect(),
            pinned: self.from_pod_cidr.pinned.clone(),
            last_resort: self.from_pod_cidr.last_resort.clone(),
        }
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
