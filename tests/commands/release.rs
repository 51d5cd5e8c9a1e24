use std::fs;

use serde_json::json;

use crate::support::{Network, snapshot};
use crate::{complains, entry, rows};

fn holding(containers: &[&str]) -> Network {
    let network = Network::new(json!({"pools": "10.46.0.0/24,fd46::/64"}));
    containers
        .iter()
        .for_each(|container| _ = network.add(container).ok());
    network
}

#[track_caller]
fn freed(network: &Network, args: &[&str]) -> Vec<String> {
    rows(
        &entry(network, &[&["release"], args].concat(), 0)["freed"],
        &["address"],
    )
}

#[test]
fn takes_an_address_a_range_a_cidr_or_a_container() {
    let network = holding(&["a", "b", "c", "d", "e"]);
    assert_eq!(
        freed(&network, &["--container", "e"]),
        ["10.46.0.6", "fd46::6"]
    );
    assert_eq!(freed(&network, &["--ip", "10.46.0.2"]), ["10.46.0.2"]);
    assert_eq!(
        freed(&network, &["--ip", "10.46.0.4-10.46.0.9"]),
        ["10.46.0.4", "10.46.0.5"]
    );
    assert_eq!(
        freed(&network, &["--ip", "fd46::/126"]),
        ["fd46::2", "fd46::3"]
    );
    assert_eq!(
        rows(&network.show()["leases"], &["address"]),
        ["10.46.0.3", "fd46::4", "fd46::5"]
    );
}

#[test]
fn a_dry_run_or_a_mistake_changes_nothing() {
    let network = holding(&["a"]);
    let before = snapshot(&network.data_dir());
    assert_eq!(
        freed(&network, &["--ip", "10.46.0.2", "--dry-run"]),
        ["10.46.0.2"]
    );
    for (args, status, words) in [
        (
            &["--ip", "10.46.0.2/24"][..],
            2,
            "leave out the prefix length",
        ),
        (&["--ip", "10.46.0.9-10.46.0.1"], 2, "in order"),
        (
            &["--ip", "10.46.0.2", "--container", "a"],
            2,
            "cannot be used with",
        ),
        (&[], 2, "required"),
        (&["--ip", "10.46.0.3"], 1, "nothing to release"),
        (&["--container", ""], 1, "nothing to release"),
    ] {
        complains(&network.cli(&[&["release"], args].concat()), status, words);
    }
    assert_eq!(snapshot(&network.data_dir()), before);
}

#[test]
fn a_container_goes_by_the_start_of_its_id_if_that_is_long_and_unique() {
    let network = holding(&["0123456789abcdef", "0123456789abffff"]);
    complains(
        &network.cli(&["release", "--container", "0123"]),
        1,
        "nothing to release",
    );
    complains(
        &network.cli(&["release", "--container", "0123456789ab"]),
        1,
        "give more of it",
    );
    assert_eq!(
        freed(&network, &["--container", "0123456789abf"]),
        ["10.46.0.3", "fd46::3"]
    );
}

#[test]
fn an_address_held_in_two_networks_needs_one_named() {
    let (one, mut other) = (holding(&["a"]), holding(&[]));
    other.config["name"] = json!("other");
    other.add("b").ok();
    let file = other.config_file();
    let both = [
        "release",
        "--ip",
        "10.46.0.2",
        "--config",
        file.to_str().unwrap(),
    ];
    complains(&one.cli(&both), 1, "choose with --network");
    one.cli(&[&both[..], &["--network", "other"]].concat()).ok();
    assert_eq!(
        [&one, &other].map(|it| it.show()["pools"][0]["used"].take()),
        [1, 0]
    );
}

#[test]
fn frees_a_lease_of_host_locals_once_and_removes_its_file() {
    let network = Network::new(json!({"type": "host-local", "subnet": "10.46.0.0/24"}));
    network.add("a").ok();
    for (address, force) in [("10.46.0.7", &["--force"][..]), ("10.46.0.8", &[])] {
        let file = network.state_dir().join(address);
        fs::write(&file, "old\r\neth0").unwrap();
        let args = [&["--ip", address], force].concat();
        assert_eq!(
            freed(&network, &[&args[..], &["--dry-run"]].concat()),
            [address]
        );
        assert_eq!(freed(&network, &args), [address]);
        assert!(!file.exists());
    }
    assert_eq!(
        freed(&network, &["--container", "a", "--force", "--dry-run"]),
        ["10.46.0.2"]
    );
}

#[test]
#[ignore = "needs root"]
fn a_live_lease_needs_force_and_its_refusal_frees_no_other() {
    let network = holding(&["a"]);
    let netns = network.netns("b");
    network.call("ADD", "b").netns(&netns).run().ok();
    complains(
        &network.cli(&["release", "--ip", "10.46.0.0/24"]),
        1,
        "--force",
    );
    assert_eq!(network.show()["pools"][0]["used"], 2);
    assert_eq!(
        freed(&network, &["--ip", "10.46.0.0/24", "--force"]),
        ["10.46.0.2", "10.46.0.3"]
    );
}
