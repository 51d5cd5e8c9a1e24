//! The way back to calico-ipam: leases become Calico's own allocations, and the blocks' files go.

use std::collections::BTreeMap;
use std::time::Duration;

use ipnet::IpNet;
use serde::Serialize;

use super::Calico;
use super::attribute::Attribute;
use super::block::IpamBlock;
use crate::address::{Address, AddressSet, Span};
use crate::allocate::{Attachment, Pod, Verdict};
use crate::config::Source;
use crate::evidence::OwnRecord;
use crate::recovery::Records;
use crate::store::{Mode, Scope};
use crate::supply::{self, Network, PATIENTLY};

/// Each lease of a block takes up to three requests.
const TIME_PER_BLOCK: Duration = Duration::from_secs(120);

#[derive(Debug, Default, Serialize)]
pub struct HandedBack {
    pub blocks: Vec<IpNet>,
    pub leases: Vec<Handover>,
}

/// What became of one lease.
#[derive(Debug, Serialize)]
pub struct Handover {
    pub address: Address,
    pub handle: String,
    /// As `namespace/name`. Without it, Calico's controller never frees the address.
    pub pod: Option<String>,
    /// Why Calico's records could not take it; they are left as they are.
    pub problem: Option<String>,
}

/// A lease, as far as Calico's records can express it.
struct Tenant {
    address: Address,
    /// `None` if the holder is unknown.
    attachment: Option<Attachment>,
    pod: Pod,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the record of {0} is lost, and nothing shows whether it is in use; run `block-ipam gc` \
         first, which holds such addresses"
    )]
    Unvouched(Address),
    #[error(transparent)]
    Other(supply::Error),
}

impl<E: Into<supply::Error>> From<E> for Error {
    fn from(error: E) -> Error {
        Error::Other(error.into())
    }
}

/// `None` with another source. It may be cut short anywhere and run again: until a block's file is
/// gone, the plugin can also carry on with it.
pub fn hand_back(network: &Network, mode: Mode) -> Result<Option<HandedBack>, Error> {
    let (Source::Calico { group, .. }, Some(api)) = (&network.config.source, network.api()) else {
        return Ok(None);
    };
    let (calico, state) = (
        Calico::new(network.config, &network.node, api, *group),
        &network.state,
    );
    let cluster_lock = (mode == Mode::Write).then(|| state.store.lock_cluster(PATIENTLY));
    let _cluster_lock = cluster_lock.transpose()?;
    api.allow(PATIENTLY);
    let mut claimed = calico.blocks()?.sound;
    claimed.retain(|block| !block.records_of(&calico.owner).is_empty());

    let tenants = state.transact(Scope::Everything, mode, |records| {
        // Without the cache, no ADD can lease before it has had the cluster lock, which we hold.
        records.tx.remove_cluster_cache(&network.node)?;
        let filed = records.tx.ids(|it| it.is_of(network.source.header_name()));
        let mut all = BTreeMap::new();
        for cidr in filed
            .iter()
            .map(|id| id.cidr)
            .chain(claimed.iter().map(|block| block.cidr))
        {
            all.insert(cidr, tenants(records, cidr, network.config.persistent)?);
        }
        Ok::<_, Error>(all)
    })?;

    let mut done = HandedBack::default();
    for (cidr, tenants) in tenants {
        api.allow(TIME_PER_BLOCK);
        let leases = hand_over(&calico, cidr, &tenants, mode)?;
        // The file is the only record of a lease that Calico could not take.
        if leases.iter().all(|lease| lease.problem.is_none()) {
            let mut tx = state.begin(Scope::Room, mode)?;
            tx.remove_blocks(&tx.ids(|block| block.id.cidr == cidr))?;
        }
        done.blocks.push(cidr);
        done.leases.extend(leases);
    }
    Ok(Some(done))
}

/// Whoever may be using an address of the block, whether or not a record says so.
fn tenants(records: &mut Records, cidr: IpNet, persistent: bool) -> Result<Vec<Tenant>, Error> {
    let recorded = records.tx.records_in(cidr)?;
    let mut tenants = Vec::new();
    for address in Span::from(cidr).addresses() {
        let (attachment, pod) = match recorded
            .get(&address)
            .map(|it| it.lease(records.tx.boots()))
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

/// Records `tenants` as calico-ipam would have, and frees all else of ours, in one write to the
/// block. Doing it again changes nothing.
fn hand_over(
    calico: &Calico,
    cidr: IpNet,
    tenants: &[Tenant],
    mode: Mode,
) -> super::Result<Vec<Handover>> {
    let owner = &calico.owner;
    let record = |it: &Tenant| calico.allocation_for(it.address, it.attachment.as_ref(), &it.pod);
    let attributes: Vec<Attribute> = tenants.iter().map(record).collect::<super::Result<_>>()?;
    calico.store.retrying(|| {
        let read = calico.read(cidr)?.unwrap_or_else(|| IpamBlock::draft(cidr));
        let (mut block, mut handovers) = (read.clone(), Vec::new());
        block.assign(&read.select(|it| it.belongs_to(owner)), None);
        let available = block.free(Duration::ZERO);
        for (
            Tenant {
                address,
                attachment,
                ..
            },
            fresh,
        ) in tenants.iter().zip(&attributes)
        {
            let present = read.attribute(*address);
            let is_same = |it: &&Attribute| it.handle() == fresh.handle();
            // An allocation has the pod's whole name, as the runtime gave it.
            let allocation =
                present.filter(|it| is_same(it) || it.belongs_to(owner) && !it.is_mark());
            let attribute = allocation.unwrap_or(fresh).clone().disowned();
            let mut problem = None;
            if block.is_draft() {
                problem = Some("its IPAMBlock is gone; `block-ipam gc` makes it again".into());
            } else if available.contains(*address) {
                block.assign(&AddressSet::of(*address), Some(attribute.clone()));
            } else if attachment.is_none() {
                // We only found the address in use, and Calico already records its holder.
                continue;
            } else if let Some(other) = present.filter(|it| !is_same(it)) {
                problem = Some(format!("Calico has it allocated to {}", other.describe()));
            }
            handovers.push(Handover {
                address: *address,
                handle: attribute.handle().to_owned(),
                pod: attribute.pod(),
                problem,
            });
        }
        if mode == Mode::Write {
            calico.save_or_delete(block, owner, false)?;
        }
        Ok(handovers)
    })
}
