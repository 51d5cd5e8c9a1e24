//! STATUS.

use super::error::Result;
use super::network::Network;
use crate::allocate::{
    Attempt, Demand, Refusal, Step, Tried, View, check_families, widest_demands,
};
use crate::recovery::Records;
use crate::store::{Mode, Scope};

/// Fails if the state cannot be read or, where the configuration asks, `demands` cannot be met.
pub fn status(network: &Network, view: &View, demands: &[Demand]) -> Result<()> {
    (network.state).transact(Scope::Everything, Mode::DryRun, |records| {
        if network.config.fail_status_when_full {
            check_room(records, view, demands)?;
        }
        Ok(())
    })
}

/// The most that an ADD could be given. Fails if no ADD could get an address of each family.
pub fn possible_demands<'v>(network: &Network, view: &'v View) -> Result<Vec<Demand<'v>>> {
    let selection = &network.config.selection;
    let demands = widest_demands(&view.layout, selection)?;
    check_families(&view.layout, selection, &[])?;
    if demands.is_empty() {
        let problem = "there is no enabled pool to assign from";
        return Err(Refusal::BadChoice(problem.into()).into());
    }
    Ok(demands)
}

/// Fails as an ADD would for lack of a free address, dead leases counting as free.
fn check_room(records: &mut Records, view: &View, demands: &[Demand]) -> Result<()> {
    let mut tried = Tried::default();
    loop {
        let tx = &records.tx;
        let attempt = Attempt::new(view, tx.blocks(), &[], &tried, tx.now());
        let Step::Reclaim = attempt.next_step(demands)? else {
            return Ok(());
        };
        records.reclaim(None)?;
        tried.reclaimed = true;
    }
}
