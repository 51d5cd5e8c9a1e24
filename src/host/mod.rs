//! What the kernel says: the boot, the time, this host's name, namespaces, addresses and routes.

mod netlink;
mod netns;
pub mod routes;
mod storage;

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::fcntl::OFlag;
use nix::time::{ClockId, clock_gettime};
use xxhash_rust::xxh64::xxh64;

pub use netlink::{HostRoute, Netlink};
pub use netns::{enter_host_mounts, has_left, open_namespace, own_namespace};
pub use storage::is_on_network_storage;

use crate::allocate::{Boot, Moment};
use crate::config::NodeName;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// A failed system call, with what it was for.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {path:?}: {source}")]
pub struct IoError {
    pub action: &'static str,
    pub path: PathBuf,
    pub source: io::Error,
}

pub trait Doing<T> {
    fn doing(self, action: &'static str, path: impl AsRef<Path>) -> Result<T, IoError>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &'static str, path: impl AsRef<Path>) -> Result<T, IoError> {
        self.map_err(|error| IoError {
            action,
            path: path.as_ref().to_owned(),
            source: error.into(),
        })
    }
}

/// `None` if the path leads nowhere; any other failure stays one.
pub fn if_exists<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

/// A file that the configuration names. One longer than `limit` is refused, and a pipe that
/// nobody writes to is not waited for.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    let mut options = OpenOptions::new();
    options.read(true).custom_flags(OFlag::O_NONBLOCK.bits());
    let mut bytes = Vec::new();
    options
        .open(path)?
        .take(limit + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        let problem = format!("it is longer than the limit of {limit} bytes");
        return Err(io::Error::other(problem));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The same for a file that need not be there.
pub fn read_text_if_there(path: &Path) -> io::Result<Option<String>> {
    if_exists(read_text(path, 1 << 20))
}

pub fn now() -> Result<Moment, IoError> {
    let mut id = [0; 64];
    let length = File::open(BOOT_ID).and_then(|mut file| file.read(&mut id));
    let id = &id[..length.doing("read", BOOT_ID)?];
    let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).doing("read", "CLOCK_BOOTTIME")?;
    Ok(Moment {
        boot: Boot(xxh64(id.trim_ascii(), 0)),
        micros: Duration::from(uptime).as_micros() as u64,
    })
}

/// The wall clock, as the Kubernetes API writes it.
pub fn timestamp() -> String {
    timestamp_in(Duration::ZERO)
}

pub fn timestamp_in(time: Duration) -> String {
    let now = SystemTime::now().max(SystemTime::UNIX_EPOCH);
    humantime::format_rfc3339_seconds(now + time).to_string()
}

/// `None` if it is no such timestamp; zero if it lies ahead.
pub fn time_since(timestamp: &str) -> Option<Duration> {
    let time = humantime::parse_rfc3339(timestamp).ok()?;
    Some(time.elapsed().unwrap_or_default())
}

pub fn node_name(source: &NodeName) -> Result<String, IoError> {
    if let Some(name) = &source.given {
        return Ok(name.clone());
    }
    if let Some(path) = &source.file {
        let name = if_exists(read_text(path, 4096)).doing("read", path)?;
        if let Some(name) = name
            .as_deref()
            .map(str::trim)
            .filter(|name| !name.is_empty())
        {
            return Ok(name.to_owned());
        }
    }
    hostname()
}

/// In lower case, as a kubelet takes it.
pub fn hostname() -> Result<String, IoError> {
    let hostname = nix::unistd::gethostname().doing("read", "the hostname")?;
    Ok(hostname.to_string_lossy().trim().to_lowercase())
}

/// What kubelet reports as the Node's `machineID`; empty if the host has none.
pub fn machine_id() -> String {
    let mut paths = ["/etc/machine-id", "/var/lib/dbus/machine-id"].into_iter();
    let id = paths.find_map(|path| fs::read_to_string(path).ok());
    id.unwrap_or_default().trim().to_owned()
}
