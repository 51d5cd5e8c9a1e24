//! Reading and changing single records.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde_json::json;

use super::begin::{Access, Freed, Transaction};
use crate::address::Address;
use crate::allocate::{BlockId, Lease, Record, Vacancy};
use crate::store::blocks::{Contents, Entry};
use crate::store::counters::Counter;
use crate::store::error::Result;
use crate::store::history::LeaseEvent;

impl Transaction<'_> {
    /// A whole block, fully decoded. Any line that cannot be read marks it as damaged.
    pub fn read(&mut self, id: &BlockId) -> Result<Contents> {
        if let Access::DryRun(unwritten) = &self.access
            && let Some(contents) = unwritten.blocks.get(id)
        {
            return Ok(contents.clone());
        }
        let contents = self.store.read(id);
        if !contents.as_ref().is_ok_and(|it| it.damaged_lines() == 0) {
            // The index may have this block down as full and undamaged.
            self.void_index()?;
            if let Some(block) = self.block_mut(id) {
                block.damaged = true;
            }
        }
        contents
    }

    /// The intact records of one block.
    pub fn entries(&mut self, id: &BlockId) -> Result<Vec<Entry>> {
        let entry = |(address, record): (Address, Option<Record>)| {
            Some(Entry {
                block: id.clone(),
                address,
                record: record?,
            })
        };
        Ok(self
            .read(id)?
            .records
            .into_iter()
            .filter_map(entry)
            .collect())
    }

    /// The record of `address`, if it has an intact one.
    pub fn entry(&mut self, address: Address) -> Result<Option<Entry>> {
        let Some(id) = self.block_of(address).map(|block| block.id.clone()) else {
            return Ok(None);
        };
        let mut entries = self.entries(&id)?.into_iter();
        Ok(entries.find(|entry| entry.address == address))
    }

    /// The intact records of every file that overlaps `cidr`. Of two for one address, a lease wins.
    pub fn records_in(&mut self, cidr: IpNet) -> Result<BTreeMap<Address, Record>> {
        let mut records = BTreeMap::new();
        for id in self.ids(|block| block.id.span().overlaps(cidr)) {
            for Entry {
                address, record, ..
            } in self.entries(&id)?
            {
                if record.lease(&self.boots).is_some() || !records.contains_key(&address) {
                    records.insert(address, record);
                }
            }
        }
        Ok(records)
    }

    /// Every lease in the blocks that can be read.
    pub fn leases(&mut self) -> Result<Vec<(Entry, Lease)>> {
        let mut leases = Vec::new();
        for id in self.ids(|block| !block.is_empty() && self.is_readable(&block.id)) {
            for entry in self.entries(&id)? {
                let lease = entry.record.lease(&self.boots).cloned();
                leases.extend(lease.map(|lease| (entry, lease)));
            }
        }
        Ok(leases)
    }

    /// Whether its file has `address` as free, where so far only the index has said so. If it has
    /// not, the address counts as held from here on.
    pub fn confirm_vacant(&mut self, address: Address) -> Result<bool> {
        let block = self.block_of(address).map(|block| block.id.clone());
        let Some(id) = block.filter(|id| self.index.has_as_full(id)) else {
            return Ok(true);
        };
        let entry = self.entry(address)?;
        if entry.is_some_and(|entry| entry.record.lease(&self.boots).is_none()) {
            return Ok(true);
        }
        self.void_index()?;
        if let Some(block) = self.block_mut(&id) {
            block.set_vacancy(id.offset_of(address), None);
        }
        Ok(false)
    }

    /// Records a lease. `event` is its word in the log, if it is a new one.
    pub fn put_lease(
        &mut self,
        block: &BlockId,
        address: Address,
        lease: Lease,
        event: Option<&str>,
    ) -> Result<()> {
        let durable = lease.persistent;
        self.write(block, address, Record::Leased(lease.clone()), durable)?;
        if let Some(event) = event {
            self.log_lease(event, address, &lease, None);
        }
        Ok(())
    }

    /// Ends the lease in `entry`, even one that a reboot has ended already.
    pub fn release(&mut self, entry: &Entry, reason: &'static str) -> Result<()> {
        let Record::Leased(lease) = &entry.record else {
            return Ok(());
        };
        // The file goes first: left behind, it would be adopted as a new lease.
        self.remove_lease_file(entry.address, lease.attachment())?;
        let record = Record::Released {
            at: self.now,
            by: lease.attachment().cloned(),
        };
        self.write(&entry.block, entry.address, record, lease.persistent)?;
        self.log_lease("release", entry.address, lease, Some(reason));
        if entry.record.lease(&self.boots).is_some() {
            self.note_freed(entry.address, lease, reason);
        }
        Ok(())
    }

    /// The same for a lease that has had no DEL, though its holder is gone.
    pub fn reclaim(&mut self, entry: &Entry, reason: &'static str) -> Result<()> {
        self.release(entry, reason)?;
        self.count_reclaimed();
        Ok(())
    }

    pub fn count_reclaimed(&self) {
        if !self.is_dry_run() {
            self.log.count(Counter::Reclaimed);
        }
    }

    /// The leases that this transaction has ended.
    pub fn freed(&self) -> &[Freed] {
        &self.freed
    }

    pub(super) fn note_freed(&mut self, address: Address, lease: &Lease, reason: &'static str) {
        self.freed.push(Freed {
            address,
            holder: lease.to_string(),
            reason,
            attachment: lease.attachment().cloned(),
        });
    }

    fn write(&mut self, id: &BlockId, address: Address, record: Record, sync: bool) -> Result<()> {
        let offset = id.offset_of(address);
        let vacancy = Vacancy::of(&record, offset, &self.boots);
        let entry = Entry {
            block: id.clone(),
            address,
            record,
        };
        if self.is_dry_run() {
            let mut contents = self.read(id)?;
            if let Some((_, record)) = contents.records.get_mut(usize::from(offset)) {
                *record = Some(entry.record.clone());
            }
            self.keep_unwritten(id, contents);
        } else {
            self.check_lock()?;
            self.index.prepare_write(id)?;
            self.store.write(&entry, sync)?;
        }
        if let Some(block) = self.block_mut(id) {
            block.set_vacancy(offset, vacancy);
        }
        self.own
            .retain(|it| it.address != address || it.block != *id);
        self.note_if_own(entry);
        Ok(())
    }

    pub(super) fn note_if_own(&mut self, entry: Entry) {
        let named = entry.record.attachment().zip(self.scope.caller());
        if named.is_some_and(|(by, caller)| by.covers(caller)) {
            self.own.push(entry);
        }
    }

    pub(super) fn keep_unwritten(&mut self, id: &BlockId, contents: Contents) {
        if let Access::DryRun(unwritten) = &mut self.access {
            unwritten.blocks.insert(id.clone(), contents);
        }
    }

    pub fn log_lease(&self, event: &str, address: Address, lease: &Lease, reason: Option<&str>) {
        if self.is_dry_run() {
            return;
        }
        (self.log).remember(LeaseEvent::new(address, lease, reason, self.now));
        self.log.event(event, || {
            let by = lease.attachment();
            let mut facts = json!({ "address": address });
            for (key, text) in [
                ("containerId", by.map(|by| &*by.container)),
                ("ifname", by.map(|by| &*by.ifname)),
                ("podNamespace", Some(&lease.pod.namespace)),
                ("podName", Some(&lease.pod.name)),
                ("reason", reason),
            ] {
                if let Some(text) = text.filter(|text| !text.is_empty()) {
                    facts[key] = json!(text);
                }
            }
            facts
        });
    }
}
