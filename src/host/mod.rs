//! What the kernel says: the boot, the time, this host's name, namespaces, addresses and routes.

#[macro_use]
pub mod stand_in;

mod clock;
pub mod defender;
mod files;
mod frames;
mod heartbeat;
mod identity;
mod kernel;
mod netlink;
mod netns;
pub mod paths;
mod replies;
pub mod routes;
mod storage;
mod wire;

pub use clock::{age_of, instant, now, sleep, spawn, time_until, wall_clock};
pub use files::{Doing, IoError, if_exists, read_text, text_of};
pub use heartbeat::{Heartbeat, locked};
pub use identity::{hostname, machine_id, written_node_name};
#[cfg(test)]
pub use kernel::Route;
pub use kernel::{HostRoute, Kernel, Link};
pub use netlink::open_kernel;
pub use netns::{enter_host_mounts, has_left, open_namespace, own_namespace};
pub use storage::is_on_network_storage;
pub use wire::Wire;
