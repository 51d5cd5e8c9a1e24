//! A CNI IPAM plugin that leases pod addresses from per-node blocks, and its operator's tool.
//!
//! A node owns *blocks* of addresses. Each block is one file on that node, and a pod's address is a
//! *lease* in that file, taken under a file lock. Only getting or returning a whole block involves
//! anyone else, through a *ledger*.
//!
//! Each layer uses only those above it, and no files of a layer import each other in a circle:
//!
//! | Layer | Job |
//! |---|---|
//! | `address` | address sets and arithmetic; no I/O |
//! | `config` | the `ipam` section, parsed once into checked types; no I/O |
//! | `allocate` | leases and blocks, and every decision about them; no I/O |
//! | `host` | the boot, the clock, namespaces, netlink, a pod's link |
//! | `store` | locks, block files, host-local's files, caches and the log, changed in transactions |
//! | `evidence` | the judge of whether an address is in use, and its witnesses |
//! | `recovery` | brings the records in line with the host |
//! | `node` | leases on one host, under the network's lock; knows no source and no API |
//! | `kube` | the Kubernetes API client |
//! | `cluster` | what the ledgers in the cluster share: the cache, the cluster lock, reconciling |
//! | `source` | ranges, and the `file`, `kubernetes` and `calico` ledgers, each with its own ADD |
//! | `inspect` | reports, validation and planning |
//! | `routes` | routes to other nodes' blocks, and their watcher |
//! | `agent` | a node's one long-running process: the watcher, yielding, and metrics over HTTP |
//! | `controller` | the cluster's one long-running process: claims of nodes that are gone, and the pools' status |
//! | `install` | puts the executable on a node, also in another plugin's place, and takes it off |
//! | `cni` | the environment and standard input in, a result or an error out |
//! | `cli` | the operator's commands |
//!
//! The product is the executable; [`run`] is all that this library offers.
//!
//! # Where a change goes
//!
//! | To change | Go to |
//! |---|---|
//! | A key of the `ipam` section | `config/mod.rs`; `config/source.rs` if it belongs to one source |
//! | Which address a pod gets | `allocate/next_step.rs` |
//! | What the nodes' subnet or the ServiceCIDR leaves of a pool; which claims are routed | `config/occupied.rs`; `routes/wanted.rs` |
//! | How large a claim is | `allocate/carve.rs` |
//! | Which definitions of a name count; which folder an address space has | `source/namesakes.rs`; `store/spaces.rs` |
//! | What a tenant's definition may not do | `host/paths.rs`, `store/trust.rs`, `kube/trust.rs` |
//! | Which blocks go back; what is yielded | `allocate/free.rs`; `allocate/yielding.rs` |
//! | Who holds a sticky address | `allocate/sticky.rs`, each source's `sticky.rs`, and `conf/kubernetes/policy.yaml` |
//! | Whose a reserved address is; when a workload has no more use for an address | `allocate/reservation.rs`; `cluster/workloads.rs` |
//! | What is marked under Calico; where an address comes from there | `allocate/marks.rs`; `source/calico/ledger/choose/` |
//! | A new ledger | a folder in `source/`, and its arms in `source/verbs.rs` and `source/inspection.rs` |
//! | A new witness | a new file in `evidence/`; its `mod.rs` says where to call it |
//! | When a lease counts as dead | `evidence/judge.rs` |
//! | When a dead node's claim goes | `cluster/gone.rs`; `cluster/sweep.rs` carries that out |
//! | A field in `show` | `inspect/report/usage.rs`, which gives the JSON; a table's column is in `cli/show/` |
//! | A finding of `check` | `inspect/report/audit.rs`; for a whole cluster, `inspect/cluster/audit.rs` |
//! | A metric | `inspect/metrics.rs` |
//! | What is written to disk | `store/format.rs`, and `docs/design/state-format.md` |
//! | The protocol in the cluster | `source/` or `cluster/`; add its operation to `simulation/history.rs`, and its safeguard to `simulation/safeguards.toml` |
//! | An error's CNI code | `cni/failure.rs` |
//! | The DaemonSet or the controller's Deployment | `conf/helm/block-ipam/templates`, and its plain twin in `conf/kubernetes` |
//! | A command or a flag | the command's file in `cli/` |

#[macro_use]
mod host;

mod address;
mod agent;
mod allocate;
mod cli;
mod cluster;
mod cni;
mod config;
mod controller;
mod evidence;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod inspect;
mod install;
mod kube;
mod node;
mod recovery;
mod routes;
#[cfg(test)]
mod simulation;
mod source;
mod store;

/// Acts as the plugin if `CNI_COMMAND` is set and there are no arguments, else as the operator's
/// tool. Returns the exit status.
pub fn run() -> u8 {
    let called = std::env::var_os("CNI_COMMAND").is_some_and(|verb| !verb.is_empty());
    match std::env::args_os().nth(1) {
        None if called => cni::run(),
        Some(argument) if argument == host::defender::ARGUMENT => host::defender::run(),
        _ => cli::run(),
    }
}
