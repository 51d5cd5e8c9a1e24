//! A make-believe host, so that real plugins and default paths leave this machine alone.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};

use crate::common::*;
use crate::support::Netns;

/// A network namespace to run plugins in. While it lasts, the test's thread and all that it starts
/// see a scratch `/var/lib`, from one private mount namespace.
pub struct Host {
    pub netns: Netns,
    pub var_lib: PathBuf,
    /// What a runtime calls `/opt/cni/bin`: our executable, and the real ptp and bridge.
    pub bin: PathBuf,
    conf: PathBuf,
}

impl Host {
    pub fn new(scratch: &Network) -> Host {
        let [var_lib, bin, conf] = ["var-lib", "bin", "net.d"].map(|name| scratch.path(name));
        for folder in [&var_lib, &bin, &conf] {
            fs::create_dir(folder).unwrap();
        }
        symlink(EXE, bin.join("block-ipam")).unwrap();
        for plugin in ["ptp", "bridge"] {
            symlink(tool(plugin), bin.join(plugin)).unwrap();
        }
        unshare(CloneFlags::CLONE_NEWNS).expect("needs root");
        run(Command::new("mount").args(["--make-rprivate", "/"]));
        run(Command::new("mount")
            .arg("--bind")
            .arg(&var_lib)
            .arg("/var/lib"));
        let netns = scratch.netns("host");
        Host {
            netns,
            var_lib,
            bin,
            conf,
        }
    }

    /// Makes this the host's only network.
    pub fn install(&self, conflist: &Value) {
        fs::write(self.conf.join("10-test.conflist"), conflist.to_string()).unwrap();
    }

    /// `cnitool VERB NETWORK NETNS`, not yet run.
    pub fn cnitool(&self, verb: &str, network: &str, pod: &Netns) -> Command {
        let mut command = self.netns.command(tool("cnitool"));
        command.args([verb, network]).arg(&pod.path);
        command.env("NETCONFPATH", &self.conf);
        command.env("CNI_PATH", &self.bin);
        command
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = Command::new("umount").args(["-l", "/var/lib"]).output();
    }
}

/// Asserts that `from` gets an answer from each address of an ADD's result.
#[track_caller]
pub fn assert_reaches(from: &Netns, added: &Reply) {
    for ip in added.ips() {
        // Repeats until one answer comes, since a new IPv6 link takes a moment.
        let ping = ["-n", "-q", "-c1", "-i0.2", "-w30", &ip.to_string()];
        run(from.command(tool("ping")).args(ping));
    }
}
