//! Crashes, failing disks, reboots and lost state, made for real. After each of them no address
//! has two live holders, every address can be had again, and no live pod has lost its lease.

#[path = "../support/mod.rs"]
mod support;

mod host;
mod node;
mod pods;
mod trace;

mod arrival;
mod blind;
mod damage;
mod disk;
mod docs;
mod index;
mod input;
mod leaks;
mod locks;
mod multus;
mod netns;
mod previous_release;
mod reboot;
mod shared_folder;
mod soak;
mod stored;
mod sweeps;
