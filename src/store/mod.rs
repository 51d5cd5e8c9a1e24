//! A network's files. Anyone may read them through [`Store`]; only a [`Transaction`] changes them.

mod blocks;
mod counters;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod history;
mod host_local;
mod hosts;
mod index;
mod lock;
mod log;
mod other_networks;
mod roster;
mod route_note;
mod saved_config;
mod scan;
mod sealed;
mod transaction;

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use serde::de::DeserializeOwned;

pub use blocks::{Contents, Entry};
pub use counters::{AddOutcome, Counter, Counts};
pub use history::LeaseEvent;
pub use lock::{LOCK_TIMEOUT, Lock};
pub use log::{Log, printable};
pub use route_note::RouteNote;
pub use scan::Scope;
pub use transaction::{Freed, LastLook, Mode, Transaction};

use crate::config::{Locator, excerpt};
use crate::host::{Doing, IoError, if_exists};
use blocks::escape_name;
use host_local::HostLocalFolder;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Io(#[from] IoError),
    #[error(
        "another process has held {path:?} for {} s; `lslocks` names it, and the call can be \
         repeated once it has ended",
        waited.as_secs_f32().round()
    )]
    LockTimeout { path: PathBuf, waited: Duration },
    #[error("{0:?} was deleted while this call held it, so it stopped; repeat the call")]
    LockDeleted(PathBuf),
    #[error(
        "{path:?} has format version {version}, newer than this release's {}; it is left \
         untouched, so install the release that wrote it, or a later one",
        format::VERSION
    )]
    NewerFormat { path: PathBuf, version: u64 },
    #[error(
        "the node name {0:?} is empty or, once escaped, longer than 253 bytes; set \"nodeName\""
    )]
    NodeName(String),
}

pub type Result<T> = std::result::Result<T, StoreError>;

/// Where a network's files are.
pub struct Store {
    name: String,
    folder: PathBuf,
    nodes: PathBuf,
    host_local: HostLocalFolder,
    stands_in_for_host_local: bool,
}

impl Store {
    pub fn at(locator: &Locator) -> Store {
        let folder = locator.folder();
        Store {
            name: locator.name.clone(),
            nodes: folder.join("nodes"),
            host_local: HostLocalFolder::at(locator.host_local_folder(), &folder),
            stands_in_for_host_local: false,
            folder,
        }
    }

    /// The same, for a call that keeps host-local's files even if there are none yet.
    pub fn standing_in_for_host_local(self, stands_in_for_host_local: bool) -> Store {
        Store {
            stands_in_for_host_local,
            ..self
        }
    }

    pub fn stands_in_for_host_local(&self) -> bool {
        self.stands_in_for_host_local
    }

    pub fn network_name(&self) -> &str {
        &self.name
    }

    pub fn check_node_name(node: &str) -> Result<()> {
        match escape_name(node).len() {
            1..=253 => Ok(()),
            _ => Err(StoreError::NodeName(excerpt(node).to_owned())),
        }
    }

    /// Whether either we or host-local have served the network.
    pub fn has_state(&self) -> Result<bool> {
        let ours = if_exists(self.folder.metadata()).doing("read", &self.folder)?;
        Ok(ours.is_some() || self.host_local.has_state()?)
    }

    /// Fails if the folder could not be made or written, without making it.
    pub fn check_writable(&self) -> Result<()> {
        let mut paths = self.folder.ancestors();
        let nearest = paths.find(|path| path.symlink_metadata().is_ok());
        let inside = nearest.unwrap_or(Path::new(".")).join(".");
        Ok(access(&inside, AccessFlags::W_OK).doing("write in", &self.folder)?)
    }

    /// Serialises a node's dealings with the cluster. It is taken before any other lock.
    pub fn lock_cluster(&self, patience: Duration) -> Result<Lock> {
        Lock::take(&self.nodes.join(".cluster-lock"), patience)
    }

    /// Lets calls that all need a survey wait for one. It is taken before the network's lock.
    pub fn lock_survey(&self) -> Result<Lock> {
        Lock::take(&self.nodes.join(".survey-lock"), LOCK_TIMEOUT)
    }

    /// What was last saved of the cluster's answers, if it can be read.
    pub fn cluster_cache<T: DeserializeOwned>(&self, node: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.cluster_cache_path(node)).ok()?).ok()
    }

    fn cluster_cache_path(&self, node: &str) -> PathBuf {
        self.nodes.join(escape_name(node)).join(".kept.json")
    }
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600);
    options
}

/// Another call may have renamed the file since it was opened.
fn is_still_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), path.metadata()), (Ok(ours), Ok(there)) if ours.ino() == there.ino())
}

/// Makes a folder and its parents so that they survive a power cut.
fn make_folder(path: &Path) -> Result<()> {
    let missing = path
        .ancestors()
        .take_while(|folder| !folder.is_dir())
        .count();
    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(path)
        .doing("create", path)?;
    path.ancestors().take(missing).try_for_each(sync_parent)
}

fn sync_parent(path: &Path) -> Result<()> {
    let Some(folder) = path.parent().filter(|folder| *folder != Path::new("")) else {
        return Ok(());
    };
    Ok(File::open(folder)
        .and_then(|folder| folder.sync_all())
        .doing("sync", folder)?)
}

/// Puts a whole file in place, or leaves the old one. The caller holds the network's lock, so one
/// temporary name per folder is enough, and a killed call leaves no more than that behind.
fn replace_file(path: &Path, bytes: &[u8], durable: bool) -> Result<()> {
    path.parent().map_or(Ok(()), make_folder)?;
    let write = || {
        let folder = path.parent().unwrap_or(path);
        let open = |draft: &Path| private_file().truncate(true).open(draft);
        let mut draft =
            (tempfile::Builder::new().prefix(".draft").rand_bytes(0)).make_in(folder, open)?;
        draft.as_file_mut().write_all(bytes)?;
        if durable {
            draft.as_file().sync_all()?;
        }
        draft.persist(path).map_err(std::io::Error::from)
    };
    write().doing("write", path)?;
    if durable {
        sync_parent(path)?;
    }
    Ok(())
}
