use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::run;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/previous-release");

/// The executable of the previous release, built once from the repository's history.
pub fn previous_release() -> &'static Path {
    static BUILT: LazyLock<PathBuf> =
        LazyLock::new(|| run(Command::new(SCRIPT).arg("build")).trim_end().into());
    &BUILT
}

/// Puts the previous release's `conf` into `folder`, and gives its path.
pub fn previous_conf(folder: &Path) -> PathBuf {
    run(Command::new(SCRIPT).arg("conf").arg(folder));
    folder.join("conf")
}
