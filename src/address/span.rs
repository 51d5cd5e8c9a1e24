//! An address, its family, and a span of addresses.

use std::fmt;
use std::net::{AddrParseError, IpAddr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Family {
    #[serde(rename = "ipv4")]
    V4,
    #[serde(rename = "ipv6")]
    V6,
}

impl Family {
    pub const BOTH: [Family; 2] = [Family::V4, Family::V6];

    pub fn of(cidr: IpNet) -> Family {
        match cidr {
            IpNet::V4(_) => Family::V4,
            IpNet::V6(_) => Family::V6,
        }
    }

    /// Whichever of the two belongs to this family.
    pub fn pick<T>(self, v4: T, v6: T) -> T {
        match self {
            Family::V4 => v4,
            Family::V6 => v6,
        }
    }

    /// The prefix length of a single address.
    pub fn bits(self) -> u8 {
        self.pick(32, 128)
    }

    /// The prefix length of the largest block: 4,096 addresses.
    pub fn largest_block(self) -> u8 {
        self.bits() - 12
    }

    /// The prefix length of a block unless one is configured: 64 addresses.
    pub fn default_block(self) -> u8 {
        self.bits() - 6
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.pick("IPv4", "IPv6"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "IpAddr", into = "IpAddr")]
pub struct Address(pub(super) u128);

impl Address {
    pub const LOWEST: Address = Address(0);
    pub(super) const HIGHEST: Address = Address(u128::MAX);

    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from_bits(self.0).to_canonical()
    }

    pub fn family(self) -> Family {
        match self.ip() {
            IpAddr::V4(_) => Family::V4,
            IpAddr::V6(_) => Family::V6,
        }
    }

    pub fn plus(self, offset: u128) -> Address {
        Address(self.0.saturating_add(offset))
    }

    /// How far this address lies past `start`; 0 if it lies before.
    pub fn offset_from(self, start: Address) -> u128 {
        self.0.saturating_sub(start.0)
    }

    /// This address with a prefix length, as an interface carries it.
    pub fn with_prefix(self, prefix: u8) -> IpNet {
        IpNet::new(self.ip(), prefix).unwrap_or_else(|_| self.ip().into())
    }

    /// The CIDR of this prefix length that holds the address.
    pub fn block(self, prefix: u8) -> IpNet {
        self.with_prefix(prefix).trunc()
    }
}

impl From<IpAddr> for Address {
    fn from(ip: IpAddr) -> Address {
        Address(match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
            IpAddr::V6(ip) => ip.to_bits(),
        })
    }
}

impl From<Address> for IpAddr {
    fn from(address: Address) -> IpAddr {
        address.ip()
    }
}

impl FromStr for Address {
    type Err = AddrParseError;

    fn from_str(text: &str) -> Result<Address, AddrParseError> {
        text.parse::<IpAddr>().map(Address::from)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip().fmt(f)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The addresses from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    pub first: Address,
    pub last: Address,
}

impl Span {
    pub fn contains(self, address: Address) -> bool {
        self.first <= address && address <= self.last
    }

    pub fn overlaps(self, other: impl Into<Span>) -> bool {
        let other = other.into();
        self.first <= other.last && other.first <= self.last
    }

    pub fn size(self) -> u128 {
        self.last.offset_from(self.first).saturating_add(1)
    }

    /// Every address, so only for spans no larger than a block.
    pub fn addresses(self) -> impl Iterator<Item = Address> {
        (self.first.0..=self.last.0).map(Address)
    }
}

impl From<IpNet> for Span {
    fn from(cidr: IpNet) -> Span {
        Span {
            first: cidr.network().into(),
            last: cidr.broadcast().into(),
        }
    }
}

impl From<Address> for Span {
    fn from(address: Address) -> Span {
        Span {
            first: address,
            last: address,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("not an address, a CIDR, or first-last with both of one family and in order")]
pub struct NotASpan;

impl FromStr for Span {
    type Err = NotASpan;

    fn from_str(text: &str) -> Result<Span, NotASpan> {
        if let Ok(cidr) = text.parse::<IpNet>() {
            return Ok(cidr.into());
        }
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let end = |text: &str| text.trim().parse::<Address>().map_err(|_| NotASpan);
        let (first, last) = (end(first)?, end(last)?);
        if first.family() != last.family() || first > last {
            return Err(NotASpan);
        }
        Ok(Span { first, last })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last {
            self.first.fmt(f)
        } else {
            write!(f, "{}-{}", self.first, self.last)
        }
    }
}

/// Whether `cidr` can be a block: aligned, not too large, and not IPv4 spelled as IPv6.
pub fn is_block(cidr: IpNet) -> bool {
    let first = Span::from(cidr).first;
    cidr.prefix_len() >= first.family().largest_block() && first.block(cidr.prefix_len()) == cidr
}
