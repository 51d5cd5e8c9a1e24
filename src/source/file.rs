//! The `file` ledger, for one host: a block is claimed by creating its file.
//!
//! That belongs under the network's lock, so this is no `Ledger`: those are never called under it.

use std::rc::Rc;

use super::description::Description;
use crate::allocate::{Block, BlockId, BlockRequest, Tried, View};
use crate::cluster::Result;
use crate::config::{ConfigError, Grant, Layout, Pools};
use crate::node::{self, Network, Outcome, Request, definition};
use crate::store::{Mode, Scope};

pub struct File<'a> {
    pub network: &'a Network<'a>,
    layout: Rc<Layout>,
    /// The ledger is `file` only because no kubeconfig was given.
    by_default: bool,
}

impl<'a> File<'a> {
    pub fn new(network: &'a Network<'a>, pools: &Pools, by_default: bool) -> Result<File<'a>> {
        let layout = Layout::of_pools(pools, &network.config.rules)?;
        Ok(File {
            network,
            layout: layout.in_whole_blocks().into(),
            by_default,
        })
    }

    pub fn add(&self, request: &Request) -> Result<Vec<Grant>> {
        // A pod that has no UID may have been served before, and an upgrade must not stop that.
        let is_established =
            || request.pod.uid.is_empty() && !self.network.state.store.headers().is_empty();
        if self.by_default && definition::is_kubernetes_pod(&request.pod) && !is_established() {
            let problem = "the file ledger serves one host, and on several Kubernetes nodes it \
                would hand out duplicates; set \"kubeconfig\" to share the pools through the \
                cluster, or \"ledger\": \"file\" if no other node uses them";
            return Err(ConfigError::Unsafe(problem).into());
        }
        let view = self.view();
        let scope = Scope::Attachment(&request.attachment);
        self.network.state.transact(scope, Mode::Write, |records| {
            let demands = node::prepare(records, &view, request)?;
            let mut tried = Tried::default();
            loop {
                let needs = match node::try_lease(records, &view, request, &demands, &mut tried)? {
                    Outcome::Leased(grants) => return Ok(grants),
                    Outcome::Short(needs) => needs,
                };
                let unmet = needs.iter().find(|need| need.lowest_block().is_none());
                match unmet.and_then(|need| empty_block_in_the_way(need, records.tx.blocks())) {
                    Some(block) => records.tx.remove_blocks(&[block])?,
                    None => node::open_blocks(records, &view, &needs, &mut tried)?,
                }
            }
        })
    }

    pub fn status(&self) -> Result<()> {
        let view = self.view();
        let demands = node::possible_demands(self.network, &view)?;
        let has_room = |need: &BlockRequest, blocks: &[Block]| {
            need.lowest_block().is_some() || empty_block_in_the_way(need, blocks).is_some()
        };
        Ok(node::status(self.network, &view, &demands, has_room)?)
    }

    pub fn view(&self) -> View<'_> {
        self.network.view("file", self.layout.clone())
    }

    pub fn describe(&self) -> Description<'_> {
        let advice = "with neither \"ledger\" nor \"kubeconfig\", Kubernetes pods are refused; set \
                      \"kubeconfig\" for a cluster, or \"ledger\": \"file\" for one host";
        Description {
            ledger: Some("file"),
            advice: self.by_default.then_some(advice),
            ..Description::default()
        }
    }
}

/// An empty block in a pool that has no room for a new one. Without its removal, the last block of
/// a node name that is no longer in use would be lost for good.
fn empty_block_in_the_way(unmet: &BlockRequest, blocks: &[Block]) -> Option<BlockId> {
    let is_in_the_way = |block: &&Block| {
        unmet.containing.is_none()
            && block.is_empty()
            && unmet.pool.eligible.overlaps(block.id.cidr)
    };
    Some(blocks.iter().find(is_in_the_way)?.id.clone())
}
