//! The `calico` ledger against a real API server, with the rights of Calico's CNI role.
//!
//! Schemas come from the folder `CALICO_CRDS`, else from `CALICO_BIN/crds`, else they are open.
//! `real_calico` runs Calico's own programs, from `CALICO_BIN`.

#[path = "../support/cluster.rs"]
mod cluster;
#[path = "../support/mod.rs"]
mod support;

mod claims;
mod commands;
mod offline;
mod pools;
mod real_calico;
mod repair;
mod site;
mod switching;
