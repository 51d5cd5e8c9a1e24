//! Pools as configured, and the layout they resolve to. A host-local range is a pool that is
//! wholly this node's.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::error::{ConfigError, Result};
use crate::address::{Address, AddressSet, Family, Span};

/// A pool's settings apart from its CIDR, which may be known only later. Cheap to clone, since
/// one object may list many CIDRs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PoolOptions {
    /// Where the pool was configured, for messages.
    pub origin: String,
    pub name: Option<Rc<str>>,
    pub block_size: Option<u32>,
    pub gateway: Option<Address>,
    pub range_start: Option<Address>,
    pub range_end: Option<Address>,
    pub exclude: Rc<AddressSet>,
    /// The only namespaces that may use the pool.
    pub namespaces: Option<Rc<[String]>>,
    pub disabled: bool,
    /// Used only when asked for by name or address.
    pub on_request: bool,
}

impl PoolOptions {
    pub fn is_called(&self, cidr: IpNet, word: &str) -> bool {
        self.name.as_deref() == Some(word) || word.parse() == Ok(cidr)
    }
}

/// What becomes of a pool's first address, and of an IPv4 pool's last.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Edges {
    #[default]
    Reserved,
    /// Given when asked for, or when nothing else is left.
    LastResort,
    Ordinary,
}

/// The settings that hold for all of a network's pools.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub block_size_v4: Option<u32>,
    pub block_size_v6: Option<u32>,
    pub exclude: AddressSet,
    pub edges: Edges,
    /// Addresses are single host routes, with no subnet and no gateway.
    pub routed: bool,
    /// Calico takes an IPv4 range's first host address for its tunnel, whatever the gateway is.
    pub has_tunnel: bool,
}

#[derive(Clone, Debug)]
pub struct Pool {
    pub options: PoolOptions,
    pub cidr: IpNet,
    pub range: Span,
    pub gateway: Option<Address>,
    pub block_size: u8,
    /// The prefix length that a leased address carries.
    pub lease_prefix: u8,
    /// The range less reserved and excluded addresses.
    pub eligible: AddressSet,
    pub reserved: AddressSet,
    /// Its edges, if they are [`Edges::LastResort`].
    pub last_resort: AddressSet,
}

impl Pool {
    /// [`Layout::new`] completes `eligible` and `reserved`.
    fn new(cidr: IpNet, options: &PoolOptions, rules: &Rules) -> Result<Pool> {
        let invalid = |problem: String| Err(ConfigError::invalid(&options.origin, problem));
        let (family, whole) = (Family::of(cidr), Span::from(cidr));
        let ipv4 = Span::from(Address::from(IpAddr::V4(Ipv4Addr::UNSPECIFIED)).block(0));
        if family == Family::V6 && whole.overlaps(ipv4) {
            return invalid(format!("{cidr} overlaps the IPv4-mapped addresses"));
        }
        let range = Span {
            first: options.range_start.unwrap_or(whole.first),
            last: options.range_end.unwrap_or(whole.last),
        };
        for (key, end) in [("rangeStart", range.first), ("rangeEnd", range.last)] {
            if !whole.contains(end) {
                return invalid(format!("{key} {end} is not in {cidr}"));
            }
        }
        if range.first > range.last {
            let Span { first, last } = range;
            return invalid(format!("rangeStart {first} is after rangeEnd {last}"));
        }
        if let Some(gateway) = options.gateway.filter(|ip| ip.family() != family) {
            return invalid(format!("gateway {gateway} is not {family}, as {cidr} is"));
        }

        let has_edges = whole.size() > 2;
        let default_gateway = (has_edges && !rules.routed).then(|| whole.first.plus(1));
        let edges = [Some(whole.first), family.pick(Some(whole.last), None)];
        let edges_if = |rule| {
            let edges = edges.into_iter().flatten();
            edges.filter(move |_| has_edges && rules.edges == rule)
        };
        let tunnel = (rules.has_tunnel && family == Family::V4).then(|| whole.first.plus(1));
        Ok(Pool {
            block_size: block_size(cidr, options, rules)?,
            lease_prefix: if rules.routed {
                family.bits()
            } else {
                cidr.prefix_len()
            },
            gateway: options.gateway.or(default_gateway),
            eligible: AddressSet::default(),
            reserved: edges_if(Edges::Reserved).chain(tunnel).collect(),
            last_resort: edges_if(Edges::LastResort).collect(),
            options: options.clone(),
            cidr,
            range,
        })
    }

    pub fn family(&self) -> Family {
        Family::of(self.cidr)
    }

    /// How many addresses a whole block holds.
    pub fn block_len(&self) -> u128 {
        1 << (self.family().bits() - self.block_size)
    }

    pub fn excluded(&self) -> u128 {
        self.range.size() - self.eligible.size() - self.reserved.size()
    }

    pub fn admits(&self, namespace: Option<&str>) -> bool {
        let listed = |names: &Rc<[String]>| names.iter().any(|name| Some(&**name) == namespace);
        self.options.namespaces.as_ref().is_none_or(listed)
    }

    /// Whether `word` is this pool's name or CIDR.
    pub fn is_called(&self, word: &str) -> bool {
        self.options.is_called(self.cidr, word)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cidr.fmt(f)?;
        if self.range != self.cidr.into() {
            write!(f, " range {}", self.range)?;
        }
        match &self.options.name {
            Some(name) => write!(f, " ({name:?})"),
            None => Ok(()),
        }
    }
}

pub fn checked_block_size(size: u32, family: Family) -> std::result::Result<u8, String> {
    let (least, most) = (family.largest_block(), family.bits());
    let size = u8::try_from(size)
        .ok()
        .filter(|size| (least..=most).contains(size));
    size.ok_or_else(|| format!("an {family} block size is a prefix length from {least} to {most}"))
}

fn block_size(cidr: IpNet, options: &PoolOptions, rules: &Rules) -> Result<u8> {
    let family = Family::of(cidr);
    let common = family.pick(rules.block_size_v4, rules.block_size_v6);
    let Some(size) = options.block_size.or(common) else {
        return Ok(family.default_block().max(cidr.prefix_len()));
    };
    match checked_block_size(size, family) {
        Ok(size) if size >= cidr.prefix_len() => Ok(size),
        Ok(size) => Err(format!(
            "a /{size} block does not fit in {cidr}; set a block size of {} or more, or none",
            cidr.prefix_len()
        )),
        Err(problem) => Err(problem),
    }
    .map_err(|problem| ConfigError::invalid(&options.origin, problem))
}

/// A network's pools, checked and grouped. An attachment gets one address from each set; a set has
/// at least one pool, all of one family, and no two ranges overlap.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub sets: Vec<Vec<Pool>>,
}

impl Layout {
    pub const MAX_POOLS: usize = 1024;

    pub fn new(sets: &[Vec<(IpNet, &PoolOptions)>], rules: &Rules) -> Result<Layout> {
        let mut layout = Layout::default();
        for set in sets.iter().filter(|set| !set.is_empty()) {
            let pools = set
                .iter()
                .map(|(cidr, options)| Pool::new(*cidr, options, rules));
            layout.sets.push(pools.collect::<Result<_>>()?);
        }
        for (index, pool) in layout.pools().enumerate() {
            let clashes = |other: &&Pool| other.range.overlaps(pool.range);
            if let Some(other) = layout.pools().take(index).find(clashes) {
                let problem = format!("{pool} overlaps {other} of {}", other.options.origin);
                return Err(ConfigError::invalid(&pool.options.origin, problem));
            }
        }
        // One pool's gateway may lie in another's range.
        let gateways: AddressSet = layout.pools().filter_map(|pool| pool.gateway).collect();
        // After the check for overlap, so that the cost is per exclusion and not also per range.
        for pool in layout.sets.iter_mut().flatten() {
            let range = AddressSet::of(pool.range);
            pool.reserved = (range.intersect(&pool.reserved)).union(&range.intersect(&gateways));
            pool.eligible = range
                .minus(&pool.options.exclude)
                .minus(&rules.exclude)
                .minus(&pool.reserved);
        }
        Ok(layout)
    }

    /// One set for each family, in the order in which the families first appear.
    pub fn of_pools(pools: &[(IpNet, PoolOptions)], rules: &Rules) -> Result<Layout> {
        let pools = pools.iter().map(|(cidr, options)| (*cidr, options));
        Layout::new(&by_family(pools, |(cidr, _)| Family::of(*cidr)), rules)
    }

    pub fn pools(&self) -> impl Iterator<Item = &Pool> + Clone {
        self.sets.iter().flatten()
    }

    /// The pool whose range holds `address`.
    pub fn pool_of(&self, address: Address) -> Option<&Pool> {
        self.pools().find(|pool| pool.range.contains(address))
    }

    /// The number of the set whose ranges hold `address`.
    pub fn set_of(&self, address: Address) -> Option<usize> {
        let holds = |pool: &Pool| pool.range.contains(address);
        self.sets.iter().position(|set| set.iter().any(holds))
    }

    /// Those of `addresses` that are in a range and not reserved, excluded or not.
    pub fn leasable_of(&self, addresses: &AddressSet) -> AddressSet {
        if addresses.is_empty() {
            return AddressSet::default();
        }
        let ranges = self.pools().map(|pool| pool.range).collect();
        let reserved = self.pools().flat_map(|it| it.reserved.spans()).collect();
        addresses.intersect(&ranges).minus(&reserved)
    }

    /// The first enabled pool that could lease an address of `block`.
    pub fn pool_using(&self, block: IpNet) -> Option<&Pool> {
        self.pools()
            .find(|pool| !pool.options.disabled && pool.eligible.overlaps(block))
    }
}

pub(super) fn by_family<T>(
    items: impl IntoIterator<Item = T>,
    family: impl Fn(&T) -> Family,
) -> Vec<Vec<T>> {
    let mut items = items.into_iter().peekable();
    let first = items.peek().map(&family);
    let (leading, rest) = items.partition(|item| Some(family(item)) == first);
    let groups: [Vec<T>; 2] = [leading, rest];
    groups
        .into_iter()
        .filter(|group| !group.is_empty())
        .collect()
}
