//! Puts the executable and networks on a node, and the executable in another plugin's place.

pub mod daemonset;
mod files;
mod stand_in;

pub use files::{executable, file};
pub use stand_in::{Plugin, Restored, StandIn};
