//! How many nodes and pods fit in a pool, in each mode.

use ipnet::IpNet;
use serde::Serialize;

use super::counted;
use crate::address::{Address, Family, Span};
use crate::config::{ConfigError, Layout, Pool, PoolOptions, Rules};

type Result<T> = std::result::Result<T, ConfigError>;

/// kube-controller-manager refuses to cut an IPv6 CIDR into more than 2^16 podCIDRs.
const MOST_IPV6_NODE_BITS: u8 = 16;

/// The cluster that is planned for. Sizes are prefix lengths.
pub struct Cluster {
    pub pools: Vec<IpNet>,
    pub nodes: u32,
    pub pods_per_node: u32,
    pub block_size: Option<u32>,
    pub block_size_ipv6: Option<u32>,
    pub node_prefix: u8,
    pub node_prefix_ipv6: u8,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub nodes: u32,
    pub pods_per_node: u32,
    pub block: Verdict,
    pub host_local: Verdict,
}

/// A pod needs an address of each family, so the tightest family decides.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub fits: bool,
    pub max_nodes: u128,
    pub problems: Vec<String>,
    pub families: Vec<Fit>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fit {
    pub family: Family,
    /// Of a block or a podCIDR.
    pub prefix: u8,
    /// How many of those the pools hold, and how many a full node takes.
    pub subnets: u128,
    pub subnets_per_node: u128,
    /// Nodes that can each run the pods asked for.
    pub max_nodes: u128,
    pub max_pods_per_node: Option<u128>,
    pub max_pods: u128,
    #[serde(skip)]
    problem: Option<String>,
}

/// The plugin's own reading of these CIDRs, so that the plan cannot differ from it.
fn layout(cidrs: impl IntoIterator<Item = IpNet>, rules: &Rules) -> Result<Layout> {
    let options = PoolOptions {
        origin: "--pool".into(),
        ..PoolOptions::default()
    };
    let pools: Vec<_> = cidrs
        .into_iter()
        .map(|cidr| (cidr, options.clone()))
        .collect();
    Layout::of_pools(&pools, rules)
}

impl Plan {
    pub fn of(cluster: &Cluster) -> Result<Plan> {
        let rules = Rules {
            block_size_v4: cluster.block_size,
            block_size_v6: cluster.block_size_ipv6,
            ..Rules::default()
        };
        let layout = layout(cluster.pools.iter().copied(), &rules)?;
        let block = layout.sets.iter().map(|pools| in_blocks(pools, cluster));
        let host_local = layout.sets.iter().map(|pools| in_pod_cidrs(pools, cluster));
        Ok(Plan {
            nodes: cluster.nodes,
            pods_per_node: cluster.pods_per_node,
            block: Verdict::of(block.collect()),
            host_local: Verdict::of(host_local.collect::<Result<_>>()?),
        })
    }
}

impl Verdict {
    fn of(families: Vec<Fit>) -> Verdict {
        let problems: Vec<_> = families
            .iter()
            .filter_map(|fit| fit.problem.clone())
            .collect();
        Verdict {
            fits: problems.is_empty(),
            max_nodes: families.iter().map(|fit| fit.max_nodes).min().unwrap_or(0),
            problems,
            families,
        }
    }
}

fn total(counts: impl Iterator<Item = u128>) -> u128 {
    counts.fold(0, u128::saturating_add)
}

/// Fills one node after another from the lowest block on, a run of equal blocks at a time.
fn in_blocks(pools: &[Pool], cluster: &Cluster) -> Fit {
    let pods = u128::from(cluster.pods_per_node);
    let runs: Vec<_> = pools.iter().flat_map(runs_of_blocks).collect();
    let (mut max_nodes, mut lacking) = (0, pods);
    for &(blocks, addresses) in &runs {
        let Some(left) = blocks.checked_sub(lacking.div_ceil(addresses)) else {
            lacking -= blocks * addresses;
            continue;
        };
        let per_node = pods.div_ceil(addresses);
        max_nodes += 1 + left / per_node;
        lacking = pods - left % per_node * addresses;
    }
    let usual = pools
        .iter()
        .min_by_key(|pool| pool.block_size)
        .unwrap_or(&pools[0]);
    let (family, max_pods) = (
        usual.family(),
        total(pools.iter().map(|pool| pool.eligible.size())),
    );
    let remedy = if max_pods / pods >= cluster.nodes.into() {
        "use smaller blocks or a larger pool"
    } else {
        "use a larger pool"
    };
    Fit {
        family,
        prefix: usual.block_size,
        subnets: total(runs.iter().map(|(blocks, _)| *blocks)),
        subnets_per_node: pods.div_ceil(usual.block_len()),
        max_nodes,
        max_pods_per_node: None,
        max_pods,
        problem: (max_nodes < cluster.nodes.into()).then(|| {
            format!(
                "the {family} blocks serve {}, so {remedy}",
                counted(max_nodes, "such node")
            )
        }),
    }
}

/// `(how many blocks, addresses in each)`: those at a pool's ends lack its reserved addresses.
fn runs_of_blocks(pool: &Pool) -> Vec<(u128, u128)> {
    let block = |address: Address| Span::from(address.block(pool.block_size));
    let mut runs = Vec::new();
    for Span { first, last } in pool.eligible.spans() {
        let head = Span {
            first,
            last: block(first).last.min(last),
        };
        runs.push((1, head.size()));
        let rest = last.offset_from(head.last);
        runs.extend([
            (rest / pool.block_len(), pool.block_len()),
            (1, rest % pool.block_len()),
        ]);
    }
    runs.retain(|(blocks, addresses)| *blocks > 0 && *addresses > 0);
    runs
}

fn in_pod_cidrs(pools: &[Pool], cluster: &Cluster) -> Result<Fit> {
    let family = pools[0].family();
    let prefix = family.pick(cluster.node_prefix, cluster.node_prefix_ipv6);
    let bits = |pool: &Pool| prefix.checked_sub(pool.cidr.prefix_len());
    let subnets = total(
        pools
            .iter()
            .filter_map(bits)
            .map(|bits| 2u128.saturating_pow(bits.into())),
    );
    let capacity = match pools.iter().find(|pool| bits(pool).is_some()) {
        Some(pool) => {
            let pod_cidr = layout([pool.range.first.block(prefix)], &Rules::default())?;
            total(pod_cidr.pools().map(|range| range.eligible.size()))
        }
        None => 0,
    };
    let too_fine = |pool: &&Pool| family == Family::V6 && bits(pool) > Some(MOST_IPV6_NODE_BITS);
    let unusable = if subnets == 0 {
        Some(format!(
            "a /{prefix} podCIDR is larger than the {family} pool"
        ))
    } else if let Some(pool) = pools.iter().find(too_fine) {
        let most = pool.cidr.prefix_len() + MOST_IPV6_NODE_BITS;
        Some(format!(
            "Kubernetes cuts {pool} into podCIDRs no smaller than /{most}"
        ))
    } else if capacity < cluster.pods_per_node.into() {
        Some(format!(
            "a /{prefix} podCIDR holds only {}",
            counted(capacity, "pod")
        ))
    } else {
        None
    };
    let too_few = || {
        format!(
            "the {family} pool has only {} of /{prefix}",
            counted(subnets, "podCIDR")
        )
    };
    Ok(Fit {
        family,
        prefix,
        subnets,
        subnets_per_node: 1,
        max_nodes: if unusable.is_some() { 0 } else { subnets },
        max_pods_per_node: Some(capacity),
        max_pods: subnets.saturating_mul(capacity),
        problem: unusable.or_else(|| (subnets < cluster.nodes.into()).then(too_few)),
    })
}
