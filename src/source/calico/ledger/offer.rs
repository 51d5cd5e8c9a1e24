//! Calico's pools, as they apply to one node.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::address::{AddressSet, Family};
use crate::config::{Openness, PoolOptions, PoolSelection};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Offer {
    pub pools: Vec<(IpNet, PoolOptions)>,
    /// The pools that are not open to every namespace, each with its selector.
    #[serde(default)]
    pub selectors: Vec<(IpNet, String)>,
    /// Pools that are disabled but for a pod that names its address.
    #[serde(default)]
    pub by_address_only: Vec<IpNet>,
    /// Whether a node may have addresses in other nodes' blocks.
    #[serde(default)]
    pub lends: bool,
}

impl Offer {
    /// Fits it to one pod, to whose namespace some pools are `closed`. As in calico-ipam, that does
    /// not bind a pod that names its pool or address, and such a pod may have an address that the
    /// ledger keeps back: that is what it is kept for.
    pub fn open_to(&mut self, selection: &PoolSelection, requested: &AddressSet, closed: &[IpNet]) {
        for (cidr, options) in &mut self.pools {
            if requested.overlaps(*cidr) && self.by_address_only.contains(cidr) {
                options.openness = Openness::Manual;
            }
            let mut named = selection.of(Family::of(*cidr)).pools.iter();
            if requested.overlaps(*cidr) || named.any(|word| options.is_called(*cidr, word)) {
                options.exclude = options.exclude.minus(requested).into();
            } else if closed.contains(cidr) {
                options.namespaces = Some([].into());
            }
        }
    }
}
