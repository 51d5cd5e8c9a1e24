//! What the API last told a node, so that most calls ask nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Files;
use crate::address::{AddressSet, Family, Span};
use crate::allocate::{Claim, ClusterView, Moment};
use crate::config::{AddressPool, Openness, PoolOptions, PoolSelection};

const FRESH_FOR: Duration = Duration::from_secs(30);
/// `gc --nodes` waits this long before it frees a claim, so no node can still be relying on it.
const USABLE_FOR: Duration = Duration::from_secs(3600);
/// How long a silent API server, or a full pool, is not asked again.
const LEFT_ALONE_FOR: Duration = Duration::from_secs(5);
/// How long a refresh may go by the node's files to know which claims to read. `gc` never does.
const LISTED_FOR: Duration = Duration::from_secs(1800);
const NAMESPACES_KEPT: usize = 256;

/// The pools that a ledger dictates.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Offer {
    pub pools: Vec<(IpNet, PoolOptions)>,
    /// The pools that are not open to every namespace, each with its selector.
    #[serde(default)]
    pub selectors: Vec<(IpNet, String)>,
    /// Pools that are disabled but for a pod that names its address.
    #[serde(default)]
    pub by_address_only: Vec<IpNet>,
    /// Whether a node may have addresses in other nodes' blocks.
    #[serde(default)]
    pub lends: bool,
}

impl Offer {
    /// Fits it to one pod, to whose namespace some pools are `closed`. As in calico-ipam, that does
    /// not bind a pod that names its pool or address, and such a pod may have an address that the
    /// ledger keeps back: that is what it is kept for.
    pub fn open_to(&mut self, selection: &PoolSelection, requested: &AddressSet, closed: &[IpNet]) {
        for (cidr, options) in &mut self.pools {
            if requested.overlaps(*cidr) && self.by_address_only.contains(cidr) {
                options.openness = Openness::Manual;
            }
            let mut named = selection.of(Family::of(*cidr)).pools.iter();
            if requested.overlaps(*cidr) || named.any(|word| options.is_called(*cidr, word)) {
                options.exclude = options.exclude.minus(requested).into();
            } else if closed.contains(cidr) {
                options.namespaces = Some([].into());
            }
        }
    }
}

/// What the selectors of the offer make of one namespace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Admission {
    pub namespace: String,
    pub asked: Moment,
    pub closed: Vec<IpNet>,
}

/// Only a cache: one that cannot be read, in this release or another, is asked for again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterCache {
    /// The ledger and kubeconfig that it came through. With another it is not used.
    pub source: String,
    pub asked: Moment,
    /// When the ledger was last searched for claims in the node's name.
    #[serde(default)]
    pub listed: Option<Moment>,
    /// When the API last failed to answer.
    pub unanswered: Option<Moment>,
    /// When an Event last said that a pool is exhausted.
    pub reported: Option<Moment>,
    /// A claim was begun and has not been seen to its end, so the ledger may have one more.
    pub claiming: bool,
    /// The node has given a claim back, so it is not new to the ledger even if it has none.
    #[serde(default)]
    pub has_returned: bool,
    pub pod_cidrs: Vec<IpNet>,
    /// Only if a configured pool selects nodes.
    #[serde(default)]
    pub node_labels: BTreeMap<String, String>,
    /// Only if the network has no pools of its own. The oldest first.
    #[serde(default)]
    pub address_pools: Vec<AddressPool>,
    pub offer: Option<Offer>,
    /// The latest first.
    #[serde(default)]
    pub admissions: Vec<Admission>,
    pub claims: Vec<Claim>,
    /// The UIDs of the claims that give no new lease, since another plugin has allocated in them.
    #[serde(default)]
    pub contested: Vec<String>,
    /// Pools in which the ledger had no block for us, and why.
    pub full: Vec<(IpNet, Moment, String)>,
    #[serde(default)]
    pub requests: Vec<OpenRequest>,
    #[serde(default)]
    pub from_pod_cidr: FromPodCidr,
}

/// An `AddressRequest` that this node has made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenRequest {
    pub range: Span,
    pub first_written: Moment,
    pub last_written: Moment,
    pub may_be_idle: bool,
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
            listed: None,
            unanswered: None,
            reported: None,
            claiming: false,
            has_returned: false,
            pod_cidrs: Vec::new(),
            node_labels: BTreeMap::new(),
            address_pools: Vec::new(),
            offer: None,
            admissions: Vec::new(),
            claims: Vec::new(),
            contested: Vec::new(),
            full: Vec::new(),
            requests: Vec::new(),
            from_pod_cidr: FromPodCidr::default(),
        }
    }

    pub fn view(&self, now: Moment) -> ClusterView {
        let recent = |(pool, at, why): &(IpNet, Moment, String)| {
            at.is_within(LEFT_ALONE_FOR, now)
                .then(|| (*pool, why.clone()))
        };
        let mut claims = self.claims.clone();
        for claim in &mut claims {
            if self.contested.contains(&claim.reference.uid) {
                (claim.leasable, claim.per_lease) = Default::default();
            }
        }
        ClusterView {
            claims,
            exhausted: self.full.iter().filter_map(recent).collect(),
            allocated: AddressSet::default(),
            pinned: self.from_pod_cidr.pinned.clone(),
            is_confined: !self.from_pod_cidr.confined_to.is_empty(),
            last_resort: self.from_pod_cidr.last_resort.clone(),
        }
    }

    pub fn is_fresh(&self, now: Moment) -> bool {
        self.asked.is_within(FRESH_FOR, now)
    }

    /// How far the next refresh may trust the node's block files.
    pub fn files(&self, now: Moment) -> Files {
        // `adopt` ends a confinement, and makes claims for the node.
        let is_confined = !self.from_pod_cidr.confined_to.is_empty();
        if self.claiming {
            Files::Doubtful
        } else if !is_confined && self.listed.is_some_and(|at| at.is_within(LISTED_FOR, now)) {
            Files::Complete
        } else {
            Files::Unchecked
        }
    }

    pub fn is_usable(&self, now: Moment) -> bool {
        self.asked.is_within(USABLE_FOR, now)
    }

    pub fn was_just_unanswered(&self, now: Moment) -> bool {
        self.unanswered
            .is_some_and(|at| at.is_within(LEFT_ALONE_FOR, now))
    }

    pub fn selectors(&self) -> &[(IpNet, String)] {
        self.offer.as_ref().map_or(&[], |offer| &offer.selectors)
    }

    /// The pools that are closed to `namespace`, if that is known well enough to go by.
    pub fn closed_to(&self, namespace: &str, now: Moment) -> Option<Vec<IpNet>> {
        self.closed_within(USABLE_FOR, namespace, now)
    }

    pub fn is_fresh_on(&self, namespace: &str, now: Moment) -> bool {
        self.closed_within(FRESH_FOR, namespace, now).is_some()
    }

    fn closed_within(&self, age: Duration, namespace: &str, now: Moment) -> Option<Vec<IpNet>> {
        if self.selectors().is_empty() {
            return Some(Vec::new());
        }
        let mut recent = (self.admissions.iter()).filter(|it| it.asked.is_within(age, now));
        let found = recent.find(|it| it.namespace == namespace)?;
        Some(found.closed.clone())
    }

    pub fn admit(&mut self, admission: Admission) {
        (self.admissions).retain(|it| it.namespace != admission.namespace);
        self.admissions.insert(0, admission);
        self.admissions.truncate(NAMESPACES_KEPT);
    }

    pub fn leasable(&self) -> AddressSet {
        (self.claims.iter().flat_map(|it| it.leasable.spans())).collect()
    }
}
