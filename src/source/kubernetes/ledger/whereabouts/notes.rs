//! What `adopt` leaves on whereabouts' records, so that nodes know which of them it has dealt with.
//!
//! An address does not identify an allocation: if whereabouts serves again, it gives the same address
//! to another pod. So an `IPPool` gets a digest of each allocation with its holder. A reservation is
//! made anew for each holder, so a label does for it.

use std::collections::BTreeSet;

use xxhash_rust::xxh64::xxh64;

use super::common::{Holder, Metadata};
use crate::address::{Address, AddressSet, Span};

/// The label of a reservation, and the annotation of an `IPPool` that lists addresses. Nodes of the
/// release before go by that list alone.
pub const ADOPTED: &str = "block-ipam.io/adopted";
/// The annotation that lists digests. One with a `?` before it stems from the list of addresses.
pub const HOLDERS: &str = "block-ipam.io/adopted-holders";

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
            Note::Addresses(all) if address.is_some_and(|address| all.contains(address)) => {
                Noted::ByAddress
            }
            Note::Holders(all) if all.contains(&*digest) => Noted::Exactly,
            Note::Holders(all) if all.contains(&*format!("?{digest}")) => Noted::ByAddress,
            _ => Noted::No,
        }
    }
}

pub fn key(name: &str, address_space: &str) -> String {
    match address_space {
        "" => name.to_owned(),
        space => format!("{name}.{space}"),
    }
}

pub fn digest(offset: &str, holder: &Holder) -> String {
    let Holder {
        container,
        ifname,
        podref,
    } = holder;
    let text = format!("{offset} {container} {ifname} {podref}");
    format!("{:016x}", xxh64(text.as_bytes(), 0))
}
