//! Resolves a configuration and carries out what is asked of a network. This is the only place that
//! joins choosing, files, the host and the cluster.

mod add;
mod check;
mod choose;
mod cluster;
mod del;
mod error;
mod gc;
mod hand_back;
mod heal;
mod liveness;
mod mirror;
mod release;
pub mod report;
pub mod routes;
mod site;
mod spares;
mod state;

use std::path::PathBuf;
use std::time::Duration;

pub use add::{Grant, Request};
pub use del::del;
pub use error::{Error, Result};
pub use gc::{Changes, collect};
pub use hand_back::HandedBack;
pub use liveness::Liveness;
pub use release::Target;
pub use site::ResolvedNetwork;

use crate::allocate::{Attachment, FreeAddresses};
use crate::config::{Config, Layout, Source};
use crate::host;
use crate::kube::{Api, ApiError};
use crate::store::{Log, Store};
use crate::supply::ClusterCache;
use crate::supply::{self, Ledger};
use state::State;

/// One network, on this node.
pub struct Network<'a> {
    pub config: &'a Config,
    pub node: String,
    pub store: Store,
    pub log: &'a Log,
    /// Present if the configuration needs the cluster.
    pub api: Option<Api>,
}

impl<'a> Network<'a> {
    /// Touches neither the state nor the cluster.
    pub fn open(config: &'a Config, log: &'a Log) -> Result<Network<'a>> {
        let node = host::node_name(&config.node_name)?;
        Store::check_node_name(&node)?;
        if !config.uses_pod_cidr() {
            config.layout(&node, &[])?;
        }
        Ok(Network {
            store: Store::at(config.locator.folder()),
            api: config
                .access
                .as_ref()
                .filter(|_| config.uses_cluster())
                .map(Api::new),
            config,
            node,
            log,
        })
    }

    /// Sets the deadline for the API calls that follow.
    pub fn allow(&self, time: Duration) {
        if let Some(api) = &self.api {
            api.allow(time);
        }
    }

    pub fn ledger(&self) -> Option<Box<dyn Ledger + '_>> {
        supply::open(self.config, &self.node, self.api.as_ref()?)
    }

    /// The site as the cluster has it now, else as last learnt. Changes nothing and takes no lock.
    pub fn site(&self) -> Result<ResolvedNetwork> {
        let Some(api) = &self.api else {
            return self.site_from(None);
        };
        api.allow(Duration::from_secs(5));
        let blocks = self.rehearse()?.blocks;
        let answer = self.ask(api, self.ledger().as_deref(), &blocks, &[]);
        match (answer, self.kept()) {
            (Ok((mut kept, holdings)), _) => {
                // One that only awaits confirming is still ours.
                kept.claims = holdings.into_iter().map(|holding| holding.claim).collect();
                self.site_from(Some(kept))
            }
            (Err(error), Some(kept)) => {
                self.log
                    .warn(format_args!("going by what was last learnt: {error}"));
                self.site_from(Some(kept))
            }
            (Err(error), None) => Err(error),
        }
    }

    /// The site as last learnt, however long ago: enough for anything but a new lease.
    fn site_offline(&self) -> Option<ResolvedNetwork> {
        let kept = self
            .api
            .as_ref()
            .map(|_| self.kept().ok_or(()))
            .transpose()
            .ok()?;
        self.site_from(kept).ok()
    }

    fn site_from(&self, kept: Option<ClusterCache>) -> Result<ResolvedNetwork> {
        let layout = match &kept {
            Some(ClusterCache {
                offer: Some(offer), ..
            }) => Layout::of_pools(&offer.pools, &self.config.rules)?,
            Some(kept) => self.config.layout(&self.node, &kept.pod_cidrs)?,
            None if self.api.is_some() => {
                return Err(ApiError::NoAnswer("nothing is known yet".into()).into());
            }
            None => self.config.layout(&self.node, &[])?,
        };
        let (source, ledger) = (self.config.source, self.ledger_name());
        Ok(ResolvedNetwork {
            layout,
            kept,
            source,
            ledger,
        })
    }

    fn ledger_name(&self) -> String {
        match (self.config.source, &self.config.address_space) {
            (Source::Kubernetes, Some(space)) => format!("kubernetes/{space}"),
            (source, _) => source.name().to_owned(),
        }
    }

    fn kept(&self) -> Option<ClusterCache> {
        ClusterCache::read(&self.kept_path(), &self.kept_source())
    }

    fn kept_path(&self) -> PathBuf {
        self.store.kept_path(&self.node)
    }

    fn kept_source(&self) -> String {
        let kubeconfig = self
            .config
            .access
            .as_ref()
            .and_then(|access| access.kubeconfig.as_ref());
        format!(
            "{} {}",
            self.ledger_name(),
            kubeconfig.cloned().unwrap_or_default().display()
        )
    }

    fn lock<'s>(&'s self, caller: Option<&'s Attachment>) -> Result<State<'s>> {
        State::lock(&self.config.locator, Some(self.config), self.log, caller)
    }

    fn rehearse(&self) -> Result<State<'a>> {
        State::rehearse(&self.config.locator, Some(self.config), self.log)
    }

    fn heal_offline(&self, state: &mut State) -> Result<()> {
        self.site_offline()
            .map_or(Ok(()), |site| state.heal(&site, &self.node))
    }

    fn stock<'s>(&self, state: &'s State, site: &ResolvedNetwork, node: &str) -> FreeAddresses<'s> {
        FreeAddresses {
            blocks: &state.blocks,
            usable: site.usable(&state.blocks, node),
            now: state.now,
            reuse_delay: Duration::from_secs(self.config.reuse_delay_seconds.into()),
        }
    }
}
