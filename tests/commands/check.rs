use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::{Network, Reply};
use crate::{complains, damage, findings};

const NONE: [&str; 0] = [];

fn with_one_lease() -> Network {
    let network = Network::new(json!({"pools": "10.44.0.0/24", "nodeName": "n1"}));
    network.add("a").ok();
    network
}

#[test]
fn a_new_or_sound_network_has_no_findings() {
    assert_eq!(
        findings(&Network::new(json!({"pools": "10.44.0.0/24"}))),
        NONE
    );
    let text = with_one_lease().cli(&["check"]).ok().stdout.clone();
    assert_eq!(text, "Network net: no findings in 1 block and 1 lease\n");
}

#[test]
fn finds_a_zeroed_short_or_empty_block() {
    let cut = |length| {
        move |path: &Path| {
            fs::File::options()
                .write(true)
                .open(path)
                .unwrap()
                .set_len(length)
                .unwrap()
        }
    };
    for spoil in [
        &(|path: &Path| damage(path, 40)) as &dyn Fn(&Path),
        &cut(5000),
        &cut(0),
    ] {
        let network = with_one_lease();
        spoil(&network.block_files()[0]);
        assert_eq!(findings(&network), ["damaged 10.44.0.0/26"]);
        assert!(
            network
                .cli(&["check"])
                .stdout
                .contains("Remedy: run `block-ipam gc`")
        );
    }
}

#[test]
fn finds_a_block_whose_file_is_missing() {
    let network = with_one_lease();
    fs::remove_file(&network.block_files()[0]).unwrap();
    assert_eq!(findings(&network), ["missing 10.44.0.0/26"]);
}

#[test]
fn finds_overlapping_blocks_and_the_addresses_held_twice() {
    let network = with_one_lease();
    let other = Network::new(json!({"pools": "10.44.0.0/24", "nodeName": "n2", "blockSize": 28}));
    other.add("b").ok();
    fs::rename(
        other.state_dir().join("nodes/n2"),
        network.state_dir().join("nodes/n2"),
    )
    .unwrap();
    assert_eq!(
        findings(&network),
        ["duplicate 10.44.0.2", "overlap 10.44.0.0/28"]
    );
}

#[test]
fn finds_leases_outside_the_configuration() {
    let mut network = with_one_lease();
    network.config["ipam"]["exclude"] = json!("10.44.0.2");
    assert_eq!(findings(&network), ["outside 10.44.0.2"]);
    network.set_ipam(json!({"pools": "10.44.1.0/24"}));
    assert_eq!(findings(&network), ["outside 10.44.0.2"]);
    network.del("a").ok();
    assert_eq!(findings(&network), NONE);
}

/// No survey can vouch for a `persistent` network, so its lost records are always set aside.
#[test]
fn finds_addresses_set_aside_until_they_are_released() {
    let network = Network::new(json!({"pools": "10.44.0.0/24", "persistent": true}));
    network.add("a").ok();
    (5..8).for_each(|offset| damage(&network.block_files()[0], offset));
    network.cli(&["gc"]).ok();
    assert_eq!(findings(&network), ["set-aside 10.44.0.5-10.44.0.7"]);
    network
        .cli(&["release", "--ip", "10.44.0.5-10.44.0.7"])
        .ok();
    assert_eq!(findings(&network), NONE);
}

#[test]
fn a_newer_format_is_an_error() {
    let network = with_one_lease();
    fs::write(&network.block_files()[0], "block-ipam format=2 ").unwrap();
    complains(&network.cli(&["check"]), 1, "format version 2");
}

#[test]
#[ignore = "needs root"]
fn damage_left_by_an_earlier_boot_is_no_finding_unless_leases_persist() {
    for persistent in [false, true] {
        let network = Network::new(json!({"pools": "10.44.0.0/24", "persistent": persistent}));
        network.add("a").ok();
        damage(&network.block_files()[0], 2);
        fs::write(network.path("boot"), "another boot\n").unwrap();
        let check = network.cli_command(&["check"]);
        let script = r#"mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@""#;
        let mut rebooted = Command::new("unshare");
        rebooted
            .args(["--mount", "sh", "-c", script])
            .arg(network.path("boot"));
        let reply = Reply::of(rebooted.arg(check.get_program()).args(check.get_args()));
        let verdict = if persistent {
            "1 finding in"
        } else {
            "no findings in 1 block and 0 leases"
        };
        assert!(reply.stdout.contains(verdict), "{reply:#?}");
    }
}
