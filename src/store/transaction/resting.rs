//! When the addresses of blocks that have gone back were freed, so that the reuse delay outlasts
//! their files. Losing it only lets an address be reused sooner, so its errors are passed over.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use super::begin::Transaction;
use crate::address::Address;
use crate::allocate::{Block, Boot};
use crate::store::sealed;

const FILE: &str = ".resting";
const LAYOUT: u64 = 1;
const MOST_KEPT: usize = 4096;

/// Each address with the microseconds into the boot at which it was freed, the earliest first.
type Resting = Vec<(Address, u64)>;

impl Transaction<'_> {
    /// The addresses that were freed within `delay`.
    pub fn resting(&self, delay: Duration) -> Resting {
        let bytes = fs::read(self.store.nodes.join(FILE)).unwrap_or_default();
        let stored = sealed::open::<(Boot, Resting)>(&bytes, LAYOUT);
        let of_this_boot = stored.filter(|(boot, _)| *boot == self.now.boot);
        let mut resting = of_this_boot.map_or(Vec::new(), |(_, resting)| resting);
        resting.retain(|(_, since)| *since > self.now.earlier_by(delay).micros);
        resting
    }

    /// To be called before the block's file goes.
    pub fn remember_resting(&self, block: &Block, delay: Duration) {
        let freed = (block.vacant()).filter_map(|(address, since)| Some((address, since?)));
        let recent = freed.filter(|(_, since)| *since > self.now.earlier_by(delay).micros);
        let recent = Vec::from_iter(recent);
        if recent.is_empty() || self.is_dry_run() {
            return;
        }
        let all = BTreeMap::from_iter(self.resting(delay).into_iter().chain(recent));
        let mut resting = Resting::from_iter(all);
        resting.sort_by_key(|(_, since)| *since);
        let latest = &resting[resting.len().saturating_sub(MOST_KEPT)..];
        let _ = sealed::write(
            &self.store.nodes.join(FILE),
            &(self.now.boot, latest),
            LAYOUT,
        );
    }
}
