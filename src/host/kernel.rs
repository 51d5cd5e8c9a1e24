//! Questions to the kernel about addresses, routes, interfaces and network namespaces. They are
//! answered from its memory, so no process or filesystem on the host can hold one up.

use std::fs::File;
use std::io;

use ipnet::IpNet;

use crate::address::Address;
use crate::allocate::{Interface, NetnsId};

/// A route for one address alone, with no gateway.
#[derive(Clone, Copy, PartialEq)]
pub enum HostRoute {
    /// The address is the host's own.
    Local,
    /// To the interface of this index, as `ptp` and Calico route a pod.
    To(u32),
}

pub struct Link {
    pub interface: Interface,
    /// The ID of the netns that its other end is in, if that is another. Negative once that
    /// netns has ended.
    pub peer_netns: Option<i32>,
}

pub trait Kernel {
    /// Identifies the host's netns: by its cookie, which is never reused, since Linux 5.14.
    fn host(&self) -> io::Result<u64>;

    /// The ID of the netns that `file` is, which is given one if it has none.
    fn identify(&self, file: &File) -> io::Result<NetnsId>;

    /// Whether a live netns has this ID. Needs Linux 5.0.
    fn is_alive(&self, id: i32) -> io::Result<bool>;

    fn netns_ids(&self) -> io::Result<Vec<i32>>;

    fn host_addresses(&self) -> io::Result<Vec<IpNet>>;

    /// The addresses in the netns of this ID; none if it has ended. Needs Linux 4.20.
    fn addresses_in(&self, id: i32) -> io::Result<Vec<IpNet>>;

    /// The interface of this index, in the netns of this ID or else the host's.
    fn link(&self, netns: Option<i32>, index: u32) -> io::Result<Option<Link>>;

    /// The interface called `name` in the netns of this ID, else its first with a peer or parent.
    fn interface_in(&self, id: i32, name: &str) -> io::Result<Option<Interface>>;

    /// The route that the host would use for `address`, if it is one for that address alone.
    fn host_route(&self, address: Address) -> io::Result<Option<HostRoute>>;

    fn host_routes(&self) -> io::Result<Vec<(Address, HostRoute)>>;
}
