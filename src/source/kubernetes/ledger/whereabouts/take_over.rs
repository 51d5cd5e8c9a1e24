//! `adopt` for one definition: claims each address that whereabouts has given out for its pod's node.

use std::collections::BTreeMap;

use serde::Serialize;

use super::common::{Holder, Metadata};
use super::definition::Definition;
use super::notes::Noted;
use super::policy::shut_out_whereabouts;
use super::records::{Entry, Reservation, low_bits, note_pool, note_reservation};
use crate::address::Address;
use crate::allocate::Origin;
use crate::config::is_identifier;
use crate::kube::{Api, Node, PodObject, Result};
use crate::source::kubernetes::ledger::claims::{BlockClaim, Freshness};
use crate::source::kubernetes::ledger::client::BlockClaims;
use crate::source::kubernetes::ledger::resource::forbidden_unless;

/// What was done about one of whereabouts' allocations.
#[derive(Serialize)]
pub struct TakenOver {
    pub address: Address,
    pub pod: String,
    /// For which it is claimed. `None` if its pod is gone, and it is free.
    pub node: Option<String>,
    pub problem: Option<String>,
}

#[derive(Default)]
pub struct TakeOver {
    pub addresses: Vec<TakenOver>,
    /// A sentence for each record that gives no address.
    pub unreadable: Vec<String>,
}

/// What one or both kinds of record say of an address.
struct Allocation {
    address: Address,
    holder: Holder,
    /// The number of its pool, and of its entry there.
    entry: Option<(usize, usize)>,
    reservation: Option<Metadata>,
    /// An earlier `adopt` may have dealt with it, and left no exact note.
    may_be_adopted: bool,
    pod: Option<PodObject>,
}

impl BlockClaims<'_> {
    /// `name` is the definition's among `all` that are adopted in this run.
    pub fn take_over(
        &self,
        name: &str,
        all: &[(String, Definition)],
        dry_run: bool,
    ) -> Result<TakeOver> {
        let Some(definition) = self.definition() else {
            return Ok(TakeOver::default());
        };
        let api = self.api;
        let as_admin =
            |error| forbidden_unless(error, "`adopt` needs an administrator's kubeconfig");
        let nodes = Node::list(api).map_err(as_admin)?;
        let nodes = BTreeMap::from_iter(nodes.iter().map(|node| (&node.metadata.name, node)));
        if !dry_run {
            shut_out_whereabouts(api, &definition).map_err(as_admin)?;
        }
        let pools = definition.pools(api).map_err(as_admin)?.unwrap_or_default();
        let mut entries = Vec::from_iter(pools.iter().map(|pool| pool.entries(&definition)));
        let reservations = definition.reservations(api).map_err(as_admin)?;
        let mut claims = self.select(&[], Freshness::Latest)?.items;

        let mut allocations = join(&entries, reservations);
        find_pods(api, &mut allocations)?;
        allocations.retain(|allocation| allocation.is_for(name, &definition, all));
        // Of two records of one address, that of the pod which shows it comes first.
        allocations.sort_by_cached_key(|allocation| (allocation.address, !allocation.is_shown()));

        let mut done = TakeOver::default();
        let mut changed = vec![false; pools.len()];
        let mut settled = Vec::new();
        for allocation in allocations {
            let taken = self.take(&allocation, &nodes, &mut claims, dry_run)?;
            let is_settled = taken.problem.is_none();
            if let Some((pool, entry)) = allocation.entry {
                entries[pool][entry].noted = if is_settled {
                    Noted::Exactly
                } else {
                    Noted::No
                };
                changed[pool] = true;
            }
            settled.extend(allocation.reservation.filter(|_| is_settled));
            done.addresses.push(taken);
        }
        for ((pool, entries), changed) in pools.iter().zip(&entries).zip(changed) {
            let Metadata {
                namespace, name, ..
            } = &pool.metadata;
            for entry in entries.iter().filter(|entry| entry.address.is_none()) {
                done.unreadable.push(format!(
                "IPPool {namespace}/{name} has an allocation {:?}, which is no offset in its range",
                entry.offset
            ));
            }
            if changed && !dry_run {
                note_pool(api, pool, &definition.address_space, entries)?;
            }
        }
        for reservation in settled.iter().filter(|_| !dry_run) {
            note_reservation(api, reservation)?;
        }
        Ok(done)
    }
}

/// Pairs each pool's entries with their reservations, which have the whole address.
fn join(pools: &[Vec<Entry>], reservations: Vec<(Address, Reservation)>) -> Vec<Allocation> {
    let key = |address, holder: &Holder| (low_bits(address), holder.podref.clone());
    let mut unpaired = BTreeMap::<_, Vec<_>>::new();
    for (address, reservation) in reservations {
        let same = unpaired.entry(key(address, &reservation.holder));
        same.or_default().push((address, reservation));
    }
    let mut all = Vec::new();
    for (pool, entries) in pools.iter().enumerate() {
        for (number, entry) in entries.iter().enumerate() {
            let Some(guess) = entry.address.filter(|_| entry.noted != Noted::Exactly) else {
                continue;
            };
            // A pod may have the same offset in two ranges.
            let alike = unpaired.entry(key(guess, entry.holder)).or_default();
            let paired = (alike.iter()).position(|(address, _)| entry.range.contains(*address));
            let (address, reservation) = paired.map(|at| alike.remove(at)).unzip();
            all.push(Allocation {
                address: address.unwrap_or(guess),
                holder: entry.holder.clone(),
                entry: Some((pool, number)),
                reservation: reservation.map(|reservation| reservation.metadata),
                may_be_adopted: entry.noted == Noted::ByAddress,
                pod: None,
            });
        }
    }
    let alone = unpaired.into_values().flatten();
    all.extend(alone.map(|(address, reservation)| Allocation {
        address,
        holder: reservation.holder,
        entry: None,
        reservation: Some(reservation.metadata),
        may_be_adopted: true,
        pod: None,
    }));
    all
}

/// The running pod that each names or, if it names none, the one that Multus lists with its address.
fn find_pods(api: &Api, allocations: &mut [Allocation]) -> Result<()> {
    let is_running = |pod: &PodObject| !pod.spec.node_name.is_empty() && !pod.has_finished();
    let mut nameless = BTreeMap::new();
    for allocation in allocations {
        match allocation.holder.podref.split_once('/') {
            Some((namespace, name)) if is_identifier(namespace) && !name.is_empty() => {
                allocation.pod = PodObject::get(api, namespace, name)?.filter(is_running);
            }
            _ => _ = nameless.insert(allocation.address, &mut allocation.pod),
        }
    }
    if nameless.is_empty() {
        return Ok(());
    }
    PodObject::for_each(api, None, |pod| {
        for address in pod.addresses().keys().filter(|_| is_running(&pod)) {
            if let Some(found) = nameless.get_mut(address) {
                **found = Some(pod.clone());
            }
        }
    })
}

impl Allocation {
    /// Whether the pod's status has the address.
    fn is_shown(&self) -> bool {
        (self.pod.iter()).any(|pod| pod.addresses().contains_key(&self.address))
    }

    /// Whether Multus lists the pod with other addresses only, as it does a later pod of that name.
    fn is_disowned(&self) -> bool {
        !self.is_shown() && self.pod.iter().any(PodObject::has_network_status)
    }

    /// A DEL finds a lease by its network's name, so an address goes to the definition that Multus
    /// lists it under, if that is among `all`; else to one whose range has it.
    fn is_for(&self, name: &str, own: &Definition, all: &[(String, Definition)]) -> bool {
        let listed_under =
            (self.pod.as_ref()).and_then(|pod| pod.addresses().remove(&self.address)?);
        let is_listed = |name: &str| listed_under.iter().any(|listed| is_same_name(listed, name));
        let mut rivals = all.iter().filter(|(_, other)| {
            other.address_space == own.address_space && other.addresses.contains(self.address)
        });
        if own.addresses.contains(self.address) {
            return is_listed(name) || !rivals.any(|(other, _)| is_listed(other));
        }
        own.subnets().contains(self.address)
            && rivals.next().is_none()
            && (is_listed(name) || listed_under.is_none())
    }
}

/// Either may lack its namespace.
fn is_same_name(one: &str, other: &str) -> bool {
    let bare = |name| str::split_once(name, '/').map(|(_, bare)| bare);
    one == other || bare(one) == Some(other) || bare(other) == Some(one)
}

impl BlockClaims<'_> {
    /// `claims` are those of the address space, to which a new one is added.
    fn take(
        &self,
        allocation: &Allocation,
        nodes: &BTreeMap<&String, &Node>,
        claims: &mut Vec<BlockClaim>,
        dry_run: bool,
    ) -> Result<TakenOver> {
        let (address, holder) = (allocation.address, &allocation.holder);
        let mut done = TakenOver {
            address,
            pod: holder.podref.clone(),
            node: None,
            problem: None,
        };
        let Some(pod) = &allocation.pod else {
            if !holder.podref.contains('/') && !allocation.may_be_adopted {
                let problem = "its record names no pod, and no pod lists it; if nothing uses it, \
                               remove it from its IPPool";
                done.problem = Some(problem.into());
            }
            return Ok(done);
        };
        let node = &pod.spec.node_name;
        let in_the_way = claims.iter().find(|claim| claim.overlaps(address));
        let is_stale = match in_the_way {
            None => allocation.may_be_adopted && allocation.is_disowned(),
            Some(claim) if claim.was_adopted_for(pod) => false,
            Some(_) if allocation.may_be_adopted => !allocation.is_shown(),
            Some(_) => allocation.is_disowned(),
        };
        if is_stale {
            return Ok(done);
        }
        done.pod = format!("{}/{}", pod.metadata.namespace, pod.metadata.name);
        done.node = Some(node.clone());
        match in_the_way {
            Some(claim) if claim.was_adopted_for(pod) => {}
            Some(claim) if allocation.may_be_adopted && claim.nodes().contains(&&**node) => {}
            Some(claim) => {
                done.problem = Some(format!(
                    "{}; run `block-ipam gc` there and `adopt` again, or else delete this pod",
                    claim.objection()
                ));
            }
            None => {
                let mut unknown = Node::default();
                unknown.metadata.name.clone_from(node);
                let node = nodes.get(node).copied().unwrap_or(&unknown);
                let spec = self.spec_for(node, address.ip().into());
                let mut claim = BlockClaim::new(spec, Origin::Inherited);
                claim.note_holder(pod, holder);
                if dry_run || self.give(&claim)? {
                    claims.push(claim);
                } else {
                    done.problem = Some("it was claimed meanwhile; run `adopt` again".into());
                }
            }
        }
        Ok(done)
    }
}
