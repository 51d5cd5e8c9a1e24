//! A network's files: its locks, its blocks, the roster, the log and host-local's folder.

mod blocks;
mod format;
mod host_local;
mod index;
mod lock;
mod log;
mod roster;
mod scan;

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use blocks::{Contents, Entry, Store};
pub use host_local::HostLocalFolder;
pub use index::Index;
pub use lock::{LOCK_TIMEOUT, Lock};
pub use log::{Log, printable};
pub use roster::Roster;

use crate::host::{Doing, IoError};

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

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600);
    options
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
pub fn replace_file(path: &Path, bytes: &[u8], durable: bool) -> Result<()> {
    path.parent().map_or(Ok(()), make_folder)?;
    let draft = path.with_file_name(".draft");
    let written = private_file()
        .truncate(true)
        .open(&draft)
        .and_then(|mut file| {
            file.write_all(bytes)?;
            if durable {
                file.sync_all()?;
            }
            fs::rename(&draft, path)
        });
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written.doing("write", path)?;
    if durable {
        sync_parent(path)?;
    }
    Ok(())
}
