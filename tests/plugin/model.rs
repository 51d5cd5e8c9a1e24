//! Random ADD, DEL, CHECK, GC and reconfiguration against a model that knows nothing of blocks:
//! only who holds what, and which addresses today's configuration allows.
//!
//! `MODEL_SEEDS=500 cargo test --test plugin model` searches further.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::net::IpAddr;

use fastrand::Rng;

use crate::common::*;

const STEPS: usize = 150;

/// A container and its interface.
type Attachment = (String, &'static str);

/// The address with this number in a small IPv4 (0) or IPv6 (1) space.
fn address(family: usize, number: u8) -> IpAddr {
    let texts = [format!("10.28.0.{number}"), format!("fd28::{number:x}")];
    texts[family].parse().unwrap()
}

fn family_of(ip: &IpAddr) -> usize {
    usize::from(ip.is_ipv6())
}

struct Model {
    rng: Rng,
    network: Network,
    /// For each configured family, the addresses that may be leased.
    allowed: BTreeMap<usize, BTreeSet<IpAddr>>,
    held: BTreeMap<IpAddr, Attachment>,
    /// The outcomes seen, to show that the run reached them all.
    seen: BTreeSet<&'static str>,
}

impl Model {
    fn reconfigure(&mut self) {
        let rng = &mut self.rng;
        let use_edges = rng.u8(..4) == 0;
        let mut ipam = json!({"allocateReservedIPAddresses": use_edges, "reuseDelaySeconds": 300 * rng.u32(..2)});
        let (mut cidrs, mut exclude) = (Vec::new(), Vec::new());
        self.allowed.clear();
        for &family in [&[0][..], &[1], &[0, 1], &[1, 0]][rng.usize(..4)] {
            let (bits, first_excluded) = ([32, 128][family], rng.u8(..32));
            let excluded = first_excluded..=first_excluded + rng.u8(..4);
            exclude.push(format!(
                "{}-{}",
                address(family, *excluded.start()),
                address(family, *excluded.end())
            ));
            let mut smallest = 4;
            // One pool in each half of the space, or in only the first.
            for half in [0, 16].into_iter().take(rng.usize(1..=2)) {
                let host_bits = rng.u8(2..=4);
                let first = half + (rng.u8(..16) >> host_bits << host_bits);
                let last = first + (1 << host_bits) - 1;
                let is_edge = |n: u8| n == first || (n == last && family == 0);
                let usable = |n: &u8| {
                    *n != first + 1 && (use_edges || !is_edge(*n)) && !excluded.contains(n)
                };
                let addresses = (first..=last).filter(usable).map(|n| address(family, n));
                self.allowed.entry(family).or_default().extend(addresses);
                cidrs.push(format!("{}/{}", address(family, first), bits - host_bits));
                smallest = smallest.min(host_bits);
            }
            if rng.bool() {
                ipam[["blockSize", "blockSizeIPv6"][family]] = json!(bits - rng.u8(..=smallest));
            }
        }
        ipam["exclude"] = json!(exclude);
        ipam[if rng.bool() { "pools" } else { "subnet" }] = json!(cidrs.join(","));
        // Mirroring host-local's files starts at some point in about a third of the runs.
        if rng.u8(..20) == 0 {
            ipam["type"] = json!("host-local");
        }
        println!("configure {ipam}");
        self.network.set_ipam(ipam);
    }

    fn call(&self, verb: &str, (container, ifname): &Attachment) -> Call {
        println!("{verb} {container} {ifname}");
        self.network.call(verb, container).ifname(ifname)
    }

    fn held_by(&self, who: &Attachment) -> BTreeSet<IpAddr> {
        self.held
            .iter()
            .filter(|(_, holder)| *holder == who)
            .map(|(ip, _)| *ip)
            .collect()
    }

    fn is_free(&self, ip: &IpAddr) -> bool {
        !self.held.contains_key(ip)
            && self
                .allowed
                .get(&family_of(ip))
                .is_some_and(|all| all.contains(ip))
    }

    fn add(&mut self, who: Attachment, wanted: Option<IpAddr>) {
        let before = self.held_by(&who);
        let lacks = |family: &usize| before.iter().all(|ip| family_of(ip) != *family);
        let needed: Vec<usize> = self.allowed.keys().copied().filter(lacks).collect();
        let full = needed
            .iter()
            .any(|family| !self.allowed[family].iter().any(|ip| self.is_free(ip)));
        let grantable =
            |ip: &IpAddr| before.contains(ip) || (self.is_free(ip) && lacks(&family_of(ip)));
        let denied = !wanted.iter().all(grantable);

        let args = wanted.map(|ip| format!("IP={ip}")).unwrap_or_default();
        let reply = self.call("ADD", &who).args(&args).run();
        println!("  {args} {}", reply.stdout.trim());
        if full || denied {
            let code = reply.code();
            assert!(
                (full && code == Some(100)) || (denied && code == Some(101)),
                "{reply:?}"
            );
            self.seen.insert(if denied { "denied" } else { "full" });
            return;
        }
        let given = BTreeSet::from_iter(reply.ips());
        assert!(wanted.iter().all(|ip| given.contains(ip)));
        let kept = before
            .iter()
            .filter(|ip| self.allowed.contains_key(&family_of(ip)));
        assert!(
            kept.into_iter().all(|ip| given.contains(ip)),
            "it held {before:?}"
        );
        let new: Vec<IpAddr> = given.difference(&before).copied().collect();
        assert_eq!(new.iter().map(family_of).collect::<Vec<_>>(), needed);
        assert!(
            new.iter().all(|ip| self.is_free(ip)),
            "{new:?} is held or not allowed"
        );
        self.seen
            .insert(if new.is_empty() { "repeated" } else { "leased" });
        self.held
            .extend(new.into_iter().map(|ip| (ip, who.clone())));
    }

    fn gc(&mut self) {
        let mut valid = BTreeSet::from_iter(self.held.values().cloned());
        valid.retain(|_| self.rng.u8(..4) != 0);
        println!("GC keeping {valid:?}");
        let list = valid
            .iter()
            .map(|(id, ifname)| json!({"containerID": id, "ifname": ifname}));
        self.network
            .call("GC", "")
            .key("cni.dev/valid-attachments", list.collect())
            .run()
            .ok();
        self.held.retain(|_, holder| valid.contains(holder));
    }

    fn step(&mut self) {
        let who = (
            format!("c{}", self.rng.u8(..12)),
            ["eth0", "net1"][self.rng.usize(..2)],
        );
        match self.rng.u8(..100) {
            0..45 => self.add(who, None),
            45..57 => {
                let wanted = address(self.rng.usize(..2), self.rng.u8(..32));
                self.add(who, Some(wanted));
            }
            57..85 => {
                self.call("DEL", &who).run().ok();
                self.held.retain(|_, holder| *holder != who);
            }
            85..90 => {
                let expected = self.held_by(&who).is_empty().then_some(103);
                assert_eq!(self.call("CHECK", &who).run().code(), expected);
            }
            90..94 => self.gc(),
            _ => self.reconfigure(),
        }
        let expected = self
            .held
            .iter()
            .map(|(ip, (container, _))| (*ip, container.clone()));
        assert_eq!(leases(&self.network), expected.collect());
    }
}

#[test]
fn random_calls_and_reconfiguration_agree_with_the_model() {
    let seeds = env::var("MODEL_SEEDS").map_or(10, |count| count.parse().unwrap());
    let mut seen = BTreeSet::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut model = Model {
            rng: Rng::with_seed(seed),
            network: Network::new(json!({})),
            allowed: BTreeMap::new(),
            held: BTreeMap::new(),
            seen,
        };
        model.reconfigure();
        (0..STEPS).for_each(|_| model.step());
        seen = model.seen;
    }
    assert_eq!(
        Vec::from_iter(seen),
        ["denied", "full", "leased", "repeated"]
    );
}
