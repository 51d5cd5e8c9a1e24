//! host-local's lease files, and the stamp that spares a call the reading of them all.
//!
//! A call that leaves nothing in them to act on stamps their folder with a digest of our blocks.
//! Making or removing a file, a reboot, or any change to our leases spoils the match. A file
//! edited in place, which host-local never does, goes unseen until then or until `gc`.

use std::collections::BTreeMap;
use std::hash::Hash;

use xxhash_rust::xxh64::Xxh64;

use super::begin::{Access, LeaseFiles, Transaction};
use crate::address::Address;
use crate::allocate::{Attachment, LeaseFile};
use crate::store::error::Result;
use crate::store::scan::Scope;

impl Transaction<'_> {
    /// Whether host-local has state for this network.
    pub fn has_lease_files(&self) -> bool {
        self.lease_files != LeaseFiles::Absent
    }

    /// Whether host-local has state for this network that may differ from ours.
    pub fn has_unchecked_lease_files(&self) -> bool {
        self.lease_files == LeaseFiles::Unchecked
    }

    pub fn distrust_lease_files(&mut self) {
        if self.lease_files == LeaseFiles::Reconciled {
            self.lease_files = LeaseFiles::Unchecked;
        }
    }

    pub fn note_lease_files_reconciled(&mut self) {
        if self.lease_files == LeaseFiles::Unchecked {
            self.lease_files = LeaseFiles::Reconciled;
        }
    }

    pub fn lease_files(&self) -> Result<BTreeMap<Address, LeaseFile>> {
        if self.lease_files == LeaseFiles::Absent {
            return Ok(BTreeMap::new());
        }
        let mut files = self.store.lease_files()?;
        if let Access::DryRun(unwritten) = &self.access {
            files.retain(|address, _| !unwritten.removed_lease_files.contains(address));
        }
        Ok(files)
    }

    /// Writes the files that host-local would for a new lease from its range set `set`. False if
    /// the address has a file already.
    pub fn create_lease_file(&self, address: Address, by: &Attachment, set: usize) -> Result<bool> {
        if !self.writes_lease_files() {
            return Ok(true);
        }
        let created = self.store.host_local.create(address, by)?;
        if created {
            self.store.host_local.write_last_reserved(set, address)?;
        }
        Ok(created)
    }

    /// Gives each lease a file, if the folder has no trace of any. That one is missing then says
    /// nothing of its lease.
    pub fn begin_lease_files(&mut self) -> Result<()> {
        if self.writes_lease_files() && self.store.host_local.is_blank()? {
            for (entry, lease) in self.leases()? {
                self.restore_lease_file(entry.address, lease.attachment())?;
            }
        }
        Ok(())
    }

    pub fn restore_lease_file(&self, address: Address, by: Option<&Attachment>) -> Result<()> {
        if self.writes_lease_files() {
            self.store.host_local.write(address, by)?;
        }
        Ok(())
    }

    /// Leaves the file alone if it names somebody else.
    pub fn remove_lease_file(&mut self, address: Address, of: Option<&Attachment>) -> Result<()> {
        if let Access::DryRun(unwritten) = &mut self.access {
            unwritten.removed_lease_files.insert(address);
        }
        if self.writes_lease_files() && !self.store.host_local.remove(address, of)? {
            self.distrust_lease_files();
        }
        Ok(())
    }

    /// Ends a lease that only its file records.
    pub fn free_lease_file(
        &mut self,
        address: Address,
        file: &LeaseFile,
        reason: &'static str,
    ) -> Result<()> {
        self.remove_lease_file(address, file.holder.as_ref())?;
        let lease = file.lease(self.now, false);
        self.log_lease("release", address, &lease, Some(reason));
        self.note_freed(address, &lease, reason);
        Ok(())
    }

    /// The same for each file that is `doomed`. This needs no configuration and no free space.
    pub fn free_lease_files(
        &mut self,
        doomed: impl Fn(Address, Option<&Attachment>) -> bool,
        reason: &'static str,
    ) -> Result<()> {
        for (address, file) in self.lease_files()? {
            if doomed(address, file.holder.as_ref()) {
                self.free_lease_file(address, &file, reason)?;
            }
        }
        Ok(())
    }

    /// Ends a call that has changed our records and the files alike.
    pub fn stamp_lease_files(&self) {
        if self.lease_files == LeaseFiles::Reconciled && self.writes_lease_files() {
            self.store.host_local.stamp(self.digest());
        }
    }

    pub(super) fn read_stamp(&self) -> LeaseFiles {
        let may_trust = !matches!(self.scope, Scope::Everything);
        if may_trust && self.store.host_local.bears(self.digest()) {
            LeaseFiles::Reconciled
        } else {
            LeaseFiles::Unchecked
        }
    }

    fn writes_lease_files(&self) -> bool {
        self.lease_files != LeaseFiles::Absent && !self.is_dry_run()
    }

    fn digest(&self) -> u64 {
        let mut digest = Xxh64::new(self.now.boot.0);
        for block in &self.blocks {
            let ledger = block.header.as_ref().map(|header| &header.ledger);
            (block.id.cidr, ledger, block.damaged, &block.vacancies).hash(&mut digest);
        }
        digest.digest()
    }
}
