//! What every test area shares: a scratch network, and calls to the real executable.
//!
//! ```ignore
//! let network = Network::new(json!({"pools": "10.0.0.0/24"}));
//! assert_eq!(network.add("a").addresses(), ["10.0.0.2/24"]);
//! network.call("ADD", "b").args("IP=10.0.0.2").run().refused(101);
//! assert_eq!(network.show()["pools"][0]["used"], 1);
//! ```

// Each area is its own crate and uses a part of this.
#![allow(dead_code)]

pub mod alerts;
mod call;
pub mod fixture;
pub mod lan;
mod lifetime;
mod netns;
mod network;
pub mod page;
mod previous_release;
mod reply;
pub mod soak;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

#[allow(unused_imports)]
pub use {
    call::{Call, Running},
    lifetime::Lifetime,
    netns::Netns,
    network::Network,
    previous_release::{previous_conf, previous_release},
    reply::Reply,
};

/// The executable under test. `scripts/arm64` names another.
pub const EXE: &str = match option_env!("BLOCK_IPAM_UNDER_TEST") {
    Some(other) => other,
    None => env!("CARGO_BIN_EXE_block-ipam"),
};

/// A real program: a CNI plugin in `CNI_PLUGINS` or Debian's folder, or anything on `PATH`.
#[track_caller]
pub fn tool(name: &str) -> PathBuf {
    let listed = |key| env::split_paths(&env::var_os(key).unwrap_or_default()).collect::<Vec<_>>();
    // Plugins come first: iproute2 also has a program called `bridge`.
    let folders = [
        listed("CNI_PLUGINS"),
        vec!["/usr/lib/cni".into()],
        listed("PATH"),
        vec!["/usr/sbin".into(), "/sbin".into()],
    ];
    let mut paths = folders.iter().flatten().map(|folder| folder.join(name));
    let found = paths.find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is missing: see scripts/tools"))
}

/// Runs a command that must succeed, and gives its stdout.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let reply = Reply::of(command);
    assert!(reply.success(), "{command:?}: {reply:#?}");
    reply.stdout
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed().as_secs() < 25, "never happened: {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A snapshot without the files that only tell people and commands of calls.
pub fn records(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let notes = [".config.json", ".counters", ".history"];
    let mut files = snapshot(folder);
    files.retain(|path, _| !notes.iter().any(|note| path.ends_with(note)));
    files
}

/// Every file below a folder with its bytes, to show that nothing changed.
pub fn snapshot(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(snapshot(&path));
        } else {
            files.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    files
}
