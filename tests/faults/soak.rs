//! Concurrent calls, kills and lost DELs, while the configuration changes under them; between
//! rounds, a reboot, a GC or lost state. The host is untidy: see [`Kind`]. `scripts/soak` runs it
//! for longer.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, thread};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::host::{Holder, on_private_host};
use crate::node::{Mode, Node};
use crate::pods::{IN_A_POD, WITHOUT_IDS, ip, plug, route_to};
use crate::support::soak::with_seed;
use crate::support::{Call, EXE, Reply};

const WORKERS: u64 = 6;
const ROUND: u64 = 50;

fn use_ranges(ipam: &mut Value) {
    ipam["pools"] = Value::Null;
    ipam["subnet"] = json!("10.30.0.0/26,fd30::/122");
    ipam["rangeEnd"] = json!("fd30::3e");
}

/// Without its record, the file of a pod whose DEL was lost holds the address for ten minutes, as
/// that of a pod which host-local is starting would.
fn age_lease_files(node: &Node) {
    let long_ago = SystemTime::now() - Duration::from_secs(660);
    let is_an_address = |name: &OsStr| name.to_string_lossy().parse::<IpAddr>().is_ok();
    for path in node.files().into_keys() {
        if path.file_name().is_some_and(is_an_address) {
            fs::File::open(path)
                .unwrap()
                .set_modified(long_ago)
                .unwrap();
        }
    }
}

/// How a pod comes to be on the host.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    NoNetns,
    Plain,
    /// Its veth comes first, so the kernel chooses its netns's ID, and gives that out again.
    Bridged,
    /// The host routes its address, which is on no interface.
    Sandboxed,
    /// Its netns is named through `/proc`, by a process that then ends.
    ThroughProc,
    /// Its ADD is made from other mount and PID namespaces.
    FromAPod,
    /// Its ADD is made as on a kernel that gives no IDs.
    WithoutId,
}

const WITH_NETNS: [Kind; 6] = [
    Kind::Plain,
    Kind::Bridged,
    Kind::Sandboxed,
    Kind::ThroughProc,
    Kind::FromAPod,
    Kind::WithoutId,
];

/// The runtime's view. Pods leave `node.pods` before their DEL starts and enter after their ADD
/// ends, so an address seen twice there did have two holders.
struct Soak {
    node: Mutex<Node>,
    /// What the next call is given.
    config: Mutex<Value>,
    plain: Value,
    exe: PathBuf,
    tally: Mutex<BTreeMap<&'static str, u64>>,
}

impl Soak {
    fn count(&self, event: &'static str) {
        *self.tally.lock().unwrap().entry(event).or_default() += 1;
    }

    fn call(&self, verb: &str, id: &str) -> Call {
        Call::new(self.config.lock().unwrap().clone(), verb, id).exe(&self.exe)
    }

    /// The same addresses in another mode, block size, node name or extent.
    fn reconfigure(&self, random: &mut Rng) {
        let mut config = self.plain.clone();
        let ipam = &mut config["ipam"];
        ipam["blockSize"] = json!(random.u8(26..=32));
        ipam["blockSizeIPv6"] = json!(random.u8(122..=128));
        ipam["reuseDelaySeconds"] = json!(random.u8(..2));
        if random.u8(..3) == 0 {
            let first = random.u8(..50);
            ipam["exclude"] = json!(format!("10.30.0.{first}-10.30.0.{}", first + 12));
        }
        if random.u8(..4) == 0 {
            ipam["nodeName"] = json!("renamed");
        }
        if random.u8(..3) == 0 {
            use_ranges(ipam);
        }
        *self.config.lock().unwrap() = config;
        self.count("reconfiguration");
    }

    /// Kills the call at some point of the time that the last one took.
    fn kill(&self, call: Call, within: Duration, random: &mut Rng) -> Reply {
        let mut running = call.spawn();
        thread::sleep(within.mul_f64(random.f64()));
        running.child.kill().unwrap();
        let reply = running.wait();
        if reply.status.is_none() {
            self.count("killed");
        }
        reply
    }

    fn add(&self, id: &str, kind: Kind) -> bool {
        let netns = (kind != Kind::NoNetns).then(|| self.node.lock().unwrap().network.netns(id));
        let call = self.call("ADD", id);
        let reply = match (&netns, kind) {
            (None, _) => call.run(),
            (Some(netns), Kind::Bridged) => {
                plug(netns);
                call.netns(netns).run()
            }
            (Some(netns), Kind::ThroughProc) => {
                let inside = Holder::inside(netns);
                call.netns(format!("/proc/{}/ns/net", inside.0.id())).run()
            }
            (Some(netns), Kind::FromAPod) => call.netns(netns).wrapper(IN_A_POD).run(),
            (Some(netns), Kind::WithoutId) => call.netns(netns).wrapper(WITHOUT_IDS).run(),
            (Some(netns), _) => call.netns(netns).run(),
        };
        if !reply.success() {
            reply.refused(100);
            self.count("refused as full");
            self.call("DEL", id).run().ok();
            return false;
        }
        match &netns {
            Some(netns) if kind == Kind::Sandboxed => route_to(netns, &reply),
            Some(netns) => netns.configure(&reply.addresses()),
            None => {}
        }
        let mut node = self.node.lock().unwrap();
        node.admit(id, reply);
        node.netns.extend(netns.map(|netns| (id.to_owned(), netns)));
        self.count("ADD");
        true
    }

    /// Takes a pod out of the view, and says whether it had a netns.
    fn end(&self, id: &str) -> bool {
        let mut node = self.node.lock().unwrap();
        node.pods.remove(id).unwrap();
        let netns = node.netns.remove(id);
        drop(node);
        netns.is_some()
    }

    fn work(&self, mut mine: Vec<String>, mut random: Rng) {
        let mut usual = Duration::from_millis(3);
        for _ in 0..ROUND {
            let new = format!("{:032x}", random.u128(..));
            let old = random.choice(0..mine.len());
            match (random.u8(..100), old) {
                (0..3, _) => self.reconfigure(&mut random),
                (3..13, _) => {
                    self.kill(self.call("ADD", &new), usual, &mut random);
                    if random.bool() {
                        self.call("DEL", &new).run().ok();
                    } else if self.add(&new, Kind::NoNetns) {
                        mine.push(new);
                    }
                }
                (13..15, _) => {
                    self.kill(self.call("GC", ""), usual, &mut random);
                }
                (15..25, Some(old)) => {
                    let added = self.node.lock().unwrap().pods[&mine[old]].clone();
                    let check = self.call("CHECK", &mine[old]);
                    let start = Instant::now();
                    check.key("prevResult", added.json()).run().ok();
                    usual = start.elapsed();
                    self.count("CHECK");
                }
                (roll @ 25..64, Some(old)) => {
                    let id = mine.swap_remove(old);
                    if self.end(&id) && random.bool() {
                        self.count("lost DEL");
                        continue;
                    }
                    if roll < 35 {
                        self.kill(self.call("DEL", &id), usual, &mut random);
                    }
                    self.call("DEL", &id).run().ok();
                    self.count("DEL");
                }
                _ => {
                    let kind = random.choice(WITH_NETNS).filter(|_| random.u8(..10) == 0);
                    if self.add(&new, kind.unwrap_or(Kind::NoNetns)) {
                        mine.push(new);
                    }
                }
            }
        }
    }

    fn between_rounds(&self, random: &mut Rng) {
        let mut node = self.node.lock().unwrap();
        match random.u8(..8) {
            0 => {
                node.reboot();
                self.meet_the_runtime();
                self.count("reboot");
            }
            1 => {
                let entry = |id| json!({"containerID": id, "ifname": "eth0"});
                let valid = node.pods.keys().map(entry).collect();
                let gc = self.call("GC", "").key("cni.dev/valid-attachments", valid);
                gc.run().ok();
                self.count("GC");
            }
            2 => {
                // Only a pod with a netns can be found again, and it is found without its name.
                let pods = Vec::from_iter(node.pods.keys().cloned());
                let (found, unseen): (Vec<_>, Vec<_>) =
                    pods.iter().partition(|id| node.netns.contains_key(*id));
                unseen.iter().for_each(|id| node.stop(id));
                age_lease_files(&node);
                match random.choice(node.network.block_files()) {
                    Some(path) if random.bool() => fs::write(path, "").unwrap(),
                    _ => node.delete_state(),
                }
                self.assert_whole(&mut node);
                found.iter().for_each(|id| node.stop(id));
                self.count("lost state");
            }
            3 => {
                // An address that the host gains is given to no pod for as long as it has it.
                let free = Vec::from_iter(node.addresses.difference(&node.held()).copied());
                if let Some(gained) = random.choice(free).filter(IpAddr::is_ipv4) {
                    ip(&format!("address add {gained} dev lo"));
                    let asking = self.call("ADD", "asking").args(&format!("IP={gained}"));
                    asking.run().refused(101);
                    ip("address flush dev lo");
                    self.count("host's address");
                }
            }
            _ => {}
        }
    }

    /// The first call of a boot shows where the runtime is, so it must not be one from a pod.
    fn meet_the_runtime(&self) {
        self.call("ADD", "first").run().ok();
        self.call("DEL", "first").run().ok();
    }

    /// With no exclusions, exactly the addresses that no pod holds can be had.
    fn assert_whole(&self, node: &mut Node) {
        let before = BTreeSet::from_iter(node.pods.keys().cloned());
        let fill = |node: &mut Node| node.fill_by(|call| call.exe(&self.exe)).refused(100);
        // On a loaded machine the kernel can take longer to end a netns than a call waits.
        let mut refusal = fill(node);
        let deadline = Instant::now() + Duration::from_secs(10);
        while node.held() != node.addresses && Instant::now() < deadline {
            if refusal.contains("blocks that this node may not use") {
                // They are the other node name's, which means nothing in host-local mode.
                use_ranges(&mut node.network.config["ipam"]);
            }
            refusal = fill(node);
        }
        node.network.config = self.plain.clone();
        let stranded: Vec<IpAddr> = node.addresses.difference(&node.held()).copied().collect();
        assert!(stranded.is_empty(), "stranded {stranded:?}: {refusal}");
        let after = BTreeSet::from_iter(node.pods.keys().cloned());
        for id in after.difference(&before) {
            node.network.call("DEL", id).exe(&self.exe).run().ok();
            node.lose(id);
        }
    }
}

#[test]
#[ignore = "needs root and time"]
fn concurrent_calls_kills_and_reconfiguration_neither_duplicate_nor_strand() {
    with_seed("soak", 1, |seed| on_private_host(|| soak(seed)));
}

fn soak(seed: u64) {
    let operations = env::var("SOAK_OPERATIONS").map_or(2400, |text| text.parse::<u64>().unwrap());
    println!("seed {seed}, {operations} operations");
    let mut random = Rng::with_seed(seed);
    let node = Node::sized(Mode::Blocks, 6);
    let soak = &Soak {
        config: Mutex::new(node.network.config.clone()),
        plain: node.network.config.clone(),
        node: Mutex::new(node),
        exe: env::var_os("SOAK_EXECUTABLE").map_or(EXE.into(), PathBuf::from),
        tally: Mutex::default(),
    };
    soak.meet_the_runtime();
    let rounds = operations.div_ceil(WORKERS * ROUND);
    for round in 1..=rounds {
        let pods = Vec::from_iter(soak.node.lock().unwrap().pods.keys().cloned());
        thread::scope(|scope| {
            for worker in 0..WORKERS as usize {
                let mine = pods.iter().skip(worker).step_by(WORKERS as usize);
                let (mine, random) = (mine.cloned().collect(), random.fork());
                scope.spawn(move || soak.work(mine, random));
            }
        });
        if round % 8 == 0 || round == rounds {
            soak.assert_whole(&mut soak.node.lock().unwrap());
        }
        soak.between_rounds(&mut random);
    }
    let tally = soak.tally.lock().unwrap();
    println!("{} operations: {tally:?}", rounds * WORKERS * ROUND);
    assert!(tally.contains_key("killed"), "no kill landed");
}
