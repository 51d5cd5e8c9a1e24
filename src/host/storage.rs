//! What kind of filesystem a folder is on.

use std::io;
use std::path::Path;

use nix::sys::statfs::statfs;

use super::files::if_exists;

/// The kernel's numbers for the filesystems that several hosts can mount at once.
const NETWORK_FILESYSTEMS: [u32; 13] = [
    0x0000_6969, // NFS
    0xff53_4d42, // CIFS
    0xfe53_4d42, // SMB2
    0x00c3_6400, // CephFS
    0x6573_5546, // FUSE, such as GlusterFS and virtiofs
    0x0102_1997, // 9P
    0x0116_1970, // GFS2
    0x7461_636f, // OCFS2
    0x0bd0_0bd0, // Lustre
    0x4750_4653, // GPFS
    0x1983_0326, // BeeGFS
    0x6b41_4653, // AFS
    0x786f_4256, // VirtualBox's shared folders
];

/// False for a folder that is not there.
pub fn is_on_network_storage(folder: &Path) -> io::Result<bool> {
    let status = if_exists(statfs(folder).map_err(io::Error::from))?;
    Ok(status
        .is_some_and(|status| NETWORK_FILESYSTEMS.contains(&(status.filesystem_type().0 as u32))))
}
