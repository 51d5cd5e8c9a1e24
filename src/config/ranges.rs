//! Reads `pools`, and host-local's `subnet`, `ranges` and `ipRanges`.

use std::rc::Rc;

use ipnet::IpNet;

use super::error::Result;
use super::field::{Field, Leniency};
use super::json::Json;
use super::label_selector::LabelSelector;
use super::layout::{Layout, by_family};
use super::pool::{Openness, PoolOptions};
use crate::address::{Address, AddressSet, Family, Span};

pub const BOUNDS: [&str; 3] = ["rangeStart", "rangeEnd", "gateway"];
const RANGE_KEYS: [&str; 4] = ["subnet", "rangeStart", "rangeEnd", "gateway"];
const POOL_KEYS: [&str; 11] = [
    "cidr",
    "name",
    "blockSize",
    "gateway",
    "rangeStart",
    "rangeEnd",
    "exclude",
    "onRequest",
    "namespaces",
    "nodeSelector",
    "disabled",
];

#[derive(Clone, Copy, Debug)]
pub enum Subnet {
    Fixed(IpNet),
    PodCidr(Family),
}

/// A CIDR, or a `usePodCidr`, of which only the family is known until the Node is read.
pub trait Extent: Copy {
    fn family(self) -> Family;
    fn holds(self, address: Address) -> bool;
}

impl Extent for IpNet {
    fn family(self) -> Family {
        Family::of(self)
    }

    fn holds(self, address: Address) -> bool {
        Span::from(self).contains(address)
    }
}

impl Extent for Subnet {
    fn family(self) -> Family {
        match self {
            Subnet::Fixed(cidr) => cidr.family(),
            Subnet::PodCidr(family) => family,
        }
    }

    fn holds(self, address: Address) -> bool {
        matches!(self, Subnet::Fixed(cidr) if cidr.holds(address))
    }
}

pub type RangeSet = Vec<(Subnet, PoolOptions)>;

/// Range sets in host-local's order: the runtime's `ipRanges`, then `subnet`, then `ranges`.
pub fn range_sets(root: &Field, ipam: &Field, leniency: &mut Leniency) -> Result<Vec<RangeSet>> {
    let mut sets = Vec::new();
    if let Some(ranges) = capability_ranges(root) {
        // Unknown keys are ignored here: the runtime wrote them, so the user cannot remove them.
        read_sets(&ranges, None, &mut sets)?;
    }
    if ipam.get("subnet").is_some() {
        sets.extend(by_family(range(ipam)?, |(subnet, _)| subnet.family()));
    } else if let Some(stray) = BOUNDS.iter().find_map(|key| bound(ipam, key)) {
        leniency.object(stray.invalid("applies to no \"subnet\"; move it into its range"))?;
    }
    if let Some(ranges) = ipam.get("ranges") {
        read_sets(&ranges, Some(leniency), &mut sets)?;
    }
    within_limit(sets.iter().map(Vec::len).sum(), ipam)?;
    Ok(sets)
}

pub fn capability_ranges<'a>(root: &Field<'a>) -> Option<Field<'a>> {
    let ranges = root.get("runtimeConfig")?.get("ipRanges")?;
    Some(ranges).filter(|ranges| ranges.items().next().is_some())
}

fn read_sets(
    ranges: &Field,
    mut leniency: Option<&mut Leniency>,
    sets: &mut Vec<RangeSet>,
) -> Result<()> {
    let mut count = 0;
    for set in ranges.items() {
        if !matches!(set.json, Json::List(_)) {
            return Err(set.invalid(
                "must be a list of ranges: [[{\"subnet\": A}], [{\"subnet\": B}]] gives an address \
                 from each, [[{\"subnet\": A}, {\"subnet\": B}]] one from either",
            ));
        }
        let mut members = Vec::new();
        for item in set.items() {
            if let Some(leniency) = leniency.as_deref_mut() {
                item.check_keys(&RANGE_KEYS, leniency)?;
            }
            members.extend(range(&item)?);
            within_limit(count + members.len(), ranges)?;
        }
        count += members.len();
        let groups = by_family(members, |(subnet, _)| subnet.family());
        match groups.len() {
            0 => return Err(set.invalid("is an empty range set")),
            // One range whose subnet is "A,B" may have both families, and gives an address of each.
            // Separate ranges in a set are alternatives, so they must be of one family.
            2 if set.items().count() > 1 => {
                return Err(set.invalid("mixes address families; give each its own range set"));
            }
            _ => sets.extend(groups),
        }
    }
    Ok(())
}

fn range(object: &Field) -> Result<RangeSet> {
    let subnet = |field: &Field, word: &str| {
        if word.eq_ignore_ascii_case("usePodCidr") {
            Ok(Subnet::PodCidr(Family::V4))
        } else if word.eq_ignore_ascii_case("usePodCidrIPv6") {
            Ok(Subnet::PodCidr(Family::V6))
        } else {
            field.cidr(word).map(Subnet::Fixed)
        }
    };
    let field = object.required("subnet")?;
    let mut ranges = each_with(&field, field.list(subnet)?, PoolOptions::default())?;
    apply_bounds(object, &mut ranges)?;
    Ok(ranges)
}

pub fn pools(ipam: &Field, leniency: &mut Leniency) -> Result<Vec<(IpNet, PoolOptions)>> {
    let mut pools = Vec::new();
    for item in ipam.get("pools").iter().flat_map(Field::items) {
        if matches!(item.json, Json::Object(_)) {
            pools.extend(pool_object(&item, leniency)?);
        } else {
            let cidrs = item.list(|field, word| field.cidr(word))?;
            pools.extend(each_with(&item, cidrs, PoolOptions::default())?);
        }
        within_limit(pools.len(), ipam)?;
    }
    if !pools.is_empty() {
        apply_bounds(ipam, &mut pools)?;
    }
    Ok(pools)
}

pub fn pool_object(object: &Field, leniency: &mut Leniency) -> Result<Vec<(IpNet, PoolOptions)>> {
    object.check_keys(&POOL_KEYS, leniency)?;
    let namespaces = object.optional("namespaces", Field::strings)?;
    let options = PoolOptions {
        name: object.optional("name", Field::short_text)?.map(Rc::from),
        block_size: object.optional("blockSize", Field::number)?,
        exclude: addresses(object, "exclude")?.into(),
        on_request: addresses(object, "onRequest")?.into(),
        node_selector: object.optional("nodeSelector", node_selector)?,
        namespaces: namespaces.filter(|names| !names.is_empty()).map(Rc::from),
        openness: match object.optional("disabled", Field::boolean)? {
            Some(true) => Openness::Disabled,
            _ => Openness::Open,
        },
        ..PoolOptions::default()
    };
    let cidrs = object
        .required("cidr")?
        .list(|field, word| field.cidr(word))?;
    let mut pools = each_with(object, cidrs, options)?;
    apply_bounds(object, &mut pools)?;
    Ok(pools)
}

fn node_selector(field: &Field) -> Result<Rc<LabelSelector>> {
    if !matches!(field.json, Json::Text(_)) {
        return Err(field.invalid("must be a string as `kubectl -l` takes it, such as \"rack=a\""));
    }
    Ok(Rc::new(field.parse(field.short_text()?)?))
}

/// A list of addresses, CIDRs and ranges.
pub fn addresses(object: &Field, key: &str) -> Result<AddressSet> {
    let span = |field: &Field, word: &str| {
        if word.contains('/') {
            field.cidr(word).map(Span::from)
        } else {
            field.parse(word)
        }
    };
    let spans = object.optional(key, |field| field.list(span))?;
    Ok(spans.unwrap_or_default().into())
}

fn each_with<T>(
    origin: &Field,
    all: Vec<T>,
    options: PoolOptions,
) -> Result<Vec<(T, PoolOptions)>> {
    if all.is_empty() {
        return Err(origin.invalid("names no CIDR"));
    }
    within_limit(all.len(), origin)?;
    let options = PoolOptions {
        origin: origin.path.clone(),
        ..options
    };
    Ok(all.into_iter().map(|one| (one, options.clone())).collect())
}

pub fn declines_gateway(object: &Field) -> bool {
    let text = object.get("gateway").and_then(|field| field.text().ok());
    text.is_some_and(|text| text.eq_ignore_ascii_case("none"))
}

/// The member `key`, unless it is `"gateway": "none"`, which names no address.
pub fn bound<'a>(object: &Field<'a>, key: &str) -> Option<Field<'a>> {
    (object.get(key)).filter(|_| key != "gateway" || !declines_gateway(object))
}

/// Gives each `rangeStart`, `rangeEnd` and `gateway` of `object` to the CIDR that it is meant for:
/// the only one that holds it, else the only one of its family, else the only one there is.
fn apply_bounds<T: Extent>(object: &Field, pools: &mut [(T, PoolOptions)]) -> Result<()> {
    if declines_gateway(object) {
        (pools.iter_mut()).for_each(|(_, options)| options.no_gateway = true);
    }
    for key in BOUNDS {
        let Some(field) = bound(object, key) else {
            continue;
        };
        for address in field.list(|field, word| field.parse::<Address>(word))? {
            let only = |fits: &dyn Fn(T) -> bool| {
                let mut fitting = (0..pools.len()).filter(|index| fits(pools[*index].0));
                fitting.next().filter(|_| fitting.next().is_none())
            };
            let index = only(&|cidr| cidr.holds(address))
                .or_else(|| only(&|cidr| cidr.family() == address.family()))
                .or_else(|| only(&|_| true))
                .ok_or_else(|| field.invalid(format!("{address} is not in just one CIDR")))?;
            let options = &mut pools[index].1;
            let slot = match key {
                "rangeStart" => &mut options.range_start,
                "rangeEnd" => &mut options.range_end,
                _ => &mut options.gateway,
            };
            if let Some(other) = slot.replace(address).filter(|other| *other != address) {
                return Err(field.invalid(format!("both {other} and {address} are set")));
            }
        }
    }
    Ok(())
}

fn within_limit(count: usize, field: &Field) -> Result<()> {
    if count > Layout::MAX_POOLS {
        let limit = Layout::MAX_POOLS;
        return Err(field.invalid(format!("is past the limit of {limit} pools or ranges")));
    }
    Ok(())
}
