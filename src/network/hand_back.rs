//! The way back to calico-ipam: leases become Calico's own allocations, and the blocks' files go.

use std::collections::BTreeMap;
use std::time::Duration;

use ipnet::IpNet;
use serde::Serialize;

use super::Network;
use super::cluster::PATIENTLY;
use super::error::{Error, Result};
use super::state::State;
use crate::address::{Address, Span};
use crate::allocate::{Block, Pod, Record};
use crate::config::Source;
use crate::host::{Doing, if_exists};
use crate::store::Lock;
use crate::supply::calico::{Calico, Handover, Tenant};

/// Each lease of a block takes up to three requests.
const TIME_PER_BLOCK: Duration = Duration::from_secs(120);

#[derive(Debug, Default, Serialize)]
pub struct HandedBack {
    pub blocks: Vec<IpNet>,
    pub leases: Vec<Handover>,
}

impl Network<'_> {
    /// `None` with another ledger. It may be cut short anywhere and run again: until a block's file
    /// is gone, the plugin can also carry on with it.
    pub fn hand_back(&self, dry_run: bool) -> Result<Option<HandedBack>> {
        let (Source::Calico, Some(api)) = (self.config.source, &self.api) else {
            return Ok(None);
        };
        let calico = Calico::new(self.config, &self.node, api);
        let turn = (!dry_run).then(|| Lock::take(&self.store.cluster_lock_path(), PATIENTLY));
        let _turn = turn.transpose()?;
        api.allow(PATIENTLY);
        let marked = calico.marked_blocks()?;

        let state = if dry_run {
            self.rehearse()?
        } else {
            self.lock(None)?
        };
        if !dry_run {
            // Without the kept copy no ADD can lease before it has had the turn, which we hold.
            let path = self.kept_path();
            if_exists(std::fs::remove_file(&path)).doing("remove", &path)?;
        }
        let is_calicos = |block: &&Block| block.is_of(Source::Calico.name());
        let filed = state
            .blocks
            .iter()
            .filter(is_calicos)
            .map(|block| block.id.cidr);
        let tenants = filed
            .chain(marked)
            .map(|cidr| Ok((cidr, tenants(&state, cidr)?)));
        let tenants: BTreeMap<IpNet, Vec<Tenant>> = tenants.collect::<Result<_>>()?;
        drop(state);

        let mut done = HandedBack::default();
        for (cidr, tenants) in tenants {
            api.allow(TIME_PER_BLOCK);
            let leases = calico.hand_over(cidr, &tenants, dry_run)?;
            // The file is the only record of a lease that Calico could not take.
            if !dry_run && leases.iter().all(|lease| lease.problem.is_none()) {
                let mut state = self.lock(None)?;
                for id in state.ids(|block| block.id.cidr == cidr) {
                    state.remove_block(&id)?;
                }
            }
            done.blocks.push(cidr);
            done.leases.extend(leases);
        }
        Ok(Some(done))
    }
}

/// Whoever may be using an address of the block, whether or not a record says so.
fn tenants(state: &State, cidr: IpNet) -> Result<Vec<Tenant>> {
    let mut records: BTreeMap<Address, Record> = BTreeMap::new();
    for id in state.ids(|block| block.id.span().overlaps(cidr)) {
        for (address, record) in state.store.read(&id)?.records {
            if records
                .get(&address)
                .is_none_or(|known| state.lease_in(known).is_none())
            {
                records.extend(record.map(|record| (address, record)));
            }
        }
    }
    let mut tenants = Vec::new();
    for address in Span::from(cidr).addresses() {
        let Some(record) = records.get(&address) else {
            let survey = state.liveness.survey().filter(|_| !state.persistent);
            if survey.ok_or(Error::Unvouched(address))?.finds(address) {
                tenants.push(Tenant {
                    address,
                    container: None,
                    pod: Pod::default(),
                });
            }
            continue;
        };
        let lease = state.lease_in(record);
        if let Some(lease) =
            lease.filter(|it| state.persistent || !state.liveness.is_dead(address, it))
        {
            let container = lease.attachment().map(|it| it.container.clone());
            tenants.push(Tenant {
                address,
                container,
                pod: lease.pod.clone(),
            });
        }
    }
    Ok(tenants)
}
