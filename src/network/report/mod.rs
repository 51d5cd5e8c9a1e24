//! A network as `show`, `check` and `metrics` see it. Nothing here takes a lock or writes, so
//! looking holds no pod up; in return a report is not of a single instant.

mod audit;
mod snapshot;
mod usage;

use std::time::Duration;

use ipnet::IpNet;
use serde::Serialize;

pub use audit::{Finding, Kind};
pub use usage::{BlockState, BlockUsage, LeaseState, LeaseView, PoolUsage};

use super::{Error, Network, ResolvedNetwork};
use crate::address::{Address, Span};
use crate::config::{Config, ConfigError, Layout, Source};
use crate::kube::ApiError;
use crate::supply::Listed;
use snapshot::Snapshot;

/// For listing every claim of a large cluster.
const LIST_TIME: Duration = Duration::from_secs(15);
/// For a server that has just failed us: enough to hear a refusal.
const SECOND_TRY: Duration = Duration::from_secs(2);

/// An enum whose variants go by the same word in tables, JSON and metrics.
macro_rules! words {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            #[allow(dead_code, reason = "only what metrics count is gone through")]
            pub const ALL: &[$name] = &[$($name::$variant),+];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self {
                    $($name::$variant => $word,)+
                })
            }
        }
    };
}
use words;

words! {
    /// What one address is.
    Standing {
        Held = "held",
        Free = "free",
        Reserved = "reserved",
        Excluded = "excluded",
        Elsewhere = "elsewhere",
        Unconfigured = "unconfigured",
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub name: String,
    pub node: String,
    pub mode: &'static str,
    pub ledger: Option<&'static str>,
    /// Whether the cluster's ledger listed every node's claims.
    pub cluster_wide: bool,
    pub pools: Vec<PoolUsage>,
    pub blocks: Vec<BlockUsage>,
    pub leases: Vec<LeaseView>,
    /// What could not be seen.
    pub warnings: Vec<String>,
    /// By kind.
    #[serde(skip)]
    pub findings: Vec<Finding>,
    /// `None` if the network has no use for the API.
    #[serde(skip)]
    pub api_up: Option<bool>,
    #[serde(skip)]
    layout: Layout,
}

/// All that a report is worked out from.
struct Evidence<'a> {
    network: &'a Network<'a>,
    snapshot: Snapshot,
    /// `None` if neither the API nor a kept copy could say.
    site: Option<ResolvedNetwork>,
    layout: Layout,
    /// Every node's claims, if the cluster listed them.
    claims: Option<Vec<Listed>>,
    /// Why the ledger would not list them, if it is something to mend rather than to wait out.
    refusal: Option<ApiError>,
}

impl Report {
    /// With every node's claims, if the API answers.
    pub fn take(network: &Network) -> Result<Report, Error> {
        Report::of(network, true)
    }

    /// At a cost to the API that does not grow with the cluster.
    pub fn take_local(network: &Network) -> Result<Report, Error> {
        Report::of(network, false)
    }

    fn of(network: &Network, cluster_wide: bool) -> Result<Report, Error> {
        let config = network.config;
        let name = &config.locator.name;
        let mut warnings = Vec::new();
        // The files come first: a block in them was claimed before the ledger is asked.
        let snapshot = Snapshot::take(network)?;
        let site = match network.site() {
            Ok(site) => Some(site),
            Err(error @ Error::Config(ConfigError::Invalid { .. })) => return Err(error),
            Err(error) => {
                warnings.push(format!(
                    "network {name} is shown from this host's files alone: {error}"
                ));
                None
            }
        };
        let kept = site.as_ref().and_then(|site| site.kept.as_ref());
        // A copy older than this report is what `site` fell back on.
        let mut api_up = kept.is_some_and(|kept| snapshot.now.age(kept.asked).is_some());
        let (mut claims, mut refusal) = (None, None);
        network.allow(if api_up { LIST_TIME } else { SECOND_TRY });
        match network
            .ledger()
            .filter(|_| cluster_wide)
            .map(|ledger| ledger.list())
        {
            Some(Ok(listed)) => claims = Some(listed),
            Some(Err(error)) => {
                warnings.push(format!(
                    "other nodes' claims in network {name} are left out: {error}"
                ));
                api_up = false;
                refusal = Some(error).filter(|error| !matches!(error, ApiError::NoAnswer(_)));
            }
            None => {}
        }
        let layout = match &site {
            Some(site) => site.layout.clone(),
            None => config.layout(&network.node, &[]).unwrap_or_default(),
        };

        let evidence = Evidence {
            network,
            snapshot,
            site,
            layout,
            claims,
            refusal,
        };
        let (blocks, leases) = (evidence.blocks(), evidence.leases());
        Ok(Report {
            name: name.clone(),
            node: network.node.to_string(),
            mode: mode_of(config),
            ledger: ledger_of(config),
            cluster_wide: evidence.claims.is_some(),
            pools: evidence.pools(&blocks, &leases),
            findings: evidence.findings(&blocks, &leases),
            api_up: config.uses_cluster().then_some(api_up),
            layout: evidence.layout,
            blocks,
            leases,
            warnings,
        })
    }

    /// Whether no node can have a block that the report lacks.
    pub fn knows_all_claims(&self) -> bool {
        self.cluster_wide || self.ledger == Some(Source::File.name())
    }

    /// Keeps only what holds `address`. `None` if nothing does.
    pub fn narrow(&mut self, address: Address) -> Option<Standing> {
        let holds = |cidr: IpNet| Span::from(cidr).contains(address);
        self.pools.retain(|pool| pool.range.contains(address));
        self.blocks.retain(|block| holds(block.cidr));
        self.leases.retain(|lease| lease.address == address);
        Some(match self.layout.pool_of(address) {
            _ if !self.leases.is_empty() => Standing::Held,
            Some(pool) if pool.reserved.contains(address) => Standing::Reserved,
            Some(pool) if !pool.eligible.contains(address) => Standing::Excluded,
            _ if self.blocks.iter().any(|block| block.used.is_none()) => Standing::Elsewhere,
            Some(_) => Standing::Free,
            None if self.blocks.is_empty() => return None,
            None => Standing::Unconfigured,
        })
    }
}

/// The IDs of the containers that hold a lease on this host.
pub fn containers(network: &Network) -> Result<Vec<String>, Error> {
    let snapshot = Snapshot::take(network)?;
    let holders = snapshot
        .holdings
        .iter()
        .filter_map(|held| held.lease.attachment());
    Ok(holders.map(|holder| holder.container.clone()).collect())
}

pub fn mode_of(config: &Config) -> &'static str {
    ledger_of(config).map_or("host-local", |_| "block")
}

pub fn ledger_of(config: &Config) -> Option<&'static str> {
    (config.source != Source::Ranges).then(|| config.source.name())
}
