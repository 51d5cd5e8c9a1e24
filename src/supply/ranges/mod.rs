//! Host-local mode: ranges that are wholly this node's, so that any block of them is for the taking.

use std::rc::Rc;

use ipnet::IpNet;

use super::{BlockSource, ClusterCache, Description};
use crate::address::Family;
use crate::allocate::{Block, BlockRequest, Claim, Grow, Ownership, Policy, Supply};
use crate::config::{Access, Config, ConfigError, Layout, Ranges, Rules, Subnet};
use crate::store::Store;

const NOT_SHARED: &str = "\"ledger\": \"kubernetes\" does not share a fixed \"subnet\" between \
    nodes, so each node with this configuration gives out the same addresses; write the CIDR as \
    \"pools\", or remove \"ledger\" if it is this node's alone";

pub struct Source<'a> {
    ranges: &'a Ranges,
    rules: &'a Rules,
    node: String,
    /// `None` if it depends on the Node's podCIDRs.
    fixed: Option<Rc<Layout>>,
}

impl<'a> Source<'a> {
    pub fn new(config: &'a Config, node: &str, ranges: &'a Ranges) -> Result<Self, ConfigError> {
        let mut source = Source {
            ranges,
            rules: &config.rules,
            node: node.to_owned(),
            fixed: None,
        };
        if ranges.pod_cidr_access.is_none() {
            source.fixed = Some(source.layout_given(&[])?);
        }
        Ok(source)
    }

    fn layout_given(&self, pod_cidrs: &[IpNet]) -> Result<Rc<Layout>, ConfigError> {
        let resolve = |subnet: Subnet| match subnet {
            Subnet::Fixed(cidr) => Ok(cidr),
            Subnet::PodCidr(family) => {
                let found = pod_cidrs.iter().find(|cidr| Family::of(**cidr) == family);
                found.copied().ok_or_else(|| ConfigError::NoPodCidr {
                    node: self.node.clone(),
                    family,
                })
            }
        };
        let mut sets = Vec::new();
        for set in &self.ranges.sets {
            let ranges = set.iter().map(|(it, options)| Ok((resolve(*it)?, options)));
            sets.push(ranges.collect::<Result<_, ConfigError>>()?);
        }
        Layout::new(&sets, self.rules).map(Rc::new)
    }
}

impl Supply for Source<'_> {
    fn header_name(&self) -> &str {
        "host-local"
    }

    fn policy(&self) -> Policy {
        Policy {
            owns_pools: true,
            ..Policy::default()
        }
    }

    /// Whatever name the node had when it made the block.
    fn ownership<'c>(&self, _: &Block, _: &str, _: &'c [Claim]) -> Ownership<'c> {
        Ownership::ByFile
    }

    fn grow(&self, request: BlockRequest, _: &[Block]) -> Grow {
        request.lowest_block().map_or(Grow::Impossible, Grow::Open)
    }
}

impl BlockSource for Source<'_> {
    fn describe(&self) -> Description<'_> {
        let pod_cidr = self.access().map(|_| "the Node's podCIDR");
        let runtime = self.ranges.from_runtime.then_some("the runtime's ipRanges");
        Description {
            pools_from: pod_cidr.or(runtime),
            has_hidden_ranges: self.ranges.from_runtime,
            hazard: self.ranges.seems_shared.then_some(NOT_SHARED),
            ..Description::default()
        }
    }

    fn layout(&self, cache: Option<&ClusterCache>) -> Result<Rc<Layout>, ConfigError> {
        match &self.fixed {
            Some(layout) => Ok(layout.clone()),
            None => self.layout_given(cache.map_or(&[], |cache| &cache.pod_cidrs)),
        }
    }

    fn access(&self) -> Option<&Access> {
        self.ranges.pod_cidr_access.as_ref()
    }

    /// A network that already runs so is only warned: refusing would stop its node's pods.
    fn admit(&self, _: bool, store: &Store) -> super::Result<()> {
        if !self.ranges.seems_shared {
            return Ok(());
        }
        let is_of_a_range = |id| {
            let header = store.read(&id).ok().and_then(|block| block.header);
            header.is_some_and(|header| header.ledger == self.header_name())
        };
        if store.list()?.into_iter().any(is_of_a_range) || !store.lease_files()?.is_empty() {
            return Ok(());
        }
        Err(ConfigError::Unsafe(NOT_SHARED).into())
    }
}
