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
    println!("cargo::rerun-if-changed=src/hot.ld");
    if variable("CARGO_CFG_TARGET_ENV") != "gnu" {
        return Ok(());
    }
    gather_hot_code();
    match variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static") {
        true => Ok(()),
        false => link_statically(),
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// An ordinary call runs a twentieth of the code. Scattered, that takes a page fault for nearly
/// every function, and those would be a third of what the call adds to starting a process.
/// A debug build gains nothing, but so the tests run what the script has linked.
fn gather_hot_code() {
    // A linker chosen by the user may be mold or gold, which cannot read the script.
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    if !flags.contains("-fuse-ld") && !flags.contains("--ld-path") {
        let root = variable("CARGO_MANIFEST_DIR");
        println!("cargo::rustc-link-arg-bins=-T{root}/src/hot.ld");
    }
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
