use std::rc::Rc;

use super::Calico;
use crate::allocate::{Block, BlockRequest, Claim, Grow, Ownership, Policy, Supply};
use crate::config::{Access, CalicoGroup, Config, ConfigError, Layout};
use crate::kube::Api;
use crate::supply::{BlockSource, ClusterCache, Description, Ledger};

pub struct Source<'a> {
    config: &'a Config,
    node: String,
    access: &'a Access,
    group: Option<CalicoGroup>,
}

impl<'a> Source<'a> {
    pub fn new(
        config: &'a Config,
        node: &str,
        access: &'a Access,
        group: Option<CalicoGroup>,
    ) -> Source<'a> {
        Source {
            config,
            node: node.to_owned(),
            access,
            group,
        }
    }
}

impl Supply for Source<'_> {
    fn header_name(&self) -> &str {
        "calico"
    }

    fn policy(&self) -> Policy {
        Policy {
            claims_in_cluster: true,
            pools_in_cluster: true,
            shares_blocks: true,
            ..Policy::default()
        }
    }

    fn ownership<'c>(&self, block: &Block, _: &str, claims: &'c [Claim]) -> Ownership<'c> {
        Ownership::among(claims, block)
    }

    /// Even at the limit of blocks: those that the node has may have unmarked addresses.
    fn grow(&self, request: BlockRequest, _: &[Block]) -> Grow {
        Grow::Claim(Box::new(request))
    }
}

impl BlockSource for Source<'_> {
    fn describe(&self) -> Description<'_> {
        Description {
            ledger: Some("calico"),
            pools_from: Some("Calico's IPPools"),
            ..Description::default()
        }
    }

    fn layout(&self, cache: Option<&ClusterCache>) -> Result<Rc<Layout>, ConfigError> {
        let offer = cache.and_then(|cache| cache.offer.as_ref());
        let pools = offer.map_or(&[][..], |offer| &offer.pools);
        Layout::of_pools(pools, &self.config.rules).map(Rc::new)
    }

    fn access(&self) -> Option<&Access> {
        Some(self.access)
    }

    /// Not the first release's name, whose cache says nothing of selectors or allocations.
    fn records_name(&self) -> String {
        let group = self.group.map(|group| group.to_string());
        format!("calico in {}", group.as_deref().unwrap_or("any group"))
    }

    fn ledger<'a>(&'a self, api: &'a Api) -> Option<Box<dyn Ledger + 'a>> {
        Some(Box::new(Calico::new(
            self.config,
            &self.node,
            api,
            self.group,
        )))
    }
}
