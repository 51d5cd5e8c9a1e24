//! host-local's folder for a network: one file per address, holding `<container ID>\r\n<interface>`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use super::blocks::names_in;
use super::{LOCK_TIMEOUT, Lock, Result, private_file};
use crate::address::Address;
use crate::allocate::Attachment;
use crate::config::{Locator, is_identifier};
use crate::host::{Doing, if_exists};

const LAST_RESERVED: &str = "last_reserved_ip";
/// Any mark would do that a clock is unlikely to give.
const NO_STATE: u64 = 271_828_182;

pub struct HostLocalFolder {
    path: PathBuf,
    _lock: Option<Lock>,
}

impl HostLocalFolder {
    /// The folder as it is, for reading without holding anyone up.
    pub fn unlocked(locator: &Locator) -> HostLocalFolder {
        HostLocalFolder {
            path: locator.host_local_folder(),
            _lock: None,
        }
    }

    /// Takes host-local's lock, unless it is the file that `ours` already holds.
    pub fn locked(self, ours: &Lock) -> Result<HostLocalFolder> {
        let path = self.path.join("lock");
        Ok(HostLocalFolder {
            _lock: (!ours.is(&path))
                .then(|| Lock::take(&path, LOCK_TIMEOUT))
                .transpose()?,
            ..self
        })
    }

    /// Whether host-local keeps state here. In a folder shared with us, `lock` proves nothing; but
    /// while we hold it, a "no" can be stamped on the folder, which spares later calls the listing.
    pub fn has_state(&self, locator: &Locator, ours: Option<&Lock>) -> Result<bool> {
        if self.path != locator.folder() {
            return Ok(self.path.is_dir());
        }
        if self.bears(NO_STATE) {
            return Ok(false);
        }
        let names = names_in(&self.path)?;
        let mut names = names.iter().filter_map(|name| name.to_str());
        let found = names.any(|it| it.starts_with(LAST_RESERVED) || it.parse::<Address>().is_ok());
        if !found && ours.is_some() {
            self.stamp(NO_STATE);
        }
        Ok(found)
    }

    /// Each lease file, with its holder unless a crash left it unreadable.
    pub fn leases(&self) -> Result<Vec<(Address, Option<Attachment>)>> {
        let mut leases = Vec::new();
        let mut buffer = [0; 512];
        // Opened once, so that the kernel need not walk to it again for each file.
        let Some(folder) = if_exists(File::open(&self.path)).doing("open", &self.path)? else {
            return Ok(leases);
        };
        for name in names_in(&self.path)? {
            let Some(address) = name.to_str().and_then(|name| name.parse().ok()) else {
                continue;
            };
            let file = openat(
                &folder,
                &*name,
                OFlag::O_RDONLY | OFlag::O_CLOEXEC,
                Mode::empty(),
            );
            let file = file.map(File::from).map_err(io::Error::from);
            let read = file.and_then(|mut file| file.read(&mut buffer));
            if let Some(length) = if_exists(read).doing("read a lease in", &self.path)? {
                leases.push((address, holder(&buffer[..length])));
            }
        }
        Ok(leases)
    }

    /// Leaves `mark` in the nanoseconds of the folder's modification time, where it stays until
    /// anyone makes or removes a file. A folder that cannot keep it is merely read each time.
    pub fn stamp(&self, mark: u64) {
        let seconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let time = UNIX_EPOCH + Duration::new(seconds, nanoseconds(mark));
        let _ = File::open(&self.path).and_then(|folder| folder.set_modified(time));
    }

    pub fn bears(&self, mark: u64) -> bool {
        let status = self.path.metadata();
        status.is_ok_and(|status| status.mtime_nsec() == i64::from(nanoseconds(mark)))
    }

    pub fn has(&self, address: Address) -> bool {
        self.path.join(address.to_string()).exists()
    }

    /// Whether the address's file was last written more than `age` ago, by the wall clock.
    pub fn is_older(&self, address: Address, age: Duration) -> bool {
        let status = self.path.join(address.to_string()).metadata().ok();
        let elapsed = status.and_then(|status| status.modified().ok()?.elapsed().ok());
        elapsed.is_some_and(|elapsed| elapsed > age)
    }

    /// With no holder the file is empty, which keeps host-local off the address all the same.
    pub fn write(&self, address: Address, holder: Option<&Attachment>) -> Result<()> {
        let text = holder.map(|by| [&*by.container, "\r\n", &by.ifname].concat());
        self.overwrite(&address.to_string(), text.unwrap_or_default().trim_end())
    }

    /// Records where host-local's round robin stands in a range set.
    pub fn write_last_reserved(&self, set: usize, address: Address) -> Result<()> {
        self.overwrite(&format!("{LAST_RESERVED}.{set}"), &address.to_string())
    }

    /// Not by truncating first, which makes ext4 flush the file when it is closed.
    fn overwrite(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path.join(name);
        let written = private_file().open(&path).and_then(|mut file| {
            let old = file.metadata()?.len();
            file.write_all(text.as_bytes())?;
            if old > text.len() as u64 {
                file.set_len(text.len() as u64)
            } else {
                Ok(())
            }
        });
        Ok(written.doing("write", &path)?)
    }

    /// Leaves the file alone if host-local has since given the address to somebody else.
    pub fn remove(&self, address: Address, of: Option<&Attachment>) -> Result<()> {
        let path = self.path.join(address.to_string());
        let bytes = if_exists(fs::read(&path)).doing("read", &path)?;
        if bytes.is_some_and(|bytes| holder(&bytes).is_none_or(|holder| Some(&holder) == of)) {
            if_exists(fs::remove_file(&path)).doing("remove", &path)?;
        }
        Ok(())
    }
}

/// Never 0, which is all that some filesystems store.
fn nanoseconds(mark: u64) -> u32 {
    (mark % 999_999_999) as u32 + 1
}

fn holder(bytes: &[u8]) -> Option<Attachment> {
    let mut words = str::from_utf8(bytes).ok()?.split_ascii_whitespace();
    let container = words.next().filter(|id| is_identifier(id))?;
    let ifname = words.next().unwrap_or_default();
    (ifname.len() < 16).then(|| Attachment {
        container: container.to_owned(),
        ifname: ifname.to_owned(),
    })
}
