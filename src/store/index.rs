//! Lets a call on a node with many blocks pass over the full ones that do not concern it.
//!
//! The index is only a cache, and needs no upkeep: an entry is bound to its file's identity and time
//! of change, so any write voids it. All that it can say is "full", so it can never free an address.

use std::fs::{self, Metadata};
use std::hash::Hash;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use xxhash_rust::xxh64::{Xxh64, xxh64};

use super::replace_file;
use crate::allocate::{Boot, Header};

/// With fewer blocks than this, reading them costs less than asking.
pub const WORTHWHILE: usize = 8;
/// Timestamps are coarse, so a file that changed just now could change again unseen.
const SETTLED: Duration = Duration::from_secs(2);
const FILTER: usize = 128;
const ENTRY: usize = 8 + FILTER;

/// A Bloom filter of the containers that hold a block's addresses.
pub struct Holders([u8; FILTER]);

impl Holders {
    pub fn new() -> Holders {
        Holders([0; FILTER])
    }

    pub fn add(&mut self, container: &[u8]) {
        bits(container).for_each(|(byte, bit)| self.0[byte] |= bit);
    }
}

fn bits(container: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let hash = xxh64(container, 0);
    (0..4)
        .map(move |part| hash >> (16 * part))
        .map(|bits| ((bits >> 3) as usize % FILTER, 1 << (bits & 7)))
}

/// One entry for each block, in the order of their listing.
pub struct Index {
    path: PathBuf,
    bytes: Vec<u8>,
    /// What decides whether a lease counts as held.
    context: (u64, bool),
    learnt: usize,
}

impl Index {
    pub fn read(path: PathBuf, blocks: usize, boot: Boot, persistent: bool) -> Index {
        let mut bytes = fs::read(&path).unwrap_or_default();
        bytes.resize(blocks * ENTRY, 0);
        Index {
            path,
            bytes,
            context: (boot.0, persistent),
            learnt: 0,
        }
    }

    /// Whether block `number` is known to be full, to have this header, and not to name `caller`.
    pub fn rules_out(
        &self,
        number: usize,
        file: &Metadata,
        header: &Header,
        caller: Option<&str>,
    ) -> bool {
        let (key, filter) = self.bytes[number * ENTRY..][..ENTRY].split_at(8);
        let named = |id: &str| bits(id.as_bytes()).all(|(byte, bit)| filter[byte] & bit != 0);
        *key == self.key(file, header, filter) && !caller.is_some_and(named)
    }

    /// Notes a full block, as `file` was before it was read.
    pub fn learn(&mut self, number: usize, file: &Metadata, header: &Header, holders: &Holders) {
        let changed = Duration::from_secs(file.ctime().unsigned_abs().saturating_add(1));
        let settled = UNIX_EPOCH
            .elapsed()
            .is_ok_and(|now| now.saturating_sub(changed) >= SETTLED);
        let entry = [&self.key(file, header, &holders.0)[..], &holders.0].concat();
        let place = &mut self.bytes[number * ENTRY..][..ENTRY];
        if settled && *place != *entry {
            place.copy_from_slice(&entry);
            self.learnt += 1;
        }
    }

    /// Under the network's lock. Failing to, as on a full disk, costs only speed.
    pub fn save(&self) {
        if self.learnt >= WORTHWHILE / 2 {
            let _ = replace_file(&self.path, &self.bytes, false);
        }
    }

    fn key(&self, file: &Metadata, header: &Header, filter: &[u8]) -> [u8; 8] {
        let mut key = Xxh64::new(0);
        let identity = (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        (self.context, identity, header, filter).hash(&mut key);
        key.digest().to_le_bytes()
    }
}
