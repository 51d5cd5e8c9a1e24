//! A *guard* is a claim for the address of one running pod, where another claim is in the way.
//!
//! That happens only when the cluster has forgotten: a restore brings back an earlier owner's claim,
//! or another node is quicker to claim the block. The other claim may go at any moment, so the pod
//! needs a record of its own. A guard is never leased from, so it may overlap anything, and it ends
//! with its lease. Whoever has the block around it passes its address over.

use ipnet::IpNet;
use xxhash_rust::xxh64::xxh64;

use super::claims::{self, BlockClaim, Freshness, Spec};
use super::client::BlockClaims;
use crate::address::AddressSet;
use crate::allocate::Origin;
use crate::kube::Result;

const GUARD: &str = "block-ipam.io/guard";

impl BlockClaim {
    pub fn is_guard(&self) -> bool {
        self.metadata.labels.contains_key(GUARD)
    }
}

impl BlockClaims<'_> {
    /// The addresses that other nodes, or other networks, guard. If the node `knew_some`, the API
    /// server's cache is not believed: it may be from before they were made.
    pub fn guarded(&self, knew_some: bool) -> Result<AddressSet> {
        let freshness = if knew_some {
            Freshness::Latest
        } else {
            Freshness::Any
        };
        let mut guards = claims::with_label(self.api, GUARD, freshness)?;
        guards
            .retain(|guard| guard.spec.address_space == self.address_space && !self.is_ours(guard));
        Ok(guards.iter().map(|guard| guard.spec.cidr).collect())
    }

    /// `None` if it is there already.
    pub(super) fn guard(&self, single: IpNet) -> Result<Option<BlockClaim>> {
        rare_path!("a pod's address gets a guard");
        let spec = Spec {
            addresses: self.own_node()?.next_hops(),
            ..self.spec(single)
        };
        let mut guard = BlockClaim::new(spec, Origin::Node);
        guard.metadata.name = self.guard_name(single);
        guard.metadata.labels.insert(GUARD.into(), "true".into());
        self.submit(guard)
    }

    /// The other claim may have the address's own name.
    pub(super) fn guard_name(&self, single: IpNet) -> String {
        let owner = xxh64(format!("{} {}", self.node, self.network).as_bytes(), 0);
        format!("{}.{owner:016x}", claims::name(self.address_space, single))
    }
}
