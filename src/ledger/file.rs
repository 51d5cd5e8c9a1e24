//! The `file` ledger, for one host: a block is claimed by creating its file.

use ipnet::IpNet;

use super::Wish;
use crate::allocate::{fitted_block, next_block};

/// The lowest block that meets the wish, if there is room for one.
pub fn free_block(wish: &Wish) -> Option<IpNet> {
    match wish.containing {
        Some(address) => fitted_block(address, &wish.local, wish.pool.block_size),
        None => next_block(&wish.pool.eligible, &wish.local, wish.pool.block_size, 0),
    }
}
