//! The index's file. It holds the times of its folders, so no stored input stays valid, and only a
//! property test tries it.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh64::xxh64;

use super::Outcome;
use super::sample::{self, NOW};
use crate::address::{AddressSet, is_block};
use crate::allocate::BlockId;
use crate::store::fuzz::{read_index, scan};
use crate::store::{Scope, Store};

/// The seed of the file's checksum.
const LAYOUT: u64 = 2;

pub struct IndexFile {
    store: Store,
    path: PathBuf,
}

impl IndexFile {
    /// Has the store write the index of a network with this one block.
    pub fn new(folder: &Path, block_file: &[u8]) -> IndexFile {
        let store = sample::store_with(folder, block_file);
        // Naming another block leaves ours in the index as full, if it is.
        let other = BlockId {
            node: "other".into(),
            ..sample::block()
        };
        // Twice, since making the file changes its folder's time.
        for _ in 0..2 {
            let mut index = scan(&store, NOW.boot, Scope::Everything).unwrap().index;
            index.prepare_write(&other).unwrap();
        }
        let path = folder.join("n/nodes/.index");
        IndexFile { store, path }
    }

    /// What follows the checksum.
    pub fn body(&self) -> Vec<u8> {
        fs::read(&self.path).unwrap().split_off(8)
    }

    /// Whatever the index says, a scan succeeds and names only valid blocks.
    pub fn check(&self, body: &[u8]) -> Outcome {
        let sealed = [&xxh64(body, LAYOUT).to_le_bytes(), body].concat();
        let file = OpenOptions::new().write(true).open(&self.path).unwrap();
        file.write_all_at(&sealed, 0).unwrap();

        let caller = sample::attachment();
        for scope in [Scope::Room, Scope::Attachment(&caller)] {
            for block in scan(&self.store, NOW.boot, scope).unwrap().blocks {
                assert!(is_block(block.id.cidr));
                // A full block's vacancies come from the index, and may lie past the block's end.
                let outside = block.held().minus(&AddressSet::of(block.id.cidr));
                assert!(outside.is_empty());
            }
        }
        let in_full = scan(&self.store, NOW.boot, Scope::Everything).unwrap();
        let ids = in_full.blocks.into_iter().map(|block| block.id);
        assert!(ids.eq([sample::block()]), "a full scan trusted the index");
        match read_index(&self.store, NOW.boot) {
            Some(_) => Outcome::Accepted,
            None => Outcome::Refused,
        }
    }
}
