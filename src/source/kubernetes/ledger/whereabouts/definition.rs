use ipnet::IpNet;

use crate::address::AddressSet;
use crate::config::{Layout, Whereabouts};

/// One configuration of whereabouts', as its records know it.
pub struct Definition {
    /// With which the names of its records start.
    pub(super) prefix: String,
    pub(super) is_sliced: bool,
    pub(super) address_space: String,
    pub(super) cidrs: Vec<IpNet>,
    /// The part of them that it gives out.
    pub(super) addresses: AddressSet,
}

impl Definition {
    pub(super) fn new(config: &Whereabouts, address_space: &str, layout: &Layout) -> Definition {
        let ranges: AddressSet = layout.pools().map(|pool| pool.range).collect();
        Definition {
            prefix: match &*config.network_name {
                "" => String::new(),
                name => format!("{name}-"),
            },
            is_sliced: config.is_sliced,
            address_space: address_space.to_owned(),
            cidrs: layout.pools().map(|pool| pool.cidr).collect(),
            addresses: ranges.union(&layout.on_request()),
        }
    }

    pub(super) fn subnets(&self) -> AddressSet {
        self.cidrs.iter().copied().collect()
    }
}
