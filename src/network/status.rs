//! STATUS.

use super::error::Result;
use crate::allocate::{
    Attempt, Demand, Refusal, ResolvedNetwork, Step, Tried, check_families, widest_demands,
};
use crate::recovery::Records;
use crate::store::{Mode, Scope};
use crate::supply::{ClusterSession, Network, PATIENTLY};
use crate::{host, supply};

/// Fails if no ADD could work.
pub fn status(network: &Network) -> Result<()> {
    let (config, state) = (network.config, &network.state);
    state.store.check_writable()?;
    network.source.admit(false, &state.store)?;
    let resolved = resolve(network)?;
    let demands = possible_demands(network, &resolved)?;
    state.transact(Scope::Everything, Mode::DryRun, |records| {
        if config.fail_status_when_full {
            check_room(records, &resolved, &demands)?;
        }
        Ok(())
    })
}

fn possible_demands<'r>(
    network: &Network,
    resolved: &'r ResolvedNetwork,
) -> Result<Vec<Demand<'r>>> {
    let selection = &network.config.selection;
    let demands = widest_demands(&resolved.layout, selection)?;
    // A runtime passes ipRanges to ADD alone, so here a family may rightly have no range.
    if !network.source.describe().has_hidden_ranges {
        check_families(&resolved.layout, selection, &[])?;
        if demands.is_empty() {
            let problem = "there is no enabled pool to assign from";
            return Err(Refusal::BadChoice(problem.into()).into());
        }
    }
    Ok(demands)
}

/// Fails as an ADD would for lack of a free address, dead leases counting as free.
fn check_room(records: &mut Records, network: &ResolvedNetwork, demands: &[Demand]) -> Result<()> {
    let mut tried = Tried::default();
    loop {
        let tx = &records.tx;
        let attempt = Attempt::new(network, tx.blocks(), &[], &tried, tx.now());
        let Step::Reclaim = attempt.next_step(demands)? else {
            return Ok(());
        };
        records.reclaim(None)?;
        tried.reclaimed = true;
    }
}

/// Runtimes ask every few seconds, so a cache that can still serve is not refreshed for this. But a
/// node that fails gets no pod whose ADD would learn of a new pool or label.
fn resolve<'a>(network: &'a Network) -> supply::Result<ResolvedNetwork<'a>> {
    let mut session = ClusterSession::new(network, None);
    loop {
        let now = host::now()?;
        let cache = network.cache().filter(|cache| cache.is_usable(now));
        let is_known = cache.is_some() || network.api().is_none();
        let resolved = network.resolve(cache.as_ref(), now);
        let is_fresh = cache.is_some_and(|cache| cache.is_fresh(now));
        let will_do = |it| is_fresh || possible_demands(network, it).is_ok();
        let is_final = network.api().is_none() || session.has_refreshed();
        if is_known && (is_final || resolved.as_ref().is_ok_and(will_do)) {
            return resolved;
        }
        session.refresh_due(PATIENTLY)?;
    }
}
