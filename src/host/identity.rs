//! What this host is called, and which machine it is.

use std::fs;

use super::files::{Doing, IoError, if_exists, read_text};
use crate::config::NodeName;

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
    stand_in!(|machine| Ok(machine.hostname()));
    let hostname = nix::unistd::gethostname().doing("read", "the hostname")?;
    Ok(hostname.to_string_lossy().trim().to_lowercase())
}

/// What kubelet reports as the Node's `machineID`; empty if the host has none.
pub fn machine_id() -> String {
    stand_in!(|machine| machine.machine_id());
    let mut paths = ["/etc/machine-id", "/var/lib/dbus/machine-id"].into_iter();
    let id = paths.find_map(|path| fs::read_to_string(path).ok());
    id.unwrap_or_default().trim().to_owned()
}
