//! What `scripts/package` makes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{EXE, Reply, run, snapshot};
use crate::{ROOT, assert_does_its_job};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn package(executable: &str, output: &Path) -> Reply {
    let mut command = Command::new(format!("{ROOT}/scripts/package"));
    command
        .args(["--executable", executable, "--output"])
        .arg(output);
    Reply::of(
        command
            .current_dir("/")
            .env("SOURCE_DATE_EPOCH", "1700000000"),
    )
}

pub struct Release {
    folder: TempDir,
    files: Vec<PathBuf>,
}

impl Release {
    pub fn make() -> Release {
        let folder = TempDir::with_prefix("a release ").unwrap();
        let listed = package(EXE, folder.path()).ok().stdout.clone();
        Release {
            files: listed.lines().map(PathBuf::from).collect(),
            folder,
        }
    }

    /// The file with this in its name, its checksum checked.
    pub fn file(&self, part: &str) -> &Path {
        let name = |file: &Path| file.file_name().unwrap().to_str().unwrap().to_owned();
        let file = self
            .files
            .iter()
            .find(|file| name(file).contains(part))
            .expect(part);
        assert!(name(file).contains(VERSION));
        run(Command::new("sha256sum")
            .args(["--check", &(name(file) + ".sha256")])
            .current_dir(&self.folder));
        file
    }

    /// Gives the folder, and the archive's members.
    fn unpack(&self, part: &str) -> (TempDir, String) {
        let folder = TempDir::new().unwrap();
        let members = run(Command::new("tar")
            .arg("-xvzf")
            .arg(self.file(part))
            .current_dir(&folder));
        (folder, members)
    }
}

#[test]
#[ignore = "needs dpkg"]
fn the_archive_unpacks_into_a_plugin_folder() {
    let (folder, members) = Release::make().unpack("block-ipam-linux-");
    assert_eq!(members, "./LICENSE\n./block-ipam\n");
    assert_does_its_job(&folder.path().join("block-ipam"));
}

#[test]
#[ignore = "needs dpkg"]
fn the_extras_hold_a_role_that_stands_alone() {
    let (folder, _) = Release::make().unpack("extras");
    let conf = folder.path().join(format!("block-ipam-v{VERSION}/conf"));
    fs::remove_dir_all(conf.join("systemd")).unwrap();
    let contents = |folder: &Path| {
        snapshot(&folder.join("kubespray"))
            .into_values()
            .collect::<Vec<_>>()
    };
    assert_eq!(contents(&conf), contents(&Path::new(ROOT).join("conf")));
}

#[test]
#[ignore = "needs dpkg"]
fn the_debian_package_installs_works_and_leaves_nothing_behind() {
    let release = Release::make();
    let root = TempDir::new().unwrap();
    let dpkg = |args: &[&str]| {
        let mut command = Command::new("dpkg");
        command
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .arg("--root")
            .arg(root.path());
        run(command
            .args([
                "--force-not-root",
                "--force-script-chrootless",
                "--log=/dev/null",
            ])
            .args(args))
    };
    fs::create_dir_all(root.path().join("var/lib/dpkg/updates")).unwrap();
    dpkg(&["--install", release.file(".deb").to_str().unwrap()]);
    assert_eq!(dpkg(&["--verify", "block-ipam"]), "");

    assert_does_its_job(&root.path().join("opt/cni/bin/block-ipam"));
    let usr = root.path().join("usr");
    assert_eq!(
        fs::read_link(usr.join("bin/block-ipam")).unwrap(),
        Path::new("/opt/cni/bin/block-ipam")
    );
    for (file, text) in [
        ("share/man/man8/block-ipam.8.gz", ".TH"),
        (
            "share/bash-completion/completions/block-ipam",
            "complete -F",
        ),
        ("share/zsh/vendor-completions/_block-ipam", "#compdef"),
        (
            "share/fish/vendor_completions.d/block-ipam.fish",
            "complete -c",
        ),
        (
            "lib/systemd/system/block-ipam-routes.service",
            "routes --watch",
        ),
        (
            "lib/systemd/system/block-ipam-agent.service",
            "block-ipam agent",
        ),
        ("lib/systemd/system/block-ipam-gc.timer", "[Timer]"),
        ("lib/systemd/system/block-ipam-calico.path", "[Path]"),
        (
            "share/doc/block-ipam/examples/kubespray/block-ipam.yml",
            "hosts:",
        ),
    ] {
        assert!(
            run(Command::new("zcat").arg("--force").arg(usr.join(file))).contains(text),
            "{file}"
        );
    }

    // With no Calico to go back to, the link must go too.
    symlink("block-ipam", root.path().join("opt/cni/bin/calico-ipam")).unwrap();
    dpkg(&["--purge", "block-ipam"]);
    assert!(!usr.exists() && !root.path().join("opt").exists());
}

#[test]
#[ignore = "needs dpkg"]
fn the_same_executable_gives_the_same_files() {
    let [first, second] = [(); 2].map(|()| snapshot(Release::make().folder.path()));
    assert_eq!(first.len(), 6);
    assert!(first.values().eq(second.values()));
}

#[test]
#[ignore = "needs dpkg"]
fn another_program_is_not_packaged() {
    let folder = TempDir::new().unwrap();
    let reply = package("/bin/true", folder.path());
    assert!(
        !reply.success() && reply.stderr.contains("is not a block-ipam"),
        "{reply:?}"
    );
    assert!(snapshot(folder.path()).is_empty());
}
