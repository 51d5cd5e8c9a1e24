//! Every node's part in Calico's blocks, for reports.

use super::affinity::{Affinity, State};
use super::attribute::{Attribute, Owner};
use super::block::IpamBlock;
use super::client::{IpamBlocks, MALFORMED};
use crate::allocate::Share;
use crate::cluster::Listed;
use crate::kube::Result;

impl IpamBlocks<'_> {
    /// Each block under the node that it is routed to, and under each of ours that borrows from it.
    pub fn list(&self) -> Result<Vec<Listed>> {
        let (affinities, blocks) = (Affinity::list(&self.store, &[])?, self.blocks()?);
        let malformed = blocks.malformed.iter().map(|cidr| Listed {
            cidr: *cidr,
            node: String::new(),
            workload: None,
            problem: Some(MALFORMED.to_owned()),
            share: None,
        });
        let mut listed = Vec::from_iter(malformed);
        for block in &blocks.sound {
            let (home, owners) = (block.node().unwrap_or_default(), block.owners());
            let borrowers = owners.iter().map(|owner| owner.node.as_str());
            let mut nodes = Vec::from_iter(
                [home]
                    .into_iter()
                    .chain(borrowers.filter(|node| *node != home)),
            );
            // Several networks of one node may have records in a block.
            nodes.dedup();
            for node in nodes {
                let mut networks = owners.iter().filter(|owner| owner.node == node);
                let problem = networks.find_map(|owner| problem(block, owner, &affinities));
                let share = Share {
                    marked: block.select(|attribute: &Attribute| {
                        attribute.is_mark() && attribute.field("node") == node
                    }),
                    free: self.free_in(block)?,
                    is_borrowed: node != home,
                    ..Share::default()
                };
                listed.push(Listed {
                    cidr: block.cidr,
                    node: node.to_owned(),
                    workload: None,
                    problem: problem.map(str::to_owned),
                    share: Some(share),
                });
            }
        }
        Ok(listed)
    }
}

fn problem(block: &IpamBlock, owner: &Owner, affinities: &[Affinity]) -> Option<&'static str> {
    let is_confirmed = |affinity: &Affinity| {
        affinity.cidr == block.cidr
            && affinity.node() == owner.node
            && affinity.state() == Some(State::Confirmed)
    };
    let has_marks = !block.marked(owner).is_empty();
    if block.node_gone_at(owner).is_some() {
        Some("its Node is gone")
    } else if block.node() != Some(&owner.node) {
        has_marks.then_some("Calico no longer has the block as that node's")
    } else if !affinities.iter().any(is_confirmed) {
        Some("it has no confirmed BlockAffinity, so BIRD does not announce it")
    } else if has_marks && block.pin(owner).is_none() {
        Some("its pin was released, so Calico may delete it as empty")
    } else {
        None
    }
}
