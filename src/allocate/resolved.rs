//! A network as the decisions see it: its pools, where its blocks come from, and whose each is.

use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;

use super::block::{Block, BlockId, Claim, ClaimState, Header, blocks_in};
use super::carve::{fitted_block, next_block};
use crate::address::{Address, AddressSet, Span};
use crate::config::{Layout, Pool};

/// What the decisions ask of a source of blocks. The sources are in `supply`.
pub trait Supply {
    /// Its name in the headers of block files.
    fn header_name(&self) -> &str;

    fn policy(&self) -> Policy;

    /// For a block whose header names this source, and that is not being returned.
    fn ownership<'c>(&self, block: &Block, node: &str, claims: &'c [Claim]) -> Ownership<'c>;

    /// How a node that has `blocks` gets the one that it requests.
    fn grow(&self, request: BlockRequest, blocks: &[Block]) -> Grow;
}

/// The ways in which sources differ, beyond how a block is got.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// The pools are wholly this node's, so a new block takes nothing from another node.
    pub owns_pools: bool,
    /// Claims are kept in the cluster. Otherwise a block's file is its claim.
    pub claims_in_cluster: bool,
    /// The pools are in the cluster too, and may change at any moment.
    pub pools_in_cluster: bool,
    /// One pool is used up before the next. Otherwise the pools of a family are one stock.
    pub pools_in_turn: bool,
    /// Others allocate in the node's blocks, and the node in theirs, so a claim is to addresses.
    pub shares_blocks: bool,
    /// The tighter a pool, the smaller its claims, and the sooner they go back.
    pub shrinks_claims: bool,
}

/// The block that a node would like.
#[derive(Clone, Debug)]
pub struct BlockRequest {
    pub pool: Pool,
    /// Where blocks are shared: all the pools that would do, in order of preference.
    pub choices: Vec<Pool>,
    /// An address that it must hold.
    pub containing: Option<Address>,
    /// The node's block files, which a new block must not overlap.
    pub local: AddressSet,
    /// The network's addresses that are given on request. In a cluster each is claimed alone.
    pub on_request: AddressSet,
    /// Where blocks are shared: addresses that the node could not lease, though they may be free.
    pub in_use: AddressSet,
    /// Whether the node is below its limit of blocks. If not, only a block that it has may grow.
    pub may_add_block: bool,
}

impl BlockRequest {
    /// The lowest block that meets the request, where the node's files are the only claims.
    pub fn lowest_block(&self) -> Option<IpNet> {
        let size = self.pool.block_size;
        match self.containing {
            Some(address) => fitted_block(address, &self.local, size),
            None => next_block(&self.pool.eligible, &self.local, size, 0),
        }
    }
}

pub enum Grow {
    /// Making this block's file claims it.
    Open(IpNet),
    /// This empty block is in the way.
    Evict(BlockId),
    /// Only the cluster can grant it.
    Claim(Box<BlockRequest>),
    Impossible,
}

/// Whose a block file is, under today's configuration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ownership<'c> {
    /// This node's, because the file is the claim.
    ByFile,
    /// This node's, by a claim in the cluster.
    ByClaim(&'c Claim),
    /// The file is the claim of another node name.
    OtherNode,
    /// No claim in the cluster is known to back it.
    Unclaimed,
    /// Out of use for good, while its claim is given up.
    Returning,
    /// Made in another mode or under another ledger, or its header is damaged.
    OtherSource,
}

impl<'c> Ownership<'c> {
    /// With a ledger in the cluster, which has granted this node `claims`.
    pub fn among(claims: &'c [Claim], block: &Block) -> Ownership<'c> {
        let claim = claims.iter().find(|claim| claim.backs(block));
        claim.map_or(Ownership::Unclaimed, Ownership::ByClaim)
    }
}

/// What the cluster has said of this node's blocks. Empty with a source that is on the host.
#[derive(Clone, Debug, Default)]
pub struct ClusterView {
    pub claims: Vec<Claim>,
    /// Pools in which the ledger had no block for this node a moment ago, and why.
    pub exhausted: Vec<(IpNet, String)>,
    /// Addresses that the ledger has just allocated to this call, and to no other.
    pub allocated: AddressSet,
    /// Claims that must not go back, though they may be empty.
    pub pinned: AddressSet,
    /// The node claims only inside its podCIDR, and its claims are the record of that.
    pub is_confined: bool,
    /// The subnets of an old bridge. Its pods could not reach a routed pod that lives in one.
    pub last_resort: AddressSet,
}

/// A configuration resolved for this node.
pub struct ResolvedNetwork<'a> {
    pub node: &'a str,
    pub supply: &'a dyn Supply,
    pub layout: Rc<Layout>,
    pub cluster: ClusterView,
    /// For each family.
    pub max_blocks: Option<u32>,
    pub reuse_delay: Duration,
    pub persistent: bool,
}

impl ResolvedNetwork<'_> {
    /// The one place where a block's state is worked out.
    pub fn ownership(&self, block: &Block) -> Ownership<'_> {
        self.ownership_as(self.node, block)
    }

    /// The same, as the node called `node` sees it.
    pub fn ownership_as(&self, node: &str, block: &Block) -> Ownership<'_> {
        if !block.is_of(self.supply.header_name()) {
            return Ownership::OtherSource;
        }
        if matches!(block.claim_state(), Some(ClaimState::Returning(_))) {
            return Ownership::Returning;
        }
        self.supply.ownership(block, node, &self.cluster.claims)
    }

    /// The addresses of `blocks`, which are sorted, that `node` may lease from.
    pub fn usable(&self, blocks: &[Block], node: &str) -> AddressSet {
        let (mut usable, mut contested) = (Vec::<Span>::new(), Vec::<Span>::new());
        let mut outer: Option<Span> = None;
        for block in blocks {
            let span = block.id.span();
            // Two files for one address would let each lease it.
            match outer {
                Some(outer) if outer.overlaps(span) => contested.push(span),
                _ => outer = Some(span),
            }
            match self.ownership_as(node, block) {
                Ownership::ByFile => usable.push(span),
                Ownership::ByClaim(claim) => {
                    usable.extend(claim.leasable.spans());
                    usable.extend(claim.per_lease.intersect(&self.cluster.allocated).spans());
                }
                _ => {}
            }
        }
        AddressSet::from(usable).minus(&contested.into())
    }

    /// Addresses that the ledger still has down for leases which have ended.
    pub fn owed(&self, blocks: &[Block]) -> AddressSet {
        let claims = self.cluster.claims.iter();
        let per_lease: AddressSet = claims.flat_map(|it| it.per_lease.spans()).collect();
        let is_vacant = |ip: &Address| blocks_in(blocks, *ip).any(|block| block.is_vacant(*ip));
        per_lease.addresses().filter(is_vacant).collect()
    }

    pub fn policy(&self) -> Policy {
        self.supply.policy()
    }

    pub fn block_id(&self, cidr: IpNet) -> BlockId {
        let node = self.node.into();
        BlockId { cidr, node }
    }

    pub fn header(&self, claim: ClaimState) -> Header {
        let ledger = self.supply.header_name().to_owned();
        Header { ledger, claim }
    }
}
