//! Keeps our leases and host-local's files in step, so that either plugin can serve the next call.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::time::Duration;

use xxhash_rust::xxh64::Xxh64;

use super::error::Result;
use super::site::ResolvedNetwork;
use super::state::{Freed, State};
use crate::address::Address;
use crate::allocate::{Attachment, BlockId, Lease, Record};
use crate::store::{Entry, HostLocalFolder};

impl State<'_> {
    /// Adopts each file that we have no lease for, and writes each file that is missing.
    pub(super) fn reconcile_mirror(&mut self, site: &ResolvedNetwork, node: &str) -> Result<()> {
        // A repeated ADD is rare and follows trouble, so it takes nothing on trust.
        self.in_step = self.bears_stamp() && self.held().next().is_none();
        let Some(mirror) = self.mirror.as_ref().filter(|_| !self.in_step) else {
            return Ok(());
        };
        let files = BTreeMap::from_iter(mirror.leases()?);
        let configured = files
            .keys()
            .copied()
            .filter(|ip| site.layout.pool_of(*ip).is_some());
        self.cover(&configured.collect(), site, node)?;
        let concerned = self.ids(|block| {
            let span = block.id.span();
            !block.is_empty() || files.range(span.first..=span.last).next().is_some()
        });
        for id in concerned {
            for entry in self.entries(&id)? {
                match files.get(&entry.address) {
                    Some(holder) => self.reconcile_file(entry, holder.as_ref())?,
                    None if self.was_moved(&entry, &files, site) => {
                        self.release(&entry, "host-local gave its holder another")?;
                    }
                    None => self.restore_file(&entry)?,
                }
            }
        }
        let covered = self.covered();
        self.in_step = files.keys().all(|address| covered.contains(*address));
        Ok(())
    }

    /// Whether neither our leases nor the files have changed since a call left them in step. That
    /// spares a call the reading of every file.
    pub(super) fn bears_stamp(&self) -> bool {
        self.mirror
            .as_ref()
            .is_some_and(|mirror| mirror.bears(self.digest()))
    }

    /// Ends a call that has changed both sides alike.
    pub(super) fn stamp(&self) {
        if let Some(mirror) = self.mirror.as_ref().filter(|_| self.in_step) {
            mirror.stamp(self.digest());
        }
    }

    /// Changes with the boot, and whenever a block or a lease comes or goes.
    fn digest(&self) -> u64 {
        let mut digest = Xxh64::new(self.now.boot.0);
        for block in &self.blocks {
            (block.id.cidr, block.damaged, &block.vacancies).hash(&mut digest);
        }
        digest.digest()
    }

    fn reconcile_file(&mut self, entry: Entry, holder: Option<&Attachment>) -> Result<()> {
        let address = entry.address;
        match self.lease_in(&entry.record) {
            Some(lease) if lease.attachment() == holder => return Ok(()),
            // A kill or a power cut emptied the file.
            Some(_) if holder.is_none() => return self.restore_file(&entry),
            // host-local has deleted our holder and given the address to another.
            Some(_) => {}
            None if self.remove_if_outlived(&entry, holder)? => return Ok(()),
            None => {}
        }
        let lease = Lease {
            netns: self
                .liveness
                .survey()
                .and_then(|survey| survey.netns_of(address)),
            ..Lease::bare(holder.cloned().into(), self.now, self.persistent)
        };
        self.log_lease("adopt", address, &lease, None);
        self.write(
            Entry {
                record: Record::Leased(lease),
                ..entry
            },
            self.persistent,
        )
    }

    /// Whether host-local has served a DEL and a new ADD for this lease's attachment: a range set
    /// gives one address, and the files name another.
    fn was_moved(
        &self,
        entry: &Entry,
        files: &BTreeMap<Address, Option<Attachment>>,
        site: &ResolvedNetwork,
    ) -> bool {
        let Some(holder) = self.lease_in(&entry.record).and_then(Lease::attachment) else {
            return false;
        };
        let set_of = |address: Address| {
            let mut sets = site.layout.sets.iter();
            sets.position(|set| set.iter().any(|pool| pool.range.contains(address)))
        };
        let set = set_of(entry.address);
        set.is_some()
            && files
                .iter()
                .any(|(other, by)| by.as_ref() == Some(holder) && set_of(*other) == set)
            && self
                .liveness
                .survey()
                .is_some_and(|survey| !survey.finds(entry.address))
    }

    /// Removes the file of an address that we do not lease, if a reboot has ended its holder: it
    /// is that of our own lease from an earlier boot, or it was written before this one.
    fn remove_if_outlived(&self, entry: &Entry, holder: Option<&Attachment>) -> Result<bool> {
        let (Some(mirror), address) = (&self.mirror, entry.address) else {
            return Ok(false);
        };
        let ours = matches!(entry.record, Record::Leased(_))
            && holder.is_none_or(|holder| entry.record.attachment() == Some(holder));
        let uptime = Duration::from_micros(self.now.micros);
        let found = || self.liveness.survey().map(|survey| survey.finds(address));
        let outlived = match ours {
            // Unless host-local has given it to the same container again.
            true => found() != Some(true),
            // The clock may have been stepped, so age counts only with the survey's word.
            false => !self.persistent && mirror.is_older(address, uptime) && found() == Some(false),
        };
        if outlived {
            mirror.remove(address, holder)?;
        }
        Ok(outlived)
    }

    /// For an empty block that is about to go, since its records are what shows that such files
    /// are from an earlier boot.
    pub(super) fn remove_outlived_files(&mut self, id: &BlockId) -> Result<()> {
        let Some(mirror) = &self.mirror else {
            return Ok(());
        };
        let files = BTreeMap::from_iter(mirror.leases()?);
        for entry in self.entries(id)? {
            if let Some(holder) = files.get(&entry.address) {
                self.remove_if_outlived(&entry, holder.as_ref())?;
            }
        }
        Ok(())
    }

    /// A missing file may be host-local's DEL or somebody's `rm`, so it alone frees nothing.
    fn restore_file(&mut self, entry: &Entry) -> Result<()> {
        let (Some(lease), Some(mirror)) = (self.lease_in(&entry.record), &self.mirror) else {
            return Ok(());
        };
        if !self.persistent && self.liveness.is_dead(entry.address, lease) {
            return self.release(entry, "its netns is gone").map(drop);
        }
        Ok(mirror.write(entry.address, lease.attachment())?)
    }

    /// host-local's files as leases, whether or not we have adopted them.
    pub fn files(&self) -> Result<Vec<(Address, Lease)>> {
        let files = self.mirror.as_ref().map(HostLocalFolder::leases);
        let files = files.transpose()?.into_iter().flatten();
        let lease = |by: Option<Attachment>| Lease::bare(by.into(), self.now, false);
        Ok(files.map(|(address, by)| (address, lease(by))).collect())
    }

    /// Removes the file of `address`, unless it is now somebody else's than `lease`'s holder's.
    pub(super) fn remove_file(&self, address: Address, lease: &Lease) -> Result<()> {
        match &self.mirror {
            Some(mirror) if !self.is_rehearsal() => Ok(mirror.remove(address, lease.attachment())?),
            _ => Ok(()),
        }
    }

    /// Removes files by their holder. This needs neither the configuration nor free space.
    pub fn remove_files(
        &self,
        doomed: impl Fn(Address, Option<&Attachment>) -> bool,
        reason: &'static str,
    ) -> Result<Vec<Freed>> {
        let mut freed = Vec::new();
        for (address, lease) in self.files()? {
            if doomed(address, lease.attachment()) {
                self.remove_file(address, &lease)?;
                self.log_lease("release", address, &lease, Some(reason));
                freed.push(Freed {
                    address,
                    holder: lease.to_string(),
                    reason,
                });
            }
        }
        Ok(freed)
    }
}
