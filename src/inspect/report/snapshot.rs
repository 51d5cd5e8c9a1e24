//! Reads a network's files while the plugin may be writing them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::thread::sleep;
use std::time::Duration;

use ipnet::IpNet;

use crate::address::{Address, AddressSet};
use crate::allocate::{Block, BlockId, Holder, Lease, Moment, Record};
use crate::host;
use crate::node::{Error, Network};
use crate::store::{Contents, Store, StoreError};

/// How long to wait before each further look at something that seems wrong.
const PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(100)];

/// An address that is not free.
pub struct Held {
    pub address: Address,
    pub lease: Lease,
    pub origin: Origin,
}

pub enum Origin {
    Record(BlockId),
    /// Its record is unreadable, and damage never reads as free.
    Damage(BlockId),
    /// A lease file of host-local's that no call has adopted yet.
    HostLocal,
}

pub struct Snapshot {
    pub now: Moment,
    /// Lowest first.
    pub blocks: Vec<Block>,
    /// Lowest first.
    pub holdings: Vec<Held>,
    /// Blocks of the roster that have no file.
    pub missing: Vec<IpNet>,
}

impl Snapshot {
    pub fn take(network: &Network) -> Result<Snapshot, Error> {
        let (store, persistent) = (&network.state.store, network.config.persistent);
        let mut files = read_blocks(store)?;
        let roster = store.roster()?;
        let now = host::now()?;
        let boots = store.hosts(now)?.boots(now.boot);
        // If no lease was taken since the last boot, whatever a power cut lost has ended anyway.
        let outdated = !persistent
            && roster
                .as_ref()
                .is_some_and(|roster| !boots.contains(roster.boot));
        let mut snapshot = Snapshot {
            now,
            blocks: Vec::new(),
            holdings: Vec::new(),
            missing: if outdated {
                Vec::new()
            } else {
                missing_blocks(store)?
            },
        };
        let mut vacant = BTreeMap::new();
        for (id, contents) in &mut files {
            for (address, record) in &mut contents.records {
                if outdated {
                    record.get_or_insert(Record::Unused);
                }
                let (lease, origin) = match record.as_ref().map(|it| it.lease(&boots)) {
                    Some(Some(lease)) => (lease.clone(), Origin::Record(id.clone())),
                    None => (
                        Lease::bare(Holder::SetAside, now, false),
                        Origin::Damage(id.clone()),
                    ),
                    Some(None) => {
                        vacant.extend(record.clone().map(|record| (*address, record)));
                        continue;
                    }
                };
                snapshot.holdings.push(Held {
                    address: *address,
                    lease,
                    origin,
                });
            }
            let mut block = contents.summary(id, &boots);
            block.damaged &= !outdated;
            snapshot.blocks.push(block);
        }

        let held = snapshot.held();
        for (address, file) in store.lease_files()? {
            let is_left_over = |record| file.is_left_from(record, &boots);
            if !held.contains(address) && !vacant.get(&address).is_some_and(is_left_over) {
                snapshot.holdings.push(Held {
                    address,
                    lease: file.lease(now, false),
                    origin: Origin::HostLocal,
                });
            }
        }
        snapshot.holdings.sort_by_key(|held| held.address);
        Ok(snapshot)
    }

    pub fn held(&self) -> AddressSet {
        self.holdings.iter().map(|held| held.address).collect()
    }
}

/// A line read in mid-write fails its checksum, so damage is what stays unreadable every time.
fn read_blocks(store: &Store) -> Result<Vec<(BlockId, Contents)>, StoreError> {
    let mut files = Vec::new();
    for id in store.list()? {
        files.extend(read_if_there(store, &id)?.map(|contents| (id, contents)));
    }
    for pause in PAUSES {
        let mut doubted = files
            .iter_mut()
            .filter(|(_, file)| file.damaged_lines() > 0)
            .peekable();
        if doubted.peek().is_some() {
            sleep(pause);
        }
        for (id, contents) in doubted {
            let Some(again) = read_if_there(store, id)? else {
                continue;
            };
            contents.header = contents.header.take().or(again.header);
            for ((_, record), (_, again)) in contents.records.iter_mut().zip(again.records) {
                *record = record.take().or(again);
            }
        }
    }
    Ok(files)
}

/// A block may be returned between listing and reading it.
fn read_if_there(store: &Store, id: &BlockId) -> Result<Option<Contents>, StoreError> {
    match store.read(id) {
        Err(StoreError::Io(error)) if error.source.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

/// A block and the roster are two writes, so a difference counts only if it lasts.
fn missing_blocks(store: &Store) -> Result<Vec<IpNet>, StoreError> {
    let look = || {
        let mut expected = store
            .roster()?
            .map(|roster| roster.blocks)
            .unwrap_or_default();
        let present: BTreeSet<IpNet> = store.list()?.iter().map(|id| id.cidr).collect();
        expected.retain(|cidr| !present.contains(cidr));
        Ok::<_, StoreError>(expected)
    };
    let mut missing = look()?;
    for pause in PAUSES {
        if !missing.is_empty() {
            sleep(pause);
            let still = look()?;
            missing.retain(|cidr| still.contains(cidr));
        }
    }
    Ok(missing)
}
