//! A network as `show`, `check` and `metrics` see it. Nothing here takes a lock or writes, so
//! looking holds no pod up; in return a report is not of a single instant.

mod audit;
mod observed;
mod shared;
mod snapshot;
mod usage;

use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;
use serde::Serialize;

pub use audit::{Finding, Kind};
pub use shared::SharedUsage;
pub use usage::{BlockState, BlockUsage, LeaseState, LeaseView, PoolUsage};

use super::Extent;
use crate::address::{Address, AddressSet, Span};
use crate::allocate::{OwnClaim, ResolvedNetwork};
use crate::config::{ConfigError, Layout};
use crate::host;
use crate::store::Counts;
use crate::supply::{ClusterCache, Error, Files, LedgerError, Listed, Network};
use observed::Observed;
use shared::OwnShares;
use snapshot::Snapshot;

/// For the node's own claims.
const ASK_TIME: Duration = Duration::from_secs(5);
/// For listing every claim of a large cluster.
const LIST_TIME: Duration = Duration::from_secs(15);
/// For a server that has just failed us: enough to hear a refusal.
const SECOND_TRY: Duration = Duration::from_secs(2);

/// What one address is.
#[derive(Clone, Copy, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Standing {
    Held,
    Free,
    OnRequest,
    Reserved,
    Excluded,
    Elsewhere,
    Unconfigured,
}

/// How far a report looks.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// At a cost to the API that does not grow with the cluster.
    Node,
    /// With every node's claims, if the API answers.
    Cluster,
    /// The same, and with a survey of the host even if no lease needs one.
    Audit,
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
    /// What cannot be told about this host's addresses, and why.
    #[serde(skip)]
    pub blind_spots: Vec<String>,
    /// Whether no node can have a block that the report lacks.
    #[serde(skip)]
    pub knows_all_claims: bool,
    /// Whether other nodes lease from the same pools.
    #[serde(skip)]
    pub shares_pools: bool,
    #[serde(skip)]
    pub counts: Counts,
    #[serde(skip)]
    pub extent: Extent,
    #[serde(skip)]
    layout: Rc<Layout>,
    #[serde(skip)]
    elsewhere: AddressSet,
}

/// All that a report is worked out from.
struct Facts<'a> {
    network: &'a Network<'a>,
    snapshot: Snapshot,
    observed: Observed,
    /// `None` if neither the API nor the cache could say.
    resolved: Option<ResolvedNetwork<'a>>,
    layout: Rc<Layout>,
    /// Present if blocks are shared, and the ledger answered.
    own_shares: Option<OwnShares>,
    /// Every node's claims, if the cluster listed them.
    claims: Option<Vec<Listed>>,
    /// Why the ledger would not list them, if it is something to mend rather than to wait out.
    refusal: Option<LedgerError>,
}

impl Report {
    pub fn take(network: &Network, depth: Depth) -> Result<Report, Error> {
        let name = network.name();
        let mut warnings = Vec::new();
        if !network.config.is_known {
            warnings.push(format!(
                "the pools of network {name} are unknown until its next ADD, or with --config"
            ));
        }
        // The files come first: a block in them was claimed before the ledger is asked.
        let snapshot = Snapshot::take(network)?;
        let (resolved, answer) = match resolve(network, &snapshot) {
            Ok((resolved, answer)) => (Some(resolved), answer),
            Err(error @ Error::Config(ConfigError::Invalid { .. })) => return Err(error),
            Err(error) => {
                warnings.push(format!(
                    "network {name} is shown from this host's files alone: {error}"
                ));
                (None, None)
            }
        };
        let mut api_up = answer.is_some();
        let shared = answer.filter(|_| network.source.policy().shares_blocks);
        let own_shares = shared.map(|it| it.shares(network, &snapshot)).transpose()?;
        let (mut claims, mut refusal) = (None, None);
        network.allow(if api_up { LIST_TIME } else { SECOND_TRY });
        let ledger = network.ledger().filter(|_| depth != Depth::Node);
        match ledger.map(|ledger| ledger.list()) {
            Some(Ok(listed)) => claims = Some(listed),
            Some(Err(error)) => {
                warnings.push(format!(
                    "other nodes' claims in network {name} are left out: {error}"
                ));
                api_up = false;
                refusal = Some(error).filter(|it| !matches!(it, LedgerError::Unavailable(_)));
            }
            None => {}
        }
        let layout = match &resolved {
            Some(resolved) => resolved.layout.clone(),
            None => network.source.layout(None).unwrap_or_default(),
        };

        let facts = Facts {
            observed: Observed::take(network, &snapshot, &layout, depth)?,
            network,
            snapshot,
            resolved,
            layout,
            own_shares,
            claims,
            refusal,
        };
        let (blocks, leases) = (facts.blocks(), facts.leases());
        let (source, policy) = (network.source.describe(), network.source.policy());
        let files_are_all_claims = !policy.claims_in_cluster && !policy.owns_pools;
        Ok(Report {
            name: name.to_owned(),
            node: network.node.clone(),
            mode: source.mode(),
            ledger: source.ledger,
            cluster_wide: facts.claims.is_some(),
            knows_all_claims: facts.claims.is_some() || files_are_all_claims,
            shares_pools: policy.claims_in_cluster,
            counts: network.state.store.counts(),
            pools: facts.pools(&blocks, &leases),
            findings: facts.findings(&blocks, &leases),
            api_up: network.api().map(|_| api_up),
            extent: Extent::of(network, &facts.layout),
            elsewhere: facts.elsewhere(),
            blind_spots: facts.observed.blind_spots,
            layout: facts.layout,
            blocks,
            leases,
            warnings,
        })
    }

    /// Keeps only what holds `address`. `None` if nothing does.
    pub fn narrow(&mut self, address: Address) -> Option<Standing> {
        let holds = |cidr: IpNet| Span::from(cidr).contains(address);
        let pool = self.layout.pool_of(address);
        (self.pools).retain(|it| pool.is_some_and(|pool| pool.range == it.range));
        self.blocks.retain(|block| holds(block.cidr));
        self.leases.retain(|lease| lease.address == address);
        Some(match pool {
            _ if !self.leases.is_empty() => Standing::Held,
            Some(pool) if pool.reserved.contains(address) => Standing::Reserved,
            Some(pool) if !pool.can_lease(address) => Standing::Excluded,
            _ if self.elsewhere.contains(address) => Standing::Elsewhere,
            Some(pool) if pool.on_request.contains(address) => Standing::OnRequest,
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

/// What the cluster has just said of this node.
struct Answer {
    listed: Vec<OwnClaim>,
    lends: bool,
}

impl Answer {
    fn shares(self, network: &Network, snapshot: &Snapshot) -> Result<OwnShares, Error> {
        let allocated = self
            .listed
            .iter()
            .flat_map(|own| own.claim.per_lease.spans());
        let mut owed = AddressSet::from_iter(allocated).minus(&snapshot.held());
        if !owed.is_empty() {
            // A pod that started after the snapshot has a lease by now.
            owed = owed.minus(&Snapshot::take(network)?.held());
        }
        let blocks = self.listed.into_iter();
        Ok(OwnShares {
            blocks: blocks
                .filter_map(|own| Some((own.claim.cidr, own.share?)))
                .collect(),
            lends: self.lends,
            owed,
        })
    }
}

/// The network as the cluster has it now, else as last learnt.
fn resolve<'a>(
    network: &'a Network,
    snapshot: &Snapshot,
) -> Result<(ResolvedNetwork<'a>, Option<Answer>), Error> {
    let now = host::now()?;
    if network.api().is_none() {
        return Ok((network.resolve(None, now)?, None));
    }
    network.allow(ASK_TIME);
    let answer = network.ask_cluster(
        network.ledger().as_deref(),
        &snapshot.blocks,
        Files::Complete,
        now,
    );
    match (answer, network.cache()) {
        (Ok((cache, listed)), _) => {
            // Unconfirmed claims count as this node's, because a report must not hide them.
            let claims = listed.iter().map(|own| own.claim.clone()).collect();
            let lends = cache.offer.as_ref().is_some_and(|offer| offer.lends);
            let cache = ClusterCache { claims, ..cache };
            Ok((
                network.resolve(Some(&cache), now)?,
                Some(Answer { listed, lends }),
            ))
        }
        (Err(error), Some(cache)) => {
            let warning = format_args!("going by what was last learnt: {error}");
            network.state.log.warn(warning);
            Ok((network.resolve(Some(&cache), now)?, None))
        }
        (Err(error), None) => Err(error.into()),
    }
}
