//! The survey: every address in this host's live network namespaces, be they mounted anywhere,
//! entered by a thread or held open by a process.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::net::IpAddr;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{io, thread};

use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::sched::{CloneFlags, setns};

use super::netns::{mount_namespace, namespace_inode};
use crate::address::{Address, AddressSet};
use crate::allocate::Netns;

/// Each address found, with its namespace if that is mounted where we can see it.
#[derive(Default)]
pub struct Survey(BTreeMap<Address, Option<Netns>>);

impl Survey {
    /// Fails unless every namespace could be looked into: a partial survey proves nothing.
    pub fn take() -> io::Result<Survey> {
        // Entering a namespace moves the calling thread, so one is made to be left behind.
        let surveyor = thread::Builder::new().spawn(|| Surveyor::default().run())?;
        surveyor
            .join()
            .unwrap_or_else(|_| Err(io::Error::other("the survey was cut short")))
    }

    pub fn finds(&self, address: Address) -> bool {
        self.0.contains_key(&address)
    }

    pub fn netns_of(&self, address: Address) -> Option<Netns> {
        self.0.get(&address).cloned().flatten()
    }

    pub fn addresses(&self) -> AddressSet {
        self.0.keys().copied().collect()
    }
}

#[derive(Default)]
struct Surveyor {
    survey: Survey,
    visited: BTreeSet<u64>,
    mount_namespaces: BTreeSet<PathBuf>,
}

impl Surveyor {
    fn run(mut self) -> io::Result<Survey> {
        self.visited
            .insert(fs::metadata("/proc/thread-self/ns/net")?.ino());
        self.note_addresses(None)?;
        self.visit_mounts(Path::new("/proc/self"), mount_namespace())?;
        for entry in fs::read_dir("/proc")? {
            let entry = entry?;
            if entry
                .file_name()
                .to_str()
                .is_some_and(|name| name.parse::<u32>().is_ok())
            {
                unless_vanished(self.visit_process(&entry.path()))?;
            }
        }
        Ok(self.survey)
    }

    fn visit_process(&mut self, process: &Path) -> io::Result<()> {
        for thread in fs::read_dir(process.join("task"))? {
            unless_vanished(self.visit_link(&thread?.path().join("ns/net")))?;
        }
        for descriptor in fs::read_dir(process.join("fd"))? {
            unless_vanished(self.visit_link(&descriptor?.path()))?;
        }
        self.visit_mounts(process, None)
    }

    fn visit_link(&mut self, link: &Path) -> io::Result<()> {
        let target = fs::read_link(link)?;
        match target.to_str().unwrap_or_default() {
            // A file opened through a mount that has since been detached reads as "/".
            "/" if nix::sys::statfs::statfs(link)?.filesystem_type()
                == nix::sys::statfs::NSFS_MAGIC =>
            {
                self.visit(link, fs::metadata(link)?.ino(), None)
            }
            name => match namespace_inode(name, "net") {
                Some(inode) => self.visit(link, inode, None),
                None => Ok(()),
            },
        }
    }

    /// `seen_from` is given for our own mount namespace, whose paths are worth recording.
    fn visit_mounts(&mut self, process: &Path, seen_from: Option<u64>) -> io::Result<()> {
        let namespace = fs::read_link(process.join("ns/mnt"))?;
        if self.mount_namespaces.contains(&namespace) {
            return Ok(());
        }
        for line in fs::read(process.join("mountinfo"))?.split(|byte| *byte == b'\n') {
            let mut fields = line.split(|byte| *byte == b' ').skip(3);
            let root = fields.next().and_then(|root| str::from_utf8(root).ok());
            let inode = root.and_then(|root| namespace_inode(root, "net"));
            if let (Some(inode), Some(target)) = (inode, fields.next()) {
                let path = PathBuf::from(unescape(target));
                let reached = process
                    .join("root")
                    .join(path.strip_prefix("/").unwrap_or(&path));
                let netns = seen_from.map(|seen_from| Netns {
                    path,
                    inode,
                    seen_from,
                });
                unless_vanished(self.visit(&reached, inode, netns))?;
            }
        }
        self.mount_namespaces.insert(namespace);
        Ok(())
    }

    fn visit(&mut self, path: &Path, inode: u64, netns: Option<Netns>) -> io::Result<()> {
        if self.visited.contains(&inode) || fs::metadata(path)?.ino() != inode {
            return Ok(());
        }
        setns(File::open(path)?, CloneFlags::CLONE_NEWNET)?;
        self.note_addresses(netns)?;
        self.visited.insert(inode);
        Ok(())
    }

    fn note_addresses(&mut self, netns: Option<Netns>) -> io::Result<()> {
        for address in getifaddrs()?.filter_map(|interface| interface.address) {
            let v4 = address
                .as_sockaddr_in()
                .map(|address| IpAddr::from(address.ip()));
            let v6 = address
                .as_sockaddr_in6()
                .map(|address| IpAddr::from(address.ip()));
            if let Some(ip) = v4.or(v6) {
                self.survey
                    .0
                    .entry(ip.into())
                    .or_insert_with(|| netns.clone());
            }
        }
        Ok(())
    }
}

/// Processes and mounts come and go while we look. `EINVAL` is what a zombie's `mountinfo` gives,
/// and `setns` for a file that is no longer a network namespace.
fn unless_vanished(result: io::Result<()>) -> io::Result<()> {
    match result
        .as_ref()
        .map_err(|error| error.raw_os_error().map(Errno::from_raw))
    {
        Err(Some(Errno::ENOENT | Errno::ESRCH | Errno::EINVAL | Errno::ENOTDIR)) => Ok(()),
        _ => result,
    }
}

/// Undoes `mountinfo`'s octal escapes, in which every backslash starts one.
fn unescape(field: &[u8]) -> OsString {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.push(
            digits
                .iter()
                .fold(0, |byte: u8, digit| (byte << 3) | (digit & 7)),
        );
        bytes.extend(rest);
    }
    OsString::from_vec(bytes)
}
