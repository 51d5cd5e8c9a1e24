//! Making, changing and removing whole blocks, and the roster that lists them.

use serde_json::json;

use super::begin::Transaction;
use crate::address::AddressSet;
use crate::allocate::{BlockId, Header, Record, Roster};
use crate::store::blocks::{Contents, Entry};
use crate::store::error::Result;
use crate::store::files::sync_parent;

impl Transaction<'_> {
    /// Writes a block whole, as a new one or in place of the old. `event` is its word in the log.
    /// A new one must then be entered in the roster.
    pub fn put_block(
        &mut self,
        id: &BlockId,
        header: Header,
        records: Vec<Record>,
        event: &str,
    ) -> Result<()> {
        self.void_index()?;
        if !self.is_dry_run() {
            self.store.create(id, &header, &records)?;
            self.log.note_record();
        }
        self.forget(id);
        let mut contents = Contents {
            header: Some(header),
            records: Vec::new(),
        };
        for (address, record) in id.span().addresses().zip(records) {
            contents.records.push((address, Some(record.clone())));
            let block = id.clone();
            self.note_if_own(Entry {
                block,
                address,
                record,
            });
        }
        let place = self.blocks.partition_point(|other| other.id < *id);
        self.blocks.insert(place, contents.summary(id, &self.boots));
        self.keep_unwritten(id, contents);
        self.log_block(event, id);
        Ok(())
    }

    /// Changes whose a block is, durably.
    pub fn set_header(&mut self, id: &BlockId, node: &str, header: Header) -> Result<BlockId> {
        let new = BlockId {
            cidr: id.cidr,
            node: node.into(),
        };
        self.void_index()?;
        if self.is_dry_run() {
            let contents = self.read(id)?;
            self.keep_unwritten(&new, contents);
        } else {
            self.store.write_header(id, &new, &header)?;
        }
        if let Some(block) = self.block_mut(id) {
            (block.id, block.header) = (new.clone(), Some(header));
        }
        for entry in self.own.iter_mut().filter(|entry| entry.block == *id) {
            entry.block = new.clone();
        }
        Ok(new)
    }

    /// Replaces a block by `parts` that have its records. False if it is damaged, and so stays.
    ///
    /// A kill may leave the whole beside some parts. An address in two files is leased from neither,
    /// so the whole is up to date for as long as it is there.
    pub fn split_block(&mut self, whole: &BlockId, parts: Vec<(BlockId, Header)>) -> Result<bool> {
        let contents = self.read(whole)?;
        if contents.damaged_lines() > 0 {
            return Ok(false);
        }
        let mut roster = self.roster()?;
        for (id, header) in parts {
            let inside = (contents.records.iter()).filter(|(it, _)| id.span().contains(*it));
            let records = inside.filter_map(|(_, record)| record.clone()).collect();
            self.put_block(&id, header, records, "split")?;
            roster.iter_mut().for_each(|it| it.blocks.push(id.cidr));
        }
        if let Some(mut roster) = roster {
            roster.blocks.sort_unstable();
            self.put_roster(&roster)?;
        }
        self.remove_blocks(std::slice::from_ref(whole))?;
        // If a power cut brought the whole back, its persistent leases would outlast their DELs.
        sync_parent(&self.store.path(whole))?;
        Ok(true)
    }

    pub fn remove_blocks(&mut self, ids: &[BlockId]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        // The roster goes first, or the blocks would look lost.
        if let Some(mut roster) = self.roster()? {
            roster
                .blocks
                .retain(|cidr| ids.iter().all(|id| id.cidr != *cidr));
            self.put_roster(&roster)?;
        }
        self.void_index()?;
        for id in ids {
            if !self.is_dry_run() {
                self.store.remove(id)?;
            }
            self.forget(id);
            self.log_block("return", id);
        }
        Ok(())
    }

    /// `None` if it is missing or damaged.
    pub fn roster(&self) -> Result<Option<Roster>> {
        self.store.roster()
    }

    /// The roster's doubtful addresses, if it is known without reading it that it is up to date.
    pub fn doubts_of_current_roster(&self) -> Option<&AddressSet> {
        self.index.doubtful()
    }

    pub fn put_roster(&mut self, roster: &Roster) -> Result<()> {
        self.void_index()?;
        if self.is_dry_run() {
            return Ok(());
        }
        self.store.write_roster(roster)
    }

    fn forget(&mut self, id: &BlockId) {
        self.blocks.retain(|block| block.id != *id);
        self.own.retain(|entry| entry.block != *id);
    }

    fn log_block(&self, event: &str, id: &BlockId) {
        if !self.is_dry_run() {
            let facts = || json!({ "block": id.cidr, "node": id.node });
            self.log.event(event, facts);
        }
    }
}
