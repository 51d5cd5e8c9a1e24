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
use nix::sys::statfs::{NSFS_MAGIC, statfs};

use super::if_exists;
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
    /// Namespaces that are mounted where we may not go, each with a process that has it so.
    out_of_reach: BTreeSet<(u64, PathBuf)>,
    views_read: BTreeSet<View>,
    /// The inodes of `net/dev` in `/proc`, which tell namespaces apart when nothing else may.
    tables_read: BTreeSet<u64>,
}

/// What decides which mounts a process lists. Its mount namespace alone does not: a chrooted
/// process, or a kernel thread, lists only those below its root.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct View {
    namespace: PathBuf,
    root: (PathBuf, u64, u64),
}

impl View {
    fn of(process: &Path) -> io::Result<View> {
        let root = process.join("root");
        let status = fs::metadata(&root)?;
        Ok(View {
            namespace: fs::read_link(process.join("ns/mnt"))?,
            root: (fs::read_link(root)?, status.dev(), status.ino()),
        })
    }
}

impl Surveyor {
    fn run(mut self) -> io::Result<Survey> {
        let here = Path::new("/proc/thread-self");
        // Entering the namespace that we are in shows whether we may enter any.
        self.visit_link(&here.join("ns/net"))?;
        self.tables_read
            .insert(fs::metadata(here.join("net/dev"))?.ino());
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
        for (inode, process) in std::mem::take(&mut self.out_of_reach) {
            unless_vanished(self.look_again(inode, &process))?;
        }
        Ok(self.survey)
    }

    /// Pods come and go meanwhile. A namespace that was out of reach spoils the survey only if it
    /// is still mounted, and not at the same path for us.
    fn look_again(&mut self, inode: u64, process: &Path) -> io::Result<()> {
        let mounts =
            || Ok::<_, io::Error>(mounted(process)?.into_iter().filter(|it| it.0 == inode));
        if self.visited.contains(&inode) {
            return Ok(());
        }
        for (_, path) in mounts()? {
            unless_vanished(self.visit(&path, inode, None))?;
        }
        match self.visited.contains(&inode) || mounts()?.next().is_none() {
            true => Ok(()),
            false => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }

    /// Even root may not inspect a process that has more capabilities or another security label.
    /// Of such a process the addresses and mounts are public; only its open files stay unseen.
    fn visit_process(&mut self, process: &Path) -> io::Result<()> {
        let mut closed = false;
        for thread in fs::read_dir(process.join("task"))? {
            let thread = thread?.path();
            unless_vanished(match self.visit_link(&thread.join("ns/net")) {
                Err(error) if is_denied(&error) => {
                    closed = true;
                    self.read_tables(&thread.join("net"))
                }
                result => result,
            })?;
        }
        if !closed {
            match self.visit_descriptors(process) {
                // It has just begun to exit, or changed its credentials.
                Err(error) if error.raw_os_error() == Some(Errno::EACCES as i32) => {}
                result => result?,
            }
        }
        self.visit_mounts(process, None)
    }

    fn visit_descriptors(&mut self, process: &Path) -> io::Result<()> {
        fs::read_dir(process.join("fd"))?
            .try_for_each(|descriptor| unless_vanished(self.visit_link(&descriptor?.path())))
    }

    fn read_tables(&mut self, net: &Path) -> io::Result<()> {
        let identity = fs::metadata(net.join("dev"))?.ino();
        if self.tables_read.contains(&identity) {
            return Ok(());
        }
        let routes = fs::read_to_string(net.join("fib_trie"))?;
        let ipv6 = if_exists(fs::read(net.join("if_inet6")))?.unwrap_or_default();
        for address in local_routes(&routes).chain(listed_ipv6(&String::from_utf8_lossy(&ipv6))) {
            self.survey.0.entry(address).or_default();
        }
        self.tables_read.insert(identity);
        Ok(())
    }

    fn visit_link(&mut self, link: &Path) -> io::Result<()> {
        let target = fs::read_link(link)?;
        match target.to_str().unwrap_or_default() {
            // A file opened through a mount that has since been detached reads as "/".
            "/" if statfs(link)?.filesystem_type() == NSFS_MAGIC => {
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
        let view = View::of(process).ok();
        if view.as_ref().is_some_and(|it| self.views_read.contains(it)) {
            return Ok(());
        }
        for (inode, path) in mounted(process)? {
            let reached = process
                .join("root")
                .join(path.strip_prefix("/").unwrap_or(&path));
            let netns = seen_from.map(|seen_from| Netns {
                path,
                inode,
                seen_from,
            });
            match unless_vanished(self.visit(&reached, inode, netns)) {
                Err(error) if is_denied(&error) => {
                    self.out_of_reach.insert((inode, process.to_owned()));
                }
                result => result?,
            }
        }
        self.views_read.extend(view);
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

/// The network namespaces among a process's mounts: each one's inode, and its path for that process.
fn mounted(process: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let table = fs::read(process.join("mountinfo"))?;
    let mounts = table.split(|byte| *byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|byte| *byte == b' ').skip(3);
        let inode = namespace_inode(str::from_utf8(fields.next()?).ok()?, "net")?;
        Some((inode, unescape(fields.next()?).into()))
    });
    Ok(mounts.collect())
}

/// The addresses in `fib_trie`, where each is a leaf followed by its routes.
fn local_routes(trie: &str) -> impl Iterator<Item = Address> {
    let leaves = trie
        .split("|-- ")
        .filter(|leaf| leaf.contains("/32 host LOCAL"));
    leaves.filter_map(|leaf| leaf.lines().next()?.parse().ok())
}

/// The addresses in `if_inet6`, where each starts a line, in hexadecimal.
fn listed_ipv6(table: &str) -> impl Iterator<Item = Address> {
    let bits = table
        .lines()
        .filter_map(|line| u128::from_str_radix(line.get(..32)?, 16).ok());
    bits.map(|bits| IpAddr::V6(bits.into()).into())
}

fn is_denied(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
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
