//! Puts files and links in place, each in one step.

use std::fs::{File, Permissions};
use std::io::{Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::NamedTempFile;
use xxhash_rust::xxh64::Xxh64;

use crate::host::{Doing, IoError, if_exists};

pub(super) const EXECUTABLE: &str = "block-ipam";

/// Copies the running executable into `folder`. Gives its path if that changed anything.
pub fn executable(folder: &Path) -> Result<Option<PathBuf>, IoError> {
    // Not `current_exe`: that path leads nowhere once the process has left its container.
    let own = File::open("/proc/self/exe").doing("read", "/proc/self/exe")?;
    let path = folder.join(EXECUTABLE);
    if is_copy_of(&path, &own).doing("compare", &path)? || was_replaced_at(folder) {
        return Ok(None);
    }
    write(&path, own, 0o755).doing("write", &path)?;
    Ok(Some(path))
}

/// Whether this process was started from `folder`, and its file has been replaced or removed since.
/// `block-ipam-calico.service` starts it there at each change of the folder, so also in the middle
/// of an upgrade, which a copy would undo.
pub(super) fn was_replaced_at(folder: &Path) -> bool {
    let (Ok(folder), Ok(own)) = (folder.canonicalize(), fs::read_link("/proc/self/exe")) else {
        return false;
    };
    own == folder.join(format!("{EXECUTABLE} (deleted)"))
}

/// Gives the path if that changed anything.
pub fn file(
    path: PathBuf,
    mut source: impl Read + Seek,
    mode: u32,
) -> Result<Option<PathBuf>, IoError> {
    if is_copy_of(&path, &mut source).doing("compare", &path)? {
        return Ok(None);
    }
    write(&path, source, mode).doing("write", &path)?;
    Ok(Some(path))
}

/// A link does not count, since whoever writes to it would change its target.
pub(super) fn is_copy_of(path: &Path, source: impl Read) -> io::Result<bool> {
    if !if_exists(fs::symlink_metadata(path))?.is_some_and(|it| it.is_file()) {
        return Ok(false);
    }
    Ok(digest(File::open(path)?)? == digest(source)?)
}

/// In pieces, since two executables would take more memory than the agent may have.
pub(super) fn digest(mut source: impl Read) -> io::Result<u64> {
    let (mut hash, mut piece) = (Xxh64::new(0), [0; 1 << 16]);
    loop {
        match source.read(&mut piece)? {
            0 => return Ok(hash.digest()),
            length => hash.update(&piece[..length]),
        }
    }
}

/// Through a draft, so that a runtime never runs or reads half a file.
pub(super) fn write(path: &Path, mut source: impl Read + Seek, mode: u32) -> io::Result<()> {
    let mut draft = draft_beside(path, |name| File::create_new(name))?;
    let file = draft.as_file_mut();
    source.rewind()?;
    io::copy(&mut source, file)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    file.sync_all()?;
    // Closed first, because a file that is open for writing cannot be run.
    Ok(draft.into_temp_path().persist(path)?)
}

/// Replaces `path`, in one step, with the link that `make` creates under the name that it is given.
pub(super) fn link(path: &Path, make: impl FnMut(&Path) -> io::Result<()>) -> Result<(), IoError> {
    let draft = draft_beside(path, make).doing("write", path)?;
    // Not `persist`: a rename onto another name of the same file leaves the draft, for its drop to remove.
    fs::rename(&draft, path).doing("write", path)
}

pub(super) fn draft_beside<T>(
    path: &Path,
    create: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    tempfile::Builder::new()
        .prefix(".block-ipam.")
        .suffix(".draft")
        .make_in(folder, create)
}
