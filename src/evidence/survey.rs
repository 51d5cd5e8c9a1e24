//! The survey: a look through `/proc` for the network namespaces that the kernel has no ID for.
//!
//! It can take long, so it has a deadline and runs with no lock held. It touches no process's open
//! files or root, and it walks no path that would wait for a filesystem, so a hung mount does not
//! hold it up. Each netns that it finds gets an ID, after which the kernel can answer for it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::sched::{CloneFlags, setns, unshare};
use procfs::ProcError;
use procfs::process::{MountInfo, Process, all_processes};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat, openat2};

use super::results::{self, CachedResult};
use super::witness::{Interrupted, Sight, Witness, sort_out};
use crate::address::Address;
use crate::allocate::{Cause, Moment, NetnsRef};
use crate::host::{self, Kernel, if_exists, own_namespace};

const DEADLINE: Duration = Duration::from_secs(10);
const READ: OFlags = OFlags::RDONLY
    .union(OFlags::CLOEXEC)
    .union(OFlags::NONBLOCK);

pub struct Survey {
    /// It knows nothing of a pod that came later.
    pub started: Moment,
    pub witnesses: Vec<Witness>,
    /// For each container that has a cached result, its netns; `None` if that is gone or not named.
    pub sandboxes: BTreeMap<String, Option<NetnsRef>>,
    /// The inodes of the live network namespaces that are not mounted where we are.
    pub unmounted: BTreeSet<u64>,
    /// The inodes of the mount namespaces that were looked into, and the IDs of their mounts.
    pub mount_namespaces: BTreeSet<u64>,
}

impl Survey {
    fn empty(started: Moment) -> Survey {
        Survey {
            started,
            witnesses: Vec::new(),
            sandboxes: BTreeMap::new(),
            unmounted: BTreeSet::new(),
            mount_namespaces: BTreeSet::new(),
        }
    }

    /// Entering the netns that we are in shows whether we may enter any.
    pub(super) fn is_allowed() -> Sight<()> {
        stand_in!(|_| Ok(Ok(())));
        let own = File::open("/proc/self/ns/net");
        let entered = own.and_then(|own| Ok(setns(own, CloneFlags::CLONE_NEWNET)?));
        sort_out(entered, Cause::NoSurvey)
    }

    pub(super) fn take() -> Sight<Survey> {
        stand_in!(|machine| Ok(Ok(Survey::empty(machine.now()))));
        let mut outcome = Survey::on_a_thread();
        let is_passing = |error: &io::Error| error.kind() != io::ErrorKind::TimedOut;
        if outcome.as_ref().is_err_and(is_passing) {
            outcome = Survey::on_a_thread();
        }
        let explained = |error| Interrupted(format!("the survey of /proc failed: {error}"));
        sort_out(outcome, Cause::NoSurvey).map_err(|Interrupted(error)| explained(error))
    }

    /// Entering a namespace moves the calling thread, so one is made to be left behind.
    fn on_a_thread() -> io::Result<Survey> {
        let (sender, receiver) = mpsc::sync_channel(1);
        thread::Builder::new().spawn(move || sender.send(Surveyor::run()).is_ok())?;
        let outcome = receiver.recv_timeout(DEADLINE);
        outcome.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
    }
}

struct Surveyor {
    survey: Survey,
    /// Opened before any netns is entered, so that it gives IDs in the host's.
    netlink: Option<Box<dyn Kernel>>,
    own_mount_namespace: u64,
    /// Still ours after another mount namespace has been entered.
    proc: File,
    own_netns: u64,
    /// By their inodes.
    visited: BTreeMap<u64, NetnsRef>,
    /// The inode of each netns that is mounted anywhere, by the last part of its path.
    mounted_as: BTreeMap<OsString, u64>,
    /// The inodes of `net/dev` in `/proc`, which tell namespaces apart when nothing else may.
    tables_read: BTreeSet<u64>,
    /// A process in each other mount namespace.
    to_enter: BTreeMap<u64, i32>,
}

impl Surveyor {
    fn run() -> io::Result<Survey> {
        let own = File::open("/proc/self/ns/net")?;
        setns(&own, CloneFlags::CLONE_NEWNET)?;
        let started = host::now().map_err(|error| error.source)?;
        let own_netns = own.metadata()?.ino();
        let mut surveyor = Surveyor {
            survey: Survey::empty(started),
            netlink: host::open_kernel().ok(),
            own_mount_namespace: own_namespace("mnt")?,
            proc: File::open("/proc")?,
            // The host's own addresses are no pod's.
            visited: BTreeMap::from([(own_netns, NetnsRef::default())]),
            own_netns,
            mounted_as: BTreeMap::new(),
            tables_read: BTreeSet::from([fs::metadata("/proc/self/net/dev")?.ino()]),
            to_enter: BTreeMap::new(),
        };
        let mut cached = Vec::new();
        for result in results::read_all(started.uptime())? {
            let netns = unless_out_of_reach(surveyor.open_sandbox(&result))?;
            cached.push((result, netns));
        }
        for (inode, path) in surveyor.mounts(surveyor.own_mount_namespace)? {
            let file = host::open_namespace(&path);
            let visit = |file: Option<File>| surveyor.visit(file, inode, Some(&path));
            unless_out_of_reach(file.and_then(visit))?;
        }
        for process in all_processes().map_err(io_error)? {
            let visited = process.map_err(io_error);
            unless_out_of_reach(visited.and_then(|process| surveyor.visit_process(&process)))?;
        }
        unshare(CloneFlags::CLONE_FS)?;
        for (inode, pid) in std::mem::take(&mut surveyor.to_enter) {
            unless_out_of_reach(surveyor.visit_mount_namespace(inode, pid))?;
        }
        surveyor.note_results(cached);
        Ok(surveyor.survey)
    }

    /// The netns that a cached result names, if that path leads to one from here.
    fn open_sandbox(&self, result: &CachedResult) -> io::Result<Option<NetnsRef>> {
        let Some(path) = &result.sandbox else {
            return Ok(None);
        };
        match host::open_namespace(path)? {
            Some(file) if file.metadata()?.ino() != self.own_netns => {
                self.describe(&file, Some(path)).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// A pod that runs `gc` sees the runtime's mounts only in another mount namespace. There
    /// `/var/run` is spelt `/run`, so the last part of the path has to do.
    fn sandbox_mounted_elsewhere(&self, result: &CachedResult) -> Option<NetnsRef> {
        let inode = self.mounted_as.get(result.sandbox.as_ref()?.file_name()?)?;
        Some(self.visited.get(inode).cloned().unwrap_or_default())
    }

    /// `cached` has each result with what [`Surveyor::open_sandbox`] made of it.
    fn note_results(&mut self, mut cached: Vec<(CachedResult, Option<NetnsRef>)>) {
        for (result, netns) in &mut cached {
            *netns = (netns.take()).or_else(|| self.sandbox_mounted_elsewhere(result));
            if let Some(attachment) = &result.attachment {
                let known = self.survey.sandboxes.entry(attachment.container.clone());
                let known = known.or_default();
                *known = known.take().or(netns.clone());
            }
        }
        for (result, netns) in cached {
            // A result that names no sandbox has the one of its container's other results.
            let container = result.attachment.as_ref().map(|by| &by.container);
            let of_container = || self.survey.sandboxes.get(container?)?.clone();
            let Some(netns) = netns.or_else(of_container) else {
                continue;
            };
            let attached = result.attachment.map(|by| (result.network, by));
            let witnesses = result.addresses.into_iter().map(|address| Witness {
                address,
                netns: netns.clone(),
                attached: attached.clone(),
            });
            self.survey.witnesses.extend(witnesses);
        }
    }

    fn visit_process(&mut self, process: &Process) -> io::Result<()> {
        for task in process.tasks().map_err(io_error)? {
            let tid = task.map_err(io_error).map(|task| task.tid);
            unless_out_of_reach(tid.and_then(|tid| self.visit_thread(process.pid, tid)))?;
        }
        let inode = inode_in(format!("/proc/{}/ns/mnt", process.pid))?;
        if inode != self.own_mount_namespace {
            self.to_enter.entry(inode).or_insert(process.pid);
        }
        Ok(())
    }

    fn visit_thread(&mut self, pid: i32, tid: i32) -> io::Result<()> {
        let thread = PathBuf::from(format!("/proc/{pid}/task/{tid}"));
        let link = thread.join("ns/net");
        let visited = inode_in(&link).and_then(|inode| {
            if self.visited.contains_key(&inode) {
                return Ok(());
            }
            self.visit(Some(File::open(&link)?), inode, None)
        });
        match visited {
            // Even root may not inspect a process that has more capabilities or another security
            // label, but its addresses are public.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.read_tables(&thread.join("net"))
            }
            visited => visited,
        }
    }

    fn visit_mount_namespace(&mut self, inode: u64, pid: i32) -> io::Result<()> {
        let namespace = openat(&self.proc, format!("{pid}/ns/mnt"), READ, Mode::empty())?;
        setns(namespace, CloneFlags::CLONE_NEWNS)?;
        for (inode, path) in self.mounts(inode)? {
            // Any process can arrange these mounts, so one that the kernel cannot open from its
            // cache is passed over. Before Linux 5.12 that is all of them.
            let cached = ResolveFlags::CACHED | ResolveFlags::NO_SYMLINKS;
            let open = |_| openat2(CWD, &path, READ, Mode::empty(), cached).ok();
            self.survey.unmounted.insert(inode);
            let file = (0..3).find_map(open).map(File::from);
            unless_out_of_reach(self.visit(file, inode, None))?;
        }
        Ok(())
    }

    /// The inode and path of each netns not yet visited that is mounted where this thread is.
    fn mounts(&mut self, namespace: u64) -> io::Result<Vec<(u64, PathBuf)>> {
        let table = openat(&self.proc, "thread-self/mountinfo", READ, Mode::empty())?;
        let mut bytes = Vec::new();
        File::from(table).read_to_end(&mut bytes)?;
        let mut mounted = Vec::new();
        for line in String::from_utf8_lossy(&bytes).lines() {
            let Ok(mount) = MountInfo::from_line(line) else {
                continue;
            };
            let id = mount.mnt_id.cast_unsigned();
            self.survey.mount_namespaces.insert(id.into());
            let inode = number_in(&mount.root).filter(|_| mount.root.starts_with("net:"));
            let Some(inode) = inode else {
                continue;
            };
            let path = unescape(&mount.mount_point);
            let name = path.file_name().unwrap_or_default();
            self.mounted_as.insert(name.to_owned(), inode);
            if !self.visited.contains_key(&inode) {
                mounted.push((inode, path));
            }
        }
        self.survey.mount_namespaces.insert(namespace);
        Ok(mounted)
    }

    /// Notes the addresses in `file`, if it is the netns of this inode. `path` is where it is
    /// mounted for us.
    fn visit(&mut self, file: Option<File>, inode: u64, path: Option<&Path>) -> io::Result<()> {
        let Some(file) = file.filter(|_| !self.visited.contains_key(&inode)) else {
            return Ok(());
        };
        // First, since it fails on any file but a netns without asking that file's filesystem.
        setns(&file, CloneFlags::CLONE_NEWNET)?;
        if file.metadata()?.ino() != inode {
            return Ok(());
        }
        let addresses = addresses_here()?;
        let netns = self.describe(&file, path)?;
        self.note(addresses, &netns);
        self.visited.insert(inode, netns);
        if path.is_none() {
            self.survey.unmounted.insert(inode);
        }
        Ok(())
    }

    fn describe(&self, file: &File, path: Option<&Path>) -> io::Result<NetnsRef> {
        let id = self.netlink.as_ref().and_then(|netlink| {
            let id = netlink.identify(file).ok()?;
            netlink.is_alive(id.number).ok().and(Some(id))
        });
        Ok(NetnsRef {
            path: path.map(Path::to_owned),
            inode: Some(file.metadata()?.ino()),
            mount_namespace: Some(self.own_mount_namespace).filter(|_| id.is_none()),
            id,
        })
    }

    fn read_tables(&mut self, net: &Path) -> io::Result<()> {
        let identity = fs::metadata(net.join("dev"))?.ino();
        if self.tables_read.contains(&identity) {
            return Ok(());
        }
        let routes = fs::read_to_string(net.join("fib_trie"))?;
        let ipv6 = if_exists(fs::read(net.join("if_inet6")))?.unwrap_or_default();
        let ipv6 = String::from_utf8_lossy(&ipv6);
        let addresses = local_routes(&routes).chain(listed_ipv6(&ipv6));
        self.note(addresses.collect(), &NetnsRef::default());
        self.tables_read.insert(identity);
        Ok(())
    }

    fn note(&mut self, addresses: Vec<Address>, netns: &NetnsRef) {
        let witness = |address| Witness {
            address,
            netns: netns.clone(),
            attached: None,
        };
        let witnesses = addresses.into_iter().map(witness);
        self.survey.witnesses.extend(witnesses);
    }
}

/// The addresses in the netns that this thread is in.
fn addresses_here() -> io::Result<Vec<Address>> {
    // Not an error of the netns, which a caller would pass over, but of the whole survey.
    let all = getifaddrs().map_err(|errno| match errno {
        Errno::EPERM | Errno::EACCES | Errno::EINVAL => Errno::EOPNOTSUPP,
        errno => errno,
    })?;
    let ips = all.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
        v4.or(address.as_sockaddr_in6().map(|it| IpAddr::from(it.ip())))
    });
    Ok(ips.map(Address::from).collect())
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

/// The inode that a link such as `/proc/1/ns/net` names.
fn inode_in(link: impl AsRef<Path>) -> io::Result<u64> {
    let inode = number_in(&fs::read_link(link)?.to_string_lossy());
    Ok(inode.ok_or(Errno::ENOENT)?)
}

/// The number in a name such as `net:[4026531840]`.
fn number_in(name: &str) -> Option<u64> {
    name.split_once(":[")?.1.strip_suffix(']')?.parse().ok()
}

/// Undoes the four escapes of `mountinfo`.
fn unescape(path: &Path) -> PathBuf {
    let escapes = [
        (r"\040", " "),
        (r"\011", "\t"),
        (r"\012", "\n"),
        (r"\134", r"\"),
    ];
    let text = path.to_string_lossy().into_owned();
    let undo = |text: String, (escape, letter)| text.replace(escape, letter);
    escapes.into_iter().fold(text, undo).into()
}

fn io_error(error: ProcError) -> io::Error {
    match error {
        ProcError::NotFound(_) => Errno::ENOENT.into(),
        ProcError::PermissionDenied(_) => Errno::EACCES.into(),
        ProcError::Io(error, _) => error,
        other => io::Error::other(other),
    }
}

/// Passes over what has ended while we looked, and what one process or mount keeps to itself.
/// `EINVAL` is what `setns` gives for a file that is no longer a namespace.
fn unless_out_of_reach<T: Default>(result: io::Result<T>) -> io::Result<T> {
    use Errno::{EACCES, EINVAL, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR, EPERM, ESRCH};
    let errno = result.as_ref().err().and_then(io::Error::raw_os_error);
    match errno.map(Errno::from_raw) {
        Some(ENOENT | ESRCH | EINVAL | ENOTDIR | EACCES | EPERM | ENAMETOOLONG | ELOOP) => {
            Ok(T::default())
        }
        _ => result,
    }
}
