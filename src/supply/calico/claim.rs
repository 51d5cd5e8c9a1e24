//! Getting addresses: first those of the blocks that the node has, then a new block. Each function
//! makes one attempt, and fails with 409 if it lost a race.

use ipnet::IpNet;

use super::Calico;
use super::Result;
use super::affinity::{Affinity, State};
use super::block::IpamBlock;
use super::pools::{IpPool, Limits, node_labels};
use super::records::BLOCK;
use crate::address::{Address, AddressSet, Family, Span};
use crate::allocate::BlockRequest;
use crate::allocate::whole_block;
use crate::supply::Outcome;

type Blocks = [(IpNet, Option<IpamBlock>)];

fn denied(why: impl Into<String>) -> Result<Outcome> {
    Ok(Outcome::Denied(why.into()))
}

impl Calico<'_> {
    /// `start` says where in the pool to look for a new block, so that nodes seldom collide.
    pub(super) fn claim_any(&self, request: &BlockRequest, start: u64) -> Result<Outcome> {
        let (mut blocks, eligible) = (self.blocks()?, &request.pool.eligible);
        if let Some(block) = self.block_with_room(&mut blocks, request, eligible)? {
            return self.take(block, eligible, true);
        }
        let pools = IpPool::list(self.api)?;
        let peers = self.peers(request.pool.cidr, &pools)?;
        let others = peers.minus(&AddressSet::of(request.pool.cidr));
        if let Some(block) = self.block_with_room(&mut blocks, request, &others)? {
            return self.take(block, &others, true);
        }
        let taken = request
            .local
            .union(&blocks.iter().map(|(cidr, _)| *cidr).collect());
        let size = request.pool.block_size;

        // An affinity without a block is a claim cut short, or one that an administrator made.
        let mut promised = None;
        for affinity in Affinity::of_node(self.api, &self.owner.node)? {
            let (cidr, state) = (affinity.cidr, affinity.state());
            let is_anothers = |(at, block): &(IpNet, Option<IpamBlock>)| {
                let node = block.as_ref().and_then(IpamBlock::node);
                *at == cidr && node.is_some_and(|node| node != self.owner.node)
            };
            if blocks.iter().any(is_anothers) && state == Some(State::Pending) {
                affinity.delete(self.api)?;
            } else if cidr.prefix_len() == size && eligible.overlaps(cidr) && !taken.overlaps(cidr)
            {
                promised.get_or_insert((cidr, state == Some(State::Confirmed)));
            }
        }
        let unclaimed = || Some((whole_block(eligible, &taken, size, start.into())?, false));
        let Some((cidr, granted)) = promised.or_else(unclaimed) else {
            return denied("every block of it is claimed, and addresses are never borrowed");
        };
        if !granted {
            let Limits {
                max_blocks,
                may_create_blocks,
                ..
            } = Limits::read(self.api)?;
            if !may_create_blocks {
                return denied("Calico's IPAMConfig has autoAllocateBlocks off");
            }
            let all = blocks.iter().flat_map(|(_, block)| block);
            let count = all
                .filter(|it| self.is_routed_here(it) && peers.overlaps(it.cidr))
                .count();
            if count as u64 >= max_blocks {
                return denied(format!(
                    "this node has {count} blocks, and Calico's maxBlocksPerHost is {max_blocks}"
                ));
            }
        }
        self.claim_new(request, cidr, &pools)
    }

    pub(super) fn claim_address(
        &self,
        request: &BlockRequest,
        address: Address,
    ) -> Result<Outcome> {
        let cidr = address.block(request.pool.block_size);
        let Some(block) = self.read(cidr)? else {
            return match self.obstacle(cidr)? {
                Some(why) => denied(why),
                // As in calico-ipam, the IPAMConfig does not bind a request for an address.
                None => self.claim_new(request, cidr, &IpPool::list(self.api)?),
            };
        };
        if !self.is_routed_here(&block) {
            return denied(elsewhere(&block));
        }
        if !request.may_add_block && !request.local.overlaps(cidr) {
            return denied(AT_OWN_LIMIT);
        }
        if !self
            .free(&block)?
            .union(&block.marked(&self.owner))
            .contains(address)
        {
            return denied(format!(
                "Calico has it allocated to {}",
                block.holder(address)
            ));
        }
        self.take(block, &AddressSet::of(address), true)
    }

    pub(super) fn claim_again(&self, cidr: IpNet, leased: &AddressSet) -> Result<Outcome> {
        let has_pool = || {
            Ok(IpPool::list(self.api)?
                .iter()
                .any(|pool| pool.has_block(cidr)))
        };
        match self.read(cidr)? {
            Some(block) if self.is_routed_here(&block) => self.take(block, leased, true),
            Some(block) if block.node().is_some() => denied(elsewhere(&block)),
            // Deleting an IPPool removes its blocks' affinities, and we must not put them back.
            Some(block) => self.take(block, leased, has_pool()?),
            None if !has_pool()? => denied("no IPPool has such a block any more"),
            None => match self.obstacle(cidr)? {
                Some(why) => denied(why),
                None => self.take(IpamBlock::draft(cidr), leased, true),
            },
        }
    }

    fn claim_new(&self, request: &BlockRequest, cidr: IpNet, pools: &[IpPool]) -> Result<Outcome> {
        if !request.may_add_block {
            return denied(AT_OWN_LIMIT);
        }
        // The request has the cached block size. If the pool's has changed, blocks could overlap.
        if !pools
            .iter()
            .any(|pool| pool.serves_pods() && pool.has_block(cidr))
        {
            return denied("its IPPool has just been changed or disabled");
        }
        let wanted = request
            .containing
            .map_or_else(|| request.pool.eligible.clone(), AddressSet::of);
        self.take(IpamBlock::draft(cidr), &wanted, true)
    }

    /// Takes out of `blocks` one of the node's that has `wanted` addresses which it cannot lease yet.
    fn block_with_room(
        &self,
        blocks: &mut Blocks,
        request: &BlockRequest,
        wanted: &AddressSet,
    ) -> Result<Option<IpamBlock>> {
        for (cidr, slot) in blocks {
            let Some(block) = slot
                .as_ref()
                .filter(|it| self.is_routed_here(it) && wanted.overlaps(*cidr))
            else {
                continue;
            };
            let room = if request.local.overlaps(*cidr) {
                self.free(block)?
            } else if request.may_add_block {
                // A call that was killed after marking a block, but before making its file, leaves
                // marks that are ours to use.
                self.free(block)?.union(&block.marked(&self.owner))
            } else {
                continue;
            };
            if !room.intersect(wanted).is_empty() {
                return Ok(slot.take());
            }
        }
        Ok(None)
    }

    /// The pools that a pod could use as well as the one at `cidr`, with that one. Calico fills a
    /// node's blocks in all of them before it takes another, and counts only those towards its limit.
    fn peers(&self, cidr: IpNet, pools: &[IpPool]) -> Result<AddressSet> {
        let labels = node_labels(self.api, &self.owner.node)?;
        let mut peers = vec![cidr];
        if let Some(pool) = pools
            .iter()
            .find(|pool| pool.cidr == cidr && pool.serves_pods())
            && pool.is_automatic(&labels)?
        {
            for other in pools
                .iter()
                .filter(|other| Family::of(other.cidr) == Family::of(cidr))
            {
                if other.is_automatic(&labels)? && other.is_as_open_as(pool)? {
                    peers.push(other.cidr);
                }
            }
        }
        Ok(peers.into_iter().collect())
    }

    /// What keeps a block that was just found missing from being made.
    fn obstacle(&self, cidr: IpNet) -> Result<Option<String>> {
        match self
            .blocks()?
            .iter()
            .find(|(other, _)| Span::from(*other).overlaps(cidr))
        {
            Some((other, _)) if *other == cidr => Err(BLOCK.changed(cidr)),
            other => Ok(other.map(|(other, _)| format!("block {other} overlaps {cidr}"))),
        }
    }

    /// Marks all that is free in `block`. The pin goes on one of `busy` if it can, since
    /// `calicoctl ipam check` reports a pin that no pod holds.
    ///
    /// The order is Calico's: a pending affinity, so that a crash leaves something to find; the
    /// block, which decides the race and defeats a release under way; then the confirmation.
    fn take(&self, mut block: IpamBlock, busy: &AddressSet, route: bool) -> Result<Outcome> {
        let (api, owner) = (self.api, &self.owner);
        let ours = block.marked(owner).union(&self.free(&block)?);
        let (present, busy) = (block.pin(owner), ours.intersect(busy));
        let pin = present
            .filter(|pin| busy.contains(*pin))
            .or(busy.first())
            .or(present)
            .or(ours.first());
        let Some(pin) = pin else {
            return denied("Calico has allocated all of its addresses");
        };
        block.mark(owner, &ours, pin);
        let saved = if route {
            let mut affinity = Affinity::read(api, &owner.node, block.cidr)?;
            let is_new = !self.is_routed_here(&block);
            if is_new {
                block.set_node(&owner.node);
            }
            if affinity.state() != Some(State::Confirmed) {
                affinity.enter(api, State::Pending)?;
            }
            let saved = match self.save(&block) {
                Err(error) if error.is(409) && is_new => {
                    // Reading also finishes the deletion of a block that is in the way.
                    if !self
                        .read(block.cidr)?
                        .is_some_and(|winner| self.is_routed_here(&winner))
                    {
                        affinity.delete(api)?;
                    }
                    return Err(error);
                }
                saved => saved?,
            };
            affinity.enter(api, State::Confirmed)?;
            saved
        } else {
            self.save(&block)?
        };
        match saved.claim(owner) {
            Some(claim) => Ok(Outcome::Granted(claim)),
            None => denied("the API server did not keep the marks"),
        }
    }
}

const AT_OWN_LIMIT: &str = "this node has as many blocks as \"maxBlocksPerNode\" allows";

fn elsewhere(block: &IpamBlock) -> String {
    match block.node() {
        Some(node) => format!("node {node:?} has claimed block {}", block.cidr),
        None => format!(
            "block {} is no node's, and addresses are never borrowed",
            block.cidr
        ),
    }
}
