//! Which files are read, and what is taken from them.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{EXE, Network, Reply, run};
use crate::{block_ipam, complains, rows};

struct Folder(TempDir);

impl Folder {
    fn new() -> Folder {
        Folder(TempDir::new().unwrap())
    }

    fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    fn write(&self, name: &str, text: impl ToString) -> String {
        let path = format!("{}/{name}", self.path());
        fs::write(&path, text.to_string()).unwrap();
        path
    }

    fn list(&self, name: &str, kind: &str) -> Value {
        let ipam = json!({"type": kind, "subnet": "10.41.0.0/24", "dataDir": self.path()});
        let plugin = json!({"type": "ptp", "name": "ignored", "cniVersion": "0.3.0", "ipam": ipam});
        json!({"cniVersion": "1.0.0", "name": name, "plugins": [plugin, {"type": "portmap"}]})
    }
}

fn json_of(command: &str, args: &[&str]) -> Reply {
    block_ipam(&[&[command, "-o", "json"], args].concat())
}

fn names(reply: &Reply) -> Vec<String> {
    rows(&reply.json()["networks"], &["name"])
}

#[test]
fn a_list_gives_its_name_and_version_to_its_plugins() {
    let folder = Folder::new();
    let mut list = folder.list("pods", "block-ipam");
    let seen = |list: &Value| {
        let reply = json_of("validate", &["-c", &folder.write("a.conflist", list)]);
        rows(&reply.ok().json()["networks"], &["name", "cniVersion"])
    };
    assert_eq!(seen(&list), ["pods 1.0.0"]);
    list["cniVersions"] = json!(["0.4.0", "1.1.0", "9.0.0"]);
    assert_eq!(seen(&list), ["pods 1.1.0"]);
}

#[test]
fn config_may_be_repeated_and_network_chooses_one() {
    let folder = Folder::new();
    let [a, b] = ["a", "b"].map(|name| folder.write(name, folder.list(name, "block-ipam")));
    assert_eq!(
        names(json_of("show", &["-c", &a, "-c", &b]).ok()),
        ["a", "b"]
    );
    assert_eq!(
        names(json_of("show", &["-c", &a, "-c", &b, "--network", "b"]).ok()),
        ["b"]
    );
    complains(
        &json_of("show", &["-c", &a, "--network", "c"]),
        1,
        "no network called \"c\"",
    );
}

#[test]
fn in_a_folder_other_plugins_files_are_passed_over() {
    let folder = Folder::new();
    complains(
        &json_of("show", &["-c", folder.path()]),
        1,
        "name its file with --config",
    );
    folder.write("20-ours.conflist", folder.list("ours", "block-ipam"));
    folder.write("21-ours.conflist", folder.list("ours", "block-ipam"));
    folder.write("22-ours.conflist.bak", folder.list("backup", "block-ipam"));
    folder.write("10-real.conflist", folder.list("real", "host-local"));
    folder.write("11-dhcp.conflist", folder.list("dhcp", "dhcp"));
    folder.write("12-broken.conf", "{");
    folder.write("13-odd.conflist", json!({"plugins": 3}));
    let reply = json_of("show", &["-c", folder.path()]);
    assert_eq!(names(&reply), ["ours"]);
    complains(&reply, 0, "12-broken.conf is passed over");
    complains(&reply, 0, "configures network \"ours\" again");
}

#[test]
fn a_borrowed_name_is_found_in_a_folder_once_it_has_our_state() {
    let (folder, network) = (
        Folder::new(),
        Network::new(json!({"type": "host-local", "subnet": "10.41.0.0/24"})),
    );
    folder.write("net.conf", &network.config);
    assert_eq!(json_of("show", &["-c", folder.path()]).status, Some(1));
    network.add("a").ok();
    assert_eq!(names(json_of("show", &["-c", folder.path()]).ok()), ["net"]);
}

#[test]
fn a_borrowed_name_is_found_in_a_folder_if_we_are_installed_under_it() {
    let folder = Folder::new();
    folder.write("a.conflist", folder.list("a", "host-local"));
    let installed = format!("{}/block-ipam", folder.path());
    run(Command::new("cp").args([EXE, &installed]));
    let show = || Reply::of(Command::new(&installed).args(["show", "-c", folder.path()]));
    let theirs = folder.write("host-local", "the real host-local");
    assert_eq!(show().status, Some(1));
    fs::copy(EXE, theirs).unwrap();
    assert!(show().ok().stdout.starts_with("Network a "));
}

#[test]
fn a_broken_file_fails_the_command_but_hides_no_other_network() {
    let folder = Folder::new();
    folder.write("a.conflist", r#"{"ipam": {"type": "block-ipam",}}"#);
    folder.write("b.conflist", folder.list("b", "block-ipam"));
    let reply = json_of("show", &["-c", folder.path()]);
    complains(
        &reply,
        1,
        "a.conflist: the configuration is not usable JSON",
    );
    assert_eq!(names(&reply), ["b"]);
}

#[test]
fn a_named_file_that_is_not_for_us_is_an_error() {
    let folder = Folder::new();
    let dhcp = folder.write("a.conflist", folder.list("a", "dhcp"));
    complains(
        &json_of("validate", &["-c", &dhcp]),
        1,
        "whose \"type\" is block-ipam",
    );
    complains(
        &json_of("validate", &["-c", &format!("{dhcp}.gone")]),
        1,
        "a.conflist.gone: No such file",
    );
    complains(
        &json_of("validate", &["-c", "/dev/zero"]),
        1,
        "limit of 8 MiB",
    );
}

#[test]
fn a_byte_order_mark_gives_the_same_result_and_a_warning() {
    let folder = Folder::new();
    let list = folder.list("a", "block-ipam");
    let plain = json_of("validate", &["-c", &folder.write("a.conflist", &list)]);
    let marked = json_of(
        "validate",
        &["-c", &folder.write("a.conflist", format!("\u{feff}{list}"))],
    );
    assert_eq!((&marked.stdout, &*plain.stderr), (&plain.stdout, ""));
    complains(
        &marked,
        0,
        "byte order mark, which container runtimes refuse",
    );
}

#[test]
fn check_and_validate_point_out_networks_that_overlap() {
    let one = Network::new(json!({"pools": "10.48.0.0/24"}));
    for (subnet, overlaps) in [("10.48.0.128/25", true), ("10.48.1.0/24", false)] {
        let mut other = Network::new(json!({"type": "host-local", "subnet": subnet}));
        other.config["name"] = json!("other");
        let file = other.config_file();
        for command in ["check", "validate"] {
            let reply = one.cli(&[command, "--config", file.to_str().unwrap()]);
            let warning = "networks net and other both give out 10.48.0.130-10.48.0.254";
            assert_eq!(reply.ok().stderr.contains(warning), overlaps, "{reply:#?}");
        }
    }
}
