use std::rc::Rc;

use super::Kubernetes;
use crate::allocate::{Block, BlockRequest, Claim, Grow, Ownership, Policy, Supply};
use crate::config::{Access, Config, ConfigError, Layout, Openness, Pools};
use crate::kube::Api;
use crate::supply::{BlockSource, ClusterCache, Description, Ledger};

pub struct Source<'a> {
    network: &'a str,
    node: String,
    layout: Rc<Layout>,
    access: &'a Access,
    address_space: Option<&'a str>,
    header_name: String,
    is_strict: bool,
    is_sticky: bool,
}

impl<'a> Source<'a> {
    pub fn new(
        config: &'a Config,
        node: &str,
        pools: &Pools,
        access: &'a Access,
        address_space: Option<&'a str>,
    ) -> Result<Source<'a>, ConfigError> {
        Ok(Source {
            network: &config.locator.name,
            node: node.to_owned(),
            layout: Layout::of_pools(pools, &config.rules)?.into(),
            header_name: match address_space {
                Some(space) => format!("kubernetes/{space}"),
                None => "kubernetes".to_owned(),
            },
            is_strict: config.rules.strict_affinity,
            is_sticky: config.sticky,
            access,
            address_space,
        })
    }
}

impl Supply for Source<'_> {
    fn header_name(&self) -> &str {
        &self.header_name
    }

    fn policy(&self) -> Policy {
        Policy {
            claims_in_cluster: true,
            pools_in_turn: true,
            shrinks_claims: !self.is_strict,
            ..Policy::default()
        }
    }

    fn ownership<'c>(&self, block: &Block, _: &str, claims: &'c [Claim]) -> Ownership<'c> {
        Ownership::among(claims, block)
    }

    fn grow(&self, request: BlockRequest, _: &[Block]) -> Grow {
        if request.may_add_block {
            Grow::Claim(Box::new(request))
        } else {
            Grow::Impossible
        }
    }
}

impl BlockSource for Source<'_> {
    fn describe(&self) -> Description<'_> {
        Description {
            ledger: Some("kubernetes"),
            address_space: self.address_space,
            ..Description::default()
        }
    }

    fn layout(&self, cache: Option<&ClusterCache>) -> Result<Rc<Layout>, ConfigError> {
        let Some(cache) = cache.filter(|_| self.selects_nodes()) else {
            return Ok(self.layout.clone());
        };
        let mut layout = Layout::clone(&self.layout);
        for options in layout.sets.iter_mut().flatten().map(|it| &mut it.options) {
            let selector = options.node_selector.as_ref();
            if selector.is_some_and(|it| !it.matches(&cache.node_labels)) && !options.is_closed() {
                options.openness = Openness::OtherNodes;
            }
        }
        Ok(layout.into())
    }

    fn selects_nodes(&self) -> bool {
        (self.layout.pools()).any(|pool| pool.options.node_selector.is_some())
    }

    /// A cache that was made without the labels must not pass for a Node that has none.
    fn records_name(&self) -> String {
        let labels = if self.selects_nodes() {
            " and labels"
        } else {
            ""
        };
        format!("{}{labels}", self.header_name)
    }

    fn access(&self) -> Option<&Access> {
        Some(self.access)
    }

    fn ledger<'a>(&'a self, api: &'a Api) -> Option<Box<dyn Ledger + 'a>> {
        let space = self.address_space.unwrap_or_default();
        Some(Box::new(Kubernetes {
            is_sticky: self.is_sticky,
            ..Kubernetes::new(api, self.network, space, &self.node)
        }))
    }
}
