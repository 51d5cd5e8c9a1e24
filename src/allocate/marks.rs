//! Which addresses of a shared block a node marks as its own.
//!
//! A marked address is leased with no request to the API, but no other node can have it while it
//! is idle. So the scarcer a pool's blocks are, the less of them is marked. Any other address is
//! allocated in the ledger, for one lease.

use super::own_claim::{OwnClaim, Share};
use crate::address::{Address, AddressSet};
use crate::config::{Openness, Pool};

/// A pool with no more blocks than this is not marked at all.
const SCARCE: u128 = 8;
/// With this many blocks, a node marks all of a block but its headroom.
const ROOMY: u128 = 128;
const SMALLEST_RUN: usize = 8;
/// Enough for a node's tunnels, in a family.
const SMALLEST_HEADROOM: usize = 2;

/// How one pool's blocks are marked. The default marks nothing.
#[derive(Default)]
pub struct Marking {
    pub markable: AddressSet,
    pub is_roomy: bool,
    /// How many addresses are marked at a time.
    run: usize,
    /// How many are left free in each block, for tunnels, borrowers and Calico's own plugin.
    headroom: usize,
}

impl Marking {
    pub fn of(pool: &Pool) -> Marking {
        let (len, blocks) = (pool.block_len(), pool.range.size() / pool.block_len());
        let is_automatic = pool.options.openness == Openness::Open;
        if !is_automatic || blocks <= SCARCE || len < SMALLEST_RUN as u128 {
            return Marking::default();
        }
        let (len, is_roomy) = (len as usize, blocks >= ROOMY);
        Marking {
            markable: pool.eligible.minus(&pool.last_resort),
            is_roomy,
            run: SMALLEST_RUN.max(if is_roomy { len } else { len / 4 }),
            headroom: SMALLEST_HEADROOM.max(len / 8),
        }
    }

    /// The next run to mark, out of a block's `free` addresses in their order of reuse.
    pub fn top_up(&self, free: &[Address]) -> AddressSet {
        let free = free.iter().filter(|it| self.markable.contains(**it));
        let count = free.clone().count().saturating_sub(self.headroom);
        free.take(count.min(self.run)).copied().collect()
    }

    /// The addresses that should be marked and leasable, where the node has leases on `held`.
    pub fn keep(&self, share: &Share, held: &AddressSet) -> AddressSet {
        if share.is_borrowed {
            return AddressSet::default();
        }
        let busy = held
            .intersect(&share.marked.union(&share.free))
            .minus(&share.given_up);
        let unheld = |set: &AddressSet| set.intersect(&self.markable).minus(held);
        let idle = unheld(&share.marked).minus(&share.given_up);
        let free = unheld(&share.free.union(&share.given_up)).size() as usize;
        let mut count = (idle.size() as usize).saturating_sub(self.headroom.saturating_sub(free));
        if count > 2 * self.run {
            count = self.run;
        }
        let idle = idle.addresses().take(count).collect();
        busy.intersect(&self.markable).union(&idle)
    }

    /// Narrows a claim to the marks that are kept. It then needs confirming if the ledger has more
    /// than that, lacks an address that is `used`, or has marks beyond those that the node has
    /// `relied_on`: a write that removes them may still be on its way.
    pub fn review(
        &self,
        own: &mut OwnClaim,
        held: &AddressSet,
        used: &AddressSet,
        relied_on: &AddressSet,
    ) {
        let Some(share) = &own.share else {
            return;
        };
        let claim = &mut own.claim;
        claim.leasable = self.keep(share, held).intersect(&share.marked);
        claim.per_lease = (claim.per_lease.union(&share.marked)).minus(&claim.leasable);
        own.confirmed &= claim.per_lease.minus(held).is_empty()
            && share.free.intersect(used).is_empty()
            && claim.leasable.minus(relied_on).is_empty();
    }
}

#[cfg(test)]
mod tests {
    use super::super::Origin;
    use super::super::examples::{address, claim};
    use super::*;
    use crate::config::Openness::{Manual, Open};
    use crate::config::{Edges, Layout, PoolOptions, Rules};

    fn marking(pool: &str, block_size: u32, openness: Openness) -> Marking {
        let rules = Rules {
            edges: Edges::LastResort,
            routed: true,
            ..Rules::default()
        };
        let options = PoolOptions {
            block_size: Some(block_size),
            openness,
            ..PoolOptions::default()
        };
        let layout = Layout::of_pools(&[(pool.parse().unwrap(), options)], &rules).unwrap();
        Marking::of(&layout.sets[0][0])
    }

    /// A block at 10.0.0.0, with a letter for each address: `.` free, `m` marked, `a` allocated to
    /// us, `c` another's. A capital, or `!` for `.`, has a lease.
    fn at(picture: &str, letters: &str) -> AddressSet {
        let all = (0..).zip(picture.chars());
        let chosen = all.filter(|(_, letter)| letters.contains(*letter));
        chosen.map(|(offset, _)| address(offset)).collect()
    }

    fn share(picture: &str) -> Share {
        Share {
            marked: at(picture, "mM"),
            free: at(picture, ".!"),
            ..Share::default()
        }
    }

    #[test]
    fn the_scarcer_a_pool_the_less_of_a_new_block_is_marked() {
        for (pool, block_size, openness, expected) in [
            ("10.0.0.0/19", 26, Open, 55),
            ("10.0.0.0/20", 26, Open, 16),
            ("10.0.0.0/22", 26, Open, 16),
            ("10.0.0.0/23", 26, Open, 0),
            ("10.0.0.0/16", 26, Manual, 0),
            ("10.0.0.0/16", 29, Open, 5),
            ("10.0.0.0/16", 30, Open, 0),
        ] {
            let free = Vec::from_iter((0..1 << (32 - block_size)).map(address));
            let run = marking(pool, block_size, openness).top_up(&free);
            assert_eq!(run.size(), expected, "{pool} in /{block_size}");
            assert!(!run.contains(address(0)));
        }
    }

    #[test]
    fn idle_marks_give_way_to_the_headroom_and_to_a_pools_edge() {
        for (before, kept) in [
            (".Mmmmm..", ".kkkkk.."),
            ("mMmmmmmm", ".kkkkk.."),
            (".Mmmmmcc", ".kkk...."),
            (".MMMMMMm", ".kkkkkk."),
            (".M!mm...", ".kkkk..."),
            ("MaAcC...", "........"),
        ] {
            let found = marking("10.0.0.0/16", 29, Open).keep(&share(before), &at(before, "MAC!"));
            assert_eq!(found, at(kept, "k"), "{before}");
        }
    }

    #[test]
    fn marks_that_were_given_up_are_not_kept_when_a_restore_brings_them_back() {
        let picture = ".Mmmmm..";
        let share = Share {
            given_up: at("...ggg..", "g"),
            ..share(picture)
        };
        let found = marking("10.0.0.0/16", 29, Open).keep(&share, &at(picture, "M"));
        assert_eq!(found, at(".kk.....", "k"));
    }

    #[test]
    fn a_tight_pool_keeps_one_idle_run_once_there_are_more_than_two() {
        for (idle, kept) in [(32, 32), (33, 16)] {
            let picture = format!(".{:.<63}", "m".repeat(idle));
            let found = marking("10.0.0.0/20", 26, Open).keep(&share(&picture), &at("", ""));
            assert_eq!(found.size(), kept);
        }
    }

    #[test]
    fn a_claim_needs_confirming_unless_ledger_and_leases_agree() {
        for (picture, relied_on, confirmed) in [
            (".MmmAC..", ".kkk....", true),
            ("MMmmAC..", ".kkk....", true),
            (".MmmAC..", ".kk.....", false),
            (".MmmaC..", ".kkk....", false),
            (".Mmm!C..", ".kkk....", false),
            (".MmmAcc.", ".kkk....", false),
        ] {
            let mut own = OwnClaim {
                claim: claim("10.0.0.0/29"),
                confirmed: true,
                origin: Origin::Node,
                inherited_by: None,
                share: Some(share(picture)),
            };
            own.claim.per_lease = at(picture, "aA");
            let (held, marking) = (at(picture, "MAC!"), marking("10.0.0.0/16", 29, Open));
            marking.review(&mut own, &held, &held, &at(relied_on, "k"));
            assert_eq!(own.confirmed, confirmed, "{picture} {relied_on}");
        }
    }
}
