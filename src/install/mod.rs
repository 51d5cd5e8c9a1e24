//! Puts the executable and networks on a node, and the executable in another plugin's place.

pub mod daemonset;
mod stand_in;

pub use stand_in::{Plugin, Restored, StandIn};

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh64::Xxh64;

use crate::host::{Doing, IoError, if_exists};

const EXECUTABLE: &str = "block-ipam";

/// Copies the running executable into `folder`. Gives its path if that changed anything.
pub fn executable(folder: &Path) -> Result<Option<PathBuf>, IoError> {
    // Not `current_exe`: that path leads nowhere once the process has left its container.
    let own = File::open("/proc/self/exe").doing("read", "/proc/self/exe")?;
    file(folder.join(EXECUTABLE), own, 0o755)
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
    replace(&path, |draft| {
        let mut file = File::create_new(draft)?;
        source.rewind()?;
        io::copy(&mut source, &mut file)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()
    })?;
    Ok(Some(path))
}

/// A link does not count, since whoever writes to it would change its target.
fn is_copy_of(path: &Path, source: impl Read) -> io::Result<bool> {
    if !if_exists(fs::symlink_metadata(path))?.is_some_and(|it| it.is_file()) {
        return Ok(false);
    }
    Ok(digest(File::open(path)?)? == digest(source)?)
}

/// In pieces, since two executables would take more memory than the agent may have.
fn digest(mut source: impl Read) -> io::Result<u64> {
    let (mut hash, mut piece) = (Xxh64::new(0), [0; 1 << 16]);
    loop {
        match source.read(&mut piece)? {
            0 => return Ok(hash.digest()),
            length => hash.update(&piece[..length]),
        }
    }
}

/// Has `make` create a draft, and renames that, so that a runtime never runs or reads half a file.
fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), IoError> {
    let draft = path.with_file_name(format!(".block-ipam.{}.draft", std::process::id()));
    let done = (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| if_exists(fs::remove_file(&draft)))
        .and_then(|_| make(&draft))
        .and_then(|()| fs::rename(&draft, path));
    // It is left by a failure, and by a rename onto another name of the same file.
    let _ = fs::remove_file(&draft);
    done.doing("write", path)
}
