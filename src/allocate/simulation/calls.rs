//! What a node does. Between two `await`s it has the network's lock.

use std::cell::RefCell;

use ipnet::IpNet;

use super::{Flaw, Stored, World};
use crate::address::{Address, AddressSet, Span};
use crate::allocate::examples::{Example, NOW};
use crate::allocate::*;

const POOL: &str = "10.0.0.0/28";

pub struct Node<'a> {
    world: &'a World,
    pub number: usize,
    disk: RefCell<Disk>,
}

struct Disk {
    /// Its claims are the cache.
    network: View<'static>,
    blocks: Vec<Block>,
    claiming: bool,
}

impl Disk {
    fn cached(&mut self) -> &mut Vec<Claim> {
        match &mut self.network.claims {
            Claims::Granted(claims) => claims,
            Claims::Files => unreachable!("the example has a ledger in the cluster"),
        }
    }

    fn held(&self) -> AddressSet {
        (self.blocks.iter()).fold(AddressSet::default(), |all, it| all.union(&it.held()))
    }

    /// Writes a file that has the leases of any other in its place.
    fn put(&mut self, cidr: IpNet, claim: ClaimState) {
        let id = self.network.block_id(cidr);
        let vacant = AddressSet::of(cidr).minus(&self.held());
        let vacancies = vacant.addresses().map(|address| Vacancy {
            offset: id.offset_of(address),
            idle_since: None,
        });
        let block = Block {
            vacancies: vacancies.collect(),
            header: Some(self.network.header(claim)),
            damaged: false,
            id,
        };
        self.blocks.retain(|it| it.id.cidr != cidr);
        self.blocks.push(block);
        self.blocks.sort_by_key(|it| it.id.cidr);
    }

    fn set_held(&mut self, address: Address, is_held: bool) {
        for block in self
            .blocks
            .iter_mut()
            .filter(|it| it.id.span().contains(address))
        {
            let (offset, idle_since) = (block.id.offset_of(address), None);
            block.set_vacancy(
                offset,
                Some(Vacancy { offset, idle_since }).filter(|_| !is_held),
            );
        }
    }

    fn forget(&mut self, cidr: IpNet) {
        self.cached().retain(|it| it.cidr != cidr);
    }

    fn install(&mut self, stored: &Stored) {
        self.forget(stored.cidr);
        self.cached().push(granted(stored));
        self.put(stored.cidr, ClaimState::Claimed(stored.reference.clone()));
        self.claiming = false;
    }
}

fn granted(stored: &Stored) -> Claim {
    let all_if = |wanted| AddressSet::from_iter(Some(stored.cidr).filter(|_| wanted));
    Claim {
        cidr: stored.cidr,
        reference: stored.reference.clone(),
        leasable: all_if(!stored.is_sticky),
        per_lease: all_if(stored.is_sticky),
    }
}

impl<'a> Node<'a> {
    pub fn new(world: &'a World, number: usize) -> Node<'a> {
        let mut network = Example::Cluster.over(POOL);
        let mut layout = (*network.layout).clone();
        // Blocks of different sizes overlap under different names.
        layout.sets[0][0].block_size = 29 + number as u8 % 2;
        network.layout = layout.into();
        let disk = RefCell::new(Disk {
            network,
            blocks: Vec::new(),
            claiming: false,
        });
        Node {
            world,
            number,
            disk,
        }
    }

    fn on_disk<T>(&self, work: impl FnOnce(&mut Disk) -> T) -> T {
        work(&mut self.disk.borrow_mut())
    }

    fn has(&self, flaw: Flaw) -> bool {
        self.world.flaw == Some(flaw)
    }

    pub fn held(&self) -> AddressSet {
        self.on_disk(|disk| disk.held())
    }

    /// An ADD that needs no cluster, for any address that the node may lease.
    pub fn add(&self) {
        self.on_disk(|disk| {
            let usable = disk.network.usable(&disk.blocks, disk.network.node);
            let free = usable.minus(&disk.held());
            if let Some(address) = free.nth_wrapping(self.world.choose(16) as u128) {
                disk.set_held(address, true);
            }
        });
    }

    pub fn del(&self) {
        if let Some(address) = self.held().nth_wrapping(self.world.choose(16) as u128) {
            self.on_disk(|disk| disk.set_held(address, false));
        }
    }

    fn draft(&self, cidr: IpNet, is_sticky: bool) -> Stored {
        let (uid, version) = Default::default();
        Stored {
            cidr,
            reference: ClaimRef { uid, version },
            nodes: vec![self.number],
            is_sticky,
            is_verified: false,
        }
    }

    async fn begin_claim(&self) {
        if self.on_disk(|disk| disk.claiming) {
            self.refresh().await;
        }
        self.on_disk(|disk| disk.claiming = true);
    }

    fn in_room<T>(&self, claims: &[Stored], choose: impl FnOnce(Room, u128) -> T) -> T {
        self.on_disk(|disk| {
            let pool = &disk.network.layout.sets[0][0];
            let taken = covered_by(&disk.blocks).union(&claims.iter().map(|it| it.cidr).collect());
            let seen = pool.eligible.clone();
            choose(Room { pool, seen, taken }, self.world.choose(16) as u128)
        })
    }

    /// Whether it stands as it was written, and overlaps nothing but the claims `excepted`.
    async fn counts(&self, written: &Stored, excepted: &[Stored]) -> bool {
        let mut claims = self.world.list().await;
        claims.retain(|it| Span::from(it.cidr).overlaps(written.cidr));
        claims.retain(|it| {
            excepted
                .iter()
                .all(|other| other.reference.uid != it.reference.uid)
        });
        claims == [written.clone()] || self.has(Flaw::NoLookForOverlap)
    }

    pub async fn claim(&self) {
        self.begin_claim().await;
        let claims = self.world.list().await;
        if let Some(cidr) = self.in_room(&claims, |room, index| room.best_block(index))
            && let Some(written) = self.world.write(self.draft(cidr, false)).await
        {
            if self.counts(&written, &[]).await {
                return self.on_disk(|disk| disk.install(&written));
            }
            self.world.delete(cidr, &written.reference).await;
        }
    }

    pub async fn refresh(&self) {
        let mut own = self.world.list().await;
        own.retain(|it| it.nodes.contains(&self.number));
        let (listed, actions) = self.on_disk(|disk| {
            let names = |block: &Block, claim: &Stored| {
                matches!(block.claim_state(), Some(ClaimState::Claimed(it) | ClaimState::Returning(it))
                    if it.uid == claim.reference.uid)
            };
            let listed = Vec::from_iter(own.iter().map(|claim| OwnClaim {
                claim: granted(claim),
                confirmed: disk.blocks.iter().any(|block| names(block, claim)),
                origin: Origin::Node,
                share: None,
                inherited_by: None,
            }));
            let relied_on = disk.network.granted().iter().map(|it| it.cidr);
            let history = if std::mem::take(&mut disk.claiming) {
                History::Incomplete
            } else {
                History::Complete(relied_on.collect())
            };
            let claims = listed.iter().map(|it| it.claim.clone());
            let usable = claims.filter(|it| disk.blocks.iter().any(|block| it.backs(block)));
            *disk.cached() = usable.collect();
            let actions = reconcile(&disk.network, &disk.blocks, &listed, &history);
            for action in &actions {
                if let Action::Adopt(cidr) = *action {
                    disk.put(cidr, ClaimState::Local);
                    (disk.blocks).retain(|it| it.id.cidr == cidr || !cidr.contains(&it.id.cidr));
                }
            }
            (listed, actions)
        });
        for action in actions {
            match action {
                Action::Adopt(_) => {}
                Action::Confirm(cidr) => self.confirm(cidr).await,
                Action::Return(claim) => _ = self.give_up(&claim).await,
            }
        }
        for spare in self.on_disk(|disk| spare_blocks(&disk.network, &disk.blocks, NOW)) {
            let cidr = spare.id.cidr;
            let cached = self.on_disk(|disk| disk.cached().clone());
            let mut claims = cached.iter().chain(listed.iter().map(|it| &it.claim));
            self.give_back(cidr, claims.find(|it| it.cidr == cidr))
                .await;
        }
    }

    async fn confirm(&self, cidr: IpNet) {
        let mut claims = self.world.list().await;
        claims.retain(|it| Span::from(it.cidr).overlaps(cidr));
        let is_own = |it: &&Stored| it.nodes.contains(&self.number);
        let own = claims.iter().filter(is_own).find(|it| it.cidr == cidr);
        let written = match own {
            Some(own) if own.is_sticky && !own.is_verified => {
                self.give_up(&granted(own)).await;
                None
            }
            Some(own) => self.world.write(own.clone()).await,
            None if claims.is_empty() => self.world.write(self.draft(cidr, false)).await,
            None => None,
        };
        if let Some(written) = written {
            let inside = |it: &&Stored| it.cidr != cidr && cidr.contains(&it.cidr);
            let halves = Vec::from_iter(claims.iter().filter(is_own).filter(inside).cloned());
            if written.is_sticky || self.counts(&written, &halves).await {
                for half in halves {
                    self.world.delete(half.cidr, &half.reference).await;
                }
                return self.on_disk(|disk| disk.install(&written));
            }
            if own.is_none() || !self.held().overlaps(cidr) {
                self.world.delete(cidr, &written.reference).await;
            }
        }
        self.on_disk(|disk| disk.forget(cidr));
    }

    async fn give_back(&self, cidr: IpNet, claim: Option<&Claim>) {
        if self.held().overlaps(cidr) {
            return;
        }
        if let Some(claim) = claim {
            if !self.has(Flaw::ReturnedBeforeRetired) {
                self.on_disk(|disk| {
                    disk.put(cidr, ClaimState::Returning(claim.reference.clone()));
                    disk.forget(cidr);
                });
            }
            if !self.give_up(claim).await {
                return;
            }
        }
        self.on_disk(|disk| disk.blocks.retain(|it| it.id.cidr != cidr));
    }

    async fn give_up(&self, claim: &Claim) -> bool {
        if claim.per_lease.is_empty() {
            return self.world.delete(claim.cidr, &claim.reference).await;
        }
        let is_it = |it: &Stored| it.reference.uid == claim.reference.uid;
        let found = self.world.list().await.into_iter().find(is_it);
        match found.filter(|it| it.nodes.contains(&self.number)) {
            None => true,
            Some(held) if !held.is_verified => self.world.delete(held.cidr, &held.reference).await,
            Some(mut held) => {
                held.nodes.retain(|node| *node != self.number);
                self.world.write(held).await.is_some()
            }
        }
    }

    pub async fn yield_piece(&self) {
        if self.on_disk(|disk| disk.claiming) {
            self.refresh().await;
        }
        let (range, none) = (POOL.parse::<IpNet>().unwrap().into(), AddressSet::default());
        match self.on_disk(|disk| next_yield(&disk.network, &disk.blocks, range, &none)) {
            Some(Yield::Halve(_, whole)) => self.halve(&whole).await,
            Some(Yield::Return(id)) => {
                let cached = self.on_disk(|disk| disk.cached().clone());
                (self.give_back(id.cidr, cached.iter().find(|it| it.cidr == id.cidr))).await;
            }
            None => {}
        }
    }

    async fn halve(&self, whole: &Claim) {
        self.on_disk(|disk| disk.claiming = true);
        if self.has(Flaw::WholeGivenUpFirst) {
            self.give_up(whole).await;
        }
        let mut written = Vec::new();
        for half in halves(whole.cidr) {
            let is_left = |it: &Stored| it.cidr == half && it.nodes == [self.number];
            let left = self.world.list().await.into_iter().find(is_left);
            written.extend(
                self.world
                    .write(left.unwrap_or(self.draft(half, false)))
                    .await,
            );
        }
        let now = self.world.list().await;
        let has_whole = now.iter().any(|it| it.reference.uid == whole.reference.uid);
        if written.len() < 2 || !has_whole || !written.iter().all(|it| now.contains(it)) {
            return;
        }
        for half in &written {
            self.on_disk(|disk| disk.put(half.cidr, ClaimState::Claimed(half.reference.clone())));
            // The process is killed between two files.
            if self.world.choose(8) == 0 {
                return;
            }
        }
        self.on_disk(|disk| {
            disk.blocks.retain(|it| it.id.cidr != whole.cidr);
            disk.forget(whole.cidr);
            disk.cached().extend(written.iter().map(granted));
        });
        self.world.halvings.set(self.world.halvings.get() + 1);
        if self.give_up(whole).await {
            self.on_disk(|disk| disk.claiming = false);
        }
    }

    /// An ADD for the one StatefulSet's member.
    pub async fn hold_sticky(&self) {
        self.begin_claim().await;
        let claims = self.world.list().await;
        let bound = Vec::from_iter(claims.iter().filter(|it| it.is_sticky));
        let is_other =
            |it: &&usize| **it != self.number && !self.has(Flaw::StickyTakenFromItsHolder);
        let bindings = Vec::from_iter(bound.iter().map(|claim| {
            Binding {
                address: claim.cidr.addr().into(),
                is_verified: claim.is_verified,
                others: claim
                    .nodes
                    .iter()
                    .filter(is_other)
                    .map(usize::to_string)
                    .collect(),
            }
        }));
        let claim = match next_move(WorkloadKind::StatefulSet, &bindings) {
            Move::Wait(..) => None,
            Move::Bind => (self.in_room(&claims, |room, index| room.single(index)))
                .map(|address| self.draft(address.ip().into(), true)),
            Move::Hold(address) => {
                let found = bound.iter().find(|it| it.cidr.addr() == address.ip());
                found.map(|it| Stored {
                    nodes: vec![self.number],
                    ..(*it).clone()
                })
            }
        };
        let Some(claim) = claim else { return };
        let mut written = self.world.write(claim).await;
        if let Some(mut new) = written.take_if(|it| !it.is_verified) {
            let is_alone = self.counts(&new, &[]).await
                && (self.world.list().await.iter().filter(|it| it.is_sticky)).count() == 1;
            new.is_verified = is_alone;
            if is_alone {
                written = self.world.write(new).await;
            } else {
                self.world.delete(new.cidr, &new.reference).await;
            }
        }
        if let Some(written) = written {
            self.world
                .sticky_holds
                .set(self.world.sticky_holds.get() + 1);
            self.on_disk(|disk| {
                disk.install(&written);
                disk.set_held(written.cidr.addr().into(), true);
            });
        }
    }
}
