//! Where to look next for a free block. No I/O.
//!
//! Listing every claim would cost by the size of the cluster, and trying blocks one by one by how
//! full the pool is. So a few random regions are read, and only then everything, once.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::claims::{BlockClaim, region};
use crate::address::AddressSet;
use crate::allocate::{next_block, whole_block};
use crate::kube::List;
use crate::supply::BlockRequest;

const REGIONS_TRIED: usize = 6;

pub enum Step {
    ReadRegion(IpNet),
    ReadAll,
    Claim(IpNet),
    GiveUp,
}

pub struct Search<'a> {
    request: &'a BlockRequest,
    /// The claimed blocks of each region that has been read.
    claimed: BTreeMap<IpNet, Vec<IpNet>>,
    unread: AddressSet,
    /// The version at which each of those regions was read, and at which all others were.
    versions: (BTreeMap<IpNet, String>, String),
}

impl<'a> Search<'a> {
    pub fn new(request: &'a BlockRequest) -> Search<'a> {
        Search {
            request,
            claimed: BTreeMap::new(),
            versions: Default::default(),
            unread: request.pool.eligible.minus(&request.local),
        }
    }

    pub fn learn_region(&mut self, region: IpNet, list: List<BlockClaim>) {
        self.unread = self.unread.minus(&AddressSet::of(region));
        self.versions
            .0
            .insert(region, list.metadata.resource_version);
        let blocks = list.items.iter().map(|claim| claim.spec.cidr);
        self.claimed.insert(region, blocks.collect());
    }

    pub fn learn_all(&mut self, list: List<BlockClaim>) {
        self.unread = AddressSet::default();
        self.versions = (BTreeMap::new(), list.metadata.resource_version);
        self.claimed.clear();
        for block in list.items.iter().map(|claim| claim.spec.cidr) {
            self.claimed
                .entry(region(block.network()))
                .or_default()
                .push(block);
        }
    }

    /// The version at which `block` was seen to be free.
    pub fn read_at(&self, block: IpNet) -> &str {
        let (regions, all) = &self.versions;
        regions.get(&region(block.network())).unwrap_or(all)
    }

    /// Choices follow `random`, so that nodes that start together seldom want the same block.
    pub fn next(&self, random: u128) -> Step {
        let (pool, local) = (&self.request.pool, &self.request.local);
        let taken = local.union(&self.claimed.values().flatten().copied().collect());
        let wanted = pool.eligible.minus(&self.unread);
        let Some(address) = self.unread.nth_wrapping(random) else {
            return next_block(&wanted, &taken, pool.block_size, random)
                .map_or(Step::GiveUp, Step::Claim);
        };
        // A gap will do only once it is known that no whole block is left.
        match whole_block(&wanted, &taken, pool.block_size, random) {
            Some(block) => Step::Claim(block),
            None if self.claimed.len() < REGIONS_TRIED => Step::ReadRegion(region(address)),
            None => Step::ReadAll,
        }
    }
}
