use std::rc::Rc;

use super::Kubernetes;
use crate::allocate::{Block, BlockRequest, Claim, Grow, Ownership, Policy, Supply};
use crate::config::{Access, Config, ConfigError, Layout, Openness, SharedPools};
use crate::kube::Api;
use crate::supply::{BlockSource, ClusterCache, Description, Ledger};

pub struct Source<'a> {
    config: &'a Config,
    node: String,
    /// `None` if the pools are `AddressPool`s.
    written: Option<Rc<Layout>>,
    access: &'a Access,
    address_space: Option<&'a str>,
    header_name: String,
}

impl<'a> Source<'a> {
    pub fn new(
        config: &'a Config,
        node: &str,
        pools: &SharedPools,
        access: &'a Access,
        address_space: Option<&'a str>,
    ) -> Result<Source<'a>, ConfigError> {
        let written = match pools {
            SharedPools::Written(pools) => Some(Layout::of_pools(pools, &config.rules)?),
            SharedPools::Whereabouts(it) => Some(Layout::one_from_each(&it.ranges, &config.rules)?),
            SharedPools::Resources => None,
        };
        Ok(Source {
            node: node.to_owned(),
            written: written.map(Rc::new),
            header_name: match address_space {
                Some(space) => format!("kubernetes/{space}"),
                None => "kubernetes".to_owned(),
            },
            config,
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
            pools_in_cluster: self.written.is_none(),
            shrinks_claims: !self.config.rules.strict_affinity,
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
            pools_from: self
                .written
                .is_none()
                .then_some("the cluster's AddressPools"),
            ..Description::default()
        }
    }

    fn layout(&self, cache: Option<&ClusterCache>) -> Result<Rc<Layout>, ConfigError> {
        let Some(cache) = cache.filter(|_| self.selects_nodes()) else {
            return Ok(self.written.clone().unwrap_or_default());
        };
        let mut layout = match &self.written {
            Some(layout) => Layout::clone(layout),
            None => Layout::of_resources(&cache.address_pools, &self.config.rules)?,
        };
        for options in layout.sets.iter_mut().flatten().map(|it| &mut it.options) {
            let selector = options.node_selector.as_ref();
            if selector.is_some_and(|it| !it.matches(&cache.node_labels)) && !options.is_closed() {
                options.openness = Openness::OtherNodes;
            }
        }
        Ok(layout.into())
    }

    fn selects_nodes(&self) -> bool {
        let selects = |it: &Rc<Layout>| it.pools().any(|it| it.options.node_selector.is_some());
        self.written.as_ref().is_none_or(selects)
    }

    /// A cache that was made without the labels or pools must not pass for one that found none.
    fn records_name(&self) -> String {
        let also = match &self.written {
            None => " and pools",
            Some(_) if self.selects_nodes() => " and labels",
            Some(_) => "",
        };
        format!("{}{also}", self.header_name)
    }

    fn access(&self) -> Option<&Access> {
        Some(self.access)
    }

    fn ledger<'a>(&'a self, api: &'a Api) -> Option<Box<dyn Ledger + 'a>> {
        let space = self.address_space.unwrap_or_default();
        Some(Box::new(Kubernetes {
            has_address_pools: self.written.is_none(),
            written: self.written.clone().unwrap_or_default(),
            ..Kubernetes::new(api, self.config, space, &self.node)
        }))
    }
}
