use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use fs2::FileExt;

use super::error::{Result, StoreError};
use super::files::{make_folder, private_file};
use crate::host::{self, Doing, if_exists};

pub const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// An exclusive `flock`, which the kernel releases however the process ends.
pub struct Lock {
    _file: File,
    identity: (u64, u64),
    contended: bool,
}

impl Lock {
    /// Creates the file and its folder if need be.
    pub fn take(path: &Path, patience: Duration) -> Result<Lock> {
        let deadline = host::instant() + patience;
        switch_point!();
        loop {
            let left = host::time_until(deadline);
            let file = open(path)?;
            let contended = !try_lock(&file).doing("lock", path)?;
            let file = if contended {
                wait(file, left).doing("lock", path)?
            } else {
                Some(file)
            };
            let file = file.ok_or_else(|| StoreError::LockTimeout {
                path: path.to_owned(),
                waited: patience,
            })?;
            // A lock file that was deleted while we waited excludes nobody.
            let status = file.metadata().doing("lock", path)?;
            if status.nlink() > 0 {
                return Ok(Lock {
                    _file: file,
                    contended,
                    identity: (status.dev(), status.ino()),
                });
            }
        }
    }

    /// Whether another process had it first.
    pub fn was_contended(&self) -> bool {
        self.contended
    }

    /// Whether `path` names the file held; locking it a second time would wait for ever.
    pub fn is(&self, path: &Path) -> Result<bool> {
        let status = if_exists(path.metadata()).doing("read", path)?;
        Ok(status.is_some_and(|status| (status.dev(), status.ino()) == self.identity))
    }
}

fn open(path: &Path) -> Result<File> {
    if let Some(file) = if_exists(private_file().open(path)).doing("open", path)? {
        return Ok(file);
    }
    path.parent().map_or(Ok(()), make_folder)?;
    Ok(private_file().open(path).doing("open", path)?)
}

/// For a file that is its own lock. `None` if time ran out.
pub(super) fn acquire(file: File, patience: Duration) -> io::Result<Option<File>> {
    if try_lock(&file)? {
        return Ok(Some(file));
    }
    wait(file, patience)
}

fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock_exclusive() {
        Err(error) if error.kind() == fs2::lock_contended_error().kind() => Ok(false),
        result => result.map(|()| true),
    }
}

/// `flock` has no timeout, and polling would starve callers in a burst, so a thread waits in the
/// kernel's queue. If it gets the lock after we gave up, it drops it at once.
fn wait(file: File, patience: Duration) -> io::Result<Option<File>> {
    stand_in!(|machine| Ok(machine.wait_for_lock(file, patience)));
    let (sender, receiver) = mpsc::sync_channel(1);
    thread::Builder::new().stack_size(64 << 10).spawn(move || {
        let _ = sender.send(file.lock_exclusive().map(|()| file));
    })?;
    receiver.recv_timeout(patience).ok().transpose()
}
