//! DEL and gc with the `calico` ledger.

use std::time::Duration;

use super::source::Calico;
use crate::address::Address;
use crate::allocate::Attachment;
use crate::cluster::{self, BRIEFLY, Ledger, LedgerError, PATIENTLY, Result};
use crate::host;
use crate::node::{self, Changes};
use crate::store::{Mode, Scope, Transaction};

impl Calico<'_> {
    /// A marked address stays the node's, so its DEL asks nothing. Any other is allocated in
    /// Calico's records, by us or by calico-ipam before us, and is freed there.
    pub fn del(&self, by: &Attachment) -> Result<()> {
        let state = &self.network.state;
        let Some(ended) = node::del(state, &|now| self.last_view(now), by)? else {
            // With no state there is no cache to keep in step, and a lock would make state.
            let freed = (self.ledger(&self.cluster.api.within(PATIENTLY))).free_attachment(by);
            if let Err(error) = freed {
                self.warn_not_freed(by, error.into());
            }
            return Ok(());
        };
        if self.are_all_marked(&ended.addresses) {
            if node::may_have_spares(state, &ended.tx) {
                self.return_spares(ended.tx, BRIEFLY);
            }
            return Ok(());
        }
        drop(ended);
        match self.free_in_ledger(by) {
            Ok(()) => self.return_spares(state.begin(Scope::Room, Mode::Write)?, BRIEFLY),
            Err(error) => self.warn_not_freed(by, error),
        }
        Ok(())
    }

    /// It runs even where the network has no state, which its claims may have outlived.
    pub fn gc(&self, mode: Mode) -> Result<Changes> {
        let mut changes = node::gc(self.network, &|now| self.last_view(now), mode)?;
        if mode == Mode::Write {
            let refreshed = self.refresh_and_tidy(PATIENTLY);
            (self.network).warn_if_failed("spare blocks could not be returned", refreshed);
        }
        changes.note_returned(self.network, mode)?;
        Ok(changes)
    }

    /// Ends the transaction, and gives back what was spare in it: the allocations of leases that
    /// have ended, and empty blocks.
    pub fn return_spares(&self, tx: Transaction, patience: Duration) {
        let Some(view) = self.last_view(tx.now()) else {
            return;
        };
        let (owed, spare) = (view.owed(tx.blocks()), cluster::claimed_spares(&tx, &view));
        drop(tx);
        let returned = if !owed.is_empty() {
            self.refresh_now(patience)
        } else if !spare.is_empty() {
            let lock = self.cluster.lock(patience);
            lock.and_then(|lock| cluster::give_back_spares(self, &lock, None))
        } else {
            Ok(())
        };
        self.network.warn_if_failed(node::SPARE_LEFT, returned);
    }

    fn are_all_marked(&self, addresses: &[Address]) -> bool {
        let marked = self.cluster.cache().map(|cache| cache.leasable());
        let marked = marked.unwrap_or_default();
        !addresses.is_empty() && addresses.iter().all(|address| marked.contains(*address))
    }

    fn free_in_ledger(&self, by: &Attachment) -> Result<()> {
        let (cluster, now) = (&self.cluster, host::now()?);
        let lock = cluster.lock(PATIENTLY)?;
        if (cluster.cache()).is_some_and(|cache| cache.was_just_unanswered(now)) {
            let why = "the Kubernetes API server has just failed to answer";
            return Err(LedgerError::Unavailable(why.into()).into());
        }
        match (self.ledger(&lock.api).free_attachment(by)).map_err(LedgerError::from) {
            Ok(freed) if freed.is_empty() => Ok(()),
            Ok(freed) => cluster.amend_cache(|cache, _| {
                for claim in &mut cache.claims {
                    claim.per_lease = claim.per_lease.minus(&freed);
                }
            }),
            Err(error) => {
                if matches!(error, LedgerError::Unavailable(_)) {
                    cluster.amend_cache(|cache, now| cache.unanswered = Some(now))?;
                }
                Err(error.into())
            }
        }
    }

    /// A failure must not keep the pod from ending: `gc` frees our allocations, and Calico's
    /// controller those of calico-ipam.
    fn warn_not_freed(&self, by: &Attachment, error: cluster::Error) {
        let warning =
            format_args!("any address of {by} in Calico's records is left there: {error}");
        self.network.state.log.warn(warning);
    }
}
