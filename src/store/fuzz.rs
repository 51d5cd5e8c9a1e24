//! What `crate::fuzz` needs of the store's private parts. A transaction would not do: it takes the
//! boot from the host, so that an input would mean something else on each machine.

pub use super::format::{decode_record, encode_record};
pub use super::roster::{decode as decode_roster, encode as encode_roster};

use super::error::Result;
use super::scan::Scan;
use super::{Scope, Store};
use crate::allocate::Boot;

pub fn scan(store: &Store, boot: Boot, scope: Scope) -> Result<Scan> {
    store.scan(&boot.into(), scope)
}

#[cfg(test)]
pub fn read_index(store: &Store, boot: Boot) -> Option<super::index::Index> {
    super::index::Index::read(store, boot)
}
