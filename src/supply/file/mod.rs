//! The `file` ledger, for one host: a block is claimed by creating its file.

use std::rc::Rc;

use super::{BlockSource, ClusterCache, Description};
use crate::allocate::{Block, BlockRequest, Claim, Grow, Ownership, Policy, Supply};
use crate::config::{Config, ConfigError, Layout, Pools};
use crate::store::Store;

pub struct Source {
    layout: Rc<Layout>,
    by_default: bool,
}

impl Source {
    pub fn new(config: &Config, pools: &Pools, by_default: bool) -> Result<Source, ConfigError> {
        let layout = Layout::of_pools(pools, &config.rules)?.into();
        Ok(Source { layout, by_default })
    }
}

impl Supply for Source {
    fn header_name(&self) -> &str {
        "file"
    }

    fn policy(&self) -> Policy {
        Policy {
            pools_in_turn: true,
            ..Policy::default()
        }
    }

    fn ownership<'c>(&self, block: &Block, node: &str, _: &'c [Claim]) -> Ownership<'c> {
        if *block.id.node == *node {
            Ownership::ByFile
        } else {
            Ownership::OtherNode
        }
    }

    fn grow(&self, request: BlockRequest, blocks: &[Block]) -> Grow {
        if !request.may_add_block {
            return Grow::Impossible;
        }
        if let Some(cidr) = request.lowest_block() {
            return Grow::Open(cidr);
        }
        // Otherwise the last block of a node name that is no longer in use would be lost for good.
        let is_in_the_way = |block: &&Block| {
            request.containing.is_none()
                && block.is_empty()
                && request.pool.eligible.overlaps(block.id.cidr)
        };
        let in_the_way = blocks.iter().find(is_in_the_way);
        in_the_way.map_or(Grow::Impossible, |block| Grow::Evict(block.id.clone()))
    }
}

impl BlockSource for Source {
    fn describe(&self) -> Description<'_> {
        let advice = "with neither \"ledger\" nor \"kubeconfig\", Kubernetes pods are refused; set \
                      \"kubeconfig\" for a cluster, or \"ledger\": \"file\" for one host";
        Description {
            ledger: Some("file"),
            advice: self.by_default.then_some(advice),
            ..Description::default()
        }
    }

    fn layout(&self, _: Option<&ClusterCache>) -> Result<Rc<Layout>, ConfigError> {
        Ok(self.layout.clone())
    }

    fn admit(&self, is_kubernetes_pod: bool, _: &Store) -> super::Result<()> {
        if self.by_default && is_kubernetes_pod {
            let problem = "the file ledger serves one host, and on several Kubernetes nodes it \
                would hand out duplicates; set \"kubeconfig\" to share the pools through the \
                cluster, or \"ledger\": \"file\" if no other node uses them";
            return Err(ConfigError::Unsafe(problem).into());
        }
        Ok(())
    }
}
