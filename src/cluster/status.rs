//! STATUS, with a ledger in the cluster.

use super::error::Result;
use super::ledger::Ledger;
use super::link::PATIENTLY;
use crate::allocate::View;
use crate::{host, node};

/// Fails if no ADD could work.
pub fn status(ledger: &impl Ledger) -> Result<()> {
    let network = ledger.cluster().network;
    let view = match view_that_will_do(ledger)? {
        Some(view) => view,
        None => refreshed_view(ledger)?,
    };
    let demands = node::possible_demands(network, &view)?;
    // Whether the ledger has a block is not asked: the next ADD finds out.
    Ok(node::status(network, &view, &demands, |_, _| true)?)
}

/// Runtimes ask every few seconds, so a cache that can still serve is not refreshed for this. But a
/// node that fails gets no pod whose ADD would learn of a new pool or label.
fn view_that_will_do(ledger: &impl Ledger) -> Result<Option<View<'_>>> {
    let (cluster, now) = (ledger.cluster(), host::now()?);
    let Some(cache) = cluster.usable_cache(now) else {
        return Ok(None);
    };
    let can_serve = |view: &View| node::possible_demands(cluster.network, view).is_ok();
    let view = ledger.view(&cache, now).ok();
    Ok(view.filter(|view| cache.is_fresh(now) || can_serve(view)))
}

fn refreshed_view(ledger: &impl Ledger) -> Result<View<'_>> {
    let lock = ledger.cluster().lock(PATIENTLY)?;
    // The call before this one in the queue may have done the work.
    if let Some(view) = view_that_will_do(ledger)? {
        return Ok(view);
    }
    ledger.refresh(&lock)?;
    Ok(ledger.cached_view(host::now()?)?.unwrap_or_default())
}
