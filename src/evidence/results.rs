//! The results that libcni caches for its runtime. They show an address that is on no interface,
//! as under gVisor. A lost DEL leaves one behind, so it counts only while its sandbox is there.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;
use serde::Deserialize;

use super::Witness;
use crate::allocate::{Attachment, NetnsRef};
use crate::config::{MAX_BYTES, is_identifier};
use crate::host::{if_exists, open_namespace, read_text};

const FOLDER: &str = "/var/lib/cni/results";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Cached {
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
}

#[derive(Deserialize)]
struct CniInterface {
    sandbox: Option<PathBuf>,
}

#[derive(Deserialize)]
struct CniAddress {
    address: IpNet,
}

/// `describe` says what is known of the netns that a path leads to.
pub fn witnesses(
    uptime: Duration,
    describe: impl Fn(&File, &Path) -> io::Result<NetnsRef>,
) -> io::Result<Vec<Witness>> {
    let mut witnesses = Vec::new();
    for entry in if_exists(fs::read_dir(FOLDER))?.into_iter().flatten() {
        let path = entry?.path();
        let Some(cached) = read(&path) else {
            continue;
        };
        let sandbox = || {
            cached
                .result
                .interfaces
                .iter()
                .find_map(|it| it.sandbox.as_ref())
        };
        let Some(sandbox) = cached.netns.as_ref().or_else(sandbox) else {
            continue;
        };
        // After a reboot, that PID is another process's.
        let age = path.metadata().and_then(|status| status.modified());
        let age = age.ok().and_then(|time| time.elapsed().ok());
        if sandbox.starts_with("/proc") && age > Some(uptime) {
            continue;
        }
        let Ok(Some(file)) = open_namespace(sandbox) else {
            continue;
        };
        let netns = describe(&file, sandbox)?;
        let is_valid = is_identifier(&cached.container_id) && cached.if_name.len() < 16;
        let attachment = Attachment {
            container: cached.container_id,
            ifname: cached.if_name,
        };
        let attached = Some((cached.network_name, attachment)).filter(|_| is_valid);
        witnesses.extend(cached.result.ips.iter().map(|ip| Witness {
            address: ip.address.addr().into(),
            netns: netns.clone(),
            attached: attached.clone(),
        }));
    }
    Ok(witnesses)
}

/// A file that is being written, or is in another format, is no witness.
fn read(path: &Path) -> Option<Cached> {
    serde_json::from_str(&read_text(path, MAX_BYTES as u64).ok()?).ok()
}
