//! The operator's `release`: freeing by hand.

use super::Network;
use super::del::has_state;
use super::error::{Error, Result};
use super::gc::Changes;
use super::state::State;
use crate::address::{Address, Span};
use crate::allocate::{Attachment, Holder, Lease};

const REASON: &str = "released by hand";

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

impl Network<'_> {
    /// Unless forced, it frees nothing if any holder may be alive.
    pub fn release(&self, target: &Target, force: bool, dry_run: bool) -> Result<Changes> {
        if !has_state(&self.config.locator)? {
            return Ok(Changes::default());
        }
        self.change(dry_run, false, |state| {
            if !force {
                refuse_the_living(state, target)?;
            }
            let mut freed = state.release_where(|_, address, lease| {
                let chosen = target.matches(address, lease.attachment());
                chosen.then_some(REASON)
            })?;
            // What only host-local's files hold. A rehearsal still finds the files of `freed` too.
            let is_new = |address| freed.iter().all(|it| it.address != address);
            let chosen = |address, by: Option<&_>| target.matches(address, by) && is_new(address);
            freed.extend(state.remove_files(chosen, REASON)?);
            Ok(freed)
        })
    }
}

fn refuse_the_living(state: &mut State, target: &Target) -> Result<()> {
    let mut leases = Vec::new();
    for id in state.ids(|_| true) {
        for entry in state.entries(&id)? {
            let lease = state.lease_in(&entry.record).cloned();
            leases.extend(lease.map(|lease| (entry.address, lease)));
        }
    }
    for (address, lease) in leases.into_iter().chain(state.files()?) {
        if target.matches(address, lease.attachment()) && seems_alive(state, address, &lease) {
            let holder = lease.to_string();
            return Err(Error::MayBeAlive { address, holder });
        }
    }
    Ok(())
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
