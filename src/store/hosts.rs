//! The file that lists the boots which have used the folder.

use std::fs;
use std::time::SystemTime;

use super::error::Result;
use super::files::replace_file;
use super::folder::Store;
use crate::allocate::{Host, Hosts, Moment};
use crate::host::{self, Doing, if_exists};

const FILE: &str = ".hosts";

impl Store {
    /// The list, with this boot as the latest.
    pub fn hosts(&self, now: Moment) -> Result<Hosts> {
        let mut hosts = self.saved_hosts()?;
        self.arrive(&mut hosts, now)?;
        Ok(hosts)
    }

    /// Empty if it is missing or damaged, so that every other boot counts as over.
    pub(super) fn saved_hosts(&self) -> Result<Hosts> {
        let path = self.nodes.join(FILE);
        let bytes = if_exists(fs::read(&path)).doing("read", &path)?;
        Ok(serde_json::from_slice(&bytes.unwrap_or_default()).unwrap_or_default())
    }

    /// False if this boot was the last to use the folder, as it is for all but a boot's first call.
    pub(super) fn arrive(&self, hosts: &mut Hosts, now: Moment) -> Result<bool> {
        if hosts.was_last_used_by(now.boot) {
            return Ok(false);
        }
        let mut remote = false;
        for folder in [&*self.folder, self.host_local.path()] {
            remote |= host::is_on_network_storage(folder).doing("read", folder)?;
        }
        let me = Host {
            boot: now.boot,
            name: host::hostname()?,
            machine: host::machine_id(),
            remote,
            ended: false,
            last_active: None,
        };
        let booted = host::wall_clock().checked_sub(now.uptime());
        hosts.arrive(
            me,
            booted.unwrap_or(SystemTime::UNIX_EPOCH),
            self.last_write()?,
        );
        Ok(true)
    }

    pub(super) fn write_hosts(&self, hosts: &Hosts) -> Result<()> {
        let path = self.nodes.join(FILE);
        let json = serde_json::to_vec(hosts).doing("write", &path)?;
        replace_file(&path, &json, true)
    }

    fn last_write(&self) -> Result<Option<SystemTime>> {
        let paths = self.list()?.into_iter().map(|id| self.path(&id));
        let latest = (paths.filter_map(|path| path.metadata().ok()?.modified().ok())).max();
        Ok(latest.map(|time| time.max(SystemTime::UNIX_EPOCH)))
    }
}
