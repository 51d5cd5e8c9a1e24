//! A host of the test's own, to reboot and to mount things in. A survey there sees only the test's
//! processes, and whatever the test leaves behind ends with it.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use crate::support::{Reply, run};

const INSIDE: &str = "BLOCK_IPAM_PRIVATE_HOST";
const BOOT_ID: &str = "/run/boot_id";

/// Runs the calling test again in new namespaces, where it runs `test`.
pub fn on_private_host(test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        assert_eq!(std::process::id(), 1, "{INSIDE} is set outside a test");
        // Our copies of the machine's netns mounts, any of which may go by itself meanwhile.
        Reply::of(Command::new("umount").args(["-n", "--all", "--lazy", "--types", "nsfs"]));
        mount(["-t", "tmpfs", "tmpfs"], "/run");
        reboot();
        mount(["--bind", BOOT_ID], "/proc/sys/kernel/random/boot_id");
        return test();
    }
    let inner = Reply::of(
        Command::new("unshare")
            .args(["--mount", "--net", "--pid", "--mount-proc", "--kill-child"])
            .arg("--propagation=private")
            .arg(env::current_exe().unwrap())
            .args([thread::current().name().unwrap(), "--exact"])
            .args(["--include-ignored", "--show-output"])
            .envs([(INSIDE, "1"), ("TMPDIR", "/run")]),
    );
    let output = format!("{}{}", inner.stdout, inner.stderr);
    assert!(
        inner.success() && inner.stdout.contains(" 1 passed;"),
        "{output}"
    );
    print!("{output}");
}

/// Changes the private host's boot ID. Ending its pods is up to the caller.
pub fn reboot() {
    assert_eq!(std::process::id(), 1, "only a private host is rebooted");
    fs::write(BOOT_ID, fs::read("/proc/sys/kernel/random/uuid").unwrap()).unwrap();
}

pub fn mount(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>, target: impl AsRef<Path>) {
    let target = target.as_ref();
    if !target.exists() {
        fs::create_dir_all(target).unwrap();
    }
    run(Command::new("mount").args(arguments).arg(target));
}

pub fn unmount(target: &Path) {
    run(Command::new("umount").arg(target));
}

/// A process that does nothing but hold on to something, until it is dropped.
pub struct Holder(pub Child);

impl Holder {
    pub fn inside(netns: impl AsRef<Path>) -> Holder {
        Holder::under(&["nsenter", &format!("--net={}", netns.as_ref().display())])
    }

    /// `wrapper` takes hold, then replaces itself with the command that follows it.
    pub fn under(wrapper: &[&str]) -> Holder {
        let mut child = Command::new(wrapper[0])
            .args(&wrapper[1..])
            .args(["sh", "-c", "echo ready; exec sleep 3600"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
        let holder = Holder(child);
        assert!(line.is_some(), "{wrapper:?} failed");
        holder
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
