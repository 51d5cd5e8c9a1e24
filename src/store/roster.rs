use std::fs;

use ipnet::IpNet;

use super::{Result, Store, replace_file};
use crate::address::{AddressSet, Span};
use crate::allocate::Boot;
use crate::host::{Doing, if_exists};

const MAGIC: &str = "block-ipam roster=1 boot=";

/// Which blocks a network should have. It is how lost state is told from new state without a
/// survey; losing the roster itself costs one survey and nothing else.
#[derive(Clone, Debug, PartialEq)]
pub struct Roster {
    /// The boot in which a lease could last be taken.
    pub boot: Boot,
    pub blocks: Vec<IpNet>,
    /// Addresses outside those blocks that something may be using.
    pub doubtful: AddressSet,
}

impl Roster {
    /// `None` if missing or damaged.
    pub fn read(store: &Store) -> Result<Option<Roster>> {
        let path = store.roster_path();
        let bytes = if_exists(fs::read(&path)).doing("read", &path)?;
        Ok(bytes.and_then(|bytes| Roster::parse(str::from_utf8(&bytes).ok()?)))
    }

    fn parse(text: &str) -> Option<Roster> {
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

    pub fn write(&self, store: &Store) -> Result<()> {
        let mut text = format!("{MAGIC}{:016x}\n", self.boot.0);
        text.extend(self.blocks.iter().map(|cidr| format!("block {cidr}\n")));
        text.extend(self.doubtful.spans().map(|span| format!("doubt {span}\n")));
        replace_file(&store.roster_path(), (text + "end\n").as_bytes(), true)
    }
}
