//! Calico's records as a whole, for commands that have no network's configuration.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::block::IpamBlock;
use super::client::IpamBlocks;
use super::datastore::Kind;
use super::pools::IpPool;
use crate::address::{Address, AddressSet};
use crate::cluster::{Action, Collected};
use crate::kube::Result;

/// What one IPAMBlock says of nodes.
pub struct BlockSummary {
    pub cidr: IpNet,
    /// The node that it is routed to.
    pub node: Option<String>,
    /// What each node has marked or allocated in it, through whichever plugin.
    pub held: BTreeMap<String, AddressSet>,
    /// The nodes that have done so through us. Calico's controller leaves those records alone.
    pub ours: Vec<String>,
}

impl IpamBlocks<'_> {
    pub fn pool_cidrs(&self) -> Result<Vec<IpNet>> {
        Ok(IpPool::list(&self.store)?
            .iter()
            .map(|pool| pool.cidr)
            .collect())
    }

    /// Malformed blocks are passed over.
    pub fn for_each_block(&self, mut each: impl FnMut(BlockSummary)) -> Result<()> {
        self.store.for_each(Kind::Block, |object| {
            if let Some(block) = IpamBlock::parse(object) {
                each(summary(&block));
            }
        })
    }

    /// Frees the marks and allocations that we have made for `node`, in every network.
    pub fn release_node(&self, node: &str, dry_run: bool) -> Result<Vec<Collected>> {
        let mut found = Vec::new();
        self.store.for_each(Kind::Block, |object| {
            for block in IpamBlock::parse(object).iter() {
                let owners = block
                    .owners()
                    .into_iter()
                    .filter(|owner| owner.node == node);
                found.extend(owners.map(|owner| (block.cidr, owner)));
            }
        })?;
        let mut released = Vec::new();
        for (cidr, owner) in found {
            if dry_run
                || self
                    .store
                    .retrying(|| self.release(&owner, cidr, |_| true))?
            {
                released.push(Collected {
                    cidr,
                    node: owner.node,
                    action: Action::Delete,
                    problem: None,
                });
            }
        }
        Ok(released)
    }
}

fn summary(block: &IpamBlock) -> BlockSummary {
    let mut held = BTreeMap::<&str, Vec<Address>>::new();
    for (address, holder) in block.holders() {
        held.entry(holder.field("node")).or_default().push(address);
    }
    let held = held.into_iter().filter(|(node, _)| !node.is_empty());
    let mut ours = Vec::from_iter(block.owners().into_iter().map(|owner| owner.node));
    ours.dedup();
    BlockSummary {
        cidr: block.cidr,
        node: block.node().map(String::from),
        held: (held.map(|(node, all)| (node.to_owned(), all.into_iter().collect()))).collect(),
        ours,
    }
}
