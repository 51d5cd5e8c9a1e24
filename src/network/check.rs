//! CHECK and STATUS.

use super::Network;
use super::choose::{Chooser, Step, Tried};
use super::cluster::ClusterSession;
use super::error::{Error, Result};
use crate::address::Address;
use crate::allocate::{Attachment, Refusal, check_families, widest_demands};

impl Network<'_> {
    /// `previous` are the addresses of `prevResult`, which other plugins may have added to.
    pub fn check(&self, caller: &Attachment, previous: Option<&[Address]>) -> Result<()> {
        let mismatch = |problem: String| Err(Error::Mismatch(problem));
        let mut state = self.lock(Some(caller))?;
        if state.mirror.is_some() {
            self.heal_offline(&mut state)?;
        }
        let held: Vec<Address> = state.held().map(|(address, _)| address).collect();
        if held.is_empty() {
            let network = &self.config.locator.name;
            return mismatch(format!("{caller} holds no lease in network {network}"));
        }
        let Some(previous) = previous else {
            return Ok(());
        };
        if let Some(address) = held.iter().find(|address| !previous.contains(address)) {
            return mismatch(format!("{caller} holds {address}, which prevResult lacks"));
        }
        let site = self.site_offline();
        let ours = |address: Address| {
            state.block_of(address).is_some()
                || site
                    .as_ref()
                    .is_some_and(|site| site.layout.pool_of(address).is_some())
        };
        match previous
            .iter()
            .find(|address| ours(**address) && !held.contains(address))
        {
            Some(address) => mismatch(format!(
                "prevResult has {address}, which {caller} does not hold"
            )),
            None => Ok(()),
        }
    }

    /// Fails if no ADD could work. Runtimes ask every few seconds, so a kept copy that can still
    /// serve is not refreshed for this.
    pub fn status(&self) -> Result<()> {
        self.store.check_writable()?;
        let mut state = self.rehearse()?;
        let usable = |site: &super::ResolvedNetwork| {
            site.kept
                .as_ref()
                .is_none_or(|kept| kept.is_usable(state.now))
        };
        let site = match self.site_offline().filter(usable) {
            Some(site) => site,
            None => ClusterSession::new(self, None).enter(None)?.1,
        };
        let demands = widest_demands(&site.layout, &self.config.selection)?;
        // A runtime passes ipRanges to ADD alone, so here a family may rightly have no range.
        if !self.config.runtime_ranges {
            check_families(&site.layout, &self.config.selection, &[])?;
        }
        if demands.is_empty() && !self.config.runtime_ranges {
            return Err(
                Refusal::BadChoice("there is no enabled pool to assign from".into()).into(),
            );
        }
        let mut tried = Tried::default();
        while self.config.fail_status_when_full
            && let Step::Reclaim = Chooser::new(self, &state, &site, &tried).next_step(&demands)?
        {
            tried.reclaimed = true;
            state.reclaim(None)?;
        }
        Ok(())
    }
}
