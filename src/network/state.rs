//! A network's state under its lock, and the single changes that can be made to it.

use serde::Serialize;
use serde_json::json;

use super::error::Result;
use super::liveness::Liveness;
use crate::address::{Address, AddressSet};
use crate::allocate::{Attachment, Block, BlockId, Header, Lease, Moment, Record, Vacancy};
use crate::config::{Config, InvokedAs, Locator, Source};
use crate::host;
use crate::store::{
    Entry, HostLocalFolder, Index, LOCK_TIMEOUT, Lock, Log, Roster, Store, StoreError,
};

/// A lease that was ended.
#[derive(Debug, Serialize)]
pub struct Freed {
    pub address: Address,
    pub holder: String,
    pub reason: &'static str,
}

pub struct State<'a> {
    pub store: Store,
    pub log: &'a Log,
    pub now: Moment,
    pub persistent: bool,
    /// Lowest first.
    pub blocks: Vec<Block>,
    /// The records that name the caller.
    pub own: Vec<Entry>,
    pub mirror: Option<HostLocalFolder>,
    /// The mirror is known to have a file for each of our leases, and no other.
    pub in_step: bool,
    pub liveness: Liveness,
    pub(super) index: Index,
    caller: Option<&'a Attachment>,
    /// Without it this is a rehearsal, in which changes reach no file.
    lock: Option<Lock>,
}

impl<'a> State<'a> {
    pub fn lock(
        locator: &Locator,
        config: Option<&Config>,
        log: &'a Log,
        caller: Option<&'a Attachment>,
    ) -> Result<State<'a>> {
        let store = Store::at(locator.folder());
        let lock = Lock::take(&store.lock_path(), LOCK_TIMEOUT)?;
        let theirs = HostLocalFolder::unlocked(locator);
        let standing_in = config
            .is_some_and(|it| it.source == Source::Ranges && it.invoked_as == InvokedAs::HostLocal);
        let beside = standing_in || theirs.has_state(locator, Some(&lock))?;
        let mirror = beside.then(|| theirs.locked(&lock)).transpose()?;
        State::read(store, config, log, caller, Some(lock), mirror)
    }

    pub fn rehearse(locator: &Locator, config: Option<&Config>, log: &'a Log) -> Result<State<'a>> {
        let theirs = HostLocalFolder::unlocked(locator);
        let mirror = theirs.has_state(locator, None)?.then_some(theirs);
        State::read(Store::at(locator.folder()), config, log, None, None, mirror)
    }

    fn read(
        store: Store,
        config: Option<&Config>,
        log: &'a Log,
        caller: Option<&'a Attachment>,
        lock: Option<Lock>,
        mirror: Option<HostLocalFolder>,
    ) -> Result<State<'a>> {
        let now = host::now()?;
        let persistent = config.is_some_and(|config| config.persistent);
        let scan = store.scan(now.boot, persistent, caller)?;
        Ok(State {
            blocks: scan.blocks,
            own: scan.own,
            index: scan.index,
            in_step: false,
            liveness: Liveness::default(),
            store,
            log,
            now,
            persistent,
            mirror,
            caller,
            lock,
        })
    }

    pub fn is_rehearsal(&self) -> bool {
        self.lock.is_none()
    }

    /// Whoever deletes the lock file lets other calls in, after which what we read is out of date.
    fn check_lock(&self) -> Result<()> {
        let path = self.store.lock_path();
        match &self.lock {
            Some(lock) if !lock.is(&path) => Err(StoreError::LockDeleted(path).into()),
            _ => Ok(()),
        }
    }

    pub fn lease_in<'r>(&self, record: &'r Record) -> Option<&'r Lease> {
        record.lease(self.now.boot, self.persistent)
    }

    /// The caller's leases.
    pub fn held(&self) -> impl Iterator<Item = (Address, &Lease)> {
        let own = self.own.iter();
        own.filter_map(|entry| Some((entry.address, self.lease_in(&entry.record)?)))
    }

    pub fn block_of(&self, address: Address) -> Option<&Block> {
        self.blocks
            .iter()
            .find(|block| block.id.span().contains(address))
    }

    /// Every address that has a block file.
    pub fn covered(&self) -> AddressSet {
        self.blocks.iter().map(|block| block.id.cidr).collect()
    }

    /// The intact records of one block, fully decoded. Any others mark it as damaged.
    pub fn entries(&mut self, id: &BlockId) -> Result<Vec<Entry>> {
        let contents = self.store.read(id);
        let sound = contents.as_ref().is_ok_and(|it| it.damaged_lines() == 0);
        if !sound && !self.is_rehearsal() {
            // It may have this block down as full and sound.
            self.index.void()?;
        }
        let contents = contents?;
        if let Some(block) = self.block_mut(id) {
            block.damaged |= !sound;
        }
        let entry = |(address, record): (Address, Option<Record>)| {
            let block = id.clone();
            Some(Entry {
                block,
                address,
                record: record?,
            })
        };
        Ok(contents.records.into_iter().filter_map(entry).collect())
    }

    /// Whether the files themselves have `addresses` as free, where so far only the index says so.
    /// One that is not counts as held from here on.
    pub fn confirm_vacant(&mut self, addresses: &[Address]) -> Result<bool> {
        for &address in addresses {
            let block = self.block_of(address).map(|block| block.id.clone());
            let Some(id) = block.filter(|id| self.index.has_as_full(id)) else {
                continue;
            };
            let entries = self.entries(&id)?;
            let is_free = |it: &Entry| it.address == address && self.lease_in(&it.record).is_none();
            if !entries.iter().any(is_free) {
                self.index.void()?;
                if let Some(block) = self.block_mut(&id) {
                    block.note(address.offset_from(id.span().first) as u16, None);
                }
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn ids(&self, wanted: impl Fn(&Block) -> bool) -> Vec<BlockId> {
        let blocks = self.blocks.iter().filter(|block| wanted(block));
        blocks.map(|block| block.id.clone()).collect()
    }

    pub fn write(&mut self, entry: Entry, durable: bool) -> Result<()> {
        if !self.is_rehearsal() {
            self.check_lock()?;
            self.index.prepare_write(&entry.block)?;
            self.store.write(&entry, durable)?;
        }
        let offset = entry.address.offset_from(entry.block.span().first) as u16;
        let vacancy = Vacancy::of(&entry.record, offset, self.now.boot, self.persistent);
        if let Some(block) = self.block_mut(&entry.block) {
            block.note(offset, vacancy);
        }
        self.own
            .retain(|own| own.address != entry.address || own.block != entry.block);
        if entry
            .record
            .attachment()
            .zip(self.caller)
            .is_some_and(|(by, us)| by.covers(us))
        {
            self.own.push(entry);
        }
        Ok(())
    }

    /// Ends the lease in `entry`, if it has one.
    pub fn release(&mut self, entry: &Entry, reason: &'static str) -> Result<Option<Freed>> {
        let Record::Leased(lease) = &entry.record else {
            return Ok(None);
        };
        // The file goes first: left behind, it would be adopted as a new lease.
        self.remove_file(entry.address, lease)?;
        let record = Record::Released {
            at: self.now,
            by: lease.attachment().cloned(),
        };
        let (block, address) = (entry.block.clone(), entry.address);
        self.write(
            Entry {
                block,
                address,
                record,
            },
            lease.persistent || self.persistent,
        )?;
        self.log_lease("release", address, lease, Some(reason));
        let holder = lease.to_string();
        Ok(Some(Freed {
            address,
            holder,
            reason,
        }))
    }

    /// Ends each lease for which `verdict` gives a reason.
    pub fn release_where(
        &mut self,
        verdict: impl Fn(&State, Address, &Lease) -> Option<&'static str>,
    ) -> Result<Vec<Freed>> {
        let mut freed = Vec::new();
        for id in self.ids(|block| !block.is_empty()) {
            for entry in self.entries(&id)? {
                let lease = self.lease_in(&entry.record);
                if let Some(reason) = lease.and_then(|lease| verdict(self, entry.address, lease)) {
                    freed.extend(self.release(&entry, reason)?);
                }
            }
        }
        Ok(freed)
    }

    /// Writes a block whole, as a new one or in place of the old.
    pub fn put_block(&mut self, id: &BlockId, header: Header, records: &[Record]) -> Result<()> {
        self.check_lock()?;
        self.index.void()?;
        self.store.create(id, &header, records)?;
        self.blocks.retain(|block| block.id != *id);
        let block = self
            .store
            .read(id)?
            .summary(id, self.now.boot, self.persistent);
        self.blocks
            .insert(self.blocks.partition_point(|other| other.id < *id), block);
        Ok(())
    }

    /// Changes whose a block is, durably.
    pub fn set_header(&mut self, id: &BlockId, node: &str, header: Header) -> Result<BlockId> {
        let new = BlockId {
            cidr: id.cidr,
            node: node.into(),
        };
        self.check_lock()?;
        self.index.void()?;
        self.store.write_header(id, &new, &header)?;
        if let Some(block) = self.block_mut(id) {
            (block.id, block.header) = (new.clone(), Some(header));
        }
        Ok(new)
    }

    pub fn remove_block(&mut self, id: &BlockId) -> Result<()> {
        if !self.is_rehearsal() {
            self.check_lock()?;
            self.index.void()?;
            self.remove_outlived_files(id)?;
            // The roster goes first, or the block would look lost.
            if let Some(mut roster) = Roster::read(&self.store)? {
                roster.blocks.retain(|cidr| *cidr != id.cidr);
                roster.write(&self.store)?;
            }
            self.store.remove(id)?;
            self.log_block("return", id);
        }
        self.blocks.retain(|block| block.id != *id);
        self.own.retain(|entry| entry.block != *id);
        Ok(())
    }

    pub fn log_block(&self, event: &str, id: &BlockId) {
        self.log
            .event(event, || json!({ "block": id.cidr, "node": id.node }));
    }

    pub fn log_lease(&self, event: &str, address: Address, lease: &Lease, reason: Option<&str>) {
        if self.is_rehearsal() {
            return;
        }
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

    fn block_mut(&mut self, id: &BlockId) -> Option<&mut Block> {
        self.blocks.iter_mut().find(|block| block.id == *id)
    }
}
