//! The operator's `release`: freeing by hand.

use super::error::{Error, Result};
use super::gc::{Changes, change};
use super::network::{LastView, Network};
use crate::address::{Address, Span};
use crate::allocate::{Attachment, Lease, NetnsRef, Verdict};
use crate::evidence::{Judge, OwnRecord};
use crate::store::{Freed, Mode};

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

/// Unless forced, it frees nothing if any holder may be alive.
pub fn release(
    network: &Network,
    last_view: LastView,
    target: &Target,
    force: bool,
    mode: Mode,
) -> Result<Changes> {
    change(network, last_view, mode, |records, changes| {
        let (tx, judge) = (&mut records.tx, &records.judge);
        let mut leases = tx.leases()?;
        leases.retain(|(entry, lease)| target.matches(entry.address, lease.attachment()));
        let files = tx.lease_files()?.into_iter();
        let files = files.map(|(address, file)| (address, file.lease(tx.now(), false)));
        let filed = files.filter(|(address, lease)| target.matches(*address, lease.attachment()));
        let recorded = (leases.iter()).map(|(entry, lease)| (entry.address, lease.clone()));
        if !force {
            for (address, lease) in recorded.chain(filed) {
                if may_be_alive(judge, address, &lease)? {
                    let holder = lease.to_string();
                    return Err(Error::MayBeAlive { address, holder });
                }
            }
        }
        for (entry, _) in &leases {
            tx.release(entry, REASON)?;
        }
        tx.free_lease_files(|address, holder| target.matches(address, holder), REASON)?;
        // Healing may have come first to some of them.
        let is_chosen = |freed: &&Freed| target.matches(freed.address, freed.attachment.as_ref());
        changes.freed = tx.freed().iter().filter(is_chosen).cloned().collect();
        Ok(())
    })
}

/// The operator's word stands against mere doubt, unless the lease names a netns that may be there.
fn may_be_alive(judge: &Judge, address: Address, lease: &Lease) -> Result<bool> {
    Ok(match judge.lease(address, lease, &[])? {
        Verdict::InUse(_) => true,
        Verdict::Gone => false,
        Verdict::Unknown(_) => {
            let own = OwnRecord::held_by(lease.attachment());
            lease.netns != NetnsRef::default() || judge.address(address, own)?.is_in_use()
        }
    })
}
