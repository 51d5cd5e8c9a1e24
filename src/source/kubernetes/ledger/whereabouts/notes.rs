//! What `adopt` leaves on whereabouts' records, so that nodes know which of them it has dealt with.
//!
//! An address does not identify an allocation: if whereabouts serves again, it gives the same address
//! to another pod. So an `IPPool` gets a digest of each allocation with its holder. A reservation is
//! made anew for each holder, so a label does for it.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use xxhash_rust::xxh64::xxh64;

use super::records::{Entry, Holder, IpPool, Metadata, POOLS, RESERVATIONS, collection};
use crate::address::{Address, AddressSet, Span};
use crate::kube::{Api, Result};

/// The label of a reservation, and the annotation of an `IPPool` that lists addresses. Nodes of the
/// release before go by that list alone.
pub const ADOPTED: &str = "block-ipam.io/adopted";
/// The annotation that lists digests. One with a `?` before it stems from the list of addresses.
const HOLDERS: &str = "block-ipam.io/adopted-holders";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Noted {
    No,
    /// Its address was adopted, perhaps for an earlier holder.
    ByAddress,
    Exactly,
}

pub enum Note<'m> {
    Addresses(AddressSet),
    Holders(BTreeSet<&'m str>),
}

impl Note<'_> {
    pub fn on<'m>(pool: &'m Metadata, address_space: &str) -> Note<'m> {
        let words = |name| Some(pool.annotations.get(&key(name, address_space))?.split(','));
        if let Some(digests) = words(HOLDERS) {
            return Note::Holders(digests.collect());
        }
        let spans = words(ADOPTED).into_iter().flatten();
        Note::Addresses(spans.filter_map(|span| span.parse::<Span>().ok()).collect())
    }

    /// Whether an `adopt` that read no reservations has been here, and none since.
    pub fn has_only_addresses(&self) -> bool {
        matches!(self, Note::Addresses(addresses) if !addresses.is_empty())
    }

    pub fn of(&self, offset: &str, address: Option<Address>, holder: &Holder) -> Noted {
        let digest = digest(offset, holder);
        match self {
            Note::Addresses(all) if address.is_some_and(|it| all.contains(it)) => Noted::ByAddress,
            Note::Holders(all) if all.contains(&*digest) => Noted::Exactly,
            Note::Holders(all) if all.contains(&*format!("?{digest}")) => Noted::ByAddress,
            _ => Noted::No,
        }
    }
}

/// Writes the note afresh, for all of the pool's `entries`. The rest of the object stays as it is.
pub fn note_pool(api: &Api, pool: &IpPool, address_space: &str, entries: &[Entry]) -> Result<()> {
    let (mut digests, mut addresses) = (Vec::new(), Vec::new());
    for entry in entries {
        let digest = digest(entry.offset, entry.holder);
        match entry.noted {
            Noted::No => continue,
            Noted::ByAddress => digests.push(format!("?{digest}")),
            Noted::Exactly => digests.push(digest),
        }
        addresses.extend(pool.at(entry.offset));
    }
    let addresses = AddressSet::from_iter(addresses);
    let spans = Vec::from_iter(addresses.spans().map(|span| span.to_string()));
    let annotations = json!({
        key(ADOPTED, address_space): spans.join(","),
        key(HOLDERS, address_space): digests.join(","),
    });
    let patch = json!({ "metadata": { "annotations": annotations } });
    let Metadata {
        namespace, name, ..
    } = &pool.metadata;
    api.patch::<Value>(&collection(namespace, POOLS), name, patch)
        .map(drop)
}

pub fn note_reservation(api: &Api, reservation: &Metadata) -> Result<()> {
    let Metadata {
        namespace,
        name,
        uid,
        ..
    } = reservation;
    // The UID keeps the label off a later reservation of the same address.
    let patch = json!({ "metadata": { "uid": uid, "labels": { ADOPTED: "true" } } });
    match api.patch::<Value>(&collection(namespace, RESERVATIONS), name, patch) {
        Err(error) if !error.is(404) => Err(error),
        _ => Ok(()),
    }
}

fn key(name: &str, address_space: &str) -> String {
    match address_space {
        "" => name.to_owned(),
        space => format!("{name}.{space}"),
    }
}

fn digest(offset: &str, holder: &Holder) -> String {
    let Holder {
        container,
        ifname,
        podref,
    } = holder;
    let text = format!("{offset} {container} {ifname} {podref}");
    format!("{:016x}", xxh64(text.as_bytes(), 0))
}
