//! One network on this node: its configuration, its state and its source of blocks.

use std::rc::Rc;
use std::time::Duration;

use super::{BlockSource, ClusterCache, Files, Ledger, LedgerResult, Result};
use crate::allocate::{Block, Claim, Moment, OwnClaim, ResolvedNetwork};
use crate::config::{Access, Config, Layout};
use crate::evidence::Caller;
use crate::host;
use crate::kube::{Api, Node};
use crate::recovery::State;
use crate::store::{Log, Store, Transaction};

pub struct Network<'a> {
    pub config: &'a Config,
    pub node: String,
    pub state: State<'a>,
    pub source: Box<dyn BlockSource + 'a>,
    /// Present if the source needs the cluster.
    cluster: Option<Cluster>,
}

struct Cluster {
    api: Api,
    /// Names the ledger and the kubeconfig, whose answers are the only ones to take from the cache.
    cache_key: String,
}

impl<'a> Network<'a> {
    /// Touches neither the state nor the cluster.
    pub fn open(config: &'a Config, log: &'a Log, caller: Caller) -> Result<Network<'a>> {
        let node = host::node_name(&config.node_name)?;
        Store::check_node_name(&node)?;
        let source = super::open(config, &node)?;
        Ok(Network {
            state: State::new(&config.locator, Some(config), log, caller),
            cluster: source.access().map(|it| Cluster::new(&*source, it)),
            config,
            node,
            source,
        })
    }

    /// Reaches the cluster, if the source does, with other credentials than its own.
    pub fn use_access(&mut self, access: &Access) {
        if self.cluster.is_some() {
            self.cluster = Some(Cluster::new(&*self.source, access));
        }
    }

    pub fn name(&self) -> &str {
        &self.config.locator.name
    }

    pub fn api(&self) -> Option<&Api> {
        self.cluster.as_ref().map(|cluster| &cluster.api)
    }

    /// Sets the deadline for the API calls that follow.
    pub fn allow(&self, time: Duration) {
        if let Some(api) = self.api() {
            api.allow(time);
        }
    }

    pub fn ledger(&self) -> Option<Box<dyn Ledger + '_>> {
        self.source.ledger(self.api()?)
    }

    /// What the cluster last said, however long ago.
    pub fn cache(&self) -> Option<ClusterCache> {
        let key = &self.cluster.as_ref()?.cache_key;
        let cache: ClusterCache = self.state.store.cluster_cache(&self.node)?;
        Some(cache).filter(|cache| cache.source == *key)
    }

    pub fn save_cache(&self, tx: &Transaction, cache: &ClusterCache) -> Result<()> {
        Ok(tx.put_cluster_cache(&self.node, cache)?)
    }

    pub fn resolve(
        &self,
        cache: Option<&ClusterCache>,
        now: Moment,
    ) -> Result<ResolvedNetwork<'_>> {
        Ok(ResolvedNetwork {
            node: &self.node,
            supply: &*self.source,
            layout: self.source.layout(cache)?,
            cluster: cache.map(|cache| cache.view(now)).unwrap_or_default(),
            max_blocks: self.config.max_blocks,
            reuse_delay: Duration::from_secs(self.config.reuse_delay_seconds.into()),
            persistent: self.config.persistent,
        })
    }

    /// The network as last learnt, however long ago: enough for anything but a new lease.
    pub fn resolve_offline(&self, now: Moment) -> Option<ResolvedNetwork<'_>> {
        let cache = self.cache();
        if !self.config.is_known || self.cluster.is_some() && cache.is_none() {
            return None;
        }
        self.resolve(cache.as_ref(), now).ok()
    }

    /// Its pools, with any `AddressPool`s as they are now.
    pub fn current_layout(&self) -> Result<Rc<Layout>> {
        let mut cache = ClusterCache::new(String::new(), host::now()?);
        if let Some(ledger) = self.ledger() {
            cache.address_pools = ledger.address_pools()?;
        }
        Ok(self.source.layout(Some(&cache))?)
    }

    /// Asks the cluster, and changes nothing. The cache has only the usable claims; the list has
    /// them all.
    pub fn ask_cluster(
        &self,
        ledger: Option<&dyn Ledger>,
        blocks: &[Block],
        files: Files,
        now: Moment,
    ) -> LedgerResult<(ClusterCache, Vec<OwnClaim>)> {
        let key = self.cluster.as_ref().map(|it| it.cache_key.clone());
        let mut cache = ClusterCache::new(key.unwrap_or_default(), now);
        let Some(ledger) = ledger else {
            let node = self.api().map(|api| Node::get(api, &self.node));
            let node = node.transpose()?.flatten();
            cache.pod_cidrs = node.map(|node| node.pod_cidrs()).unwrap_or_default();
            return Ok((cache, Vec::new()));
        };
        cache.offer = ledger.offer()?;
        cache.address_pools = ledger.address_pools()?;
        if self.source.selects_nodes() {
            cache.node_labels = ledger.node_labels()?;
        }
        let listed = ledger.own_claims(blocks, files)?;
        cache.claims = usable_claims(&listed, blocks);
        cache.contested = ledger.contested(&listed)?;
        Ok((cache, listed))
    }
}

/// The claims that are confirmed and back one of `blocks`.
pub(super) fn usable_claims(listed: &[OwnClaim], blocks: &[Block]) -> Vec<Claim> {
    let is_usable = |own: &&OwnClaim| own.confirmed && blocks.iter().any(|it| own.claim.backs(it));
    let usable = listed.iter().filter(is_usable);
    usable.map(|own| own.claim.clone()).collect()
}

impl Cluster {
    fn new(source: &dyn BlockSource, access: &Access) -> Cluster {
        let kubeconfig = access.kubeconfig.clone().unwrap_or_default();
        Cluster {
            api: Api::new(access),
            cache_key: format!("{} {}", source.records_name(), kubeconfig.display()),
        }
    }
}
