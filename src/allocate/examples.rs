//! Short ways to write the cases of a table test. Every address is `10.0.0.N`.

use std::time::Duration;

use super::*;
use crate::address::{Address, AddressSet};
use crate::config::{Edges, Layout, PoolOptions, Rules};

const SECOND: u64 = 1_000_000;

/// An hour into a boot.
pub const NOW: Moment = Moment {
    boot: Boot(2),
    micros: 3600 * SECOND,
};

pub fn address(last: u8) -> Address {
    format!("10.0.0.{last}").parse().unwrap()
}

pub fn attachment(container: &str) -> Attachment {
    Attachment {
        container: container.into(),
        ifname: "eth0".into(),
    }
}

pub fn claim(cidr: &str) -> Claim {
    let cidr = cidr.parse().unwrap();
    Claim {
        reference: ClaimRef {
            uid: "uid".into(),
            version: "1".into(),
        },
        leasable: AddressSet::of(cidr),
        per_lease: AddressSet::default(),
        is_guard: false,
        cidr,
    }
}

/// Blocks written `FIRST:RECORDS[:HEADER]`, with one letter for each record: `#` held, `.` never
/// used, `r` released just now, `o` released long ago.
pub fn blocks(text: &str) -> Vec<Block> {
    text.split_whitespace().map(block).collect()
}

fn block(text: &str) -> Block {
    let parts = Vec::from_iter(text.split(':'));
    let prefix = 32 - parts[1].len().ilog2() as u8;
    let cidr = address(parts[0].parse().unwrap()).block(prefix);
    let vacancy = |(offset, letter)| {
        let idle_since = match letter {
            '#' => return None,
            'r' => Some(NOW.micros),
            'o' => Some(SECOND),
            _ => None,
        };
        Some(Vacancy { offset, idle_since })
    };
    let reference = claim("10.0.0.0/30").reference;
    let (ledger, claim) = match parts.get(2) {
        Some(&"claimed") => ("example", ClaimState::Claimed(reference)),
        Some(&"returning") => ("example", ClaimState::Returning(reference)),
        Some(other) => (*other, ClaimState::Local),
        None => ("example", ClaimState::Local),
    };
    let (node, ledger) = ("node".into(), ledger.into());
    Block {
        id: BlockId { cidr, node },
        header: Some(Header { ledger, claim }),
        vacancies: (0..).zip(parts[1].chars()).filter_map(vacancy).collect(),
        damaged: false,
    }
}

/// The kinds of source, each over 10.0.0.0/27 in blocks of four, with no address reserved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Example {
    Range,
    Pools,
    Cluster,
    Shared,
}

impl Example {
    pub fn view(self) -> View<'static> {
        self.over("10.0.0.0/27")
    }

    pub fn over(self, pool: &str) -> View<'static> {
        let rules = Rules {
            block_size_v4: Some(30),
            edges: Edges::Ordinary,
            routed: true,
            ..Rules::default()
        };
        let pools = [(pool.parse().unwrap(), PoolOptions::default())];
        let mut layout = Layout::of_pools(&pools, &rules).unwrap();
        if self != Example::Cluster {
            layout = layout.in_whole_blocks();
        }
        let mut view = View {
            node: "node",
            header_name: "example",
            layout: layout.into(),
            reuse_delay: Duration::from_secs(300),
            ..View::default()
        };
        match self {
            Example::Range => view.own_ranges = AddressSet::all(),
            Example::Pools => {}
            Example::Cluster => view.claims = Claims::Granted(Vec::new()),
            Example::Shared => view.shared_blocks = AddressSet::all(),
        }
        view
    }
}
