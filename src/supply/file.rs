//! The `file` ledger, for one host: a block is claimed by creating its file.

use ipnet::IpNet;

use super::BlockRequest;
use crate::allocate::{fitted_block, next_block};

/// The lowest block that meets the request, if there is room for one.
pub fn free_block(request: &BlockRequest) -> Option<IpNet> {
    match request.containing {
        Some(address) => fitted_block(address, &request.local, request.pool.block_size),
        None => next_block(
            &request.pool.eligible,
            &request.local,
            request.pool.block_size,
            0,
        ),
    }
}
