//! Freeing without a DEL: the GC verb, and the operator's `gc` and `release`.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde::Serialize;

use super::Network;
use super::cluster::{BRIEFLY, Link, PATIENTLY};
use super::del::has_state;
use super::error::{Error, Result};
use super::state::{Freed, State};
use crate::address::{Address, Span};
use crate::allocate::{Attachment, Holder, Lease};
use crate::config::{Config, Locator, Source};
use crate::store::{HostLocalFolder, Journal};

#[derive(Debug, Default, Serialize)]
pub struct Changes {
    pub freed: Vec<Freed>,
    pub returned: Vec<IpNet>,
    pub repaired: Vec<IpNet>,
}

pub enum Target {
    Addresses(Span),
    Container(String),
}

impl Target {
    fn matches(&self, address: Address, holder: Option<&Attachment>) -> bool {
        match self {
            Target::Addresses(span) => span.contains(address),
            Target::Container(id) => holder.is_some_and(|holder| holder.container == *id),
        }
    }
}

/// The GC verb: frees dead leases and, given the `valid` attachments, those of any other. Like DEL
/// it works without a usable `config`.
pub fn collect(
    locator: &Locator,
    config: Option<&Config>,
    journal: &Journal,
    valid: Option<&BTreeSet<Attachment>>,
) -> Result<()> {
    const REASON: &str = "the runtime does not list it";
    if !has_state(locator)? {
        return Ok(());
    }
    let mut state = State::lock(locator, config, journal, None)?;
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
        .map(|config| Network::open(config, journal))
        .transpose()?;
    if let Some(network) = &network {
        network.heal_offline(&mut state)?;
    }
    state.reclaim(None)?;
    if let Some(Err(error)) = network.map(|network| network.tidy(state, BRIEFLY)) {
        journal.warn(format_args!(
            "a spare block is left for `block-ipam gc`: {error}"
        ));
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

    /// Frees by hand. Unless forced, it frees nothing if any holder may be alive.
    pub fn release(&self, target: &Target, force: bool, dry_run: bool) -> Result<Changes> {
        const REASON: &str = "released by hand";
        if !has_state(&self.config.locator)? {
            return Ok(Changes::default());
        }
        self.change(dry_run, false, |state| {
            for id in state.ids(|_| !force) {
                for entry in state.entries(&id)? {
                    let address = entry.address;
                    if let Some(lease) = state.lease_in(&entry.record)
                        && target.matches(address, lease.attachment())
                        && seems_alive(state, address, lease)
                    {
                        let holder = lease.to_string();
                        return Err(Error::MayBeAlive { address, holder });
                    }
                }
            }
            let chosen = |_: &State, address, lease: &Lease| {
                target
                    .matches(address, lease.attachment())
                    .then_some(REASON)
            };
            let mut freed = state.release_where(chosen)?;
            freed.extend(
                state.remove_files(|address, by| force && target.matches(address, by), REASON)?,
            );
            // A rehearsal adopts nothing, so it has yet to see what only host-local's files hold.
            if dry_run && self.config.source == Source::Ranges {
                for (address, by) in HostLocalFolder::unlocked(&self.config.locator).leases()? {
                    if !target.matches(address, by.as_ref())
                        || freed.iter().any(|it| it.address == address)
                    {
                        continue;
                    }
                    let lease = Lease::bare(
                        by.map_or(Holder::Found, Holder::Attachment),
                        state.now,
                        false,
                    );
                    let holder = lease.to_string();
                    if !force && seems_alive(state, address, &lease) {
                        return Err(Error::MayBeAlive { address, holder });
                    }
                    freed.push(Freed {
                        address,
                        holder,
                        reason: REASON,
                    });
                }
            }
            Ok(freed)
        })
    }

    fn change(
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
        let finished = if synchronise && self.config.source.is_remote() {
            drop(state);
            Link::new(self, None).synchronise()
        } else {
            self.tidy(state, PATIENTLY)
        };
        if let Err(error) = finished {
            self.journal
                .warn(format_args!("spare blocks could not be returned: {error}"));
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

/// Whether there is a sign of life: here the operator's word stands against mere doubt.
fn seems_alive(state: &State, address: Address, lease: &Lease) -> bool {
    let mounted = lease
        .netns
        .as_ref()
        .is_some_and(|netns| !crate::host::is_unmounted(netns));
    mounted
        || match state.liveness.survey() {
            Some(survey) => survey.finds(address),
            None => lease.holder != Holder::SetAside && lease.netns.is_some(),
        }
}
