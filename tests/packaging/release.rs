//! What `scripts/package` makes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::support::{EXE, Reply, run, snapshot, tool};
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
    folder: PathBuf,
    files: Vec<PathBuf>,
}

impl Release {
    /// In a folder of that name, which the next run replaces.
    pub fn of(executable: &str, name: &str) -> Release {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        let _ = fs::remove_dir_all(&folder);
        let listed = package(executable, &folder).ok().stdout.clone();
        Release {
            files: listed.lines().map(PathBuf::from).collect(),
            folder,
        }
    }

    /// Of the executable under test.
    pub fn shared() -> &'static Release {
        static MADE: LazyLock<Release> = LazyLock::new(|| Release::of(EXE, "a release"));
        &MADE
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
    pub fn unpack(&self, part: &str) -> (TempDir, String) {
        let folder = TempDir::new().unwrap();
        let members = run(Command::new("tar")
            .arg("-xvf")
            .arg(self.file(part))
            .current_dir(&folder));
        (folder, members)
    }
}

#[test]
#[ignore = "needs root, cnitool, bridge and dpkg"]
fn the_archive_unpacks_into_a_plugin_folder() {
    let (folder, members) = Release::shared().unpack("block-ipam-linux-");
    assert_eq!(members, "./LICENSE\n./block-ipam\n");
    assert_does_its_job(&folder.path().join("block-ipam"));
}

#[test]
#[ignore = "needs dpkg"]
fn the_extras_hold_a_role_that_stands_alone() {
    let (folder, _) = Release::shared().unpack("extras");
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
#[ignore = "needs root, cnitool, bridge and dpkg"]
fn the_debian_package_installs_works_and_leaves_nothing_behind() {
    let release = Release::shared();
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
#[ignore = "needs root, cnitool, bridge and rpm"]
fn the_rpm_installs_works_and_gives_calico_ipam_its_place_back_only_when_erased() {
    let package = Release::shared().file(".rpm");
    let root = TempDir::new().unwrap();
    let bin = root.path().join("opt/cni/bin");
    // Its scripts run in that root, so it needs a shell.
    let shell = r#"mkdir bin dev; cp "$0" bin; for name in sh ln readlink; do ln -s busybox bin/$name; done"#;
    run(Command::new("sh")
        .args(["-ec", shell])
        .arg(tool("busybox"))
        .current_dir(&root));
    let rpm = |args: &[&str]| {
        let mut command = Command::new("rpm");
        command.args(["--dbpath", "/db", "--nodeps", "--root"]);
        run(command.arg(root.path()).args(args))
    };
    rpm(&["--install", package.to_str().unwrap()]);
    assert_eq!(rpm(&["--verify", "block-ipam"]), "");
    assert_does_its_job(&bin.join("block-ipam"));
    for file in [
        "bin/kubectl-block_ipam",
        "lib/systemd/system/block-ipam-agent.service",
    ] {
        assert!(
            root.path()
                .join("usr")
                .join(file)
                .symlink_metadata()
                .is_ok(),
            "{file}"
        );
    }

    fs::copy("/bin/true", bin.join("calico")).unwrap();
    symlink("block-ipam", bin.join("calico-ipam")).unwrap();
    let target = || fs::read_link(bin.join("calico-ipam")).unwrap();
    rpm(&["--reinstall", package.to_str().unwrap()]);
    assert_eq!(target(), Path::new("block-ipam"));
    rpm(&["--erase", "block-ipam"]);
    assert_eq!(target(), Path::new("calico"));
    assert!(!bin.join("block-ipam").exists());
    assert!(snapshot(&root.path().join("usr")).is_empty());
}

#[test]
#[ignore = "needs root, buildah, dpkg, rpm and time"]
fn the_same_executable_gives_the_same_files() {
    let again = Release::of(EXE, "the same release");
    let [first, second] = [Release::shared(), &again].map(|it| snapshot(&it.folder));
    assert_eq!(first.len(), 12);
    for ((name, first), second) in first.iter().zip(second.values()) {
        assert!(first == second, "{name:?}");
    }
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
