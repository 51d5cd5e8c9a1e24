//! A history: operations drawn at random, many of which run at once.
//!
//! A history is 200 operations, many of them at once, on two to four nodes with one or two
//! networks. Two may share the pools or have a range each, and may have one name, in one address
//! space or in two. The pool has 8 to 8,192 addresses in one family or both. Pods are ordinary, ask
//! for an address, or belong to a StatefulSet or a VM. Those may be sticky, under Calico too, and
//! may have a reservation. Each history has about half of these faults:
//!
//! | Where | Faults |
//! |---|---|
//! | A request | It is lost, or its answer is. It lands up to a minute after its caller gave up. It is slow, or gets 429. A cached read is up to 20 s old. |
//! | A call | It is killed, or stalls. Its DEL never comes. |
//! | A node | It reboots, is cut off, loses its `dataDir`, is re-imaged, or is released. Its Node is deleted or tainted `out-of-service`, or its address or machine ID changes. Its clock is off by up to days. Its `blockSize`, `strictAffinity` or `exclude` changes. |
//! | The cluster | etcd is restored, with or without raised versions. The reservation comes or goes. Somebody annotates every claim, or deletes them all, with or without `--force`. |
//!
//! Some incidents are aimed, since chance almost never brings them about. A node renews its claim
//! just while another's overlaps it. Before a restore, pods ask for every address of another node's
//! marked block, and for the address of a member that was scaled away. After one, all pods of a
//! node end. A restore undoes just one change of an address's holder, or the start of a VM's
//! migration. A node boots while its claims are being freed. A node is wiped, and is then called
//! for only one of its networks.

use std::time::Duration;

use super::pods::{Kind, Pod};
use super::scenario::{Fault, Kinship, Ledger};
use super::scheduler::TaskId;
use super::server::Snapshot;
use super::trace::Subject;
use super::world::{MEMBERS, Shared};
use crate::address::AddressSet;

/// Far longer than any chain of a call's waits.
const LONGEST_CALL: Duration = Duration::from_secs(20 * 60);

type Operation = fn(&mut History);

pub struct History {
    pub shared: Shared,
    pub snapshot: Option<Snapshot>,
    /// The calls that have been started, and may not have ended.
    calls: Vec<TaskId>,
}

impl History {
    pub fn new(seed: u64) -> History {
        History {
            shared: Shared::new(seed),
            snapshot: None,
            calls: Vec::new(),
        }
    }

    pub fn play(&mut self, operations: usize) {
        let table = self.operations();
        // Until the API server's cache has what was installed.
        self.sleep(30);
        for _ in 0..operations {
            let mut world = self.shared.world();
            if world.failure.is_some() {
                return;
            }
            let operation = *world.rng.choice(&table).unwrap();
            let longest = match world.rng.u8(..100) {
                0..45 => 3,
                45..75 => 100,
                75..97 => 8000,
                _ => 400_000,
            };
            let pause = world.up_to(longest);
            let is_meddled_with = world.scenario.has(Fault::Meddling);
            drop(world);
            operation(self);
            self.shared.scheduler.sleep(pause);
            if is_meddled_with {
                self.renew_beside_a_rival();
            }
        }
    }

    /// Each of the scenario's, as many times as its weight.
    fn operations(&self) -> Vec<Operation> {
        let scenario = self.shared.world().scenario.clone();
        let (is_calico, has) = (scenario.ledger == Ledger::Calico, |fault| {
            scenario.has(fault)
        });
        let has_neighbours =
            !is_calico && scenario.networks == 2 && scenario.kinship != Kinship::OneName;
        let table: [(bool, usize, Operation); 32] = [
            (true, 44, |history| history.start_pod(Kind::Ordinary)),
            (true, 14, History::start_fixed),
            (scenario.has_members(), 16, History::start_member),
            (scenario.has_vm(), 5, History::start_launcher),
            (true, 52, History::end_pod),
            (true, 10, History::restart_pod),
            (true, 2, History::repeat_add),
            (true, 2, History::rush),
            (true, 18, |history| history.on_a_node(Shared::gc)),
            (true, 1, |history| history.on_a_node(Shared::status)),
            (true, 2, |history| history.on_a_node(Shared::gc_nodes)),
            (true, 2, History::start_controller),
            (true, 2, History::release),
            (has_neighbours, 4, |history| {
                history.on_a_node(Shared::sweep)
            }),
            (
                has_neighbours && has(Fault::Wipes),
                1,
                History::abandon_a_network,
            ),
            (!is_calico, 3, History::start_agent),
            (scenario.has_members(), 1, History::scale),
            (
                scenario.reserved_for.is_some() && has(Fault::Reconfiguring),
                2,
                History::change_reservation,
            ),
            (is_calico, 8, History::start_calicos_pod),
            (is_calico, 1, History::start_calicos_controller),
            (has(Fault::Reboots), 2, History::reboot),
            (has(Fault::Outages), 2, History::cut_off),
            (has(Fault::Outages), 1, History::replace_a_pod_in_an_outage),
            (true, 6, History::recover),
            (has(Fault::Wipes), 2, History::wipe),
            (has(Fault::NodesThatGo), 3, History::lose_node),
            (has(Fault::WrongClocks), 3, History::set_clock),
            (has(Fault::Restores), 6, History::snapshot_or_restore),
            (has(Fault::Restores), 1, History::undo_a_change_of_holder),
            (has(Fault::Meddling) && !is_calico, 5, History::meddle),
            (has(Fault::Meddling), 2, History::change_address),
            (has(Fault::Reconfiguring), 4, History::reconfigure),
        ];
        let chosen = table.into_iter().filter(|(applies, ..)| *applies);
        (chosen.flat_map(|(_, weight, operation)| vec![operation; weight])).collect()
    }

    /// Starts `work`, and does not wait for it.
    pub fn call(&mut self, work: impl FnOnce(&Shared) + Send + 'static) {
        let shared = self.shared.clone();
        let call = self.shared.scheduler.spawn(move || work(&shared));
        self.calls.push(call);
    }

    pub fn await_calls(&mut self) {
        let scheduler = &self.shared.scheduler;
        let deadline = scheduler.now() + LONGEST_CALL;
        for call in self.calls.drain(..) {
            while scheduler.is_running(call) && scheduler.now() < deadline {
                scheduler.listen(deadline - scheduler.now());
            }
            if scheduler.is_running(call) {
                (self.shared.world()).fail(AddressSet::all(), "a call does not end".into());
            }
        }
    }

    /// Does `work` with no call and no request under way, and no fault.
    pub fn calmly(&mut self, work: impl FnOnce(&mut History)) {
        let was_calm = std::mem::replace(&mut self.shared.world().is_calm, true);
        self.await_calls();
        self.shared.world().kill(|thread| thread.is_daemon);
        self.sleep(61);
        work(self);
        self.shared.world().is_calm = was_calm;
    }

    pub fn sleep(&self, seconds: u64) {
        self.shared.scheduler.sleep(Duration::from_secs(seconds));
    }

    pub fn tell(&self, incident: String) {
        self.shared.world().note(Subject::Incident, incident);
    }

    /// One that is on. There always is one.
    pub fn some_node(&self) -> usize {
        let mut world = self.shared.world();
        let on = Vec::from_iter((0..world.nodes.len()).filter(|node| world.nodes[*node].is_on));
        world.rng.choice(on).unwrap()
    }

    pub fn some_network(&self) -> usize {
        let mut world = self.shared.world();
        let networks = world.scenario.networks;
        world.rng.usize(..networks)
    }

    pub fn some_pod(&self, wanted: impl Fn(&Pod) -> bool) -> Option<Pod> {
        let mut world = self.shared.world();
        let pods = Vec::from_iter(world.live_pods().filter(|pod| wanted(pod)).cloned());
        world.rng.choice(pods)
    }

    pub fn on_a_node(&mut self, command: fn(&Shared, usize)) {
        let node = self.some_node();
        self.call(move |shared| command(shared, node));
    }

    pub fn start_pod(&mut self, kind: Kind) {
        self.start_on(self.some_node(), self.some_network(), kind);
    }

    pub fn start_on(&mut self, node: usize, network: usize, kind: Kind) {
        let pod = self.shared.world().create_pod(node, network, kind);
        self.call(move |shared| drop(shared.start(&pod)));
    }

    /// It asks for one of a few addresses, so that requests collide, or for the one after a pod's.
    fn start_fixed(&mut self) {
        let (neighbour, node, network) = (
            self.some_pod(|_| true),
            self.some_node(),
            self.some_network(),
        );
        let mut world = self.shared.world();
        let (offset, choice) = (world.rng.u128(3..7), world.rng.u8(..4));
        let eligible = world.scenario.eligible(network, world.scenario.pools[0]);
        let next = neighbour.map(|pod| (pod.node, pod.addresses[0].plus(1)));
        let (node, address) = match next.filter(|(_, next)| eligible.contains(*next)) {
            Some(beside) if choice == 0 => beside,
            Some((_, next)) if choice == 1 => (node, next),
            _ => (node, world.scenario.address(offset)),
        };
        drop(world);
        self.start_on(node, network, Kind::Fixed(address));
    }

    /// Its earlier pod may still run, or be starting, as after `kubectl delete --force`.
    pub fn start_member(&mut self) {
        let ordinal = self.shared.world().rng.u8(..MEMBERS);
        let pods = if self.shared.world().rng.u8(..4) == 0 {
            2
        } else {
            1
        };
        (0..pods).for_each(|_| self.start_on(self.some_node(), 0, Kind::Member(ordinal)));
    }

    pub fn start_launcher(&mut self) {
        self.start_on(self.some_node(), 0, Kind::Launcher);
    }

    fn start_calicos_pod(&mut self) {
        let (node, network) = (self.some_node(), self.some_network());
        let mut world = self.shared.world();
        if world.nodes[node].outage.is_none() && !world.has_forgotten {
            world.calico_ipam_add(node, network);
        }
    }

    fn start_calicos_controller(&mut self) {
        let shared = self.shared.clone();
        self.shared
            .scheduler
            .spawn(move || shared.calico_controller());
    }

    pub fn end_pod(&mut self) {
        if let Some(pod) = self.some_pod(|_| true) {
            self.call(move |shared| shared.end(pod.id));
        }
    }

    /// Its successor comes right after its DEL, while a request of that may still be on its way.
    pub fn restart_pod(&mut self) {
        let is_special = |pod: &Pod| matches!(pod.kind, Kind::Member(_) | Kind::Fixed(_));
        let chosen = self.some_pod(is_special);
        if let Some(pod) = chosen.or_else(|| self.some_pod(|pod| pod.kind == Kind::Ordinary)) {
            self.call(move |shared| {
                shared.end(pod.id);
                shared.run_pod(pod.node, pod.network, pod.kind);
            });
        }
    }

    /// The runtime makes one call at a time for a pod, so the history waits for this one.
    fn repeat_add(&mut self) {
        if let Some(pod) =
            self.some_pod(|pod| pod.kind != Kind::OfCalicoIpam && !pod.has_lost_record)
        {
            self.shared.repeat_add(&pod);
        }
    }

    /// Several pods start on one node, or end.
    pub fn rush(&mut self) {
        let (node, network) = (self.some_node(), self.some_network());
        let are_ending = self.shared.world().rng.u8(..3) == 0;
        for _ in 0..6 {
            match self.some_pod(|pod| pod.node == node) {
                Some(pod) if are_ending => self.call(move |shared| shared.end(pod.id)),
                _ => self.start_on(node, network, Kind::Ordinary),
            }
        }
    }

    /// A live pod's address, which must be refused, or any other.
    fn release(&mut self) {
        let (node, pod) = (self.some_node(), self.some_pod(|_| true));
        let other = self.shared.world().scenario.address(2);
        let (node, address) = pod.map_or((node, other), |pod| (pod.node, pod.addresses[0]));
        self.call(move |shared| shared.release(node, address));
    }

    fn start_agent(&mut self) {
        let (node, shared) = (self.some_node(), self.shared.clone());
        let passes = self.shared.world().rng.u32(3..40);
        self.shared
            .scheduler
            .spawn(move || shared.agent(node, passes));
    }

    /// Others may still be running.
    pub fn start_controller(&mut self) {
        let (node, shared) = (self.some_node(), self.shared.clone());
        let passes = self.shared.world().rng.u32(1..20);
        (self.shared.scheduler).spawn(move || shared.controller(node, passes));
    }

    fn change_reservation(&mut self) {
        let is_reserved = self.shared.world().rng.bool();
        self.tell(format!(
            "the reservation is {}",
            if is_reserved { "written" } else { "deleted" }
        ));
        let mut world = self.shared.world();
        world.has_reservation_changed = true;
        world.reserve(is_reserved);
    }

    /// Scales the StatefulSet down by its last member, for one `gc --nodes`.
    pub fn scale(&mut self) {
        let last = MEMBERS - 1;
        self.await_calls();
        if let Some(pod) = self.some_pod(|pod| pod.kind == Kind::Member(last)) {
            self.shared.end(pod.id);
        }
        self.tell("the StatefulSet is scaled down for a while".into());
        self.shared.world().scale(last);
        self.shared.gc_nodes(self.some_node());
        let mut world = self.shared.world();
        world.bound.retain(|(ordinal, _), _| *ordinal != last);
        world.scale(MEMBERS);
    }
}
