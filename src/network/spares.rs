//! Emptied blocks: which the node can do without, and their way back to the ledger.

use std::time::Duration;

use super::cluster::ClusterSession;
use super::state::State;
use super::{Network, ResolvedNetwork, Result};
use crate::allocate::Block;
use crate::config::Source;

impl Network<'_> {
    /// The blocks that should go back. With the `file` ledger each node name is judged by itself.
    pub(super) fn spare(&self, state: &State, site: &ResolvedNetwork) -> Vec<Block> {
        let mut nodes = vec![None];
        if site.source == Source::File {
            let empty = state.blocks.iter().filter(|block| block.is_empty());
            nodes = empty.map(|block| Some(&*block.id.node)).collect();
            nodes.sort_unstable();
            nodes.dedup();
        }
        let mut spare = Vec::new();
        for node in nodes {
            let stock = self.stock(state, site, node.unwrap_or(&self.node));
            let blocks = stock
                .spare(&site.layout, site.source == Source::Ranges)
                .into_iter();
            spare.extend(
                blocks
                    .filter(|block| node.is_none_or(|it| *block.id.node == *it))
                    .cloned(),
            );
        }
        spare
    }

    /// With a local ledger, returns the spare blocks.
    pub(super) fn drop_spares(&self, state: &mut State, site: &ResolvedNetwork) -> Result<()> {
        if site.source.is_remote() {
            return Ok(());
        }
        self.spare(state, site)
            .iter()
            .try_for_each(|block| state.remove_block(&block.id))
    }

    /// Returns the spare blocks to whichever ledger, and releases the lock. Failing to is no
    /// failure of the call, whose own work is done.
    pub(super) fn tidy(&self, mut state: State, patience: Duration) {
        let Some(site) = self.site_offline() else {
            return;
        };
        let claimed = |block: &Block| site.claim_of(block).is_some();
        let returned =
            if self.config.source.is_remote() && self.spare(&state, &site).iter().any(claimed) {
                drop(state);
                ClusterSession::new(self, None).return_spares(patience)
            } else {
                self.drop_spares(&mut state, &site)
            };
        if let Err(error) = returned {
            self.log.warn(format_args!(
                "a spare block is left for `block-ipam gc`: {error}"
            ));
        }
    }
}
