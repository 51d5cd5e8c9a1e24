//! Tells whether a path still names the network namespace that it named before.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::statfs::{NSFS_MAGIC, statfs};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use super::if_exists;
use crate::allocate::Netns;

/// A namespace seen at a path, whether mounted there or reached through `/proc`.
pub struct Sighting {
    path: PathBuf,
    inode: u64,
    mounted: bool,
}

impl Sighting {
    pub fn at(path: &Path) -> Option<Sighting> {
        if statfs(path).ok()?.filesystem_type() != NSFS_MAGIC {
            return None;
        }
        let entry = fs::symlink_metadata(path).ok()?;
        Some(Sighting {
            path: path.to_owned(),
            inode: match entry.is_symlink() {
                true => fs::metadata(path).ok()?.ino(),
                false => entry.ino(),
            },
            // A path through /proc ends with a process, which the namespace may outlive.
            mounted: !entry.is_symlink() && path.is_absolute() && !path.starts_with("/proc"),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn has_vanished(&self) -> bool {
        is_gone(&self.path, self.inode)
    }

    /// The evidence by which its end could later be proved, if there is any.
    pub fn evidence(&self) -> Option<Netns> {
        self.mounted.then_some(())?;
        Some(Netns {
            path: self.path.clone(),
            inode: self.inode,
            seen_from: mount_namespace()?,
        })
    }
}

/// Whether the mount is certainly gone. From another mount namespace nothing is certain.
pub fn is_unmounted(netns: &Netns) -> bool {
    is_gone(&netns.path, netns.inode) && mount_namespace() == Some(netns.seen_from)
}

fn is_gone(path: &Path, inode: u64) -> bool {
    let present = || -> io::Result<bool> { Ok(fs::metadata(path)?.ino() == inode) };
    matches!(if_exists(present()), Ok(None | Some(false)))
}

/// A number that tells mount namespaces apart. Each has its own copy of the root mount, whose ID
/// costs a tenth of the namespace's inode to ask for; but Linux gives it only since 5.8.
pub(super) fn mount_namespace() -> Option<u64> {
    match statx(CWD, "/", AtFlags::empty(), StatxFlags::MNT_ID) {
        Ok(root) if root.stx_mask & StatxFlags::MNT_ID.bits() != 0 => Some(root.stx_mnt_id),
        _ => namespace_inode(fs::read_link("/proc/self/ns/mnt").ok()?.to_str()?, "mnt"),
    }
}

/// The number in a name such as `net:[4026531840]`.
pub(super) fn namespace_inode(name: &str, kind: &str) -> Option<u64> {
    name.strip_prefix(kind)?
        .strip_prefix(":[")?
        .strip_suffix(']')?
        .parse()
        .ok()
}
