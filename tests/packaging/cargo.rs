//! Installing from source. Debug builds that share a target folder keep this short.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{EXE, run};
use crate::{ROOT, assert_does_its_job};

const TARGET: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/install");

/// Starts from the dependencies that were built for the tests. Cargo rebuilds what does not fit.
fn seed_target() {
    let copy = r#"mkdir -p "$0/debug"; find build .fingerprint deps -type f ! -path '*block?ipam*' \
        \( ! -path 'deps/*' -o -name '*.*' \) -exec cp --archive --update --parents -t "$0/debug" {} +"#;
    let built = Path::new(EXE).parent().unwrap();
    run(Command::new("sh")
        .args(["-ec", copy, TARGET])
        .current_dir(built));
}

fn cargo(folder: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(folder).args(args).arg("--locked");
    command.env("CARGO_TARGET_DIR", TARGET);
    // Each run builds from a new path, so nothing of it could be reused.
    command.env("CARGO_INCREMENTAL", "0");
    command
}

fn install_and_try(folder: &Path, source: &[&str]) {
    let root = TempDir::new().unwrap();
    run(cargo(folder, &["install", "--debug"])
        .args(source)
        .arg("--root")
        .arg(root.path()));
    assert_does_its_job(&root.path().join("bin/block-ipam"));
}

/// One test, since two builds in one target folder would overwrite each other's executable.
#[test]
#[ignore = "needs root, cnitool, bridge, git and time"]
fn cargo_installs_it_from_git_and_from_the_crate() {
    // The files as they are now, committed or not, in a repository of their own.
    let scratch = TempDir::new().unwrap();
    let repository = scratch.path().join("block-ipam");
    fs::create_dir(&repository).unwrap();
    let commit = r#"git init --quiet; git --work-tree "$0" add --all; git checkout --quiet -- .
        git -c user.name=test -c user.email=test@example.com -c commit.gpgSign=false commit --quiet -m test"#;
    run(Command::new("sh")
        .args(["-ec", commit, ROOT])
        .current_dir(&repository));

    seed_target();
    let url = format!("file://{}", repository.display());
    install_and_try(scratch.path(), &["--git", &url, "block-ipam"]);

    run(&mut cargo(
        &repository,
        &["package", "--no-verify", "--target-dir", "../packaged"],
    ));
    fs::remove_dir_all(&repository).unwrap();
    let name = concat!("block-ipam-", env!("CARGO_PKG_VERSION"));
    run(Command::new("tar")
        .args(["-xzf", &format!("packaged/package/{name}.crate")])
        .current_dir(&scratch));
    install_and_try(scratch.path(), &["--path", name]);
}
