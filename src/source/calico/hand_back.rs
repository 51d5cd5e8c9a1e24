//! The way back to calico-ipam: leases become Calico's own allocations, and the blocks' files go.

use std::collections::BTreeMap;
use std::time::Duration;

use ipnet::IpNet;
use serde::Serialize;

use super::ledger::{Handover, Tenant};
use super::source::{Calico, HEADER_NAME};
use crate::address::{Address, Span};
use crate::allocate::{Pod, Verdict};
use crate::cluster::{self, PATIENTLY};
use crate::evidence::OwnRecord;
use crate::recovery::Records;
use crate::store::{Mode, Scope};

/// Each lease of a block takes up to three requests.
const TIME_PER_BLOCK: Duration = Duration::from_secs(120);

#[derive(Debug, Default, Serialize)]
pub struct HandedBack {
    pub blocks: Vec<IpNet>,
    pub leases: Vec<Handover>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the record of {0} is lost, and nothing shows whether it is in use; run `block-ipam gc` \
         first, which holds such addresses"
    )]
    Unvouched(Address),
    #[error(transparent)]
    Other(cluster::Error),
}

impl<E: Into<cluster::Error>> From<E> for Error {
    fn from(error: E) -> Error {
        Error::Other(error.into())
    }
}

impl Calico<'_> {
    /// It may be cut short anywhere and run again: until a block's file is gone, the plugin can
    /// also carry on with it.
    pub fn hand_back(&self, mode: Mode) -> Result<HandedBack, Error> {
        let (network, api) = (self.network, &self.cluster.api);
        let lock = (mode == Mode::Write).then(|| self.cluster.lock(PATIENTLY));
        let _lock = lock.transpose()?;
        let claimed = self.ledger(&api.within(PATIENTLY)).blocks_with_records()?;

        let tenants = network.state.transact(Scope::Everything, mode, |records| {
            // Without the cache, no ADD can lease before it has had the cluster lock, which we hold.
            records.tx.remove_cluster_cache(&network.node)?;
            let filed = records.tx.ids(|block| block.is_of(HEADER_NAME));
            let mut all = BTreeMap::new();
            for cidr in (filed.iter().map(|id| id.cidr)).chain(claimed.iter().copied()) {
                all.insert(cidr, tenants(records, cidr, network.config.persistent)?);
            }
            Ok::<_, Error>(all)
        })?;

        let mut done = HandedBack::default();
        for (cidr, tenants) in tenants {
            let leases =
                (self.ledger(&api.within(TIME_PER_BLOCK))).hand_over(cidr, &tenants, mode)?;
            // The file is the only record of a lease that Calico could not take.
            if leases.iter().all(|lease| lease.problem.is_none()) {
                let mut tx = network.state.begin(Scope::Room, mode)?;
                tx.remove_blocks(&tx.ids(|block| block.id.cidr == cidr))?;
            }
            done.blocks.push(cidr);
            done.leases.extend(leases);
        }
        Ok(done)
    }
}

/// Whoever may be using an address of the block, whether or not a record says so.
fn tenants(records: &mut Records, cidr: IpNet, persistent: bool) -> Result<Vec<Tenant>, Error> {
    let recorded = records.tx.records_in(cidr)?;
    let mut tenants = Vec::new();
    for address in Span::from(cidr).addresses() {
        let (attachment, pod) = match recorded
            .get(&address)
            .map(|record| record.lease(records.tx.boots()))
        {
            Some(None) => continue,
            Some(Some(lease)) => {
                let may_end = !lease.is_persistent();
                if may_end && records.judge.lease(address, lease, &[])? == Verdict::Gone {
                    continue;
                }
                (lease.attachment().cloned(), lease.pod.clone())
            }
            None => match records.judge.address(address, OwnRecord::Nameless)? {
                Verdict::InUse(user) if !persistent => (user.attachment, Pod::default()),
                Verdict::Gone if !persistent => continue,
                _ => return Err(Error::Unvouched(address)),
            },
        };
        tenants.push(Tenant {
            address,
            attachment,
            pod,
        });
    }
    Ok(tenants)
}
