use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::run;

const COMMIT: &str = "359db8f";

/// The executable of the first release, built once from the repository's history.
pub fn first_release() -> &'static Path {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("first-release");
        let executable = folder.join("block-ipam");
        if !executable.exists() {
            let build = r#"mkdir -p "$1/source"
                git archive "$0" | tar -x -C "$1/source"
                cargo build --quiet --locked --manifest-path "$1/source/Cargo.toml" --target-dir "$1/target"
                mv "$1/target/debug/block-ipam" "$1"
                rm -r "$1/source" "$1/target""#;
            let mut shell = Command::new("sh");
            shell.current_dir(env!("CARGO_MANIFEST_DIR"));
            run(shell.args(["-ec", build, COMMIT]).arg(&folder));
        }
        executable
    });
    &BUILT
}
