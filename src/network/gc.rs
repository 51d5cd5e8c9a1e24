//! Freeing without a DEL: the GC verb, and the operator's `gc`.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde::Serialize;

use super::Network;
use super::cluster::{BRIEFLY, ClusterSession, PATIENTLY};
use super::del::has_state;
use super::error::Result;
use super::state::{Freed, State};
use crate::allocate::Attachment;
use crate::config::{Config, Locator};
use crate::store::Log;

#[derive(Debug, Default, Serialize)]
pub struct Changes {
    pub freed: Vec<Freed>,
    pub returned: Vec<IpNet>,
    pub repaired: Vec<IpNet>,
}

/// The GC verb: frees dead leases and, given the `valid` attachments, those of any other. Like DEL
/// it works without a usable `config`.
pub fn collect(
    locator: &Locator,
    config: Option<&Config>,
    log: &Log,
    valid: Option<&BTreeSet<Attachment>>,
) -> Result<()> {
    const REASON: &str = "the runtime does not list it";
    if !has_state(locator)? {
        return Ok(());
    }
    let mut state = State::lock(locator, config, log, None)?;
    if let Some(valid) = valid {
        let unlisted = |holder: Option<&Attachment>| {
            holder.is_some_and(|holder| {
                !valid
                    .range(holder..)
                    .next()
                    .is_some_and(|it| holder.covers(it))
            })
        };
        state.release_where(|_, _, lease| unlisted(lease.attachment()).then_some(REASON))?;
        state.remove_files(|_, holder| unlisted(holder), REASON)?;
    }
    let network = config
        .map(|config| Network::open(config, log))
        .transpose()?;
    if let Some(network) = &network {
        network.heal_offline(&mut state)?;
    }
    state.reclaim(None)?;
    if let Some(network) = network {
        network.tidy(state, BRIEFLY);
    }
    Ok(())
}

impl Network<'_> {
    /// Repairs damage, frees dead leases and returns spare blocks.
    pub fn gc(&self, dry_run: bool) -> Result<Changes> {
        // With a ledger in the cluster, claims may have outlived the state.
        if !has_state(&self.config.locator)? && !self.config.source.is_remote() {
            return Ok(Changes::default());
        }
        self.change(dry_run, true, |state| state.reclaim(None))
    }

    /// Heals, lets `free` end leases, and returns the blocks that are then spare. To `synchronise`
    /// is to ask a ledger in the cluster even if none is.
    pub(super) fn change(
        &self,
        dry_run: bool,
        synchronise: bool,
        free: impl FnOnce(&mut State) -> Result<Vec<Freed>>,
    ) -> Result<Changes> {
        let cidrs = |state: &State, damaged_only: bool| -> Vec<IpNet> {
            let blocks = state
                .blocks
                .iter()
                .filter(|block| block.damaged || !damaged_only);
            blocks.map(|block| block.id.cidr).collect()
        };
        let mut state = if dry_run {
            self.rehearse()?
        } else {
            self.lock(None)?
        };
        for id in state.ids(|_| true) {
            state.entries(&id)?;
        }
        let (mut repaired, mut returned) = (cidrs(&state, true), cidrs(&state, false));
        if !dry_run {
            self.heal_offline(&mut state)?;
            repaired.retain(|cidr| !cidrs(&state, true).contains(cidr));
        }
        let freed = free(&mut state)?;
        if dry_run {
            let spare = self.site_offline().map(|site| self.spare(&state, &site));
            returned = spare.iter().flatten().map(|block| block.id.cidr).collect();
            return Ok(Changes {
                freed,
                returned,
                repaired,
            });
        }
        if synchronise && self.config.source.is_remote() {
            drop(state);
            if let Err(error) = ClusterSession::new(self, None).synchronise() {
                self.log
                    .warn(format_args!("spare blocks could not be returned: {error}"));
            }
        } else {
            self.tidy(state, PATIENTLY);
        }
        let left = self.store.list()?;
        returned.retain(|cidr| left.iter().all(|id| id.cidr != *cidr));
        Ok(Changes {
            freed,
            returned,
            repaired,
        })
    }
}
