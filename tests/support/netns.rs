use std::ffi::OsStr;
use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use super::{Lifetime, run};

/// A network namespace kept by a bind mount, as runtimes make them. Dropping it removes it and waits
/// until the kernel has ended it, so whatever else holds it must be dropped first.
pub struct Netns {
    pub path: PathBuf,
    keeper: Keeper,
}

enum Keeper {
    Mount(Lifetime),
    Descriptor(fs::File),
}

impl Netns {
    pub fn new(path: PathBuf) -> Self {
        fs::write(&path, "").unwrap();
        run(Command::new("unshare")
            .arg(format!("--net={}", path.display()))
            .args(["ip", "link", "set", "lo", "up"]));
        let keeper = Keeper::Mount(Lifetime::of(&path));
        Self { path, keeper }
    }

    /// Keeps it by a descriptor alone. No survey finds it then, as none finds another machine.
    /// Its end is not waited for, since a connection across a link that is gone can hold it for minutes.
    pub fn out_of_sight(mut self) -> Self {
        let open = fs::File::open(&self.path).unwrap();
        let path = format!("/proc/{}/fd/{}", std::process::id(), open.as_raw_fd());
        self.unmount();
        self.path = path.into();
        self.keeper = Keeper::Descriptor(open);
        self
    }

    /// Removes its path, and leaves it to whatever else holds it.
    pub fn unmount(&self) {
        // Either may have been done by the test already.
        let _ = Command::new("umount").arg("-l").arg(&self.path).output();
        let _ = fs::remove_file(&self.path);
    }

    /// The words that run a program inside, for `Call::wrapper`.
    pub fn enter(&self) -> [String; 2] {
        ["nsenter".into(), format!("--net={}", self.path.display())]
    }

    /// A program to run inside.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let [nsenter, netns] = self.enter();
        let mut command = Command::new(nsenter);
        command.arg(netns).arg(program);
        command
    }

    /// Runs `ip` inside, with arguments split at spaces.
    #[track_caller]
    pub fn ip(&self, args: &str) -> String {
        run(self.command("ip").args(args.split(' ')))
    }

    /// Puts addresses, such as those of `Reply::addresses`, on `eth0`, as a main plugin would.
    pub fn configure(&self, addresses: &[impl AsRef<str>]) {
        if !self.ip("-brief link").contains("eth0") {
            self.ip("link add eth0 up type veth peer name peer0");
            self.ip("link set peer0 up");
        }
        for address in addresses.iter().map(AsRef::as_ref) {
            let nodad = if address.contains(':') { " nodad" } else { "" };
            self.ip(&format!("address add {address} dev eth0{nodad}"));
        }
    }
}

impl AsRef<Path> for Netns {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

impl Drop for Netns {
    fn drop(&mut self) {
        if let Keeper::Mount(lifetime) = &self.keeper {
            self.unmount();
            if !thread::panicking() {
                lifetime.wait_for_end();
            }
        }
    }
}
