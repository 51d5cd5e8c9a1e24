//! Random ADD, DEL, CHECK, GC and reconfiguration against a model that knows nothing of blocks:
//! only who holds what, and which addresses today's configuration allows.
//!
//! `MODEL_SEEDS=500 cargo test --test plugin model` tries 500 sequences of calls instead of 10.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};
use proptest::{bool, option};

use crate::common::*;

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

#[derive(Clone, Debug)]
struct Pool {
    first: u8,
    host_bits: u8,
}

/// What a configuration says about one family.
#[derive(Clone, Debug)]
struct Family {
    pools: Vec<Pool>,
    excluded: RangeInclusive<u8>,
    /// The host bits of a block, or `None` for the default.
    block_bits: Option<u8>,
}

#[derive(Clone, Debug)]
struct Configuration {
    /// The families in use, in the order in which they are written.
    order: &'static [usize],
    families: [Family; 2],
    /// `pools` for block mode, `subnet` for host-local mode.
    key: &'static str,
    use_edges: bool,
    reuse_delay: u32,
    as_host_local: bool,
}

#[derive(Clone, Debug)]
enum Step {
    /// With the address that it asks for, if any.
    Add(Attachment, Option<IpAddr>),
    Del(Attachment),
    Check(Attachment),
    /// With the attachments that the runtime leaves off its list.
    Gc(BTreeSet<Attachment>),
    Reconfigure(Configuration),
}

prop_compose! {
    /// An aligned pool among the 16 addresses from `start`.
    fn pool(start: u8)(host_bits in 2..=4u8, offset in 0..16u8) -> Pool {
        Pool { first: start + (offset >> host_bits << host_bits), host_bits }
    }
}

prop_compose! {
    /// One pool in each half of the space, or in only the first.
    fn family()(
        lower in pool(0),
        upper in option::of(pool(16)),
        first_excluded in 0..32u8,
        more_excluded in 0..4u8,
        block_bits in option::of(0..=4u8),
    ) -> Family {
        let pools = Vec::from_iter([lower].into_iter().chain(upper));
        let smallest = pools.iter().map(|pool| pool.host_bits).min().unwrap();
        Family {
            pools,
            excluded: first_excluded..=first_excluded + more_excluded,
            // A block must fit into every pool.
            block_bits: block_bits.map(|bits| bits % (smallest + 1)),
        }
    }
}

prop_compose! {
    fn configuration()(
        order in select(vec![&[0][..], &[1], &[0, 1], &[1, 0]]),
        families in [family(), family()],
        key in select(vec!["pools", "subnet"]),
        use_edges in bool::weighted(0.25),
        reuse_delay in select(vec![0, 300]),
        // Mirroring host-local's files starts at some point in a few of the sequences.
        as_host_local in bool::weighted(0.05),
    ) -> Configuration {
        Configuration { order, families, key, use_edges, reuse_delay, as_host_local }
    }
}

prop_compose! {
    fn attachment()(number in 0..12u8, ifname in select(vec!["eth0", "net1"])) -> Attachment {
        (format!("c{number}"), ifname)
    }
}

fn step() -> impl Strategy<Value = Step> {
    let wanted = (0..2usize, 0..32u8).prop_map(|(family, number)| address(family, number));
    prop_oneof![
        45 => attachment().prop_map(|who| Step::Add(who, None)),
        12 => (attachment(), wanted).prop_map(|(who, ip)| Step::Add(who, Some(ip))),
        28 => attachment().prop_map(Step::Del),
        5 => attachment().prop_map(Step::Check),
        4 => btree_set(attachment(), 0..=12).prop_map(Step::Gc),
        6 => configuration().prop_map(Step::Reconfigure),
    ]
}

impl Configuration {
    fn ipam(&self) -> Value {
        let mut ipam = json!({
            "allocateReservedIPAddresses": self.use_edges,
            "reuseDelaySeconds": self.reuse_delay,
        });
        let (mut cidrs, mut exclude) = (Vec::new(), Vec::new());
        for &family in self.order {
            let (settings, bits) = (&self.families[family], [32, 128][family]);
            for Pool { first, host_bits } in &settings.pools {
                cidrs.push(format!("{}/{}", address(family, *first), bits - host_bits));
            }
            exclude.push(format!(
                "{}-{}",
                address(family, *settings.excluded.start()),
                address(family, *settings.excluded.end())
            ));
            if let Some(block_bits) = settings.block_bits {
                ipam[["blockSize", "blockSizeIPv6"][family]] = json!(bits - block_bits);
            }
        }
        ipam["exclude"] = json!(exclude);
        ipam[self.key] = json!(cidrs.join(","));
        if self.as_host_local {
            ipam["type"] = json!("host-local");
        }
        ipam
    }

    /// The addresses of this family that may be leased.
    fn allowed(&self, family: usize) -> BTreeSet<IpAddr> {
        let settings = &self.families[family];
        let mut allowed = BTreeSet::new();
        for &Pool { first, host_bits } in &settings.pools {
            let (gateway, last) = (first + 1, first + (1 << host_bits) - 1);
            let is_edge = |n: u8| n == first || (n == last && family == 0);
            let usable = |n: &u8| {
                *n != gateway && (self.use_edges || !is_edge(*n)) && !settings.excluded.contains(n)
            };
            allowed.extend((first..=last).filter(usable).map(|n| address(family, n)));
        }
        allowed
    }
}

struct Model {
    network: Network,
    /// For each configured family, the addresses that may be leased.
    allowed: BTreeMap<usize, BTreeSet<IpAddr>>,
    held: BTreeMap<IpAddr, Attachment>,
    /// The outcomes seen, to show that the run reached them all.
    seen: BTreeSet<&'static str>,
}

impl Model {
    fn new(configuration: &Configuration) -> Model {
        let mut model = Model {
            network: Network::new(json!({})),
            allowed: BTreeMap::new(),
            held: BTreeMap::new(),
            seen: BTreeSet::new(),
        };
        model.reconfigure(configuration);
        model
    }

    fn reconfigure(&mut self, configuration: &Configuration) {
        let families = configuration.order.iter();
        self.allowed = families
            .map(|&family| (family, configuration.allowed(family)))
            .collect();
        self.network.set_ipam(configuration.ipam());
    }

    fn call(&self, verb: &str, (container, ifname): &Attachment) -> Call {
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
        assert!(wanted.iter().all(|ip| given.contains(ip)), "{reply:?}");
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

    fn gc(&mut self, unlisted: &BTreeSet<Attachment>) {
        let mut valid = BTreeSet::from_iter(self.held.values().cloned());
        valid.retain(|who| !unlisted.contains(who));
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

    fn take(&mut self, step: Step) {
        match step {
            Step::Add(who, wanted) => self.add(who, wanted),
            Step::Del(who) => {
                self.call("DEL", &who).run().ok();
                self.held.retain(|_, holder| *holder != who);
            }
            Step::Check(who) => {
                let expected = self.held_by(&who).is_empty().then_some(103);
                assert_eq!(self.call("CHECK", &who).run().code(), expected);
            }
            Step::Gc(unlisted) => self.gc(&unlisted),
            Step::Reconfigure(configuration) => self.reconfigure(&configuration),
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
    let mut runner = TestRunner::new(ProptestConfig {
        cases: env::var("MODEL_SEEDS").map_or(10, |count| count.parse().unwrap()),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        // Each try runs a whole sequence, so this many take a minute or two.
        max_shrink_iters: 500,
        ..ProptestConfig::default()
    });
    // A sequence shrinks only as far as its least length, so that is 1.
    let sequences = (configuration(), vec(step(), 1..300));
    let seen = RefCell::new(BTreeSet::new());
    let outcome = runner.run(&sequences, |(configuration, steps)| {
        let mut model = Model::new(&configuration);
        steps.into_iter().for_each(|step| model.take(step));
        seen.borrow_mut().extend(model.seen);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
    assert_eq!(
        Vec::from_iter(seen.into_inner()),
        ["denied", "full", "leased", "repeated"]
    );
}
