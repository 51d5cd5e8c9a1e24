//! Attachments, leases and blocks, and the choices made among them. No I/O: time and what is
//! alive are arguments.

mod block;
mod carve;
mod choose;
mod demand;
mod lease;

pub use block::{Block, BlockId, ClaimRef, ClaimState, Header, Vacancy};
pub use carve::{fitted_block, next_block, whole_block};
pub use choose::FreeAddresses;
pub use demand::{Demand, Refusal, check_families, demands, widest_demands};
pub use lease::{Attachment, Boot, Holder, Lease, Moment, Netns, Pod, Record};
