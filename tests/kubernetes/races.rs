//! Calls that are killed or overtaken in mid-claim.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::rig::{Node, Space, alone, cidr_of, shared};

/// How the plugin talks to the API server.
pub const SENDS: &str = "writev,sendto";

/// Whether the node owns the claim, or holds its sticky address.
pub fn is_of(claim: &Value, node: &Node) -> bool {
    let holder = &claim["metadata"]["labels"][format!("{}/block-ipam-holder", node.name)];
    claim["spec"]["node"] == *node.name || holder.is_string()
}

/// Each claim is a block file of its node, and each block file a claim.
pub fn assert_claims_match_files(space: Space, node: &Node) {
    let ours = space
        .claims()
        .into_iter()
        .filter(|claim| is_of(claim, node));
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
    for calls in ["writev", "recvfrom", "fsync", "renameat"] {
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

            cluster.force_delete(&crate::rig::path_of(&space.only_claim()));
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
    let cluster = alone();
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
            // Only the log's new lines: reading all of it would take longer than the call pauses.
            let mut log = File::open(cluster.state().join("cp/log/audit.log")).unwrap();
            log.seek(SeekFrom::End(0)).unwrap();
            let mut call = node.slow_add("one", "writev").spawn();
            let mut logged = String::new();
            while !logged.contains("region") && call.child.try_wait().unwrap().is_none() {
                thread::sleep(Duration::from_millis(10));
                log.read_to_string(&mut logged).unwrap();
            }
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
