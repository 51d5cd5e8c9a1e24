//! Fifty nodes in a tight pool, with every fault at once.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Mutex;
use std::{panic, thread};

use fastrand::Rng;
use serde_json::json;

use crate::races::{SENDS, assert_claims_match_files, is_of};
use crate::rig::{Node, Space, alone};
use crate::support::soak::with_seed;
use crate::support::{Call, EXE, Reply, previous_release};

const MEMBERS: usize = 4;

/// What the runtimes of all nodes know.
#[derive(Default)]
struct Runtimes {
    /// Each running pod's node and container.
    held: Mutex<BTreeMap<IpAddr, (String, String)>>,
    sticky: Mutex<BTreeMap<usize, IpAddr>>,
    /// A member has one pod object at a time, though an earlier sandbox may still run.
    members: [Mutex<()>; MEMBERS],
    counts: Mutex<BTreeMap<&'static str, u32>>,
}

impl Runtimes {
    fn count(&self, what: &'static str) {
        *self.counts.lock().unwrap().entry(what).or_default() += 1;
    }

    /// Half of the calls meet a fault.
    fn run(&self, node: &Node, call: Call, random: &mut Rng) -> Reply {
        let nth = random.u32(1..14);
        let (fault, call) = match random.u8(..8) {
            0 => ("killed", node.doomed(call, SENDS, nth + 2)),
            1 => (
                "killed",
                node.doomed(call, "renameat,unlink,pwrite64,fsync", nth / 3 + 1),
            ),
            2 => {
                let how = format!("error=ECONNRESET:when={}+", nth + 4);
                ("answer lost", node.tampered(call, "recvfrom", &how))
            }
            3 => (
                "cut off",
                node.tampered(call, "connect", "error=ENETUNREACH"),
            ),
            _ => return node.here(call).run(),
        };
        let reply = call.run();
        if !reply.success() {
            self.count(fault);
        }
        reply
    }

    fn start(&self, node: &Node, container: &str, reply: &Reply) -> IpAddr {
        let (ip, holder) = (reply.ips()[0], (node.name.clone(), container.to_owned()));
        let other = self.held.lock().unwrap().insert(ip, holder);
        assert!(
            other.is_none(),
            "{ip} of {other:?} went to {} too",
            node.name
        );
        ip
    }

    fn stop(&self, node: &Node, container: &str, del: Call, random: &mut Rng) {
        let is_it = |it: &(String, String)| it.0 == node.name && it.1 == container;
        self.held.lock().unwrap().retain(|_, it| !is_it(it));
        if !self.run(node, del.clone(), random).success() {
            node.here(del).run().ok();
        }
    }

    fn ordinary_pod(&self, node: &Node, name: &str, exe: &str, random: &mut Rng) {
        let call = |verb| node.network.call(verb, name).exe(exe);
        let reply = self.run(node, call("ADD"), random);
        if reply.success() {
            self.start(node, name, &reply);
            self.count(if exe == EXE {
                "served"
            } else {
                "served by the previous release"
            });
        }
        if !reply.success() || random.u8(..3) == 0 {
            self.stop(node, name, call("DEL"), random);
        }
    }

    fn member(&self, space: Space, node: &Node, random: &mut Rng) {
        let member = random.usize(..MEMBERS);
        let Ok(turn) = self.members[member].try_lock() else {
            return;
        };
        let pod = space.member(&format!("db-{member}"), node);
        let reply = self.run(node, pod.call_bare(node, "ADD"), random);
        drop(turn);
        if reply.success() {
            let ip = self.start(node, &pod.uid, &reply);
            assert_eq!(*self.sticky.lock().unwrap().entry(member).or_insert(ip), ip);
            self.count("member served");
        }
        self.stop(node, &pod.uid, pod.call_bare(node, "DEL"), random);
    }
}

#[test]
#[ignore = "needs root, strace, kube-apiserver, the git history and time"]
fn fifty_nodes_of_both_releases_with_kills_and_partitions_double_and_lose_no_address() {
    with_seed("turmoil", 0, turmoil);
}

fn turmoil(seed: u64) {
    let (old, cluster) = (previous_release().to_str().unwrap(), alone());
    let space = Space::new(&cluster, "race");
    space.make_namespace();
    // 125 addresses, where the nodes want about 150. Every tenth node runs the previous release.
    let is_old = |index: u64| index % 10 == 9;
    let mut nodes = Vec::from_iter((0..50).map(|index| {
        let mut ipam = json!({"pools": "10.50.0.0/25", "blockSize": 29 + index % 4});
        if !is_old(index) {
            ipam["sticky"] = json!(true);
        }
        space.node(&index.to_string(), ipam)
    }));
    let runtimes = Runtimes::default();
    for member in 0..MEMBERS {
        let (node, pod) = (&nodes[0], space.member(&format!("db-{member}"), &nodes[0]));
        runtimes
            .sticky
            .lock()
            .unwrap()
            .insert(member, pod.add(node).ips()[0]);
        pod.del(node);
    }
    nodes[9].call("ADD", "early").exe(old).run().ok();
    nodes[9].call("DEL", "early").exe(old).run().ok();

    let live = |node: &Node, index: u64| {
        let random = &mut Rng::with_seed(seed.wrapping_mul(50).wrapping_add(index));
        for round in 0..6 {
            let exe = if is_old(index) { old } else { EXE };
            runtimes.ordinary_pod(node, &format!("pod{round}"), exe, random);
            match random.u8(..4) {
                _ if is_old(index) => {}
                0 => runtimes.member(space, node, random),
                1 => _ = node.doomed_gc("writev,renameat,unlink", random.u32(4..20)),
                2 => _ = node.cli(&["gc"]),
                _ => {}
            }
        }
    };
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for (node, index) in nodes.iter().zip(0..) {
            threads.push(scope.spawn(move || live(node, index)));
        }
        // Left to the scope, a thread's failure would lose its message.
        for thread in threads {
            thread
                .join()
                .unwrap_or_else(|failure| panic::resume_unwind(failure));
        }
    });
    let counts = runtimes.counts.lock().unwrap().clone();
    println!("{counts:?}");
    assert_eq!(counts.len(), 6, "{counts:?}");
    assert!(counts["killed"] > 5 && counts["served"] > 40, "{counts:?}");

    // What a killed call left is taken up or withdrawn by its node's next refresh.
    for _ in 0..2 {
        for node in &mut nodes {
            node.pass_seconds(31);
            node.cli(&["gc"]).ok();
        }
    }
    let (claimed, held) = (
        space.claimed_addresses(),
        runtimes.held.into_inner().unwrap(),
    );
    for node in &nodes {
        assert_claims_match_files(space, node);
        let running = held.iter().filter(|(_, (name, _))| *name == node.name);
        let running = Vec::from_iter(running.map(|(ip, _)| *ip));
        assert_eq!(node.leases(), running, "{}", node.name);
        assert!(running.iter().all(|ip| is_of(&claimed[ip], node)));
    }

    // Nothing is lost: every other address of the pool can still be leased, once.
    let sticky = runtimes.sticky.into_inner().unwrap().into_values();
    let mut leased = BTreeSet::from_iter(held.into_keys().chain(sticky));
    for node in &mut nodes {
        node.pass_seconds(31);
        let replies = (0..).map(|pod| node.add(&format!("fill{pod}")));
        for reply in replies.take_while(Reply::success) {
            assert!(
                leased.insert(reply.ips()[0]),
                "{reply:?} repeats an address"
            );
        }
    }
    assert_eq!(leased.len(), 125);
}
