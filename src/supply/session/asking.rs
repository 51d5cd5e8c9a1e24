//! Asks other nodes to yield addresses that this one could not claim.

use std::time::Duration;

use ipnet::IpNet;

use super::{ClusterSession, PATIENTLY};
use crate::address::AddressSet;
use crate::host;
use crate::supply::Result;
use crate::supply::cache::OpenRequest;
use crate::supply::kubernetes::AddressRequest;

const RENEW_AFTER: Duration = Duration::from_secs(60);
/// By then every owner that is going to answer has had a turn of its `gc` timer.
const HOPE_FOR: Duration = Duration::from_secs(6 * 60);

impl ClusterSession<'_> {
    /// Asks for those of the `wanted` addresses that this call found claimed by others. True if
    /// waiting is likely to bring one.
    ///
    /// The request is made even if they all seem to be leased, since the ledger hears of no DEL.
    pub fn ask_owners(&mut self, wanted: &AddressSet) -> Result<bool> {
        let (now, mut shortages) = (host::now()?, std::mem::take(&mut self.shortages));
        shortages.retain(|it| wanted.overlaps(it.range));
        let mut open = self.network.cache().map_or(Vec::new(), |it| it.requests);
        open.retain(|it| it.last_written.is_within(AddressRequest::LIFETIME, now));
        if shortages.is_empty() {
            // The ledger was not asked again, so the answer of a moment ago stands.
            let exhausted = self.network.cache().map(|it| it.view(now).exhausted);
            let pools: AddressSet = exhausted.iter().flatten().map(|(pool, _)| *pool).collect();
            open.retain(|it| pools.overlaps(it.range) && it.range.size() > 1);
        }
        for shortage in &shortages {
            self.lock(PATIENTLY)?;
            let old = open.extract_if(.., |it| it.range == shortage.range).last();
            let recent = old.as_ref().map(|it| it.last_written);
            let recent = recent.filter(|at| at.is_within(RENEW_AFTER, now));
            if let (None, Some(ledger)) = (recent, self.kubernetes()) {
                ledger.request(shortage.range)?;
            }
            open.push(OpenRequest {
                range: shortage.range,
                first_written: old.map_or(now, |it| it.first_written),
                last_written: recent.unwrap_or(now),
                may_be_idle: shortage.may_be_idle,
            });
            self.amend_cache(|cache, _| cache.requests = open.clone())?;
        }
        if !shortages.is_empty() {
            open.retain(|it| shortages.iter().any(|shortage| shortage.range == it.range));
        }
        Ok(open.iter().any(|it| {
            wanted.overlaps(it.range) && it.may_be_idle && it.first_written.is_within(HOPE_FOR, now)
        }))
    }

    /// Withdraws the requests that a new claim for `block` has met. One that is left expires.
    pub(super) fn withdraw_requests(&self, block: IpNet) -> Result<()> {
        let mut met = self.network.cache().map_or(Vec::new(), |it| it.requests);
        met.retain(|it| it.range.overlaps(block));
        let Some(ledger) = self.kubernetes().filter(|_| !met.is_empty()) else {
            return Ok(());
        };
        self.amend_cache(|cache, _| cache.requests.retain(|it| !it.range.overlaps(block)))?;
        for request in met {
            if let Err(error) = ledger.withdraw_request(request.range) {
                let warning = format_args!("an AddressRequest is left to expire: {error}");
                self.network.state.log.warn(warning);
            }
        }
        Ok(())
    }
}
