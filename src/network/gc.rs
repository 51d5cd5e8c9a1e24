//! Freeing without a DEL: the GC verb, and the operator's `gc`.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde::Serialize;

use super::error::Result;
use super::inherited;
use crate::allocate::{Attachment, Block, spare_blocks};
use crate::config::{Config, Locator};
use crate::evidence::{Caller, explain_unjudged};
use crate::recovery::{Records, State};
use crate::store::{Freed, Log, Mode, Scope};
use crate::supply::{BRIEFLY, ClusterSession, Network, PATIENTLY};

#[derive(Debug, Default, Serialize)]
pub struct Changes {
    pub freed: Vec<Freed>,
    pub returned: Vec<IpNet>,
    pub repaired: Vec<IpNet>,
    /// What could not be judged, and why.
    pub warnings: Vec<String>,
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
    let state = State::new(locator, config, log, Caller::Runtime);
    if !state.store.has_state()? {
        return Ok(());
    }
    let network = config.and_then(|config| Network::open(config, log, Caller::Runtime).ok());
    let is_unlisted = |holder: Option<&Attachment>| {
        holder.zip(valid).is_some_and(|(holder, valid)| {
            let nearest = valid.range(holder..).next();
            !nearest.is_some_and(|listed| holder.covers(listed))
        })
    };
    state.transact_past_errors(Scope::Everything, Mode::Write, |records| {
        for (entry, lease) in records.tx.leases()? {
            if is_unlisted(lease.attachment()) && !records.tx.may_be_elsewhere(&lease) {
                records.tx.reclaim(&entry, REASON)?;
            }
        }
        if !records.tx.hosts().may_be_shared() && records.tx.boots().others.is_empty() {
            (records.tx).free_lease_files(|_, holder| is_unlisted(holder), REASON)?;
        }
        if let Some(network) = &network {
            heal(network, records)?;
        }
        records.reclaim(None)?;
        Ok::<_, super::Error>(records.tx.check_all_read(|_| true)?)
    })?;
    if let Some(network) = network {
        network.return_spares(state.begin(Scope::Room, Mode::Write)?, BRIEFLY);
    }
    Ok(())
}

/// The command: repairs damage, holds what is in use without a lease, frees dead leases, returns
/// spare blocks and yields what other nodes have asked for.
pub fn gc(network: &Network, mode: Mode) -> Result<Changes> {
    // With a ledger in the cluster, claims may have outlived the state.
    let has_ledger = network.source.policy().claims_in_cluster;
    if !network.state.store.has_state()? && !has_ledger {
        return Ok(Changes::default());
    }
    let mut changes = change(network, mode, |records, changes| {
        if let Some(resolved) = network.resolve_offline(records.tx.now())
            && records.tx.has_read_all()
        {
            records.hold_unleased(&resolved)?;
        }
        let silent = records.tx.hosts().long_silent(records.tx.now().uptime());
        records.tx.end_boots(&silent)?;
        changes.warnings = explain_unjudged(records.reclaim(None)?);
        changes.freed = records.tx.freed().to_vec();
        Ok(())
    })?;
    let mut yielded = Vec::new();
    if has_ledger && mode == Mode::Write {
        match refresh_and_yield(network, &mut changes.freed) {
            Ok(blocks) => yielded = blocks,
            Err(error) => {
                let warning = format_args!("spare blocks could not be returned: {error}");
                network.state.log.warn(warning);
            }
        }
    }
    if !has_ledger && mode == Mode::Write {
        network.return_spares(network.state.begin(Scope::Room, mode)?, PATIENTLY);
    }
    changes.note_returned(network, mode)?;
    changes.returned.retain(|block| !yielded.contains(block));
    changes.returned.extend(yielded);
    Ok(changes)
}

fn refresh_and_yield(network: &Network, freed: &mut Vec<Freed>) -> Result<Vec<IpNet>> {
    ClusterSession::new(network, None).refresh_now(PATIENTLY)?;
    if network.config.whereabouts().is_some() {
        freed.extend(inherited::free_podless(network)?);
    }
    Ok(ClusterSession::new(network, None).answer_requests(PATIENTLY)?)
}

/// Heals, and lets `free` end leases. In the result, `returned` has the blocks that may go back.
pub(super) fn change(
    network: &Network,
    mode: Mode,
    free: impl Fn(&mut Records, &mut Changes) -> Result<()>,
) -> Result<Changes> {
    fn cidrs(blocks: &[Block], wanted: impl Fn(&Block) -> bool) -> Vec<IpNet> {
        let blocks = blocks.iter().filter(|block| wanted(block));
        blocks.map(|block| block.id.cidr).collect()
    }
    // Taken first, so that the work is done in one transaction, and all of it is reported.
    network.state.evidence.take_survey();
    (network.state).transact_past_errors(Scope::Everything, mode, |records| {
        for id in records.tx.ids(|block| records.tx.is_readable(&block.id)) {
            records.tx.read(&id)?;
        }
        let damaged = cidrs(records.tx.blocks(), |block| block.damaged);
        heal(network, records)?;
        let is_repaired = |it: &Block| !it.damaged && damaged.contains(&it.id.cidr);
        let mut changes = Changes {
            repaired: cidrs(records.tx.blocks(), is_repaired),
            ..Changes::default()
        };
        free(records, &mut changes)?;
        records.tx.check_all_read(|_| true)?;
        let (blocks, now) = (records.tx.blocks(), records.tx.now());
        changes.returned = match (mode, network.resolve_offline(now)) {
            (Mode::Write, _) => cidrs(blocks, Block::is_empty),
            (Mode::DryRun, Some(it)) => cidrs(&spare_blocks(&it, blocks, now), |_| true),
            (Mode::DryRun, None) => Vec::new(),
        };
        Ok(changes)
    })
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.freed.is_empty() && self.returned.is_empty() && self.repaired.is_empty()
    }

    /// Narrows `returned` to the blocks whose files are now gone.
    pub(super) fn note_returned(&mut self, network: &Network, mode: Mode) -> Result<()> {
        if mode == Mode::Write {
            let left = network.state.store.list()?;
            (self.returned).retain(|cidr| left.iter().all(|id| id.cidr != *cidr));
        }
        Ok(())
    }
}

/// Healing needs to know the pools, and to have read every block.
fn heal(network: &Network, records: &mut Records) -> Result<()> {
    if let Some(resolved) = network.resolve_offline(records.tx.now())
        && records.tx.has_read_all()
    {
        records.heal(&resolved)?;
    }
    Ok(())
}
