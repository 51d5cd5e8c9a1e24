//! Commands that only look change nothing, wait for no pod, and take no write for damage.

use std::fs::File;
use std::thread;

use fs2::FileExt;
use serde_json::json;

use crate::support::{Network, snapshot};
use crate::{damage, findings};

#[test]
fn they_change_nothing_and_need_no_lock() {
    for ipam in [
        json!({"pools": "10.47.0.0/24"}),
        json!({"type": "host-local", "subnet": "10.47.0.0/24"}),
    ] {
        let mut network = Network::new(ipam);
        network.config["ipam"]["logFile"] = json!(network.data_dir().join("log"));
        network.add("a").ok();
        damage(&network.block_files()[0], 9);
        let lock = File::open(network.state_dir().join("lock")).unwrap();
        lock.lock_exclusive().unwrap();
        let before = snapshot(&network.data_dir());
        for (command, status) in [
            ("show --blocks --leases", 0),
            ("check", 1),
            ("metrics", 0),
            ("validate", 0),
            ("gc --dry-run", 0),
            ("release --container a --dry-run", 0),
        ] {
            let reply = network.cli(&Vec::from_iter(command.split(' ')));
            assert!(
                reply.status == Some(status) && !reply.stdout.is_empty(),
                "{command}: {reply:#?}"
            );
            assert!(
                snapshot(&network.data_dir()) == before,
                "{command} changed the state"
            );
        }
    }
}

#[test]
fn check_finds_nothing_while_leases_and_blocks_come_and_go() {
    let network = Network::new(json!({"pools": "10.47.0.0/24", "blockSize": 31}));
    network.add("first").ok();
    thread::scope(|scope| {
        let churn = scope.spawn(|| {
            for _ in 0..15 {
                let pods = ["a", "b", "c", "d", "e", "f"];
                pods.iter().for_each(|pod| _ = network.add(pod).ok());
                pods.iter().for_each(|pod| _ = network.del(pod).ok());
            }
        });
        while !churn.is_finished() {
            assert_eq!(findings(&network), [""; 0]);
        }
    });
}
