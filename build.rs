//! Links the executable for a quick start, however cargo was started: a call is mostly that.

use std::path::PathBuf;
use std::{env, fs, io};

const STATIC_TWINS: [(&str, &str); 7] = [
    ("c", "-l:libc.a -l:libgcc_eh.a -l:libgcc.a"),
    ("gcc_s", "-l:libgcc_eh.a"),
    ("m", "-l:libm.a"),
    ("dl", "-l:libdl.a"),
    ("pthread", "-l:libpthread.a"),
    ("rt", "-l:librt.a"),
    ("util", "-l:libutil.a"),
];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let is_static = variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    if variable("CARGO_CFG_TARGET_ENV") == "gnu" && !is_static {
        link_statically()?;
    }
    Ok(())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// The dynamic loader would add half as much again to a call. The usual switch,
/// `-C target-feature=+crt-static`, needs `--target` and a configuration file that
/// `cargo install --git` does not read. So the shared libraries that Rust's standard library asks
/// for are shadowed by linker scripts that name their static twins.
fn link_statically() -> io::Result<()> {
    let folder = PathBuf::from(variable("OUT_DIR"));
    for (library, archives) in STATIC_TWINS {
        let script = format!("GROUP({archives})\n");
        fs::write(folder.join(format!("lib{library}.so")), script)?;
    }
    for argument in ["-static", "-no-pie", &format!("-L{}", folder.display())] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    Ok(())
}
