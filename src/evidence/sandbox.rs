//! The netns that an ADD is for.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::seen::Evidence;
use crate::allocate::{NetnsId, NetnsRef};
use crate::host::{has_left, open_namespace, own_namespace};

/// `CNI_NETNS` as ADD found it. Nothing is known if it was no namespace.
#[derive(Default)]
pub struct Sandbox(pub NetnsRef);

impl Sandbox {
    /// Gives the netns an ID, by which its end can be proved from anywhere on the host. Failing
    /// to is no error: the lease then has the weaker proof of its path and inode.
    pub fn identify(evidence: &Evidence, path: &Path, ifname: &str) -> Sandbox {
        let Ok(Some(file)) = open_namespace(path) else {
            return Sandbox::default();
        };
        let id = evidence.ask(|netlink| {
            let id = netlink.identify(&file)?;
            // Before Linux 5.0 an ID can be given, but not asked about.
            netlink.is_alive(id.number)?;
            if !id.may_be_reused() {
                return Ok(id);
            }
            let interface = netlink.interface_in(id.number, ifname)?;
            Ok(NetnsId { interface, ..id })
        });
        let id = id.ok().and_then(Result::ok);
        Sandbox(NetnsRef {
            path: Some(path.to_owned()),
            inode: file.metadata().ok().map(|status| status.ino()),
            mount_namespace: id.is_none().then(|| own_namespace("mnt").ok()).flatten(),
            id,
        })
    }

    /// Its path, if that no longer leads to it.
    pub fn vanished(&self) -> Option<&Path> {
        let (path, inode) = (self.0.path.as_deref()?, self.0.inode?);
        Some(path).filter(|path| has_left(path, inode))
    }

    /// The index of the host's end of its veth, if the main plugin made that before it called us.
    pub fn host_interface(&self) -> Option<u32> {
        Some(self.0.id?.interface?.peer)
    }
}
