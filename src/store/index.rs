//! Lets an ordinary call list no folder, and pass over the full blocks that do not concern it.
//!
//! The index is only a cache: a block is always read before it is leased from. It stays true
//! because it is brought up to date, or voided, *before* any change to a block; a torn write fails
//! its checksum, and a power cut changes the boot. It is also void if a folder has changed since it
//! was listed.

use std::fs;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::xxh64;

use super::error::Result;
use super::files::own_file;
use super::folder::Store;
use super::sealed;
use crate::address::{AddressSet, is_block};
use crate::allocate::{Block, BlockId, Boot, Header, Vacancy};
use crate::host::{Doing, if_exists};

/// To be changed with [`Stored`], so that one release passes over another's index.
const LAYOUT: u64 = 2;

/// An undamaged block whose only vacancies are never-used addresses at its edges. That is where a
/// pool's reserved addresses are, which would otherwise keep its first block from counting as full.
#[derive(PartialEq)]
pub struct Full {
    header: Header,
    edges: Vec<u16>,
    pub holders: Holders,
}

impl Full {
    pub fn of(block: &Block, holders: Holders) -> Option<Full> {
        let edge = |vacancy: &Vacancy| is_edge(&block.id, vacancy).then_some(vacancy.offset);
        let edges = block.vacancies.iter().map(edge).collect::<Option<_>>()?;
        let header = block
            .header
            .clone()
            .filter(|_| !block.damaged && !block.is_empty())?;
        Some(Full {
            header,
            edges,
            holders,
        })
    }

    pub fn block(&self, id: &BlockId) -> Block {
        let vacancy = |&offset| Vacancy {
            offset,
            idle_since: None,
        };
        Block {
            id: id.clone(),
            header: Some(self.header.clone()),
            vacancies: self.edges.iter().map(vacancy).collect(),
            damaged: false,
        }
    }
}

pub fn is_edge(id: &BlockId, vacancy: &Vacancy) -> bool {
    let offset = u128::from(vacancy.offset);
    vacancy.idle_since.is_none() && (offset < 2 || offset + 1 == id.span().size())
}

/// Two bytes of a hash of each holder's container ID.
#[derive(Default, PartialEq)]
pub struct Holders(Vec<u8>);

impl Holders {
    pub fn add(&mut self, container: &[u8]) {
        self.0.extend(fingerprint(container));
    }

    pub fn may_include(&self, container: &str) -> bool {
        let (all, wanted) = (self.0.as_chunks().0, fingerprint(container.as_bytes()));
        all.contains(&wanted)
    }
}

fn fingerprint(container: &[u8]) -> [u8; 2] {
    (xxh64(container, 0) as u16).to_le_bytes()
}

#[derive(PartialEq)]
enum OnDisk {
    Same,
    Unknown,
    /// The file has been voided, and the list here is out of date. The next call makes a new one.
    Void,
}

pub struct Index {
    path: PathBuf,
    /// A reboot ends leases and so makes room in full blocks: an index is valid for one boot.
    boot: Boot,
    /// The folders listed and when each had last changed, which shows what others do to them.
    folders: Vec<(String, Option<(i64, i64)>)>,
    /// Lowest first.
    blocks: Vec<(BlockId, Option<Full>)>,
    doubtful: Option<AddressSet>,
    on_disk: OnDisk,
}

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    boot: Boot,
    folders: Vec<(String, Option<(i64, i64)>)>,
    doubtful: Option<AddressSet>,
    #[serde(borrow)]
    blocks: Vec<StoredBlock<'a>>,
}

/// Its CIDR, its node and, if it is full, its header, edges and holders.
type StoredBlock<'a> = (IpNet, &'a str, Option<(Header, Vec<u16>, &'a [u8])>);

impl Index {
    /// The stored index, or `None` if it is missing, damaged or out of date.
    pub fn read(store: &Store, boot: Boot) -> Option<Index> {
        let path = store.nodes.join(".index");
        let bytes = fs::read(&path).ok()?;
        let stored: Stored = sealed::open(&bytes, LAYOUT)?;
        let holds = stored.boot == boot
            && stored.blocks.iter().all(|(cidr, ..)| is_block(*cidr))
            && (stored.folders.iter())
                .all(|(name, time)| changed(&store.nodes.join(name)) == *time);
        let blocks = stored.blocks.into_iter().map(|(cidr, node, full)| {
            let node = node.into();
            let full = full.map(|(header, edges, holders)| Full {
                header,
                edges,
                holders: Holders(holders.to_vec()),
            });
            (BlockId { cidr, node }, full)
        });
        holds.then(|| Index {
            path,
            boot,
            folders: stored.folders,
            doubtful: stored.doubtful,
            blocks: blocks.collect(),
            on_disk: OnDisk::Same,
        })
    }

    /// A new index, which knows of no full block yet.
    pub fn list(store: &Store, boot: Boot) -> Result<Index> {
        let mut folders = Vec::new();
        let ids = store.list_noting(|name| {
            folders.push((name.to_owned(), changed(&store.nodes.join(name))));
        })?;
        let roster = store.roster().ok().flatten().filter(|roster| {
            roster.boot == boot && roster.blocks.iter().eq(ids.iter().map(|id| &id.cidr))
        });
        Ok(Index {
            path: store.nodes.join(".index"),
            boot,
            folders,
            doubtful: roster.map(|roster| roster.doubtful),
            blocks: ids.into_iter().map(|id| (id, None)).collect(),
            on_disk: OnDisk::Unknown,
        })
    }

    pub fn blocks(&self) -> &[(BlockId, Option<Full>)] {
        &self.blocks
    }

    /// Whether a scan may have skipped the block's file.
    pub fn has_as_full(&self, id: &BlockId) -> bool {
        self.number(id)
            .is_some_and(|number| self.blocks[number].1.is_some())
    }

    fn number(&self, id: &BlockId) -> Option<usize> {
        self.blocks
            .binary_search_by(|(other, _)| other.cmp(id))
            .ok()
    }

    /// The roster's doubtful addresses, if the roster is of this boot and lists exactly the blocks.
    pub fn doubtful(&self) -> Option<&AddressSet> {
        self.doubtful
            .as_ref()
            .filter(|_| self.on_disk != OnDisk::Void)
    }

    /// Records whether the block at `number` in the list is full.
    pub fn learn(&mut self, number: usize, full: Option<Full>) {
        if let Some((_, known)) = self.blocks.get_mut(number).filter(|it| it.1 != full) {
            *known = full;
            self.on_disk = OnDisk::Unknown;
        }
    }

    /// Must succeed before a record of `id` is written.
    pub fn prepare_write(&mut self, id: &BlockId) -> Result<()> {
        if self.on_disk == OnDisk::Void {
            return Ok(());
        }
        if let Some(number) = self.number(id) {
            self.learn(number, None);
        }
        if self.on_disk == OnDisk::Unknown {
            // Failing to, as on a full disk, costs only speed.
            match self.save() {
                Ok(()) => self.on_disk = OnDisk::Same,
                Err(_) => self.void()?,
            }
        }
        Ok(())
    }

    /// Must succeed before any change but that of a record: to a block's file or to the roster.
    pub fn void(&mut self) -> Result<()> {
        if self.on_disk != OnDisk::Void {
            // In place if it can be, since a new file would change its folder's time.
            let file = own_file().open(&self.path);
            if_exists(file.and_then(|file| file.write_all_at(&[0; 8], 0)))
                .or_else(|_| if_exists(fs::remove_file(&self.path)))
                .doing("remove", &self.path)?;
            self.on_disk = OnDisk::Void;
        }
        Ok(())
    }

    fn save(&self) -> io::Result<()> {
        let blocks = self.blocks.iter().map(|(id, full)| {
            let full = full.as_ref();
            let full = full.map(|full| (full.header.clone(), full.edges.clone(), &*full.holders.0));
            (id.cidr, &*id.node, full)
        });
        let stored = Stored {
            boot: self.boot,
            folders: self.folders.clone(),
            doubtful: self.doubtful.clone(),
            blocks: blocks.collect(),
        };
        sealed::write(&self.path, &stored, LAYOUT)
    }
}

fn changed(folder: &Path) -> Option<(i64, i64)> {
    let status = folder.metadata().ok()?;
    Some((status.mtime(), status.mtime_nsec()))
}
