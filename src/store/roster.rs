//! The roster's file.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};

use super::error::Result;
use super::files::replace_file;
use super::folder::Store;
use crate::address::{Address, AddressSet, Span};
use crate::allocate::{Boot, Roster};
use crate::host::{Doing, if_exists};

const MAGIC: &str = "block-ipam roster=1 boot=";

impl Store {
    /// `None` if missing or damaged.
    pub fn roster(&self) -> Result<Option<Roster>> {
        let path = self.nodes.join(".roster");
        let bytes = if_exists(fs::read(&path)).doing("read", &path)?;
        Ok(bytes.and_then(|bytes| decode(&bytes)))
    }

    pub(super) fn write_roster(&self, roster: &Roster) -> Result<()> {
        replace_file(&self.nodes.join(".roster"), encode(roster).as_bytes(), true)
    }
}

pub fn encode(roster: &Roster) -> String {
    let mut text = format!("{MAGIC}{:016x}\n", roster.boot.0);
    text.extend(roster.blocks.iter().map(|cidr| format!("block {cidr}\n")));
    // IPv4 lies inside the IPv6 number line, so a set may join addresses of both families into one
    // span. Such a span could not be read back, so each family is written by itself.
    let all_ipv4 = AddressSet::of(Address::from(IpAddr::V4(Ipv4Addr::UNSPECIFIED)).block(0));
    let doubtful = &roster.doubtful;
    for family in [doubtful.intersect(&all_ipv4), doubtful.minus(&all_ipv4)] {
        text.extend(family.spans().map(|it| format!("doubt {it}\n")));
    }
    text + "end\n"
}

pub fn decode(bytes: &[u8]) -> Option<Roster> {
    let text = str::from_utf8(bytes).ok()?;
    let mut lines = text.strip_prefix(MAGIC)?.strip_suffix("end\n")?.lines();
    let boot = Boot(u64::from_str_radix(lines.next()?, 16).ok()?);
    let (mut blocks, mut doubtful) = (Vec::new(), Vec::<Span>::new());
    for line in lines {
        match line.split_once(' ')? {
            ("block", cidr) => blocks.push(cidr.parse().ok()?),
            ("doubt", span) => doubtful.push(span.parse().ok()?),
            _ => return None,
        }
    }
    let doubtful = doubtful.into();
    Some(Roster {
        boot,
        blocks,
        doubtful,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubts_that_run_from_one_family_into_the_other_read_back() {
        for spans in [
            "::/80",
            "::/0",
            "::fffe:ffff:ffff 0.0.0.0",
            "255.255.255.255 ::1:0:0:0",
        ] {
            let doubtful = spans.split(' ').map(|it| it.parse::<Span>().unwrap());
            let roster = Roster {
                boot: Boot(7),
                blocks: Vec::new(),
                doubtful: doubtful.collect(),
            };
            assert_eq!(decode(encode(&roster).as_bytes()), Some(roster), "{spans}");
        }
    }
}
