//! The results that libcni caches for whoever calls plugins through it. They show an address that is
//! on no interface, as under gVisor or DPDK, and they say which netns a container has. A lost DEL
//! leaves one behind, so it counts only while its sandbox is there.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;
use serde::Deserialize;

use crate::address::Address;
use crate::allocate::Attachment;
use crate::config::{MAX_BYTES, is_identifier};
use crate::host::{self, if_exists, read_text};

const FOLDERS: [&str; 3] = [
    // containerd, CRI-O and cnitool. Under Multus this has only the primary network's addresses,
    // and has them under Multus's own network name.
    "/var/lib/cni/results",
    // Multus, for each network that it delegates to.
    "/var/lib/cni/multus/results",
    // cri-dockerd.
    "/var/lib/cni/cache/results",
];

pub struct CachedResult {
    /// The network that the caller asked for, which may only have delegated to another.
    pub network: String,
    /// `None` if a lease could not record it.
    pub attachment: Option<Attachment>,
    pub sandbox: Option<PathBuf>,
    pub addresses: Vec<Address>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CacheFile {
    container_id: String,
    if_name: String,
    network_name: String,
    /// Since libcni 1.2.
    netns: Option<PathBuf>,
    result: CniResult,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CniResult {
    interfaces: Vec<CniInterface>,
    ips: Vec<CniAddress>,
    /// Up to CNI 0.2.0.
    ip4: Option<CniAddress>,
    ip6: Option<CniAddress>,
}

#[derive(Deserialize)]
struct CniInterface {
    sandbox: Option<PathBuf>,
}

#[derive(Deserialize)]
struct CniAddress {
    #[serde(alias = "ip")]
    address: IpNet,
}

pub fn read_all(uptime: Duration) -> io::Result<Vec<CachedResult>> {
    let mut results = Vec::new();
    for folder in FOLDERS {
        for entry in if_exists(fs::read_dir(folder))?.into_iter().flatten() {
            results.extend(if_exists(read(&entry?.path(), uptime))?.flatten());
        }
    }
    Ok(results)
}

/// A file that is being written, or is in another format, is no result. One that cannot be read may
/// be the only trace of an address, so that is a failure.
fn read(path: &Path, uptime: Duration) -> io::Result<Option<CachedResult>> {
    let (status, limit) = (path.metadata()?, MAX_BYTES as u64);
    if !status.is_file() || status.len() > limit {
        return Ok(None);
    }
    let Ok(file) = serde_json::from_str::<CacheFile>(&read_text(path, limit)?) else {
        return Ok(None);
    };
    let result = file.result;
    let of_interfaces = result.interfaces.into_iter().map(|link| link.sandbox);
    let mut sandboxes = [file.netns].into_iter().chain(of_interfaces).flatten();
    let sandbox = sandboxes.find(|sandbox| sandbox.is_absolute());
    // After a reboot, that PID is another process's.
    let is_before_boot = host::age_of(status.modified()?) > uptime;
    if is_before_boot && sandbox.iter().any(|sandbox| sandbox.starts_with("/proc")) {
        return Ok(None);
    }
    let fits = is_identifier(&file.container_id) && file.if_name.len() < 16;
    let ips = result.ips.into_iter().chain(result.ip4).chain(result.ip6);
    Ok(Some(CachedResult {
        network: file.network_name,
        attachment: fits.then_some(Attachment {
            container: file.container_id,
            ifname: file.if_name,
        }),
        addresses: ips.map(|ip| ip.address.addr().into()).collect(),
        sandbox,
    }))
}
