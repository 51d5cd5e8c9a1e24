//! Decides, from the state as it is, the next step towards meeting an ADD's demands.

use ipnet::IpNet;

use super::Network;
use super::error::{Error, Result};
use super::site::ResolvedNetwork;
use super::state::State;
use crate::address::{Address, AddressSet, Family};
use crate::allocate::{Block, BlockId, Demand, FreeAddresses, Record, Refusal};
use crate::config::{Pool, Source};
use crate::supply::{BlockRequest, file};

pub enum Step {
    /// One address for each demand.
    Lease(Vec<Address>),
    /// Free what is dead, then choose again.
    Reclaim,
    /// Make this block's file, then choose again.
    Open(IpNet),
    /// Drop this empty block, which is in the way, then choose again.
    Evict(BlockId),
    /// Ask the cluster's ledger, then choose again.
    Claim(Box<BlockRequest>),
}

/// What this ADD has already tried.
#[derive(Default)]
pub struct Tried {
    pub reclaimed: bool,
    /// The ledger gave no answer, so only blocks already held can serve.
    pub ledger_silent: bool,
    /// Requested addresses that the ledger has just vouched for.
    pub vouched: Vec<Address>,
}

enum Choice {
    Take(Address),
    First(Step),
}

pub struct Chooser<'a> {
    network: &'a Network<'a>,
    state: &'a State<'a>,
    site: &'a ResolvedNetwork,
    tried: &'a Tried,
    stock: FreeAddresses<'a>,
}

impl<'a> Chooser<'a> {
    pub fn new(
        network: &'a Network,
        state: &'a State,
        site: &'a ResolvedNetwork,
        tried: &'a Tried,
    ) -> Self {
        let stock = network.stock(state, site, &network.node);
        Chooser {
            network,
            state,
            site,
            tried,
            stock,
        }
    }

    /// Every demand is looked at before any step is taken, so that an ADD that must fail in one
    /// family changes nothing in the other.
    pub fn next_step(&self, demands: &[Demand]) -> Result<Step> {
        let (mut addresses, mut first) = (Vec::new(), None);
        for demand in demands {
            match self.choose(demand)? {
                Choice::Take(address) => addresses.push(address),
                Choice::First(Step::Reclaim) => return Ok(Step::Reclaim),
                Choice::First(step) => first = first.or(Some(step)),
            }
        }
        Ok(first.unwrap_or(Step::Lease(addresses)))
    }

    fn choose(&self, demand: &Demand) -> Result<Choice> {
        if let (Some(address), Some(pool)) = (demand.requested, demand.pools.first()) {
            return self.requested(address, pool, demand);
        }
        let offered = |ip: &Address| demand.pools.iter().any(|pool| self.stock.offers(*ip, pool));
        let previous = self.state.own.iter().filter(|it| offered(&it.address));
        let latest = previous.max_by_key(|entry| match &entry.record {
            Record::Released { at, .. } => (at.boot == self.state.now.boot, at.micros),
            // Still held when its boot ended.
            _ => (false, u64::MAX),
        });
        if let Some(entry) = latest {
            return Ok(Choice::Take(entry.address));
        }
        // Pools are used up one by one. A range set is one supply, and so are Calico's pools.
        let together = match self.site.source {
            Source::Ranges | Source::Calico => demand.pools.len().max(1),
            Source::File | Source::Kubernetes => 1,
        };
        let choice = demand
            .pools
            .chunks(together)
            .find_map(|pools| self.among(pools, demand));
        choice.ok_or_else(|| self.full(demand))
    }

    fn among(&self, pools: &[&Pool], demand: &Demand) -> Option<Choice> {
        let rested = |pool: &&Pool| {
            self.stock
                .rested(pool)
                .map(Choice::Take)
                .or_else(|| self.rest_of_range(pool))
        };
        let reclaim = || (!self.tried.reclaimed).then_some(Choice::First(Step::Reclaim));
        (pools.iter().find_map(rested))
            .or_else(|| self.stock.longest_idle(pools).map(Choice::Take))
            .or_else(reclaim)
            .or_else(|| {
                pools
                    .iter()
                    .find_map(|pool| self.new_block(pool, demand))
                    .map(Choice::First)
            })
    }

    /// In host-local mode the next block costs nothing, so it comes before any recent address.
    fn rest_of_range(&self, pool: &Pool) -> Option<Choice> {
        (self.site.source == Source::Ranges).then_some(())?;
        let request = BlockRequest {
            containing: Some(pool.eligible.minus(&self.state.covered()).first()?),
            pool: pool.clone(),
            local: self.state.covered(),
            may_add_block: true,
        };
        file::free_block(&request).map(|cidr| Choice::First(Step::Open(cidr)))
    }

    fn new_block(&self, pool: &Pool, demand: &Demand) -> Option<Step> {
        let request = self.request(pool, demand);
        match self.site.source {
            Source::Ranges => None,
            // Calico's blocks can grow, so it is worth asking even at the limit.
            Source::File | Source::Kubernetes if !request.may_add_block => None,
            Source::File => file::free_block(&request).map(Step::Open).or_else(|| {
                // The last block of a node name that is no longer in use would be lost for good.
                let in_the_way =
                    |block: &&Block| block.is_empty() && pool.eligible.overlaps(block.id.cidr);
                self.state
                    .blocks
                    .iter()
                    .find(in_the_way)
                    .map(|it| Step::Evict(it.id.clone()))
            }),
            _ if self.tried.ledger_silent || self.denial(pool).is_some() => None,
            Source::Kubernetes | Source::Calico => Some(Step::Claim(Box::new(request))),
        }
    }

    fn requested(&self, address: Address, pool: &Pool, demand: &Demand) -> Result<Choice> {
        let refuse = |why: String| Err(Refusal::Unavailable { address, why }.into());
        let source = self.site.source;
        let request = self.request(pool, demand);
        let block = self.state.block_of(address);
        let vouched = self.tried.vouched.contains(&address);
        match block {
            Some(block) if source == Source::File && *block.id.node != self.network.node => {
                refuse(format!(
                    "it is in block {} of node {:?}",
                    block.id.cidr, block.id.node
                ))
            }
            Some(block) if !block.is_vacant(address) && !self.tried.reclaimed => {
                Ok(Choice::First(Step::Reclaim))
            }
            Some(block) if !block.is_vacant(address) => {
                let records = self.state.store.read(&block.id)?.records;
                let record = records
                    .iter()
                    .find(|(at, _)| *at == address)
                    .and_then(|it| it.1.as_ref());
                refuse(
                    match record.and_then(|record| self.state.lease_in(record)) {
                        Some(lease) => format!("it is held by {lease}"),
                        None => "its record is damaged; run `block-ipam check`".to_owned(),
                    },
                )
            }
            // Calico's main plugin takes our mark off an address before it asks for it.
            _ if source == Source::Calico && !vouched => {
                Ok(Choice::First(Step::Claim(Box::new(request))))
            }
            _ if self.stock.offers(address, pool) => Ok(Choice::Take(address)),
            None if !request.may_add_block => refuse(self.at_limit()),
            _ if source.is_remote() && !vouched => {
                Ok(Choice::First(Step::Claim(Box::new(request))))
            }
            _ => match file::free_block(&request).filter(|_| !source.is_remote()) {
                Some(cidr) => Ok(Choice::First(Step::Open(cidr))),
                None => refuse("its block gives no new lease; run `block-ipam check`".to_owned()),
            },
        }
    }

    fn request(&self, pool: &Pool, demand: &Demand) -> BlockRequest {
        BlockRequest {
            pool: pool.clone(),
            containing: demand.requested,
            local: self.state.covered(),
            may_add_block: self.may_add_block(pool.family()),
        }
    }

    fn may_add_block(&self, family: Family) -> bool {
        let own = self.state.blocks.iter().map(|block| block.id.cidr);
        let own =
            own.filter(|cidr| Family::of(*cidr) == family && self.stock.usable.overlaps(*cidr));
        let limit = self.network.config.max_blocks;
        self.site.source == Source::Ranges || limit.is_none_or(|limit| own.count() < limit as usize)
    }

    fn at_limit(&self) -> String {
        format!(
            "node {:?} is at its limit of blocks (maxBlocksPerNode is {})",
            self.network.node,
            self.network.config.max_blocks.unwrap_or_default()
        )
    }

    fn denial(&self, pool: &Pool) -> Option<&str> {
        self.site
            .kept
            .as_ref()?
            .was_just_full(pool.cidr, self.state.now)
    }

    fn full(&self, demand: &Demand) -> Error {
        const POOLS_NAMED: usize = 8;
        let pools = demand.pools.iter().take(POOLS_NAMED);
        let mut figures: Vec<String> = pools.map(|pool| self.figures(pool)).collect();
        let limited = demand
            .pools
            .iter()
            .any(|pool| !self.may_add_block(pool.family()));
        figures.extend(limited.then(|| self.at_limit()));
        let figures = figures.join("; ");
        let concerns = |block: &Block| {
            demand
                .pools
                .iter()
                .any(|pool| pool.eligible.overlaps(block.id.cidr))
        };
        if self
            .state
            .blocks
            .iter()
            .any(|block| block.damaged && concerns(block))
        {
            return Error::Damaged { figures };
        }
        let remedy = match self.site.source {
            _ if limited => "raise the limit, or run fewer pods on this node",
            Source::Ranges => "widen the range or add one, or run fewer pods on this node",
            _ => "add a pool or widen one, or lower the block size if other nodes hold it idle",
        };
        Error::Full { figures, remedy }
    }

    fn figures(&self, pool: &Pool) -> String {
        let here = self.stock.usable.intersect(&pool.eligible);
        let held: AddressSet = self
            .state
            .blocks
            .iter()
            .flat_map(|it| Vec::from_iter(it.held().spans()))
            .collect();
        let (used, total) = (held.intersect(&pool.eligible).size(), pool.eligible.size());
        let kind = if self.site.source == Source::Ranges {
            "range"
        } else {
            "pool"
        };
        let mut text = format!(
            "{kind} {pool}: {used} used of {total}, {} reserved",
            pool.reserved.size()
        );
        if pool.excluded() > 0 {
            text += &format!(", {} excluded", pool.excluded());
        }
        let elsewhere = self
            .state
            .covered()
            .intersect(&pool.eligible)
            .minus(&here)
            .minus(&held);
        if !elsewhere.is_empty() {
            text += &format!(
                ", {} free in blocks that this node may not use",
                elsewhere.size()
            );
        }
        self.denial(pool)
            .map_or(text.clone(), |why| format!("{text}, and {why}"))
    }
}
