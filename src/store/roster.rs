//! The roster's file.

use std::fs;

use super::{Result, Store, replace_file};
use crate::address::Span;
use crate::allocate::{Boot, Roster};
use crate::host::{Doing, if_exists};

const MAGIC: &str = "block-ipam roster=1 boot=";

impl Store {
    /// `None` if missing or damaged.
    pub fn roster(&self) -> Result<Option<Roster>> {
        let path = self.nodes.join(".roster");
        let bytes = if_exists(fs::read(&path)).doing("read", &path)?;
        Ok(bytes.and_then(|bytes| parse(str::from_utf8(&bytes).ok()?)))
    }

    pub(super) fn write_roster(&self, roster: &Roster) -> Result<()> {
        let mut text = format!("{MAGIC}{:016x}\n", roster.boot.0);
        text.extend(roster.blocks.iter().map(|cidr| format!("block {cidr}\n")));
        text.extend(roster.doubtful.spans().map(|it| format!("doubt {it}\n")));
        replace_file(
            &self.nodes.join(".roster"),
            (text + "end\n").as_bytes(),
            true,
        )
    }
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
