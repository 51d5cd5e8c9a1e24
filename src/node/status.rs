//! STATUS.

use super::error::Result;
use super::network::Network;
use crate::allocate::{
    Attempt, Block, BlockRequest, Demand, Refusal, Step, Tried, View, check_families,
    widest_demands,
};
use crate::store::{Mode, Scope};

/// Fails if the state cannot be read. With `failStatusWhenFull`, it also fails as an ADD with these
/// `demands` would for lack of a free address, dead leases counting as free. `may_meet` says whether
/// the source may have more for a node that has those blocks.
pub fn status(
    network: &Network,
    view: &View,
    demands: &[Demand],
    may_meet: impl Fn(&BlockRequest, &[Block]) -> bool,
) -> Result<()> {
    (network.state).transact(Scope::Everything, Mode::DryRun, |records| {
        if !network.config.fail_status_when_full {
            return Ok(());
        }
        let mut tried = Tried::default();
        loop {
            let (blocks, now) = (records.tx.blocks(), records.tx.now());
            match Attempt::new(view, blocks, &[], &tried, now).next_step(demands)? {
                Step::Lease(_) | Step::Held(_) => return Ok(()),
                Step::Reclaim => {
                    records.reclaim(None)?;
                    tried.reclaimed = true;
                }
                Step::Short(needs) => match needs.iter().find(|need| !may_meet(need, blocks)) {
                    Some(unmet) => tried.rule_out(unmet),
                    None => return Ok(()),
                },
            }
        }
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
