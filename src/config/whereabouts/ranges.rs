//! Its ranges and addresses, in all the spellings that it takes.

use ipnet::IpNet;

use crate::address::{Address, AddressSet, Family, Span};
use crate::config::error::Result;
use crate::config::extras::Grant;
use crate::config::field::{Field, Leniency, excerpt};
use crate::config::layout::Layout;
use crate::config::pool::{PoolOptions, Pools};
use crate::config::ranges::bound;

const RANGE_KEYS: [&str; 4] = ["range", "range_start", "range_end", "exclude"];

/// `range`, then `ipRanges`. The `fixed` addresses are left out of them.
pub fn read(ipam: &Field, fixed: &[Grant], leniency: &mut Leniency) -> Result<Pools> {
    let mut objects = Vec::from_iter(ipam.get("range").map(|_| ipam.clone()));
    for object in ipam.get("ipRanges").iter().flat_map(Field::items) {
        object.check_keys(&RANGE_KEYS, leniency)?;
        if objects.len() == Layout::MAX_POOLS {
            let limit = Layout::MAX_POOLS;
            return Err(object.invalid(format!("is past the limit of {limit} ranges")));
        }
        objects.push(object);
    }
    let gateway = bound(ipam, "gateway").as_ref().map(address).transpose()?;
    let fixed = fixed.iter().map(|it| Address::from(it.address.addr()));
    let fixed = AddressSet::from_iter(fixed);
    let mut pools = Pools::new();
    for object in objects {
        let (cidr, mut options) = range(&object, leniency)?;
        options.gateway = gateway.filter(|it| it.family() == Family::of(cidr));
        options.block_size = ipam.optional("node_slice_size", |it| slice(it, cidr))?;
        let own = fixed.intersect(&AddressSet::of(cidr));
        options.exclude = options.exclude.union(&own).into();
        let bounds = |it: &PoolOptions| (it.range_start, it.range_end);
        if !(pools.iter()).any(|(other, it)| *other == cidr && bounds(it) == bounds(&options)) {
            pools.push((cidr, options));
        }
    }
    Ok(pools)
}

fn range(object: &Field, leniency: &mut Leniency) -> Result<(IpNet, PoolOptions)> {
    let field = object.required("range")?;
    let (cidr, start, end) = match field.text()?.split_once('-') {
        Some((first, last)) => {
            let (first, last) = (sloppy(&field, first)?, prefixed(&field, last)?);
            if !last.contains(&first.addr()) {
                return Err(field.invalid(format!("{} is not in {}", first.addr(), last.trunc())));
            }
            let [start, end] = [first, last].map(|it| Some(Address::from(it.addr())));
            (last.trunc(), start, end)
        }
        None => {
            let cidr = prefixed(&field, field.text()?)?.trunc();
            let whole = Span::from(cidr);
            let start = bound_in(object, "range_start", whole, leniency)?;
            let first = start.unwrap_or(whole.first);
            let end = bound_in(object, "range_end", Span { first, ..whole }, leniency)?;
            (cidr, start, end)
        }
    };
    // In IPv6 too, whereabouts passes over a subnet's last address.
    let whole = Span::from(cidr);
    let last = Some(whole.last).filter(|it| it.family() == Family::V6 && whole.size() > 2);
    let options = PoolOptions {
        origin: field.path,
        no_gateway: true,
        range_start: start,
        range_end: end,
        exclude: (exclusions(object)?.union(&last.into_iter().collect())).into(),
        ..PoolOptions::default()
    };
    Ok((cidr, options))
}

/// As in whereabouts, one that is not `within` the range counts for nothing.
fn bound_in(
    object: &Field,
    key: &str,
    within: Span,
    leniency: &mut Leniency,
) -> Result<Option<Address>> {
    let Some(field) = object.get(key) else {
        return Ok(None);
    };
    let address = address(&field)?;
    if !within.contains(address) {
        leniency.object(field.invalid(format!("{address} is not in {within}")))?;
        return Ok(None);
    }
    Ok(Some(address))
}

/// Host bits are masked. Our own `first-last` is taken too.
pub fn exclusions(object: &Field) -> Result<AddressSet> {
    let span = |field: &Field, word: &str| match parse_sloppy(word) {
        Some(cidr) => Ok(Span::from(cidr.trunc())),
        None => field.parse(word),
    };
    let spans = object.optional("exclude", |field| field.list(span))?;
    Ok(spans.unwrap_or_default().into())
}

/// The block size that comes nearest to a slice of `cidr`.
fn slice(field: &Field, cidr: IpNet) -> Result<u32> {
    let size = field.text()?.trim_start_matches('/').parse::<u8>();
    let size = size.map_err(|_| field.invalid("must be a prefix length such as \"/26\""))?;
    let largest = Family::of(cidr).largest_block().max(cidr.prefix_len());
    Ok(size.clamp(largest, cidr.max_prefix_len()).into())
}

pub fn static_addresses(ipam: &Field) -> Result<Vec<Grant>> {
    let grant = |object: Field| {
        let field = object.required("address")?;
        Ok(Grant {
            address: prefixed(&field, field.text()?)?,
            gateway: object.optional("gateway", address)?,
        })
    };
    let list = ipam.get("addresses");
    list.iter().flat_map(Field::items).map(grant).collect()
}

fn address(field: &Field) -> Result<Address> {
    Ok(sloppy(field, field.text()?)?.addr().into())
}

fn prefixed(field: &Field, word: &str) -> Result<IpNet> {
    let wrong = || format!("{:?} is not a CIDR such as 10.0.0.0/24", excerpt(word));
    let cidr = parse_sloppy(word).filter(|_| word.contains('/'));
    cidr.ok_or_else(|| field.invalid(wrong()))
}

fn sloppy(field: &Field, word: &str) -> Result<IpNet> {
    let wrong = || format!("{:?} is not an IP address", excerpt(word));
    parse_sloppy(word).ok_or_else(|| field.invalid(wrong()))
}

/// An address, with or without a prefix length. As in whereabouts, 010 is ten.
pub fn parse_sloppy(word: &str) -> Option<IpNet> {
    let word = word.trim();
    let (ip, length) = word.split_once('/').unzip();
    let ip = ip.unwrap_or(word);
    let octets: Option<Vec<u8>> = ip.split('.').map(|part| part.parse().ok()).collect();
    let address: Address = match octets.as_deref() {
        Some(&[a, b, c, d]) => std::net::IpAddr::from([a, b, c, d]).into(),
        _ => ip.parse().ok()?,
    };
    match length {
        Some(length) => IpNet::new(address.ip(), length.parse().ok()?).ok(),
        None => Some(address.ip().into()),
    }
}
