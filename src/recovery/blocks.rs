//! Making blocks and rebuilding damaged ones, with a lease for each address that may be in use.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::error::{Error, Result};
use super::records::Records;
use crate::address::{Address, AddressSet};
use crate::allocate::{
    BlockId, ClaimState, Lease, Moment, Record, Unrecorded, Verdict, View, fitted_block,
    placeholder,
};
use crate::evidence::OwnRecord;

/// Why a block's file is being made.
#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    /// It has just been claimed, so it is in use only where we already know of it.
    New,
    /// Something uses it, or may: it has a claim or a pod that we had no record of.
    Unexplained,
}

impl Records<'_> {
    /// Makes the files for blocks. Each takes in the records of any files that lie inside it.
    pub fn open_blocks(
        &mut self,
        view: &View,
        blocks: &[IpNet],
        claim: &ClaimState,
        opening: Opening,
    ) -> Result<()> {
        let roster = self.tx.roster()?;
        let lost = roster.as_ref().map(|it| it.doubtful.clone());
        let lost = lost.unwrap_or_default();
        let (mut opened, mut taken_in) = (AddressSet::default(), Vec::new());
        for &cidr in blocks {
            // Two ranges that share a subnet may ask for the same block.
            if !opened.overlaps(cidr) {
                taken_in.extend(self.open_block(view, cidr, claim, opening, &lost)?);
                opened = opened.union(&AddressSet::of(cidr));
            }
        }
        if let Some(mut roster) = roster {
            roster.doubtful = lost.minus(&opened);
            let present = self.tx.blocks().iter().map(|block| block.id.cidr);
            roster.blocks.extend(present);
            roster.blocks.sort_unstable();
            roster.blocks.dedup();
            self.tx.put_roster(&roster)?;
        }
        Ok(self.tx.remove_blocks(&taken_in)?)
    }

    /// Makes blocks with no claim in the cluster, until each of `addresses` is in one.
    pub fn cover(&mut self, view: &View, addresses: &AddressSet) -> Result<()> {
        if addresses.is_empty() {
            return Ok(());
        }
        let (mut covered, mut blocks) = (self.tx.covered(), Vec::new());
        while let Some(address) = addresses.minus(&covered).first() {
            let pool = view.layout.pool_of(address);
            let size = pool.map_or(address.family().default_block(), |pool| pool.block_size);
            let Some(cidr) = fitted_block(address, &covered, size) else {
                break;
            };
            covered = covered.union(&AddressSet::of(cidr));
            blocks.push(cidr);
        }
        if blocks.is_empty() {
            return Ok(());
        }
        self.open_blocks(view, &blocks, &ClaimState::Local, Opening::Unexplained)
    }

    /// Rewrites each damaged block, holding each lost address unless it is provably unused.
    pub fn rebuild_damaged(&mut self, view: &View) -> Result<()> {
        self.for_each_damaged(|records, id| {
            let lines = records.rewrite(view, id, |records, address, why| {
                // Its holder may be a moment away from using it, so it is the last choice.
                let at = records.tx.now();
                let lease = records.stand_in(view, address, why)?;
                Ok(lease.map_or(Record::Released { at, by: None }, Record::Leased))
            })?;
            let warning = format_args!("rebuilt {lines} damaged lines of block {}", id.cidr);
            records.tx.warn(warning);
            Ok(())
        })
    }

    /// The same after a reboot, which has ended whatever the damaged lines said.
    pub(super) fn clear_damaged(&mut self, view: &View) -> Result<()> {
        self.for_each_damaged(|records, id| {
            let cleared = records.rewrite(view, id, |records, address, why| {
                if why == Unrecorded::LostPersistent {
                    let lease = records.stand_in(view, address, why)?;
                    return Ok(lease.map_or(Record::Unused, Record::Leased));
                }
                Ok(Record::Unused)
            });
            cleared.map(drop)
        })
    }

    /// A block that cannot be rewritten keeps its damaged lines out of use; the others work on.
    fn for_each_damaged(&mut self, mend: impl Fn(&mut Self, &BlockId) -> Result<()>) -> Result<()> {
        for id in self.tx.ids(|block| block.damaged) {
            match mend(self, &id) {
                Err(Error::Store(error)) => {
                    self.tx
                        .warn(format_args!("block {} is damaged: {error}", id.cidr));
                }
                result => result?,
            }
        }
        Ok(())
    }

    /// Rewrites a block with what `replace` gives for each lost record, and counts the lost lines.
    fn rewrite(
        &mut self,
        view: &View,
        id: &BlockId,
        replace: impl Fn(&Self, Address, Unrecorded) -> Result<Record>,
    ) -> Result<usize> {
        let contents = self.tx.read(id)?;
        let lines = contents.damaged_lines();
        let is_pinned = |it: &Record| matches!(it, Record::Leased(lease) if lease.is_persistent());
        let mut intact = contents.records.iter().flat_map(|(_, record)| record);
        let why = loss(view.persistent || intact.any(is_pinned));
        let mut records = Vec::new();
        for (address, record) in contents.records {
            records.push(record.map_or_else(|| replace(self, address, why), Ok)?);
        }
        let header = contents.header;
        let header = header.unwrap_or_else(|| view.header(ClaimState::Local));
        self.tx.distrust_lease_files();
        self.tx.put_block(id, header, records, "repair")?;
        Ok(lines)
    }

    /// Returns the files that it has taken in.
    fn open_block(
        &mut self,
        view: &View,
        cidr: IpNet,
        claim: &ClaimState,
        opening: Opening,
        lost: &AddressSet,
    ) -> Result<Vec<BlockId>> {
        let id = view.block_id(cidr);
        let mut inside = self.tx.ids(|block| cidr.contains(&block.id.cidr));
        let mut recorded = self.tx.records_in(cidr)?;
        let lost = lost.union(&inside.iter().map(|file| file.cidr).collect());
        let has_strangers = self.last_look.iter().any(|it| it.strangers.overlaps(cidr));
        let may_be_used = opening == Opening::Unexplained || has_strangers || lost.overlaps(cidr);
        let resting = BTreeMap::from_iter(self.tx.resting(view.reuse_delay));
        let mut records = Vec::new();
        for address in id.span().addresses() {
            let lease = if !may_be_used || recorded.contains_key(&address) {
                None
            } else if lost.contains(address) {
                self.stand_in(view, address, loss(view.persistent))?
            } else {
                self.stand_in(view, address, Unrecorded::New)?
            };
            let record = lease.map(Record::Leased).or(recorded.remove(&address));
            let released = resting.get(&address).map(|&micros| Record::Released {
                at: Moment {
                    micros,
                    ..self.tx.now()
                },
                by: None,
            });
            records.push(record.or(released).unwrap_or(Record::Unused));
        }
        if may_be_used {
            self.tx.distrust_lease_files();
        }
        let header = view.header(claim.clone());
        self.tx.put_block(&id, header, records, "claim")?;
        inside.retain(|file| *file != id);
        Ok(inside)
    }

    /// The lease that an address with no record needs, if any. Exclusions do not matter, nor
    /// whether a pool is configured for it, because the configuration may change back.
    fn stand_in(&self, view: &View, address: Address, why: Unrecorded) -> Result<Option<Lease>> {
        let own = match why {
            Unrecorded::New => OwnRecord::Free,
            Unrecorded::Lost | Unrecorded::LostPersistent => OwnRecord::Nameless,
        };
        let verdict = self.judge.address(address, own)?;
        let pool = view.layout.pool_of(address);
        let is_gateway = pool.is_some_and(|pool| pool.gateway == Some(address));
        let is_reserved = pool.is_some_and(|pool| pool.reserved.contains(address));
        if is_gateway || is_reserved && !matches!(verdict, Verdict::InUse(_)) {
            return Ok(None);
        }
        let lease = placeholder(why, verdict, self.tx.now());
        if let Some(lease) = &lease {
            self.tx.log_lease("hold", address, lease, None);
        }
        Ok(lease)
    }
}

fn loss(persistent: bool) -> Unrecorded {
    if persistent {
        Unrecorded::LostPersistent
    } else {
        Unrecorded::Lost
    }
}
