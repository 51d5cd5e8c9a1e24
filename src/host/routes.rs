//! The main routing table, over netlink. Our routes carry a protocol number of their own, which is
//! all that has to survive a restart, and the kernel matches it when it deletes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::{fmt, io};

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, Parseable};
use netlink_packet_route::RouteNetlinkMessage as Request;
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use serde::Serialize;

use super::netlink::{Netlink, routes_of};
use crate::address::Family;

/// Not among those that iproute2 names.
const PROTOCOL: u8 = 177;
/// Worse than either family's default, so another route to the same block coexists and wins.
const METRIC: u32 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Hop {
    Via(IpAddr),
    Unreachable,
}

impl fmt::Display for Hop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Hop::Via(address) => write!(f, "via {address}"),
            Hop::Unreachable => f.write_str("unreachable"),
        }
    }
}

#[derive(Default)]
pub struct Routes {
    pub ours: BTreeMap<IpNet, Hop>,
    /// The subnets of the host's own interfaces.
    pub connected: Vec<IpNet>,
}

/// A route of the main table that matters here.
enum Route {
    Ours(IpNet, Hop),
    Connected(IpNet),
}

pub struct RouteTable(Netlink);

impl RouteTable {
    pub fn open() -> io::Result<RouteTable> {
        Netlink::open().map(RouteTable)
    }

    pub fn read(&self) -> io::Result<Routes> {
        let mut routes = Routes::default();
        for route in self.0.routes(read_route)? {
            match route {
                Route::Ours(block, hop) => _ = routes.ours.insert(block, hop),
                Route::Connected(subnet) => routes.connected.push(subnet),
            }
        }
        Ok(routes)
    }

    /// Fails rather than replace a route that is in the way.
    pub fn add(&self, block: IpNet, hop: Hop) -> io::Result<()> {
        let request = Request::NewRoute(message(block, hop));
        self.0.change(request, NLM_F_CREATE | NLM_F_EXCL)
    }

    pub fn remove(&self, block: IpNet, hop: Hop) -> io::Result<()> {
        self.0.change(Request::DelRoute(message(block, hop)), 0)
    }
}

fn read_route(payload: &[u8]) -> io::Result<Option<Route>> {
    // Other programs' routes end here, unparsed, so that no attribute of theirs can fail the list.
    let header = RouteHeader::parse(payload).map_err(io::Error::other)?;
    let is_ours = u8::from(header.protocol) == PROTOCOL;
    let is_kernels = header.protocol == RouteProtocol::Kernel;
    if header.table != RouteHeader::RT_TABLE_MAIN || !(is_ours || is_kernels) {
        return Ok(None);
    }
    let (mut destination, mut gateway, mut metric) = (None, None, 0);
    for attribute in (RouteMessage::parse(payload).map_err(io::Error::other)?).attributes {
        match attribute {
            RouteAttribute::Destination(address) => destination = ip(&address),
            RouteAttribute::Gateway(address) => gateway = ip(&address),
            RouteAttribute::Priority(priority) => metric = priority,
            _ => {}
        }
    }
    let cidr = destination.and_then(|ip| IpNet::new(ip, header.destination_prefix_length).ok());
    Ok(match cidr {
        Some(block) if is_ours && metric == METRIC => Some(Route::Ours(
            block,
            gateway.map_or(Hop::Unreachable, Hop::Via),
        )),
        Some(subnet) if is_kernels && subnet.prefix_len() < subnet.max_prefix_len() => {
            Some(Route::Connected(subnet))
        }
        _ => None,
    })
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match address {
        RouteAddress::Inet(ip) => Some((*ip).into()),
        RouteAddress::Inet6(ip) => Some((*ip).into()),
        _ => None,
    }
}

fn message(block: IpNet, hop: Hop) -> RouteMessage {
    let mut route = routes_of(Family::of(block));
    route.header.table = RouteHeader::RT_TABLE_MAIN;
    route.header.protocol = PROTOCOL.into();
    route.header.scope = RouteScope::Universe;
    route.header.destination_prefix_length = block.prefix_len();
    route.attributes = vec![
        RouteAttribute::Destination(block.network().into()),
        RouteAttribute::Priority(METRIC),
    ];
    match hop {
        Hop::Via(address) => {
            route.header.kind = RouteType::Unicast;
            (route.attributes).push(RouteAttribute::Gateway(address.into()));
        }
        Hop::Unreachable => route.header.kind = RouteType::Unreachable,
    }
    route
}
