//! The `kubernetes` ledger: one `BlockClaim` per block.
//!
//! Creating a claim decides a race for one block. Blocks of different sizes overlap under different
//! names, so a claim counts only once a read up to its own write shows no overlap. Of two
//! overlapping claims the later one always sees the earlier, so at most one ever counts.

mod adopt;
mod claiming;
mod claims;
mod confirm;
mod holders;
mod mirror;
mod orphans;
mod pool_note;
mod pools;
mod requests;
mod search;
mod shortage;
mod source;
mod sticky;
mod whereabouts;
mod workloads;
mod yielding;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;

pub use adopt::{Adoption, adopt};
pub use claims::{BlockClaim, Spec};
pub use mirror::Mirror;
pub use orphans::{collect, release_node};
pub use pool_note::PoolNote;
pub use pools::{PoolResource, pools_of};
pub use requests::AddressRequest;
pub(super) use source::Source;
pub use sticky::{Hold, StickyRequest};
pub use whereabouts::{Definition, TakeOver, TakenOver, take_over};
pub use workloads::workload_of;

use super::{Applicant, Collected, Files, Holding, Ledger, LedgerResult, Listed, Outcome};
use crate::address::AddressSet;
use crate::allocate::{Block, BlockRequest, Claim, Origin, OwnClaim};
use crate::config::{AddressPool, Config, Layout, Whereabouts};
use crate::host;
use crate::kube::{Api, ApiError, List, Node};
use claims::{CLAIMS, Freshness, region};

type Result<T> = std::result::Result<T, ApiError>;

pub struct Kubernetes<'a> {
    api: &'a Api,
    network: &'a str,
    address_space: &'a str,
    node: &'a str,
    machine_id: String,
    /// Whether the network's workloads keep their addresses.
    is_sticky: bool,
    has_address_pools: bool,
    /// Empty unless the configuration has the pools.
    written: Rc<Layout>,
    /// Present if whereabouts may have given out addresses of the network.
    whereabouts: Option<&'a Whereabouts>,
    /// Empty if the cluster has no such Node.
    own_node: OnceCell<Node>,
    /// The UIDs in the node's block files, which stay its own when its machine ID changes.
    known: RefCell<Vec<String>>,
}

/// What the read after a write showed.
enum Verdict {
    Counts,
    Overlaps(String),
    /// Someone changed or deleted the claim meanwhile.
    Overtaken,
}

impl<'a> Kubernetes<'a> {
    fn new(api: &'a Api, config: &'a Config, address_space: &'a str, node: &'a str) -> Self {
        Kubernetes {
            api,
            network: &config.locator.name,
            address_space,
            node,
            machine_id: host::machine_id(),
            is_sticky: config.sticky,
            has_address_pools: false,
            written: Rc::default(),
            whereabouts: config.whereabouts(),
            own_node: OnceCell::new(),
            known: RefCell::default(),
        }
    }

    fn own_node(&self) -> Result<&Node> {
        if let Some(node) = self.own_node.get() {
            return Ok(node);
        }
        let remedy = "set \"nodeName\" to the name of the Node that the kubeconfig belongs to";
        let node = Node::get(self.api, self.node);
        let node = node.map_err(|error| claims::forbidden_unless(error, remedy))?;
        Ok(self.own_node.get_or_init(|| node.unwrap_or_default()))
    }

    /// The address space's claims, of every network, that match `fields`.
    fn select(&self, fields: &[(&str, &str)], freshness: Freshness) -> Result<List<BlockClaim>> {
        let fields = [fields, &[("addressSpace", self.address_space)]].concat();
        claims::list(self.api, &fields, freshness)
    }

    fn in_region(&self, region: IpNet, freshness: Freshness) -> Result<List<BlockClaim>> {
        self.select(&[("region", &region.to_string())], freshness)
    }

    fn get(&self, block: IpNet, freshness: Freshness) -> Result<Option<BlockClaim>> {
        claims::get(
            self.api,
            &claims::name(self.address_space, block),
            freshness,
        )
    }

    fn is_known(&self, claim: &BlockClaim) -> bool {
        self.known.borrow().contains(&claim.metadata.uid)
    }

    /// A new machine under an old node name does not own that name's claims, because the old
    /// machine's pods may still run.
    /// `adopt` cannot name the machine of a Node that reports none.
    fn is_ours(&self, claim: &BlockClaim) -> bool {
        claim.nodes().contains(&self.node)
            && claim.spec.network == self.network
            && claim.metadata.deletion_timestamp.is_none()
            && (claim.spec.machine_id == self.machine_id
                || self.is_known(claim)
                || claim.is_sticky() && !claim.names_its_holder()
                || claim.origin().is_a_gift() && claim.spec.machine_id.is_empty())
    }

    /// A claim's spec for this node, without the node's addresses.
    fn spec(&self, block: IpNet) -> Spec {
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

    fn create(&self, block: IpNet, origin: Origin) -> Result<Option<BlockClaim>> {
        let spec = Spec {
            addresses: self.own_node()?.next_hops(),
            ..self.spec(block)
        };
        self.submit(BlockClaim::new(spec, origin))
    }

    /// `None` if the name is taken.
    fn submit(&self, mut claim: BlockClaim) -> Result<Option<BlockClaim>> {
        claim.note_pool(&self.written);
        claims::create(self.api, &claim)
    }

    fn renew(&self, mut claim: BlockClaim) -> Result<Option<BlockClaim>> {
        // A write that changes nothing would keep the version.
        claim.spec.confirmations = claim.spec.confirmations.checked_add(1).unwrap_or(1);
        claim.spec.machine_id.clone_from(&self.machine_id);
        // While the Node has no addresses, the last known ones keep the block routed.
        let addresses = self.own_node()?.next_hops();
        if !addresses.is_empty() {
            claim.spec.addresses = addresses;
        }
        if claim.origin() == Origin::Offered {
            claim.set_origin(Origin::Adopted);
        }
        claim.forget_heir();
        claim.note_pool(&self.written);
        claim.set_mark(None);
        claims::update(self.api, &claim)
    }

    /// The claims `excepted` may overlap it.
    fn verify(&self, written: &BlockClaim, excepted: &[&BlockClaim]) -> Result<Verdict> {
        let since = Freshness::Since(&written.metadata.resource_version);
        let (same, others): (Vec<_>, Vec<_>) = (self
            .in_region(written.spec.region, since)?
            .items
            .into_iter())
        .filter(|claim| claim.overlaps(written.spec.cidr))
        .filter(|claim| {
            excepted
                .iter()
                .all(|it| it.metadata.uid != claim.metadata.uid)
        })
        .partition(|claim| claim.metadata.uid == written.metadata.uid);
        Ok(match (same.first(), others.first()) {
            (_, Some(other)) => Verdict::Overlaps(other.objection()),
            (Some(same), None) if same.reference() == written.reference() => Verdict::Counts,
            _ => Verdict::Overtaken,
        })
    }
}

impl Ledger for Kubernetes<'_> {
    fn as_kubernetes(&self) -> Option<&Kubernetes<'_>> {
        Some(self)
    }

    fn address_pools(&self) -> LedgerResult<Vec<AddressPool>> {
        if !self.has_address_pools {
            return Ok(Vec::new());
        }
        Ok(pools_of(self.network, &PoolResource::list(self.api)?))
    }

    fn pod_cidrs(&self) -> LedgerResult<Vec<IpNet>> {
        Ok(self.own_node()?.pod_cidrs())
    }

    fn node_labels(&self) -> LedgerResult<BTreeMap<String, String>> {
        Ok(self.own_node()?.metadata.labels.clone())
    }

    fn own_claims(&self, blocks: &[Block], files: Files) -> LedgerResult<Vec<OwnClaim>> {
        Ok(self.read_own(blocks, files)?)
    }

    fn contested(&self, listed: &[OwnClaim]) -> LedgerResult<Vec<String>> {
        Ok(self.contested_by_whereabouts(listed)?)
    }

    fn claim(
        &self,
        request: &BlockRequest,
        _: &Applicant,
        origin: Origin,
    ) -> LedgerResult<Outcome> {
        self.wait_for_take_over(&request.pool)?;
        Ok(match request.containing {
            _ if !request.may_add_block => {
                Outcome::Denied("the node has reached maxBlocksPerNode".into())
            }
            Some(address) => self.claim_around(address, request, origin)?,
            None => self.claim_any(request, origin)?,
        })
    }

    fn confirm(&self, holding: &Holding, origin: Origin) -> LedgerResult<Outcome> {
        let mut lost = 0;
        loop {
            if let Some(outcome) = self.try_confirm(holding, origin)? {
                return Ok(outcome);
            }
            self.api.back_off(lost)?;
            lost += 1;
        }
    }

    fn give_back(&self, claim: &Claim) -> LedgerResult<()> {
        if !claim.per_lease.is_empty() {
            return Ok(self.let_go(claim)?);
        }
        let (name, known) = (
            claims::name(self.address_space, claim.cidr),
            &claim.reference,
        );
        let deleted = self.api.delete(CLAIMS, &name, &known.uid, &known.version);
        Ok(deleted.map_err(claims::explain)?)
    }

    fn list(&self) -> LedgerResult<Vec<Listed>> {
        let claims = self.select(&[], Freshness::Latest)?.items;
        Ok(orphans::audit(self.api, claims, self.network, self.node)?)
    }

    fn collect_nodes(&self, grace: Duration, dry_run: bool) -> LedgerResult<Vec<Collected>> {
        Ok(collect(self.api, grace, dry_run)?)
    }
}

/// A sticky address is the node's for one lease, and for no other pod's.
fn granted(claim: &BlockClaim) -> Claim {
    let (all, none) = (AddressSet::of(claim.spec.cidr), AddressSet::default());
    let (leasable, per_lease) = if claim.is_sticky() {
        (none, all)
    } else {
        (all, none)
    };
    Claim {
        cidr: claim.spec.cidr,
        reference: claim.reference(),
        leasable,
        per_lease,
    }
}
