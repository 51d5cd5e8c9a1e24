//! Works out which new addresses an ADD needs, and from which pools each may come.

use super::refusal::{Refusal, unavailable};
use crate::address::{Address, Family};
use crate::config::{Layout, Openness, Pool, PoolSelection, excerpt};

/// One address that the attachment does not hold yet.
pub struct Demand<'a> {
    /// The layout's set that it is for.
    pub set: usize,
    /// In order of preference; never empty.
    pub pools: Vec<&'a Pool>,
    pub requested: Option<Address>,
}

/// One demand for each set of the layout that the addresses `held` do not already serve. With
/// `requested_only`, sets in which nothing is requested are left alone.
pub fn demands<'a>(
    layout: &'a Layout,
    selection: &PoolSelection,
    namespace: Option<&str>,
    held: &[Address],
    requested: &[Address],
    requested_only: bool,
) -> Result<Vec<Demand<'a>>, Refusal> {
    let outside = |address: &&Address| layout.pool_of(**address).is_none();
    if let Some(address) = requested
        .iter()
        .filter(outside)
        .find(|ip| !held.contains(ip))
    {
        return Err(unavailable(
            *address,
            "it is in no configured pool or range",
        ));
    }
    if !requested_only {
        check_families(layout, selection, held)?;
    }
    // A lease that today's configuration no longer covers still serves a set of its family.
    let mut strays: Vec<Address> = held.iter().filter(outside).copied().collect();
    let mut demands = Vec::new();
    for (set, pools) in layout.sets.iter().enumerate() {
        let Some(family) = pools.first().map(Pool::family) else {
            continue;
        };
        let pool_of = |ip: &Address| pools.iter().find(|pool| pool.has(*ip));
        let present = held
            .iter()
            .copied()
            .find(|ip| pool_of(ip).is_some())
            .or_else(|| {
                let stray = strays.iter().position(|ip| ip.family() == family)?;
                Some(strays.remove(stray))
            });
        let mut asked = requested.iter().filter_map(|ip| Some((*ip, pool_of(ip)?)));
        let first = asked.next();
        if let Some((other, _)) = first
            && let Some((address, _)) = asked.find(|(address, _)| *address != other)
        {
            return Err(Refusal::TwoFromOneSet { address, other });
        }
        match (present, first) {
            (Some(present), Some((address, _))) if !held.contains(&address) => {
                let why = format!("this attachment already holds {present}; DEL it first");
                return Err(unavailable(address, why));
            }
            (Some(_), _) => {}
            (None, Some((address, pool))) => {
                check_request(address, pool, namespace)?;
                demands.push(Demand {
                    set,
                    pools: vec![pool],
                    requested: Some(address),
                });
            }
            (None, None) if requested_only || selection.of(family).assign == Some(false) => {}
            (None, None) => {
                let pools = open_pools(pools, family, &selection.of(family).pools, namespace)?;
                demands.push(Demand {
                    set,
                    pools,
                    requested: None,
                });
            }
        }
    }
    if demands.is_empty() && held.is_empty() {
        let problem = "\"assign_ipv4\" and \"assign_ipv6\" leave no family to assign";
        return Err(Refusal::BadChoice(problem.into()));
    }
    Ok(demands)
}

/// The demands of a new attachment that every pool admits: if these fail, so does any pod's.
pub fn widest_demands<'a>(
    layout: &'a Layout,
    selection: &PoolSelection,
) -> Result<Vec<Demand<'a>>, Refusal> {
    let mut demands = Vec::new();
    for (set, all) in layout.sets.iter().enumerate() {
        let family = all.first().map(Pool::family);
        let Some(family) = family.filter(|it| selection.of(*it).assign != Some(false)) else {
            continue;
        };
        let mut pools = named_pools(all, family, &selection.of(family).pools)?;
        if pools.is_empty() {
            pools.extend(all);
        }
        pools.retain(|pool| !pool.options.is_closed());
        if pools.is_empty() {
            let who = "any pod".to_owned();
            return Err(Refusal::NoPool { family, who });
        }
        if !pools.iter().any(|pool| pool.can_lease(pool.cidr)) {
            return Err(Refusal::BadChoice(format!(
                "every {family} address is reserved or excluded"
            )));
        }
        demands.push(Demand {
            set,
            pools,
            requested: None,
        });
    }
    Ok(demands)
}

/// Refuses to assign a family that has no pool.
pub fn check_families(
    layout: &Layout,
    selection: &PoolSelection,
    held: &[Address],
) -> Result<(), Refusal> {
    for family in Family::BOTH {
        let selection = selection.of(family);
        if selection.assign.unwrap_or(!selection.pools.is_empty())
            && !layout.pools().any(|pool| pool.family() == family)
            && !held.iter().any(|address| address.family() == family)
        {
            return Err(Refusal::BadChoice(format!(
                "an {family} address is asked for, but there is no {family} pool; add one, or set \
                 \"assign_{}\": false",
                family.pick("ipv4", "ipv6")
            )));
        }
    }
    Ok(())
}

fn check_request(address: Address, pool: &Pool, namespace: Option<&str>) -> Result<(), Refusal> {
    let why = if pool.options.openness == Openness::Disabled {
        format!("pool {pool} is disabled")
    } else if pool.options.openness == Openness::OtherNodes {
        format!("the nodeSelector of pool {pool} leaves this node out")
    } else if !pool.admits(namespace) {
        format!("pool {pool} is not open to {}", who(namespace))
    } else if pool.reserved.contains(address) {
        format!("it is reserved as a gateway, tunnel, network or broadcast address of {pool}")
    } else if !pool.can_lease(address) {
        "it is excluded".to_owned()
    } else {
        return Ok(());
    };
    Err(unavailable(address, why))
}

/// The pools that `named` names, in its order.
fn named_pools<'a>(
    pools: &'a [Pool],
    family: Family,
    named: &[String],
) -> Result<Vec<&'a Pool>, Refusal> {
    let mut chosen: Vec<&Pool> = Vec::new();
    for word in named {
        let mut called = pools.iter().filter(|pool| pool.is_called(word)).peekable();
        if called.peek().is_none() {
            let known: Vec<String> = pools.iter().map(Pool::to_string).collect();
            return Err(Refusal::BadChoice(format!(
                "there is no {family} pool {:?}; the pools are {}",
                excerpt(word),
                known.join(", ")
            )));
        }
        for pool in called {
            if chosen.iter().all(|other| other.range != pool.range) {
                chosen.push(pool);
            }
        }
    }
    Ok(chosen)
}

fn open_pools<'a>(
    pools: &'a [Pool],
    family: Family,
    named: &[String],
    namespace: Option<&str>,
) -> Result<Vec<&'a Pool>, Refusal> {
    let mut chosen = named_pools(pools, family, named)?;
    if named.is_empty() {
        chosen.extend(
            pools
                .iter()
                .filter(|pool| pool.options.openness != Openness::Manual),
        );
    }
    chosen.retain(|pool| !pool.options.is_closed() && pool.admits(namespace));
    match (chosen.is_empty(), named.first()) {
        (false, _) => Ok(chosen),
        (true, None) => Err(Refusal::NoPool {
            family,
            who: who(namespace),
        }),
        (true, Some(word)) => Err(Refusal::BadChoice(format!(
            "pool {:?} is asked for, but it is disabled or not open to {} on this node",
            excerpt(word),
            who(namespace)
        ))),
    }
}

fn who(namespace: Option<&str>) -> String {
    match namespace {
        Some(namespace) => format!("namespace {:?}", excerpt(namespace)),
        None => "a container with no namespace".to_owned(),
    }
}
