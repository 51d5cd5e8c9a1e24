//! Many nodes after the same blocks, and calls killed in mid-claim.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::thread;

use serde_json::{Value, json};

use crate::cluster::eventually;
use crate::rig::{Node, Space, alone, cidr_of, shared};

/// How the plugin talks to the API server.
const SENDS: &str = "writev,sendto";

/// Each claim is a block file of its node, and each block file a claim.
fn assert_claims_match_files(space: Space, node: &Node) {
    let ours = space
        .claims()
        .into_iter()
        .filter(|claim| claim["spec"]["node"] == *node.name);
    let claimed = BTreeSet::from_iter(ours.map(|claim| cidr_of(&claim).addr().to_string()));
    let files = node.network.block_files();
    let address = |name: &str| {
        name.split(|c: char| !c.is_ascii_digit() && c != '.')
            .next()
            .unwrap()
            .to_owned()
    };
    let filed = BTreeSet::from_iter(
        files
            .iter()
            .map(|file| address(file.file_name().unwrap().to_str().unwrap())),
    );
    assert_eq!(claimed, filed, "{}", node.name);
}

#[test]
#[ignore = "needs root, strace and kube-apiserver"]
fn a_kill_at_any_step_of_a_claim_loses_no_block() {
    let cluster = shared();
    let space = Space::new(&cluster, "killed");
    let mut node = space.node("a", json!({"pools": "10.50.0.0/26", "blockSize": 26}));
    let mut left_behind = 0;
    for calls in ["writev", "recvfrom", "fsync", "rename"] {
        for nth in 1.. {
            let finished = node.doomed_add("one", calls, nth).run().success();
            let claims = space.claims();
            left_behind += u32::from(!finished && !claims.is_empty());
            // The pool is one block, so this works only if that block is not lost.
            assert_eq!(
                node.add("one").ip(),
                "10.50.0.2",
                "after a kill at {calls} {nth}"
            );
            assert_claims_match_files(space, &node);

            cluster.delete(&crate::rig::path_of(&space.only_claim()));
            std::fs::remove_dir_all(node.network.data_dir()).unwrap();
            node.pass_seconds(31);
            if finished {
                break;
            }
        }
    }
    assert!(left_behind > 0, "no kill came after the create");
}

#[test]
#[ignore = "needs root, strace and kube-apiserver"]
fn a_claim_is_withdrawn_for_one_that_came_between_its_listing_and_its_creation() {
    let cluster = shared();
    let version = |claim: &Value| {
        claim["metadata"]["resourceVersion"]
            .as_str()?
            .parse::<u64>()
            .ok()
    };
    // On a slow machine the rival may come too late, and then proves nothing.
    let in_time = ["between1", "between2", "between3"]
        .into_iter()
        .any(|name| {
            let space = Space::new(&cluster, name);
            let node = space.node("a", json!({"pools": "10.50.0.0/26", "blockSize": 26}));
            let call = node.slow_add("one", SENDS).spawn();
            eventually("the region has been listed", || {
                let mut requests = node.requests().into_iter();
                requests.find(|it| it["requestURI"].to_string().contains("region"))
            });
            let rival = space.plant("other", "10.50.0.0/27");
            let reply = call.wait();
            if space
                .claims()
                .iter()
                .any(|claim| version(claim) < version(&rival))
            {
                return false;
            }
            assert!(!cidr_of(&rival).contains(&reply.ips()[0]));
            assert_eq!(space.claims().len(), 2);
            node.requests().iter().any(|it| it["verb"] == "delete")
        });
    assert!(in_time);
}

#[test]
#[ignore = "needs root, strace and kube-apiserver"]
fn fifty_nodes_with_mixed_block_sizes_and_kills_never_overlap_and_lose_no_block() {
    let cluster = alone();
    let space = Space::new(&cluster, "race");
    // 125 addresses, where the nodes want 200.
    let ipam = |index: u32| json!({"pools": "10.50.0.0/25", "blockSize": 29 + index % 4});
    let mut nodes =
        Vec::from_iter((0..50).map(|index| space.node(&index.to_string(), ipam(index))));

    let race = |node: &Node, seed: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut leased, mut kills) = (Vec::new(), 0);
        for pod in (0..4).map(|pod| format!("pod{pod}")) {
            if random.u8(..3) == 0 {
                let reply = node.doomed_add(&pod, SENDS, random.u32(4..12)).run();
                kills += u32::from(!reply.success() && reply.code().is_none());
            }
            match node.add(&pod) {
                reply if reply.success() => leased.extend(reply.ips()),
                reply => drop(reply.refused(100)),
            }
        }
        (leased, kills)
    };
    let results: Vec<(Vec<IpAddr>, u32)> = thread::scope(|scope| {
        let racers = nodes
            .iter()
            .zip(0..)
            .map(|(node, seed)| scope.spawn(move || race(node, seed)));
        Vec::from_iter(racers)
            .into_iter()
            .map(|racer| racer.join().unwrap())
            .collect()
    });
    assert!(results.iter().map(|(_, kills)| kills).sum::<u32>() > 5);
    let mut leased = BTreeSet::new();
    for ip in results.iter().flat_map(|(ips, _)| ips) {
        assert!(leased.insert(*ip), "{ip} was leased twice");
    }

    // What a killed call left is adopted or withdrawn by its node's next refresh.
    for node in &mut nodes {
        node.pass_seconds(31);
        node.cli(&["gc"]).ok();
    }
    let claims = space.claims();
    let mut claimed = BTreeSet::new();
    for block in claims.iter().map(cidr_of) {
        let addresses = block.subnets(32).unwrap().map(|single| single.addr());
        addresses.for_each(|ip| assert!(claimed.insert(ip), "{block} overlaps another claim"));
    }
    for (node, (ips, _)) in nodes.iter().zip(&results) {
        assert_claims_match_files(space, node);
        for ip in ips {
            let claim = claims
                .iter()
                .find(|claim| cidr_of(claim).contains(ip))
                .unwrap();
            assert_eq!(claim["spec"]["node"], *node.name);
        }
    }

    // Nothing is lost: every address of the pool can still be leased, once.
    for node in &mut nodes {
        node.pass_seconds(31);
        let replies = (0..).map(|pod| node.add(&format!("fill{pod}")));
        for reply in replies.take_while(|reply| reply.code() != Some(100)) {
            assert!(
                leased.insert(reply.ips()[0]),
                "{reply:?} repeats an address"
            );
        }
    }
    assert_eq!(leased.len(), 125);
}
