//! A seeded simulation of nodes that claim, halve, return and move addresses of one small pool.
//!
//! The decisions are the real ones. The requests around them are a model of `supply`, in which any
//! call may die at any step, and a request may arrive long after its call has died.

mod calls;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use ipnet::IpNet;

use super::*;
use crate::address::AddressSet;
use calls::Node;

const NODES: usize = 3;
const STEPS: usize = 1500;

/// Each leaves out one safeguard, to show that the simulation would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    NoLookForOverlap,
    DeleteAtAnyVersion,
    WholeGivenUpFirst,
    ReturnedBeforeRetired,
    StickyTakenFromItsHolder,
}

#[derive(Clone, Debug, PartialEq)]
struct Stored {
    cidr: IpNet,
    reference: ClaimRef,
    /// Its owner, or a sticky address's holders.
    nodes: Vec<usize>,
    is_sticky: bool,
    is_verified: bool,
}

#[derive(Default)]
struct Server {
    claims: BTreeMap<IpNet, Stored>,
    version: u32,
}

type Request = Box<dyn FnOnce(&mut Server)>;

struct World {
    server: RefCell<Server>,
    on_their_way: RefCell<Vec<Request>>,
    random: RefCell<fastrand::Rng>,
    flaw: Option<Flaw>,
    halvings: Cell<u32>,
    sticky_holds: Cell<u32>,
}

impl World {
    fn choose(&self, count: usize) -> usize {
        self.random.borrow_mut().usize(..count)
    }

    async fn ask<T: 'static>(&self, request: impl FnOnce(&mut Server) -> T + 'static) -> T {
        let answer = Rc::new(Cell::new(None));
        let reply_to = answer.clone();
        let request = move |server: &mut Server| reply_to.set(Some(request(server)));
        self.on_their_way.borrow_mut().push(Box::new(request));
        std::future::poll_fn(|_| answer.take().map_or(Poll::Pending, Poll::Ready)).await
    }

    async fn list(&self) -> Vec<Stored> {
        self.ask(|server| server.claims.values().cloned().collect())
            .await
    }

    /// Creates one that has no UID yet, and else replaces that very version.
    async fn write(&self, mut claim: Stored) -> Option<Stored> {
        self.ask(move |server| {
            let old = server.claims.get(&claim.cidr).map(|it| &it.reference);
            let is_new = claim.reference.uid.is_empty();
            if old != Some(&claim.reference).filter(|_| !is_new) {
                return None;
            }
            server.version += 1;
            claim.reference.version = server.version.to_string();
            if is_new {
                claim.reference.uid = server.version.to_string();
            }
            server.claims.insert(claim.cidr, claim.clone());
            Some(claim)
        })
        .await
    }

    /// False on a conflict.
    async fn delete(&self, cidr: IpNet, known: &ClaimRef) -> bool {
        let (known, is_blind) = (known.clone(), self.flaw == Some(Flaw::DeleteAtAnyVersion));
        self.ask(move |server| {
            let may = (server.claims.get(&cidr)).is_none_or(|it| is_blind || it.reference == known);
            if may {
                server.claims.remove(&cidr);
            }
            may
        })
        .await
    }

    fn deliver(&self) {
        let mut waiting = self.on_their_way.borrow_mut();
        if !waiting.is_empty() {
            let which = self.choose(waiting.len());
            waiting.remove(which)(&mut self.server.borrow_mut());
        }
    }

    fn finish(&self, call: impl Future<Output = ()>) {
        let mut call = std::pin::pin!(call);
        while advance(call.as_mut()).is_pending() {
            self.deliver();
        }
    }

    /// No address has two leases, and each lease has a claim of its node.
    fn check(&self, nodes: &[Node]) -> Result<(), String> {
        let (server, mut all) = (self.server.borrow(), AddressSet::default());
        for node in nodes {
            let own = server
                .claims
                .values()
                .filter(|it| it.nodes.contains(&node.number));
            let (own, held) = (own.map(|it| it.cidr).collect(), node.held());
            if let Some(address) = held.intersect(&all).first() {
                return Err(format!("{address} is held twice"));
            }
            if let Some(address) = held.minus(&own).first() {
                return Err(format!("{address} is held without a claim"));
            }
            all = all.union(&held);
        }
        match server.claims.values().filter(|it| it.is_verified).count() {
            0 | 1 => Ok(()),
            _ => Err("the workload has two addresses".into()),
        }
    }
}

fn advance(call: Pin<&mut (impl Future<Output = ()> + ?Sized)>) -> Poll<()> {
    call.poll(&mut Context::from_waker(Waker::noop()))
}

/// Gives how many halvings and sticky holds there were.
fn simulate(seed: u64, flaw: Option<Flaw>) -> Result<[u32; 2], String> {
    let world = World {
        server: RefCell::default(),
        on_their_way: RefCell::default(),
        random: fastrand::Rng::with_seed(seed).into(),
        halvings: Cell::default(),
        sticky_holds: Cell::default(),
        flaw,
    };
    let nodes = Vec::from_iter((0..NODES).map(|number| Node::new(&world, number)));
    // For each node, the one call that has its cluster lock.
    let mut calls: [Option<Pin<Box<dyn Future<Output = ()>>>>; NODES] = Default::default();
    let mut held_back = Vec::new();
    for _ in 0..STEPS {
        let number = world.choose(NODES);
        let (node, call) = (&nodes[number], &mut calls[number]);
        match (world.choose(40), &mut *call) {
            (0..12, _) => world.deliver(),
            (12..15, _) => node.add(),
            (15..18, _) => node.del(),
            // A call dies, and the network holds the latest request back for a long time.
            (18, _) => {
                *call = None;
                let mut waiting = world.on_their_way.borrow_mut();
                held_back.extend(waiting.pop());
                if held_back.len() > 3 {
                    waiting.push(held_back.remove(world.choose(4)));
                }
            }
            (_, Some(running)) => {
                if advance(running.as_mut()).is_ready() {
                    *call = None;
                }
            }
            (19..25, None) => *call = Some(Box::pin(node.claim())),
            (25..30, None) => *call = Some(Box::pin(node.refresh())),
            (30..37, None) => *call = Some(Box::pin(node.yield_piece())),
            (_, None) => *call = Some(Box::pin(node.hold_sticky())),
        }
        world.check(&nodes)?;
    }

    // Once every pod has ended and every node has run `gc`, nothing is claimed but for the workload.
    drop(calls);
    world.on_their_way.borrow_mut().extend(held_back);
    while !world.on_their_way.borrow().is_empty() {
        world.deliver();
    }
    for node in nodes.iter().cycle().take(3 * NODES) {
        while !node.held().is_empty() {
            node.del();
        }
        world.finish(node.refresh());
        world.check(&nodes)?;
    }
    let server = world.server.borrow();
    match server
        .claims
        .values()
        .find(|it| !(it.is_verified && it.nodes.is_empty()))
    {
        Some(left) => Err(format!("{left:?} is lost")),
        None => Ok([world.halvings.get(), world.sticky_holds.get()]),
    }
}

#[test]
fn no_interleaving_doubles_or_loses_an_address() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(150, |it| it.parse().unwrap());
    let (mut halvings, mut holds) = (0, 0);
    for seed in 0..seeds {
        let counts = simulate(seed, None).unwrap_or_else(|it| panic!("seed {seed}: {it}"));
        (halvings, holds) = (halvings + counts[0], holds + counts[1]);
    }
    assert!(halvings > 100 && holds > 100, "{halvings} {holds}");
}

#[test]
fn each_safeguard_that_is_left_out_is_noticed() {
    use Flaw::*;
    for flaw in [
        NoLookForOverlap,
        DeleteAtAnyVersion,
        WholeGivenUpFirst,
        ReturnedBeforeRetired,
        StickyTakenFromItsHolder,
    ] {
        let is_noticed = (0..1000).any(|seed| simulate(seed, Some(flaw)).is_err());
        assert!(is_noticed, "{flaw:?}");
    }
}
