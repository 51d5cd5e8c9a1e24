//! One node's way to the `BlockClaim`s of one network.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ipnet::IpNet;

use super::claims::{self, BlockClaim, Freshness, Spec, region};
use super::own_node::OwnNode;
use super::reservations::{ReservationResource, reservations_in};
use super::resource::forbidden_unless;
use crate::address::{AddressSet, Span};
use crate::allocate::{Bound, Claim, Origin, Reservations, Want};
use crate::config::{Layout, Whereabouts};
use crate::evidence::Evidence;
use crate::host;
use crate::kube::{Api, List, Node, Result};
use crate::node::Network;

pub struct BlockClaims<'a> {
    pub api: &'a Api,
    pub(super) network: &'a str,
    pub(super) address_space: &'a str,
    pub(super) node: &'a str,
    pub(super) machine_id: String,
    pub(super) data_dir: &'a Path,
    /// Whether the network's workloads keep their addresses.
    is_sticky: bool,
    pub(super) is_routed: Option<bool>,
    pub(super) evidence: &'a Evidence,
    /// Empty unless the configuration has the pools.
    pub(super) written: Rc<Layout>,
    /// As last learnt, for the claims' notes.
    pub(super) pools: Rc<Layout>,
    /// Present if whereabouts may have given out addresses of the network.
    pub(super) whereabouts: Option<&'a Whereabouts>,
    /// As of the last refresh, for a call that only adds a claim.
    known_node: Option<OwnNode>,
    pub(super) learnt: &'a Learnt,
}

/// What one call has read, and need not read again.
#[derive(Default)]
pub struct Learnt {
    /// Empty if the cluster has no such Node.
    own_node: OnceCell<Node>,
    /// The UIDs in the node's block files, which stay its own when its machine ID changes.
    pub(super) known: RefCell<Vec<String>>,
    pub bound: RefCell<Bound>,
    /// The call is for a pod that a reservation made a moment ago may concern.
    pub needs_latest_reservations: Cell<bool>,
    has_reserved_for_workloads: Cell<bool>,
    /// What is unclaimed in the pool that is searched next, or was last, if all of it has been seen.
    pub unclaimed: Cell<Option<AddressSet>>,
}

/// The ledger's answer to a node that wants more addresses.
pub enum Answer {
    Granted(Claim),
    /// Why not, as a clause: "node \"n2\" has claimed it".
    Denied(String),
    /// Denied, but other nodes have claims that they could be asked to yield.
    Taken(String, Shortage),
}

pub struct Shortage {
    /// The pool's range, or the address that was asked for.
    pub range: Span,
    pub want: Want,
    /// This node's other networks that have claims there, each with its `dataDir`.
    pub neighbours: BTreeSet<(String, PathBuf)>,
    /// False if, as far as the ledger shows, every one of them is leased.
    pub may_be_idle: bool,
    /// The version of the oldest list that showed this.
    pub read_at: String,
}

/// What the read after a write showed.
pub(super) enum Verdict {
    Counts,
    Overlaps(String),
    /// Someone changed or deleted the claim meanwhile.
    Overtaken,
}

impl<'a> BlockClaims<'a> {
    pub fn new(
        api: &'a Api,
        network: &'a Network,
        address_space: &'a str,
        written: Rc<Layout>,
        pools: Rc<Layout>,
        learnt: &'a Learnt,
    ) -> Self {
        BlockClaims {
            api,
            network: network.name(),
            address_space,
            node: &network.node,
            machine_id: host::machine_id(),
            data_dir: network.config.locator.data_dir(),
            is_sticky: network.config.sticky,
            is_routed: network.config.is_routed,
            evidence: &network.state.evidence,
            written,
            pools,
            whereabouts: network.config.whereabouts(),
            known_node: None,
            learnt,
        }
    }

    pub fn knowing(self, known_node: Option<OwnNode>) -> Self {
        BlockClaims { known_node, ..self }
    }

    pub fn node_facts(&self) -> Result<OwnNode> {
        match &self.known_node {
            Some(known) => Ok(known.clone()),
            None => self.own_node().map(OwnNode::of),
        }
    }

    pub fn own_node(&self) -> Result<&Node> {
        if let Some(node) = self.learnt.own_node.get() {
            return Ok(node);
        }
        let remedy = "set \"nodeName\" to the name of the Node that the kubeconfig belongs to";
        let node = Node::get(self.api, self.node);
        let node = node.map_err(|error| forbidden_unless(error, remedy))?;
        Ok(self
            .learnt
            .own_node
            .get_or_init(|| node.unwrap_or_default()))
    }

    pub fn reservations(&self) -> Result<Reservations> {
        let all = if self.learnt.needs_latest_reservations.get() {
            ReservationResource::list(self.api)?
        } else {
            ReservationResource::list_cached(self.api)?
        };
        let own = reservations_in(self.address_space, &all);
        (self.learnt.has_reserved_for_workloads).set(!own.for_workloads().is_empty());
        Ok(own)
    }

    /// Whether a claim of the network may be a workload's. It must follow [`BlockClaims::reservations`].
    pub(super) fn has_workloads(&self) -> bool {
        self.is_sticky || self.learnt.has_reserved_for_workloads.get()
    }

    /// Whether a mark on `claim` can only be about a migrating VM's other node.
    pub(super) fn is_marked_for_another(&self, claim: &BlockClaim) -> Result<bool> {
        Ok(claim.nodes().len() > 1 && !self.own_node()?.metadata.name.is_empty())
    }

    /// The address space's claims, of every network, that match `fields`.
    pub(super) fn select(
        &self,
        fields: &[(&str, &str)],
        freshness: Freshness,
    ) -> Result<List<BlockClaim>> {
        let fields = [fields, &[("addressSpace", self.address_space)]].concat();
        claims::list(self.api, &fields, freshness)
    }

    pub(super) fn in_region(
        &self,
        region: IpNet,
        freshness: Freshness,
    ) -> Result<List<BlockClaim>> {
        self.select(&[("region", &region.to_string())], freshness)
    }

    /// The claims that a new one must not overlap, and that match `fields`.
    ///
    /// If `addressSpace` is added to a routed network, or taken out, its running pods have claims in
    /// the other space. A host can route an address to only one pod, so those count too.
    pub(super) fn rivals(
        &self,
        fields: &[(&str, &str)],
        freshness: Freshness,
    ) -> Result<List<BlockClaim>> {
        let mut list = claims::list(
            self.api,
            &[fields, &self.rivals_space()].concat(),
            freshness,
        )?;
        list.items.retain(|claim| {
            let space = &*claim.spec.address_space;
            space == self.address_space
                || claim.spec.network == self.network
                    && (space.is_empty() || self.address_space.is_empty())
                    && claim.is_routed() != Some(false)
        });
        Ok(list)
    }

    pub(super) fn rivals_space(&self) -> Vec<(&str, &str)> {
        let own = ("addressSpace", self.address_space);
        // whereabouts' `network_name` is not changed under running pods: its records go by it.
        let is_alone = self.is_routed != Some(true) || self.whereabouts.is_some();
        Vec::from_iter(is_alone.then_some(own))
    }

    pub(super) fn rivals_in(
        &self,
        region: IpNet,
        freshness: Freshness,
    ) -> Result<List<BlockClaim>> {
        self.rivals(&[("region", &region.to_string())], freshness)
    }

    pub(super) fn get(&self, block: IpNet, freshness: Freshness) -> Result<Option<BlockClaim>> {
        claims::get(
            self.api,
            &claims::name(self.address_space, block),
            freshness,
        )
    }

    pub(super) fn is_known(&self, claim: &BlockClaim) -> bool {
        self.learnt.known.borrow().contains(&claim.metadata.uid)
    }

    /// A new machine under an old node name does not own that name's claims, because the old
    /// machine's pods may still run.
    /// `adopt` cannot name the machine of a Node that reports none.
    pub(super) fn is_ours(&self, claim: &BlockClaim) -> bool {
        claim.nodes().contains(&self.node)
            && claim.spec.network == self.network
            && claim.spec.address_space == self.address_space
            && claim.metadata.deletion_timestamp.is_none()
            && (claim.spec.machine_id == self.machine_id
                || self.is_known(claim)
                || claim.is_sticky() && !claim.names_its_holder()
                || claim.origin().is_made_by_adopt() && claim.spec.machine_id.is_empty())
    }

    /// A claim's spec for this node, without the node's addresses.
    pub(super) fn spec(&self, block: IpNet) -> Spec {
        Spec {
            network: self.network.to_owned(),
            address_space: self.address_space.to_owned(),
            cidr: block,
            region: region(block.network()),
            node: self.node.to_owned(),
            machine_id: self.machine_id.clone(),
            ..Spec::default()
        }
    }

    pub(super) fn create(&self, block: IpNet, origin: Origin) -> Result<Option<BlockClaim>> {
        self.submit(self.draft(block, origin)?)
    }

    pub(super) fn draft(&self, block: IpNet, origin: Origin) -> Result<BlockClaim> {
        let spec = Spec {
            addresses: self.node_facts()?.next_hops,
            ..self.spec(block)
        };
        Ok(BlockClaim::new(spec, origin))
    }

    /// `None` if the name is taken.
    pub(super) fn submit(&self, mut claim: BlockClaim) -> Result<Option<BlockClaim>> {
        claim.note_pool(&self.pools);
        claim.note_data_dir(self.data_dir);
        claim.note_routing(self.is_routed);
        claims::create(self.api, &claim)
    }

    pub(super) fn renew(&self, mut claim: BlockClaim) -> Result<Option<BlockClaim>> {
        // A write that changes nothing would keep the version.
        claim.spec.confirmations = claim.spec.confirmations.checked_add(1).unwrap_or(1);
        claim.spec.machine_id.clone_from(&self.machine_id);
        claim.sign(self.node);
        // While the Node has no addresses, the last known ones keep the block routed.
        let addresses = self.own_node()?.next_hops();
        if !addresses.is_empty() {
            claim.spec.addresses = addresses;
        }
        if claim.origin() == Origin::Offered {
            claim.set_origin(Origin::Adopted);
        }
        claim.forget_inheritance();
        claim.note_pool(&self.pools);
        claim.note_data_dir(self.data_dir);
        claim.note_routing(self.is_routed);
        if !self.is_marked_for_another(&claim)? {
            claim.set_mark(None);
        }
        claims::update(self.api, &claim)
    }

    /// The claims `excepted` may overlap it.
    pub(super) fn verify(&self, written: &BlockClaim, excepted: &[&BlockClaim]) -> Result<Verdict> {
        let since = Freshness::Since(&written.metadata.resource_version);
        let mut claims = self.in_region(written.spec.region, since)?.items;
        claims.retain(|claim| {
            excepted
                .iter()
                .all(|other| other.metadata.uid != claim.metadata.uid)
        });
        Ok(Verdict::on(written, claims))
    }
}

impl Verdict {
    /// `claims` are those of its region, read after the write.
    pub(super) fn on(written: &BlockClaim, claims: Vec<BlockClaim>) -> Verdict {
        let (same, others): (Vec<_>, Vec<_>) = (claims.into_iter())
            .filter(|claim| claim.overlaps(written.spec.cidr))
            .partition(|claim| claim.metadata.uid == written.metadata.uid);
        match (same.first(), others.first()) {
            (_, Some(other)) => Verdict::Overlaps(other.objection()),
            (Some(same), None) if same.reference() == written.reference() => Verdict::Counts,
            _ => Verdict::Overtaken,
        }
    }
}

/// A sticky address is the node's for one lease, and for no other pod's.
pub(super) fn granted(claim: &BlockClaim) -> Claim {
    let (all, none) = (AddressSet::of(claim.spec.cidr), AddressSet::default());
    let (leasable, per_lease) = if claim.is_sticky() {
        (none, all)
    } else if claim.is_guard() {
        (none.clone(), none)
    } else {
        (all, none)
    };
    Claim {
        cidr: claim.spec.cidr,
        reference: claim.reference(),
        leasable,
        per_lease,
        is_guard: claim.is_guard(),
    }
}
