//! Many processes at once.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::process::Command;

use crate::common::*;

/// Starts one process per container, and lets them all go in the same instant. They wait on one
/// shared pipe and answer into files, so that a limit of 1,024 open files is no obstacle.
fn all_at_once(network: &Network, verb: &str, containers: &[String]) -> Vec<Reply> {
    let config = network.config_file();
    let (gate, opener) = io::pipe().unwrap();
    let start = |container: &String| {
        Command::new("sh")
            .args(["-c", r#"read _; exec "$0" <"$1""#, EXE])
            .arg(&config)
            .envs([
                ("CNI_COMMAND", verb),
                ("CNI_CONTAINERID", container),
                ("CNI_IFNAME", "eth0"),
            ])
            .envs([("CNI_NETNS", "/dev/null"), ("CNI_PATH", "/nonexistent")])
            .stdin(gate.try_clone().unwrap())
            .stdout(File::create(network.path(container)).unwrap())
            .spawn()
            .unwrap()
    };
    let children: Vec<_> = containers.iter().map(start).collect();
    drop(opener);
    let replies = children
        .into_iter()
        .zip(containers)
        .map(|(mut child, container)| {
            let status = child.wait().unwrap().code();
            let stdout = fs::read_to_string(network.path(container)).unwrap();
            let reply = Reply {
                status,
                stdout,
                stderr: String::new(),
            };
            // On an overloaded machine the end of the queue is told to try again, as a runtime would.
            match reply.code() {
                Some(11) => network.call(verb, container).run(),
                _ => reply,
            }
        });
    replies.collect()
}

fn containers(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("c{index}")).collect()
}

#[test]
fn a_thousand_simultaneous_adds_get_distinct_addresses() {
    let network = Network::new(json!({"pools": "10.28.64.0/18"}));
    let containers = containers(1000);
    let replies = all_at_once(&network, "ADD", &containers);
    let given = replies.iter().map(|reply| reply.ips()[0]).zip(containers);
    let given: std::collections::BTreeMap<_, _> = given.collect();
    assert_eq!(given.len(), 1000);
    assert_eq!(leases(&network), given);
    assert_eq!(blocks(&network).len(), 16);
}

#[test]
fn a_race_for_too_few_addresses_gives_out_each_once_and_dels_free_them_all() {
    for network in both_modes("fd28::/64,10.28.0.0/27") {
        let containers = containers(60);
        let replies = all_at_once(&network, "ADD", &containers);
        let winners = replies.iter().filter(|reply| reply.code() != Some(100));
        let given: Vec<_> = winners.flat_map(Reply::ips).collect();
        assert_eq!(
            (given.len(), BTreeSet::from_iter(&given).len()),
            (2 * 29, 2 * 29)
        );
        assert_eq!(leases(&network).len(), 2 * 29);
        assert!(
            all_at_once(&network, "DEL", &containers)
                .iter()
                .all(Reply::success)
        );
        assert_eq!(holders(&network), NONE);
    }
}

#[test]
fn simultaneous_adds_of_one_attachment_share_one_lease() {
    let network = Network::new(json!({"pools": "10.28.0.0/24"}));
    let mut calls: Vec<_> = (0..20).map(|_| network.call("ADD", "a").hold()).collect();
    calls.iter_mut().for_each(|call| call.go());
    for call in calls {
        assert_eq!(call.wait().ip(), "10.28.0.2");
    }
    assert_eq!(holders(&network), ["a"]);
}
