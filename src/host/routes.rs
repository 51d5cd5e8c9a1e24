//! The main routing table, over netlink. Our routes carry a protocol number of their own, which is
//! all that has to survive a restart, and the kernel matches it when it deletes.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::{fmt, io};

use futures_util::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteType,
};
use rtnetlink::{Handle, RouteMessageBuilder};
use serde::Serialize;
use tokio::runtime::{Builder, Runtime};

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

pub struct RouteTable {
    runtime: Runtime,
    handle: Handle,
}

impl RouteTable {
    pub fn open() -> io::Result<RouteTable> {
        let runtime = Builder::new_current_thread().enable_io().build()?;
        let (connection, handle, _) = runtime.block_on(async { rtnetlink::new_connection() })?;
        runtime.spawn(connection);
        Ok(RouteTable { runtime, handle })
    }

    pub fn read(&self) -> io::Result<Routes> {
        let mut routes = Routes::default();
        let families = [
            RouteMessageBuilder::<Ipv4Addr>::new().build(),
            RouteMessageBuilder::<Ipv6Addr>::new().build(),
        ];
        for family in families {
            self.run(
                self.handle
                    .route()
                    .get(family)
                    .execute()
                    .try_for_each(|route| {
                        routes.note(&route);
                        std::future::ready(Ok(()))
                    }),
            )?;
        }
        Ok(routes)
    }

    /// Fails rather than replace a route that is in the way.
    pub fn add(&self, block: IpNet, hop: Hop) -> io::Result<()> {
        self.run(self.handle.route().add(message(block, hop)?).execute())
    }

    pub fn remove(&self, block: IpNet, hop: Hop) -> io::Result<()> {
        self.run(self.handle.route().del(message(block, hop)?).execute())
    }

    fn run(&self, request: impl Future<Output = Result<(), rtnetlink::Error>>) -> io::Result<()> {
        self.runtime.block_on(request).map_err(|error| match error {
            rtnetlink::Error::NetlinkError(refusal) => refusal.to_io(),
            error => io::Error::other(error),
        })
    }
}

impl Routes {
    fn note(&mut self, route: &RouteMessage) {
        let (mut destination, mut gateway, mut metric) = (None, None, 0);
        for attribute in &route.attributes {
            match attribute {
                RouteAttribute::Destination(address) => destination = ip(address),
                RouteAttribute::Gateway(address) => gateway = ip(address),
                RouteAttribute::Priority(priority) => metric = *priority,
                _ => {}
            }
        }
        let header = &route.header;
        let cidr = destination.and_then(|ip| IpNet::new(ip, header.destination_prefix_length).ok());
        let Some(cidr) = cidr.filter(|_| header.table == RouteHeader::RT_TABLE_MAIN) else {
            return;
        };
        if u8::from(header.protocol) == PROTOCOL && metric == METRIC {
            self.ours
                .insert(cidr, gateway.map_or(Hop::Unreachable, Hop::Via));
        } else if header.protocol == RouteProtocol::Kernel
            && cidr.prefix_len() < cidr.max_prefix_len()
        {
            self.connected.push(cidr);
        }
    }
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match address {
        RouteAddress::Inet(ip) => Some((*ip).into()),
        RouteAddress::Inet6(ip) => Some((*ip).into()),
        _ => None,
    }
}

fn message(block: IpNet, hop: Hop) -> io::Result<RouteMessage> {
    let route = RouteMessageBuilder::<IpAddr>::new()
        .protocol(PROTOCOL.into())
        .priority(METRIC);
    let route = route.destination_prefix(block.network(), block.prefix_len());
    let route = route.and_then(|route| match hop {
        Hop::Via(address) => route.gateway(address),
        Hop::Unreachable => Ok(route.kind(RouteType::Unreachable)),
    });
    Ok(route.map_err(io::Error::other)?.build())
}
