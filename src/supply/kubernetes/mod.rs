//! The `kubernetes` ledger: one `BlockClaim` per block.
//!
//! Creating a claim decides a race for one block. Blocks of different sizes overlap under different
//! names, so a claim counts only once a read up to its own write shows no overlap. Of two
//! overlapping claims the later one always sees the earlier, so at most one ever counts.

mod adopt;
mod claims;
mod follow;
mod orphans;
mod search;
mod source;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use ipnet::IpNet;

pub use adopt::{Adoption, adopt};
pub use claims::{BlockClaim, Spec};
pub use follow::{Change, all_claims, follow};
pub(super) use source::Source;

use super::{Applicant, Collected, Files, Holding, Ledger, LedgerResult, Listed, Outcome};
use crate::address::{Address, AddressSet};
use crate::allocate::{Block, BlockRequest, Claim, ClaimRef, ClaimState, Origin, OwnClaim, Room};
use crate::host;
use crate::kube::{Api, ApiError, List, Node};
use claims::{CLAIMS, Freshness, region};
use search::{Search, Step};

type Result<T> = std::result::Result<T, ApiError>;

struct Kubernetes<'a> {
    api: &'a Api,
    network: &'a str,
    address_space: &'a str,
    node: &'a str,
    machine_id: String,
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
    fn new(api: &'a Api, network: &'a str, address_space: &'a str, node: &'a str) -> Self {
        Kubernetes {
            api,
            network,
            address_space,
            node,
            machine_id: host::machine_id(),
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

    fn list_own(&self, freshness: Freshness) -> Result<Vec<BlockClaim>> {
        let mut claims = self.select(&[("node", self.node)], freshness)?.items;
        claims.retain(|claim| self.is_ours(claim));
        Ok(claims)
    }

    fn is_known(&self, claim: &BlockClaim) -> bool {
        self.known.borrow().contains(&claim.metadata.uid)
    }

    /// A new machine under an old node name does not own that name's claims, because the old
    /// machine's pods may still run.
    /// `adopt` cannot name the machine of a Node that reports none.
    fn is_ours(&self, claim: &BlockClaim) -> bool {
        claim.spec.node == self.node
            && claim.spec.network == self.network
            && claim.metadata.deletion_timestamp.is_none()
            && (claim.spec.machine_id == self.machine_id
                || self.is_known(claim)
                || claim.origin() == Origin::Offered && claim.spec.machine_id.is_empty())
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
            addresses: Vec::new(),
            confirmations: 0,
        }
    }

    fn create(&self, block: IpNet, origin: Origin) -> Result<Option<BlockClaim>> {
        let spec = Spec {
            addresses: self.own_node()?.next_hops(),
            ..self.spec(block)
        };
        claims::create(self.api, &BlockClaim::new(spec, origin))
    }

    fn renew(&self, mut claim: BlockClaim) -> Result<Option<BlockClaim>> {
        // A write that changes nothing would keep the version.
        claim.spec.confirmations = claim.spec.confirmations.checked_add(1).unwrap_or(0);
        claim.spec.machine_id.clone_from(&self.machine_id);
        // While the Node has no addresses, the last known ones keep the block routed.
        let addresses = self.own_node()?.next_hops();
        if !addresses.is_empty() {
            claim.spec.addresses = addresses;
        }
        if claim.origin() == Origin::Offered {
            claim.set_origin(Origin::Adopted);
        }
        claim.status.orphaned_since = None;
        claims::update(self.api, &claim)
    }

    fn verify(&self, written: &BlockClaim) -> Result<Verdict> {
        let since = Freshness::Since(&written.metadata.resource_version);
        let (same, others): (Vec<_>, Vec<_>) = (self
            .in_region(written.spec.region, since)?
            .items
            .into_iter())
        .filter(|claim| claim.overlaps(written.spec.cidr))
        .partition(|claim| claim.metadata.uid == written.metadata.uid);
        Ok(match (same.first(), others.first()) {
            (_, Some(other)) => Verdict::Overlaps(other.objection()),
            (Some(same), None) if same.reference() == written.reference() => Verdict::Counts,
            _ => Verdict::Overtaken,
        })
    }

    /// `None` if the race for `block` was lost. `free_at` is the version of a listing in which
    /// nothing overlapped it.
    fn try_claim(&self, block: IpNet, free_at: &str, origin: Origin) -> Result<Option<Claim>> {
        let Some(created) = self.create(block, origin)? else {
            return Ok(None);
        };
        if claims::is_first_since(self.api, &created, free_at) {
            return Ok(Some(granted(&created)));
        }
        match self.verify(&created)? {
            Verdict::Counts => Ok(Some(granted(&created))),
            _ => claims::delete(self.api, &created).map(|_| None),
        }
    }

    fn claim_any(&self, request: &BlockRequest, origin: Origin) -> Result<Outcome> {
        let (mut search, mut lost) = (Search::new(request), 0);
        loop {
            let region = match search.next(fastrand::u128(..)) {
                Step::GiveUp => return Ok(Outcome::Denied("every block of it is claimed".into())),
                Step::ReadAll => {
                    search.learn_all(self.select(&[], Freshness::Any)?);
                    continue;
                }
                Step::ReadRegion(region) => region,
                Step::Claim(block) => {
                    if let Some(claim) = self.try_claim(block, search.read_at(block), origin)? {
                        return Ok(Outcome::Granted(claim));
                    }
                    self.api.back_off(lost)?;
                    lost += 1;
                    region(block.network())
                }
            };
            search.learn_region(region, self.in_region(region, Freshness::Any)?);
        }
    }

    fn claim_around(
        &self,
        address: Address,
        request: &BlockRequest,
        origin: Origin,
    ) -> Result<Outcome> {
        let mut lost = 0;
        loop {
            let List {
                metadata,
                items: claims,
            } = self.in_region(region(address), Freshness::Latest)?;
            if let Some(owner) = claims.iter().find(|claim| claim.overlaps(address)) {
                return Ok(Outcome::Denied(owner.objection()));
            }
            let claimed = claims.iter().map(|claim| claim.spec.cidr).collect();
            let room = Room {
                pool: &request.pool,
                seen: AddressSet::of(region(address)).intersect(&request.pool.eligible),
                taken: request.local.union(&request.on_request).union(&claimed),
            };
            if request.local.contains(address) {
                let why = "it lies in a block that this node has set aside";
                return Ok(Outcome::Denied(why.into()));
            }
            let block = if request.on_request.contains(address) {
                Some(address.ip().into())
            } else {
                room.block_around(address)
            };
            let Some(block) = block else {
                let why = "part of its block is claimed, and strictAffinity allows only whole ones";
                return Ok(Outcome::Denied(why.into()));
            };
            if let Some(claim) = self.try_claim(block, &metadata.resource_version, origin)? {
                return Ok(Outcome::Granted(claim));
            }
            self.api.back_off(lost)?;
            lost += 1;
        }
    }

    /// `None` if a race was lost.
    fn try_confirm(
        &self,
        block: IpNet,
        leased: &AddressSet,
        origin: Origin,
    ) -> Result<Option<Outcome>> {
        let mut claims = self
            .in_region(region(block.network()), Freshness::Latest)?
            .items;
        claims.retain(|claim| claim.overlaps(block));
        let own = claims
            .iter()
            .find(|claim| claim.spec.cidr == block && self.is_ours(claim));
        let written = match (own, claims.first()) {
            (Some(own), _) => self.renew(own.clone())?,
            (None, Some(other)) => return Ok(Some(Outcome::Denied(other.objection()))),
            (None, None) => self.create(block, origin)?,
        };
        let Some(written) = written else {
            return Ok(None);
        };
        match self.verify(&written)? {
            Verdict::Counts => Ok(Some(Outcome::Granted(granted(&written)))),
            Verdict::Overtaken => Ok(None),
            // The rival may have withdrawn as well, so look again.
            Verdict::Overlaps(_) if own.is_none() => {
                claims::delete(self.api, &written).map(|_| None)
            }
            Verdict::Overlaps(objection) => {
                // A claim with leases stays: it is all that keeps others from their addresses.
                if leased.is_empty() {
                    claims::delete(self.api, &written)?;
                }
                Ok(Some(Outcome::Denied(objection)))
            }
        }
    }
}

impl Ledger for Kubernetes<'_> {
    fn pod_cidrs(&self) -> LedgerResult<Vec<IpNet>> {
        Ok(self.own_node()?.pod_cidrs())
    }

    fn node_labels(&self) -> LedgerResult<BTreeMap<String, String>> {
        Ok(self.own_node()?.metadata.labels.clone())
    }

    fn own_claims(&self, blocks: &[Block], _: Files) -> LedgerResult<Vec<OwnClaim>> {
        let uid = |block: &Block| match block.claim_state()? {
            ClaimState::Claimed(claim) | ClaimState::Returning(claim) => Some(claim.uid.clone()),
            ClaimState::Local => None,
        };
        let known = Vec::from_iter(blocks.iter().filter_map(uid));
        self.known.replace(known.to_vec());
        // With an older etcd a consistent list reads every claim in the cluster, so the API server's
        // cache is believed when it agrees with the files. It cannot hide that the claims are being
        // collected: that follows the loss of the Node, which is read consistently.
        let mut claims = self.list_own(Freshness::Any)?;
        if claims.len() != known.len() || !claims.iter().all(|claim| self.is_known(claim)) {
            claims = self.list_own(Freshness::Latest)?;
        }
        let own = |claim: &BlockClaim| {
            let addresses = self.own_node()?.next_hops();
            // A claim in no block file may come from a call that died before it looked for overlap.
            let confirmed = self.is_known(claim)
                && claim.status.orphaned_since.is_none()
                && claim.spec.machine_id == self.machine_id
                && !addresses.is_empty()
                && claim.spec.addresses == addresses;
            Ok(OwnClaim {
                claim: granted(claim),
                confirmed,
                origin: claim.origin(),
                share: None,
            })
        };
        claims.iter().map(own).collect()
    }

    fn claim(
        &self,
        request: &BlockRequest,
        _: &Applicant,
        origin: Origin,
    ) -> LedgerResult<Outcome> {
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
            if let Some(outcome) = self.try_confirm(holding.cidr, &holding.held, origin)? {
                return Ok(outcome);
            }
            self.api.back_off(lost)?;
            lost += 1;
        }
    }

    fn give_back(&self, block: IpNet, claim: &ClaimRef) -> LedgerResult<()> {
        let name = claims::name(self.address_space, block);
        let deleted = self.api.delete(CLAIMS, &name, &claim.uid, &claim.version);
        Ok(deleted.map_err(claims::explain)?)
    }

    fn list(&self) -> LedgerResult<Vec<Listed>> {
        let claims = self.select(&[], Freshness::Latest)?.items;
        Ok(orphans::audit(self.api, claims, self.network)?)
    }

    fn collect_nodes(&self, grace: Duration, dry_run: bool) -> LedgerResult<Vec<Collected>> {
        Ok(orphans::collect(self.api, grace, dry_run)?)
    }
}

fn granted(claim: &BlockClaim) -> Claim {
    let cidr = claim.spec.cidr;
    Claim {
        cidr,
        reference: claim.reference(),
        leasable: AddressSet::of(cidr),
        per_lease: AddressSet::default(),
    }
}
