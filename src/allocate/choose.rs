//! Chooses among the addresses that a node already has, and says which blocks it can spare.

use std::time::Duration;

use super::block::Block;
use super::lease::Moment;
use crate::address::{Address, AddressSet};
use crate::config::{Layout, Pool};

/// A node's blocks, lowest first, and the part of them that may give new leases.
pub struct FreeAddresses<'a> {
    pub blocks: &'a [Block],
    pub usable: AddressSet,
    pub now: Moment,
    pub reuse_delay: Duration,
}

impl FreeAddresses<'_> {
    /// From the lowest block that has one: a never-used address, else the longest idle of those
    /// idle for the reuse delay. Packing low blocks lets the others drain.
    pub fn rested(&self, pool: &Pool) -> Option<Address> {
        self.blocks.iter().find_map(|block| {
            let rested = self
                .free_in(block, pool)
                .filter(|(_, idle)| self.has_rested(*idle));
            rested
                .min_by_key(|(_, idle)| *idle)
                .map(|(address, _)| address)
        })
    }

    /// The longest-idle address, however recently it was released.
    pub fn longest_idle(&self, pools: &[&Pool]) -> Option<Address> {
        let free = pools.iter().flat_map(|pool| self.free(pool));
        free.min_by_key(|(_, idle)| *idle)
            .map(|(address, _)| address)
    }

    pub fn offers(&self, address: Address, pool: &Pool) -> bool {
        pool.eligible.contains(address)
            && self.usable.contains(address)
            && self.blocks.iter().any(|block| block.is_vacant(address))
    }

    /// The emptied blocks that should go back: those that can give no lease, and those whose pool
    /// has half a block free without them. With `once_rested`, a block stays for as long as it is
    /// the only memory of an address's reuse delay.
    pub fn spare(&self, layout: &Layout, once_rested: bool) -> Vec<&Block> {
        let mut spare: Vec<&Block> = Vec::new();
        for block in self.blocks.iter().rev().filter(|block| block.is_empty()) {
            let pool = layout.pool_using(block.id.cidr);
            let is_spare = pool
                .filter(|_| self.usable.overlaps(block.id.cidr))
                .is_none_or(|pool| {
                    let stays = |other: &&Block| {
                        other.id != block.id && spare.iter().all(|gone| gone.id != other.id)
                    };
                    let free = self
                        .blocks
                        .iter()
                        .filter(stays)
                        .flat_map(|it| self.free_in(it, pool));
                    let half = pool.block_len().div_ceil(2) as usize;
                    (!once_rested || block.vacant().all(|(_, idle)| self.has_rested(idle)))
                        && free.take(half).count() == half
                });
            if is_spare {
                spare.push(block);
            }
        }
        spare
    }

    fn free<'s>(&'s self, pool: &'s Pool) -> impl Iterator<Item = (Address, Option<u64>)> + 's {
        self.blocks
            .iter()
            .flat_map(|block| self.free_in(block, pool))
    }

    fn free_in<'s>(
        &'s self,
        block: &'s Block,
        pool: &'s Pool,
    ) -> impl Iterator<Item = (Address, Option<u64>)> + 's {
        let vacant = block.vacant();
        vacant.filter(|(ip, _)| pool.eligible.contains(*ip) && self.usable.contains(*ip))
    }

    fn has_rested(&self, idle_since: Option<u64>) -> bool {
        idle_since.is_none_or(|since| {
            Duration::from_micros(self.now.micros.saturating_sub(since)) >= self.reuse_delay
        })
    }
}
