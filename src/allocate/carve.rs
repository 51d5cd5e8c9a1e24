//! Finds room for a new block. Everything here works on intervals, so neither a pool's size nor
//! how much of it is excluded affects the cost.

use ipnet::IpNet;

use crate::address::{Address, AddressSet, Span};

/// A block of the full size that holds a `wanted` address and overlaps nothing `taken`. `index`
/// chooses among those addresses; 0 gives the lowest block.
pub fn whole_block(
    wanted: &AddressSet,
    taken: &AddressSet,
    size: u8,
    index: u128,
) -> Option<IpNet> {
    let family = wanted.first()?.family();
    let widened = taken
        .spans()
        .filter(|span| span.first.family() == family)
        .map(|span| Span {
            first: Span::from(span.first.block(size)).first,
            last: Span::from(span.last.block(size)).last,
        });
    let address = wanted.minus(&widened.collect()).nth_wrapping(index)?;
    Some(address.block(size))
}

/// The largest block around `address`, up to `size`, that overlaps nothing `taken`.
pub fn fitted_block(address: Address, taken: &AddressSet, size: u8) -> Option<IpNet> {
    (size..=address.family().bits())
        .map(|size| address.block(size))
        .find(|block| !taken.overlaps(*block))
}

/// A whole block if there is one, else one of the gaps that blocks of another size have left.
pub fn next_block(wanted: &AddressSet, taken: &AddressSet, size: u8, index: u128) -> Option<IpNet> {
    whole_block(wanted, taken, size, index)
        .or_else(|| fitted_block(wanted.minus(taken).nth_wrapping(index)?, taken, size))
}
