//! The executable under another plugin's name, and the way back.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::files::{EXECUTABLE, file, is_copy_of, link};
use crate::host::{Doing, IoError, if_exists};

/// Calico's installer renames its file into place, then sets the mode and compares the contents. It
/// fails if the file is replaced in between.
const QUIET: Duration = Duration::from_secs(2);
/// Far longer than any installer takes, and less than `block-ipam-calico.service` allows.
const PATIENCE: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Calico's two plugins are one executable, which acts by the name that it is called by.
const CALICO: &str = "calico";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Plugin {
    HostLocal,
    CalicoIpam,
    Whereabouts,
}

pub enum Restored {
    Now,
    NotOurs,
    NoOriginal,
    /// whereabouts knows nothing of the addresses that were given out in its name.
    WouldDuplicate,
}

pub struct StandIn {
    pub plugin: Plugin,
    pub folder: PathBuf,
}

/// Each file's name, inode and time of change.
type Listing = Vec<(OsString, u64, i64, i64)>;

impl StandIn {
    pub fn path(&self) -> PathBuf {
        self.folder.join(self.plugin.to_string())
    }

    pub fn original(&self) -> PathBuf {
        self.path().with_extension("original")
    }

    /// Takes the plugin's place once no installer is at work. Returns whether it had to.
    pub fn take_place(&self) -> Result<bool, IoError> {
        let (path, source) = (self.path(), self.folder.join(EXECUTABLE));
        let ours = File::open(&source).doing("read", &source)?;
        if self.plugin == Plugin::CalicoIpam {
            // Even if the link is in place. The installer may be about to replace it, and systemd
            // does not watch the folder while `block-ipam-calico.service` runs this.
            self.await_quiet(PATIENCE)?;
            if fs::read_link(&path).is_ok_and(|target| target == Path::new(EXECUTABLE)) {
                return Ok(false);
            }
            link(&path, |draft| symlink(EXECUTABLE, draft))?;
            return Ok(true);
        }
        // A copy, because these plugins' installers use `cp`, which would write through a link.
        if is_copy_of(&path, &ours).doing("compare", &path)? {
            return Ok(false);
        }
        self.await_quiet(PATIENCE)?;
        if path.exists() && !is_block_ipam(&path) {
            link(&self.original(), |draft| fs::hard_link(&path, draft))?;
        }
        Ok(file(path, &ours, 0o755)?.is_some())
    }

    /// Takes the place again whenever an installer has replaced it, and tells of each attempt.
    pub fn keep_place(&self, tell: impl Fn(Result<bool, IoError>)) -> ! {
        let mut settled = Listing::new();
        loop {
            tell(self.listing().and_then(|now| {
                let taken = now != settled && self.take_place()?;
                settled = now;
                Ok(taken)
            }));
            sleep(LOOK_EVERY);
        }
    }

    pub fn restore(&self) -> Result<Restored, IoError> {
        let path = self.path();
        if !is_block_ipam(&path) {
            return Ok(Restored::NotOurs);
        }
        match self.plugin {
            Plugin::Whereabouts => return Ok(Restored::WouldDuplicate),
            Plugin::CalicoIpam if self.folder.join(CALICO).exists() => {
                link(&path, |draft| symlink(CALICO, draft))?;
            }
            Plugin::HostLocal if self.original().exists() => {
                fs::rename(self.original(), &path).doing("restore", &path)?;
            }
            _ => return Ok(Restored::NoOriginal),
        }
        Ok(Restored::Now)
    }

    fn await_quiet(&self, patience: Duration) -> Result<(), IoError> {
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            let before = self.listing()?;
            sleep(QUIET);
            if self.listing()? == before {
                return Ok(());
            }
        }
        let reason = format!(
            "its folder has kept changing for {} s; look for an installer that keeps restarting",
            patience.as_secs()
        );
        Err(io::Error::new(io::ErrorKind::TimedOut, reason)).doing("take the place of", self.path())
    }

    /// Of the whole folder, since installers use names of their own for their drafts.
    fn listing(&self) -> Result<Listing, IoError> {
        let mut listing = Listing::new();
        for entry in fs::read_dir(&self.folder).doing("list", &self.folder)? {
            let entry = entry.doing("list", &self.folder)?;
            if let Some(it) = if_exists(entry.metadata()).doing("read", entry.path())? {
                listing.push((entry.file_name(), it.ino(), it.ctime(), it.ctime_nsec()));
            }
        }
        listing.sort();
        Ok(listing)
    }
}

/// Any release of it. Without `CNI_COMMAND`, another plugin only says what it is.
fn is_block_ipam(path: &Path) -> bool {
    let mut command = Command::new(path);
    command.arg("--version").env_clear().stdin(Stdio::null());
    (command.output()).is_ok_and(|it| it.stdout.starts_with(b"block-ipam "))
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn the_wait_for_a_folder_that_keeps_changing_ends_with_the_reason() {
        let folder = tempfile::tempdir().unwrap();
        let stand_in = StandIn {
            plugin: Plugin::CalicoIpam,
            folder: folder.path().into(),
        };
        let waiting = thread::spawn(move || stand_in.await_quiet(Duration::from_secs(3)));
        while !waiting.is_finished() {
            fs::write(folder.path().join("calico.tmp"), "again").unwrap();
            sleep(QUIET / 100);
        }
        let error = waiting.join().unwrap().unwrap_err().to_string();
        let words = r#"calico-ipam": its folder has kept changing for 3 s"#;
        assert!(error.contains(words), "{error}");
    }
}
