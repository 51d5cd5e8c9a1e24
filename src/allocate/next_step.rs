//! Decides, from the blocks as they are, the next step towards meeting an ADD's demands.

use ipnet::IpNet;

use super::block::{Block, BlockId, blocks_in, covered_by};
use super::demand::Demand;
use super::free::FreeAddresses;
use super::lease::Moment;
use super::refusal::{Refusal, unavailable};
use super::resolved::{BlockRequest, Grow, Ownership, ResolvedNetwork};
use crate::address::{Address, AddressSet, Family};
use crate::config::Pool;

/// A range opens no further block while this many blocks' worth of addresses wait out the reuse
/// delay. Otherwise short-lived pods would leave a trail of block files.
const BLOCKS_WAITING: usize = 5;

/// After any step but `Lease` and `Held`, the ADD chooses again.
#[derive(Debug)]
pub enum Step {
    /// One address for each demand.
    Lease(Vec<Address>),
    /// Free the leases whose holders are gone.
    Reclaim,
    /// Make these blocks' files.
    Open(Vec<IpNet>),
    /// Drop this empty block, which is in the way.
    Evict(BlockId),
    /// Ask the cluster's ledger for a block.
    Claim(Box<BlockRequest>),
    /// Refuse, naming the holder of this requested address.
    Held(Address),
}

/// What this ADD has tried and learnt so far.
#[derive(Default)]
pub struct Tried {
    pub reclaimed: bool,
    /// The ledger gave no answer, so only blocks already held can serve.
    pub ledger_silent: bool,
    /// Requested addresses that the ledger has just granted.
    pub granted: Vec<Address>,
    /// The host's own addresses, once one of them has been in the way.
    pub on_host: AddressSet,
}

/// One attempt to choose.
pub struct Attempt<'a> {
    network: &'a ResolvedNetwork<'a>,
    tried: &'a Tried,
    /// Addresses that the caller has held before, the latest first.
    previous: &'a [Address],
    free: FreeAddresses<'a>,
    covered: AddressSet,
}

enum Choice {
    Take(Address),
    First(Step),
}

impl<'a> Attempt<'a> {
    pub fn new(
        network: &'a ResolvedNetwork,
        blocks: &'a [Block],
        previous: &'a [Address],
        tried: &'a Tried,
        now: Moment,
    ) -> Attempt<'a> {
        let usable = network.usable(blocks, network.node).minus(&tried.on_host);
        Attempt {
            free: FreeAddresses {
                blocks,
                usable,
                now,
                reuse_delay: network.reuse_delay,
            },
            covered: covered_by(blocks),
            network,
            tried,
            previous,
        }
    }

    /// Every demand is looked at before any step is taken, so that an ADD that must fail in one
    /// family changes nothing in the other.
    pub fn next_step(&self, demands: &[Demand]) -> Result<Step, Refusal> {
        let (mut addresses, mut to_open, mut other) = (Vec::new(), Vec::new(), None);
        for demand in demands {
            match self.choose(demand)? {
                Choice::Take(address) => addresses.push(address),
                Choice::First(step @ (Step::Reclaim | Step::Held(_))) => return Ok(step),
                Choice::First(Step::Open(blocks)) => to_open.extend(blocks),
                Choice::First(step) => other = other.or(Some(step)),
            }
        }
        if !to_open.is_empty() {
            return Ok(Step::Open(to_open));
        }
        Ok(other.unwrap_or(Step::Lease(addresses)))
    }

    fn choose(&self, demand: &Demand) -> Result<Choice, Refusal> {
        if let (Some(address), Some(pool)) = (demand.requested, demand.pools.first()) {
            return self.requested(address, pool);
        }
        let is_offered = |ip: &&Address| {
            demand.pools.iter().any(|it| it.eligible.contains(**ip)) && self.free.contains(**ip)
        };
        if let Some(address) = self.previous.iter().find(is_offered) {
            return Ok(Choice::Take(*address));
        }
        let preferred = FreeAddresses {
            usable: self.free.usable.minus(&self.network.cluster.last_resort),
            ..self.free
        };
        let choice = if self.network.policy().pools_in_turn {
            let mut pools = demand.pools.iter();
            pools.find_map(|pool| self.among(&[pool], &preferred))
        } else {
            self.among(&demand.pools, &preferred)
        };
        choice
            .or_else(|| self.free.longest_idle(&demand.pools).map(Choice::Take))
            .ok_or_else(|| self.full(demand))
    }

    fn among(&self, pools: &[&Pool], free: &FreeAddresses) -> Option<Choice> {
        if let Some(choice) = pools.iter().find_map(|it| self.without_haste(it, free)) {
            return Some(choice);
        }
        if let Some(address) = free.longest_idle(pools) {
            return Some(Choice::Take(address));
        }
        if !self.tried.reclaimed {
            return Some(Choice::First(Step::Reclaim));
        }
        let may_ask = |pool: &&&Pool| !self.tried.ledger_silent && self.denial(pool).is_none();
        let mut open = pools.iter().filter(may_ask);
        open.find_map(|pool| self.grow(self.request(pool, pools, None)))
    }

    /// An address past the reuse delay or, where a block costs nothing, the range's next block.
    fn without_haste(&self, pool: &Pool, free: &FreeAddresses) -> Option<Choice> {
        let found = free.past_reuse_delay(pool);
        let take = found.map(|(address, _)| Choice::Take(address));
        if !self.network.policy().owns_pools {
            return take;
        }
        let Some(unopened) = pool.eligible.minus(&self.covered).first() else {
            return take;
        };
        let most_waiting = BLOCKS_WAITING * pool.block_len() as usize;
        let opens = match found {
            // A fresh range is handed out in order, even if a later block had to be made first.
            Some((address, None)) => unopened < address,
            Some(_) => false,
            None => free.in_pool(pool).nth(most_waiting - 1).is_none(),
        };
        if opens {
            self.grow(self.request(pool, &[pool], Some(unopened)))
        } else {
            take
        }
    }

    fn grow(&self, request: BlockRequest) -> Option<Choice> {
        let step = match self.network.supply.grow(request, self.free.blocks) {
            Grow::Open(cidr) => Step::Open(vec![cidr]),
            Grow::Evict(id) => Step::Evict(id),
            Grow::Claim(request) => Step::Claim(request),
            Grow::Impossible => return None,
        };
        Some(Choice::First(step))
    }

    fn requested(&self, address: Address, pool: &Pool) -> Result<Choice, Refusal> {
        if self.tried.on_host.contains(address) {
            return Err(unavailable(address, "this host has it on an interface"));
        }
        let block = blocks_in(self.free.blocks, address).next();
        if let Some(block) = block {
            if self.network.ownership(block) == Ownership::OtherNode {
                let BlockId { cidr, node } = &block.id;
                let why = format!("it is in block {cidr} of node {node:?}");
                return Err(unavailable(address, why));
            }
            if !block.is_vacant(address) && !self.tried.reclaimed {
                return Ok(Choice::First(Step::Reclaim));
            }
            if !block.is_vacant(address) {
                return Ok(Choice::First(Step::Held(address)));
            }
        }
        let policy = self.network.policy();
        let may_ask = policy.claims_in_cluster && !self.tried.granted.contains(&address);
        let request = || self.request(pool, &[pool], Some(address));
        let ask = || Choice::First(Step::Claim(Box::new(request())));
        // Even if it is marked: it must be free for another node as soon as its lease ends.
        if may_ask && policy.shares_blocks {
            return Ok(ask());
        }
        if self.free.contains(address) {
            return Ok(Choice::Take(address));
        }
        if block.is_none() && !self.may_add_block(pool) {
            return Err(unavailable(address, self.at_limit()));
        }
        if may_ask {
            return Ok(ask());
        }
        let opened = self.grow(request());
        opened.filter(|_| !policy.claims_in_cluster).ok_or_else(|| {
            let why = "its block gives no new lease; run `block-ipam check`";
            unavailable(address, why)
        })
    }

    pub fn request(
        &self,
        pool: &Pool,
        choices: &[&Pool],
        containing: Option<Address>,
    ) -> BlockRequest {
        let (mut in_use, mut others) = (AddressSet::default(), Vec::new());
        // Only a ledger that deals in single addresses looks at these.
        if self.network.policy().shares_blocks {
            let held = self.free.blocks.iter().map(Block::held);
            let known = self.tried.on_host.union(&self.network.cluster.allocated);
            in_use = held.fold(known, |all, held| all.union(&held));
            others.extend(choices.iter().copied().cloned());
        }
        BlockRequest {
            pool: pool.clone(),
            choices: others,
            containing,
            local: self.covered.clone(),
            on_request: self.network.layout.on_request(),
            in_use,
            may_add_block: self.may_add_block(pool),
        }
    }

    fn may_add_block(&self, pool: &Pool) -> bool {
        let Some(limit) = self.network.max_blocks else {
            return true;
        };
        let counts = |block: &&Block| {
            let cidr = block.id.cidr;
            let has_allocations = match self.network.ownership(block) {
                Ownership::ByClaim(claim) => !claim.per_lease.is_empty(),
                _ => false,
            };
            Family::of(cidr) == pool.family()
                && (self.free.usable.overlaps(cidr)
                    || has_allocations && self.network.layout.pool_using(cidr).is_some())
        };
        let own = self.free.blocks.iter().filter(counts);
        if !self.network.policy().shrinks_claims {
            return own.count() < limit as usize;
        }
        // A claim that has shrunk counts as its part of a block.
        let part = |block: &Block| {
            let whole = self
                .network
                .layout
                .pool_using(block.id.cidr)
                .unwrap_or(pool);
            (block.id.span().size() as f64 / whole.block_len() as f64).min(1.0)
        };
        own.map(part).sum::<f64>() < limit.into()
    }

    fn at_limit(&self) -> String {
        format!(
            "node {:?} is at its limit of blocks (maxBlocksPerNode is {})",
            self.network.node,
            self.network.max_blocks.unwrap_or_default()
        )
    }

    fn denial(&self, pool: &Pool) -> Option<&str> {
        let mut exhausted = self.network.cluster.exhausted.iter();
        let (_, why) = exhausted.find(|(cidr, _)| *cidr == pool.cidr)?;
        Some(why)
    }

    pub fn full(&self, demand: &Demand) -> Refusal {
        const POOLS_NAMED: usize = 8;
        let pools = || demand.pools.iter();
        let limited = pools().any(|pool| !self.may_add_block(pool));
        let figures = pools().take(POOLS_NAMED).map(|pool| self.figures(pool));
        let figures = Vec::from_iter(figures.chain(limited.then(|| self.at_limit()))).join("; ");
        let matters = |block: &Block| pools().any(|pool| pool.eligible.overlaps(block.id.cidr));
        if (self.free.blocks.iter()).any(|block| block.damaged && matters(block)) {
            return Refusal::Damaged { figures };
        }
        let remedy = if limited {
            "raise the limit, or run fewer pods on this node"
        } else if self.network.policy().owns_pools {
            "widen the range or add one, or run fewer pods on this node"
        } else if self.network.policy().shares_blocks {
            "add an IPPool, or run `block-ipam gc` on other nodes, which frees some idle marks"
        } else {
            "add a pool or widen one"
        };
        Refusal::Full {
            figures,
            remedy,
            at_limit: limited,
            wanted: pools().map(|pool| pool.range).collect(),
        }
    }

    fn figures(&self, pool: &Pool) -> String {
        let blocks = blocks_in(self.free.blocks, pool.range);
        let held: AddressSet = blocks
            .flat_map(|block| Vec::from_iter(block.held().spans()))
            .collect();
        let unheld = pool.eligible.minus(&held);
        let on_host = unheld.intersect(&self.tried.on_host);
        let mut not_usable = unheld.intersect(&self.covered).minus(&self.free.usable);
        if self.network.policy().shares_blocks {
            // What the node does not hold in a shared block is not free, but someone else's.
            not_usable = AddressSet::default();
        }
        let owns_pools = self.network.policy().owns_pools;
        let (total, used) = (pool.eligible.size(), pool.eligible.size() - unheld.size());
        let usage = match used {
            _ if !self.network.policy().claims_in_cluster => format!("{used} used of {total}"),
            // This node's leases say nothing of how full the pool is.
            0 => format!("{total} for all nodes"),
            _ => format!("{total} for all nodes, {used} of them leased here"),
        };
        let kind = if owns_pools { "range" } else { "pool" };
        let mut text = format!("{kind} {pool}: {usage}, {} reserved", pool.reserved.size());
        for (count, what) in [
            (pool.excluded(), "excluded"),
            (pool.on_request.size(), "given only on request"),
            (on_host.size(), "on this host's interfaces"),
            (
                not_usable.minus(&on_host).size(),
                "free in blocks that this node may not use",
            ),
        ] {
            if count > 0 {
                text += &format!(", {count} {what}");
            }
        }
        if let Some(why) = self.denial(pool) {
            text += &format!(", and {why}");
        }
        text
    }
}

#[cfg(test)]
mod tests;
