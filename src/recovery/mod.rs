//! Brings a network's records in line with the host, so that no address in use reads as free and
//! none that is unused stays held. The decisions are in `allocate`, and the verdicts in `evidence`.

mod arrival;
mod blocks;
mod error;
mod lease_files;
mod records;
mod state;

pub use blocks::Opening;
pub use error::Error;
pub use records::Records;
pub use state::State;
