//! CNI 1.1.0 through the real libcni, by way of tests/libcni. Our plugin is the list's main plugin
//! here, because ptp and bridge do not pass GC on.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::common::*;

static RUNTIME: LazyLock<PathBuf> = LazyLock::new(|| {
    let runtime = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libcni");
    let mut build = Command::new(tool("go"));
    build.args(["build", "-buildvcs=false", "-o"]).arg(&runtime);
    run(build.current_dir(source("tests/libcni")));
    runtime
});

fn libcni(network: &Network, args: &[&str]) -> Reply {
    let plugin = json!({"type": "block-ipam", "ipam": network.config["ipam"]});
    let list = json!({"cniVersion": "1.1.0", "name": "net", "plugins": [plugin]});
    fs::write(network.path("net.conflist"), list.to_string()).unwrap();
    let mut command = Command::new(&*RUNTIME);
    command
        .args([network.path("net.conflist"), network.path("cache")])
        .args(args);
    Reply::of(command.env("CNI_PATH", Path::new(EXE).parent().unwrap()))
}

#[test]
#[ignore = "needs go"]
fn libcni_takes_our_version_result_check_and_del() {
    let routes = json!([{"dst": "0.0.0.0/0", "mtu": 1400, "advmss": 1360, "priority": 5, "table": 7, "scope": 0}]);
    let network = Network::new(json!({"pools": "10.28.0.0/24,fd28::/64", "routes": routes}));
    libcni(&network, &["validate"]).ok();
    let added = libcni(&network, &["add", "a", "/dev/null"]);
    assert_eq!(added.addresses(), ["10.28.0.2/24", "fd28::2/64"]);
    assert_eq!(added.json()["routes"], routes);
    libcni(&network, &["check", "a", "/dev/null"]).ok();
    libcni(&network, &["del", "a", "/dev/null"]).ok();
    libcni(&network, &["check", "a", "/dev/null"]).refused(103);
}

#[test]
#[ignore = "needs go"]
fn libcnis_gc_frees_what_the_runtime_has_forgotten() {
    let network = Network::new(json!({"pools": "10.28.0.0/24"}));
    for container in ["a", "b", "c"] {
        libcni(&network, &["add", container, "/dev/null"]).ok();
    }
    // With its cache libcni would send DELs, and leave GC nothing to do.
    fs::remove_dir_all(network.path("cache")).unwrap();
    libcni(&network, &["gc", "a", "c"]).ok();
    assert_eq!(holders(&network), ["a", "c"]);
    libcni(&network, &["gc"]).ok();
    assert_eq!(holders(&network), NONE);
}

#[test]
#[ignore = "needs go"]
fn libcnis_status_sees_code_50() {
    let mut network = Network::new(json!({"pools": "10.28.0.0/30"}));
    fill(&network);
    libcni(&network, &["status"]).ok();
    network.config["ipam"]["failStatusWhenFull"] = json!(true);
    assert_mentions(
        &libcni(&network, &["status"]).refused(50),
        &["10.28.0.0/30"],
    );
    network.set_ipam(json!({"pools": "junk"}));
    assert_mentions(&libcni(&network, &["status"]).refused(50), &["junk"]);
}
