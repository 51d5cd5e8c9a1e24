//! Where to look next for a free block. No I/O.
//!
//! Listing every claim would cost by the size of the cluster, and trying blocks one by one by how
//! full the pool is. So a few random regions are read, and only then everything, once.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::claims::region;
use crate::address::AddressSet;
use crate::allocate::{next_block, whole_block};
use crate::ledger::Wish;

const REGIONS_TRIED: usize = 6;

pub enum Step {
    ReadRegion(IpNet),
    ReadAll,
    Claim(IpNet),
    GiveUp,
}

pub struct Search<'a> {
    wish: &'a Wish,
    /// The claimed blocks of each region that has been read.
    claimed: BTreeMap<IpNet, Vec<IpNet>>,
    unread: AddressSet,
}

impl<'a> Search<'a> {
    pub fn new(wish: &'a Wish) -> Search<'a> {
        Search {
            wish,
            claimed: BTreeMap::new(),
            unread: wish.pool.eligible.minus(&wish.local),
        }
    }

    pub fn learn_region(&mut self, region: IpNet, claimed: impl Iterator<Item = IpNet>) {
        self.unread = self.unread.minus(&AddressSet::of(region));
        self.claimed.insert(region, claimed.collect());
    }

    pub fn learn_all(&mut self, claimed: impl Iterator<Item = IpNet>) {
        self.unread = AddressSet::default();
        self.claimed.clear();
        for block in claimed {
            self.claimed
                .entry(region(block.network()))
                .or_default()
                .push(block);
        }
    }

    /// Choices follow `random`, so that nodes that start together seldom want the same block.
    pub fn next(&self, random: u128) -> Step {
        let (pool, local) = (&self.wish.pool, &self.wish.local);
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
