//! The other boots that have used the folder.

use super::begin::Transaction;
use crate::allocate::{Boot, Boots, Hosts, Lease};
use crate::store::error::Result;

impl Transaction<'_> {
    pub fn hosts(&self) -> &Hosts {
        &self.hosts
    }

    pub fn boots(&self) -> &Boots {
        &self.boots
    }

    /// Whether the holder may be a pod of another host, of which this one's runtime knows nothing.
    pub fn may_be_elsewhere(&self, lease: &Lease) -> bool {
        self.boots.others.contains(&lease.since.boot)
            || self.hosts.may_be_shared() && lease.is_unproven()
    }

    /// Must succeed before this boot's first lease, which other hosts would else take for ended.
    pub fn note_arrival(&mut self) -> Result<()> {
        if self.has_arrived {
            self.put_hosts()?;
        }
        Ok(())
    }

    /// Takes these other boots to be over, and frees their leases.
    pub fn end_boots(&mut self, boots: &[Boot]) -> Result<()> {
        if boots.is_empty() {
            return Ok(());
        }
        for (entry, lease) in self.leases()? {
            // Such a boot had only taken host-local's file in, and the pod may be a third host's.
            // The file stays, to be taken in again.
            if self.hosts.may_be_shared() && lease.is_unproven() {
                self.distrust_lease_files();
            } else if boots.contains(&lease.since.boot) && !lease.is_persistent() {
                self.reclaim(&entry, "a reboot ended it")?;
            }
        }
        self.hosts.end(boots);
        self.boots = self.hosts.boots(self.now.boot);
        self.put_hosts()
    }

    fn put_hosts(&mut self) -> Result<()> {
        self.void_index()?;
        if !self.is_dry_run() {
            self.store.write_hosts(&self.hosts)?;
        }
        self.has_arrived = false;
        Ok(())
    }
}
