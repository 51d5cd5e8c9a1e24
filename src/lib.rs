//! A CNI IPAM plugin that leases pod addresses from per-node blocks, and its operator's tool.
//!
//! A node owns *blocks* of addresses. Each block is one file on that node, and a pod's address is a
//! *lease* in that file, taken under a file lock. Only getting or returning a whole block involves
//! anyone else, through a *ledger*.
//!
//! Each layer uses only those above it:
//!
//! | Layer | Job |
//! |---|---|
//! | `address` | address sets and arithmetic; no I/O |
//! | `config` | the `ipam` section, parsed once into checked types; no I/O |
//! | `allocate` | attachments, leases, blocks, choosing an address; no I/O |
//! | `host` | the boot, the clock, namespaces, the survey, routes |
//! | `store` | locks, block files, host-local's files, the log |
//! | `cluster` | the API client and the kept copy |
//! | `ledger` | who owns which block: `file`, `kubernetes`, `calico` |
//! | `network` | joins all of the above into ADD, DEL, CHECK and GC |
//! | `cni` | the environment and standard input in, a result or an error out |
//! | `cli` | the operator's commands |
//!
//! The product is the executable; [`run`] is all that this library offers.

mod address;
mod allocate;
mod cli;
mod cni;
mod config;
#[cfg(test)]
mod fuzz;
mod host;
mod kube;
mod network;
mod store;
mod supply;

use nix::sys::signal::{SigSet, Signal};

/// Acts as the plugin if `CNI_COMMAND` is set and there are no arguments, else as the operator's
/// tool. Returns the exit status.
pub fn run() -> u8 {
    // A closed pipe or socket is then an error like any other.
    let _ = SigSet::from(Signal::SIGPIPE).thread_block();
    let called = std::env::var_os("CNI_COMMAND").is_some_and(|verb| !verb.is_empty());
    if called && std::env::args_os().len() <= 1 {
        cni::run()
    } else {
        cli::run()
    }
}
