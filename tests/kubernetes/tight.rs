//! Pools that are too small for every node to have a block.

use std::collections::BTreeSet;
use std::thread;

use serde_json::{Value, json};

use crate::rig::{Node, Space, alone, cidr_of, shared};
use crate::support::previous_release;

fn nodes<'a>(space: Space<'a>, count: usize, ipam: Value) -> Vec<Node<'a>> {
    let node = |index: usize| space.node(&index.to_string(), ipam.clone());
    (0..count).map(node).collect()
}

fn prefixes(space: Space) -> Vec<u8> {
    let claims = space.claims();
    claims.iter().map(|it| cidr_of(it).prefix_len()).collect()
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn forty_nodes_get_all_of_a_27_at_the_first_try_wherever_the_pods_are() {
    let cluster = alone();
    let space = Space::new(&cluster, "forty");
    let nodes = nodes(space, 40, json!({"pools": "10.1.0.0/27"}));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2 {
        let place = |pod| (format!("pod{pod}"), random.choice(&nodes).unwrap());
        let pods = Vec::from_iter((0..29).map(place));
        let given = pods
            .iter()
            .map(|(pod, node)| node.call("ADD", pod).run().ip());
        assert_eq!(BTreeSet::from_iter(given).len(), 29);
        pods.iter().for_each(|(pod, node)| node.del(pod));
        assert_eq!(json!(space.claims()), json!([]));
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn ten_nodes_fill_nine_tenths_of_a_24_before_any_is_refused() {
    let cluster = shared();
    let nodes = nodes(
        Space::new(&cluster, "ten"),
        10,
        json!({"pools": "10.1.0.0/24"}),
    );
    let (mut random, mut given) = (fastrand::Rng::with_seed(1), BTreeSet::new());
    for pod in 0.. {
        let reply = random.choice(&nodes).unwrap().add(&format!("pod{pod}"));
        if !reply.success() {
            break;
        }
        assert!(given.insert(reply.ip()));
    }
    println!("{} of 253", given.len());
    assert!(given.len() * 10 >= 253 * 9);
}

#[test]
#[ignore = "needs root, kube-apiserver and the git history"]
fn nodes_of_both_releases_that_start_and_end_pods_at_once_never_share_an_address() {
    let old = previous_release();
    let cluster = alone();
    let space = Space::new(&cluster, "churn");
    // Claims of another node leave only small gaps.
    for offset in (0..32).step_by(4) {
        space.plant("other", &format!("10.1.0.{offset}/32"));
    }
    let mut nodes = nodes(space, 10, json!({"pools": "10.1.0.0/27"}));
    let held = std::sync::Mutex::new(BTreeSet::new());
    let churn = |node: &Node, seed: u64| {
        let (mut random, mut pods, mut served) = (fastrand::Rng::with_seed(seed), Vec::new(), 0);
        let run = |verb, pod: &str| match seed {
            0 | 1 => node.call(verb, pod).exe(old).run(),
            _ => node.call(verb, pod).run(),
        };
        for pod in (0..12).map(|pod| format!("pod{pod}")) {
            let reply = run("ADD", &pod);
            if reply.success() {
                assert!(held.lock().unwrap().insert(reply.ip()), "{reply:?}");
                pods.push((pod, reply.ip()));
                served += 1;
            }
            while !pods.is_empty() && (pods.len() > 2 || random.bool()) {
                let (pod, address) = pods.remove(0);
                held.lock().unwrap().remove(&address);
                run("DEL", &pod).ok();
            }
        }
        (pods, served)
    };
    let results = thread::scope(|scope| {
        let racers = (nodes.iter().zip(0..)).map(|(it, seed)| scope.spawn(move || churn(it, seed)));
        Vec::from_iter(
            Vec::from_iter(racers)
                .into_iter()
                .map(|it| it.join().unwrap()),
        )
    });
    assert!(results.iter().map(|(_, served)| served).sum::<u32>() > 40);

    for (node, (pods, _)) in nodes.iter_mut().zip(results) {
        pods.iter().for_each(|(pod, _)| node.del(pod));
        node.refresh();
        node.cli(&["gc"]).ok();
    }
    assert_eq!(prefixes(space), [32; 8]);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_written_size_is_kept_and_a_tight_pools_last_block_goes_back() {
    let cluster = alone();
    let space = Space::new(&cluster, "written");
    let node = space.node("a", json!({"pools": "10.1.0.0/24", "blockSize": 26}));
    node.add("one").ok();
    assert_eq!(prefixes(space), [26]);
    node.del("one");
    assert!(space.claims().is_empty());
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn strict_affinity_claims_whole_blocks_or_nothing_and_keeps_the_last() {
    let cluster = shared();
    let space = Space::new(&cluster, "strict");
    space.plant("other", "10.1.0.9/32");
    let nodes = nodes(
        space,
        2,
        json!({"pools": "10.1.0.0/25", "strictAffinity": true}),
    );
    assert_eq!(nodes[0].add("one").ip(), "10.1.0.64");
    nodes[0].del("one");
    nodes[0].cli(&["gc"]).ok();
    nodes[1].add("two").refused(11);
    let refusal = nodes[1].ask("two", "10.1.0.20").refused(101);
    assert!(refusal.contains("strictAffinity"), "{refusal}");
    assert_eq!(prefixes(space), [26, 32]);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn small_claims_count_as_their_part_of_a_block_towards_the_limit() {
    let cluster = shared();
    let ipam = json!({"pools": "10.1.0.0/24", "maxBlocksPerNode": 1, "gateway": "none", "allocateReservedIPAddresses": true});
    let node = Space::new(&cluster, "parts").node("a", ipam);
    for pod in 0..64 {
        node.add(&format!("pod{pod}")).ok();
    }
    assert!(node.add("late").refused(100).contains("maxBlocksPerNode"));
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_node_that_lost_its_state_keeps_the_small_claims_in_use_and_returns_the_others() {
    let cluster = shared();
    let space = Space::new(&cluster, "small");
    let node = space.node("a", json!({"pools": "10.52.0.0/29"}));
    let live = node.add("live");
    node.add("gone").ok();
    let netns = node.network.netns("live");
    netns.configure(&live.addresses());
    let mut cat = netns.command("cat");
    let mut pod = cat.stdin(std::process::Stdio::piped()).spawn().unwrap();
    std::fs::remove_dir_all(node.network.data_dir()).unwrap();
    node.cli(&["gc"]).ok();
    pod.wait().unwrap();
    assert_eq!(cidr_of(&space.only_claim()), live.ips()[0].into());
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn the_reuse_delay_outlasts_a_claim_and_then_the_longest_idle_address_is_next() {
    let cluster = shared();
    for (name, block_size) in [("rest-single", json!(null)), ("rest-whole", json!(28))] {
        let ipam =
            json!({"pools": "10.2.0.0/28", "reuseDelaySeconds": 600, "blockSize": block_size});
        let node = Space::new(&cluster, name).node("a", ipam);
        let passing = |pod| {
            let pod = format!("pod{pod}");
            let address = node.add(&pod).ip();
            node.del(&pod);
            address
        };
        let given = Vec::from_iter((0..15).map(passing));
        assert_eq!(BTreeSet::from_iter(&given[..13]).len(), 13, "{given:?}");
        assert_eq!(given[13..], given[..2]);
    }
}
