//! A network's state under its lock. Every write and every cache goes through here.
//!
//! Nothing is rolled back: each change is ordered so that a kill after any part of it is harmless.

mod begin;
mod blocks;
mod caches;
mod hosts;
mod lease_files;
mod records;
mod resting;

pub use begin::{Freed, Mode, Transaction};
pub use caches::LastLook;
