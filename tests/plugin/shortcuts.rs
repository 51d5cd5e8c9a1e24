//! What a call may skip for speed never changes its result.

use std::time::Duration;
use std::{fs, thread};

use crate::common::*;

#[test]
fn full_blocks_that_are_passed_over_still_give_up_their_leases_and_show_their_damage() {
    let network = Network::new(json!({"pools": "10.20.9.0/24", "blockSize": 30}));
    let held: Vec<_> = (0..46)
        .map(|n| network.add(&format!("c{n}")).ip())
        .collect();
    // Only files that have been still for a few seconds are indexed.
    thread::sleep(Duration::from_secs(4));
    assert_eq!(network.add("c20").ip(), held[20]);
    let nodes = network.state_dir().join("nodes");
    assert!(nodes.join(".index").exists());

    for (n, address) in held.iter().enumerate() {
        assert_eq!(network.add(&format!("c{n}")).ip(), *address);
    }
    network.del("c10").ok();
    assert_eq!(network.add("after-del").ip(), held[10]);
    assert_eq!(network.add("after-del").ip(), held[10]);

    let mut files = network.block_files().into_iter();
    let block = files
        .find(|path| path.ends_with("10.20.9.24_30.block"))
        .unwrap();
    fs::write(&block, "").unwrap();
    fs::write(
        nodes.join(".index"),
        &fs::read(nodes.join(".index")).unwrap()[..1000],
    )
    .unwrap();
    assert_eq!(network.add("c30").ip(), held[30]);
    assert_eq!(fs::metadata(&block).unwrap().len(), 5 * 512);
}
