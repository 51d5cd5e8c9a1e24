//! Turns a node's leases into allocations of Calico's own.

use std::time::Duration;

use ipnet::IpNet;
use serde::Serialize;

use super::attribute::Attribute;
use super::block::IpamBlock;
use super::client::IpamBlocks;
use crate::address::{Address, AddressSet};
use crate::allocate::{Attachment, Pod};
use crate::kube::Result;
use crate::store::Mode;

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
pub struct Tenant {
    pub address: Address,
    /// `None` if the holder is unknown.
    pub attachment: Option<Attachment>,
    pub pod: Pod,
}

impl IpamBlocks<'_> {
    /// The blocks in which this node has a mark or an allocation of ours.
    pub fn blocks_with_records(&self) -> Result<Vec<IpNet>> {
        let mut blocks = self.blocks()?.sound;
        blocks.retain(|block| !block.records_of(&self.owner).is_empty());
        Ok(blocks.iter().map(|block| block.cidr).collect())
    }

    /// Records `tenants` as calico-ipam would have, and frees all else of ours, in one write to the
    /// block. Doing it again changes nothing.
    pub fn hand_over(&self, cidr: IpNet, tenants: &[Tenant], mode: Mode) -> Result<Vec<Handover>> {
        let owner = &self.owner;
        let record = |tenant: &Tenant| {
            self.allocation_for(tenant.address, tenant.attachment.as_ref(), &tenant.pod)
        };
        let attributes: Vec<Attribute> = tenants.iter().map(record).collect::<Result<_>>()?;
        self.store.retrying(|| {
            let read = self.read(cidr)?.unwrap_or_else(|| IpamBlock::draft(cidr));
            let (mut block, mut handovers) = (read.clone(), Vec::new());
            block.assign(&read.select(|attribute| attribute.belongs_to(owner)), None);
            let available = block.free(Duration::ZERO, self.store.api.clock());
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
                let is_same = |attribute: &&Attribute| attribute.handle() == fresh.handle();
                // An allocation has the pod's whole name, as the runtime gave it.
                let allocation = present.filter(|attribute| {
                    is_same(attribute) || attribute.belongs_to(owner) && !attribute.is_mark()
                });
                let attribute = allocation.unwrap_or(fresh).clone().disowned();
                let mut problem = None;
                if block.is_draft() {
                    problem = Some("its IPAMBlock is gone; `block-ipam gc` makes it again".into());
                } else if available.contains(*address) {
                    block.assign(&AddressSet::of(*address), Some(attribute.clone()));
                } else if attachment.is_none() {
                    // We only found the address in use, and Calico already records its holder.
                    continue;
                } else if let Some(other) = present.filter(|attribute| !is_same(attribute)) {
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
                self.save_or_delete(block, owner, false)?;
            }
            Ok(handovers)
        })
    }
}
