//! What a report says of blocks in which others allocate too.

use ipnet::IpNet;

use super::facts::Facts;
use super::usage::{LeaseView, SharedUsage};
use crate::address::{AddressSet, Span};
use crate::config::Pool;

impl Facts<'_> {
    /// `None` with another ledger, or if it gave no answer.
    pub(super) fn shared_usage(&self, pool: &Pool, held: &AddressSet) -> Option<SharedUsage> {
        let own = self.own_shares.as_ref()?;
        let marked = own
            .blocks
            .iter()
            .flat_map(|(_, share)| share.marked.spans());
        let marked = AddressSet::of(pool.range).intersect(&marked.collect());
        let borrowed = own.blocks.iter().filter(|(_, share)| share.is_borrowed);
        let borrowed = held.intersect(&borrowed.map(|(cidr, _)| *cidr).collect());
        let unallocated = || pool.eligible.minus(&self.allocated()).size();
        Some(SharedUsage {
            marked: marked.size(),
            idle_marked: marked.minus(held).size(),
            borrowed: borrowed.intersect(&AddressSet::of(pool.range)).size(),
            unallocated: self.claims.is_some().then(unallocated),
            borrowing: own.lends,
        })
    }

    pub(super) fn is_borrowed(&self, block: IpNet) -> bool {
        let mut own = self.own_shares.iter().flat_map(|it| &it.blocks);
        own.any(|(cidr, share)| *cidr == block && share.is_borrowed)
    }

    /// Whether the ledger has the block of `lease`, but not the address as this node's or its pod's.
    /// A pod that calico-ipam served has a lease too, once it has been seen.
    pub(super) fn lacks_record(&self, lease: &LeaseView) -> bool {
        let address = lease.address;
        let mut own = self.own_shares.iter().flat_map(|it| &it.blocks);
        let Some((_, share)) = own.find(|(cidr, _)| Span::from(*cidr).contains(address)) else {
            return false;
        };
        let is_its_pods = |(it, container): &(_, String)| {
            *it == address && lease.container_id.as_ref() == Some(container)
        };
        !share.marked.contains(address) && !share.containers.iter().any(is_its_pods)
    }

    /// Addresses that are someone's other than this host's, as far as the ledger has said.
    pub(super) fn elsewhere(&self) -> AddressSet {
        let Some(own) = &self.own_shares else {
            let claimed = self.claims.iter().flatten().map(|claim| claim.cidr);
            let is_filed = |cidr: &IpNet| self.snapshot.blocks.iter().any(|it| it.id.cidr == *cidr);
            return claimed.filter(|cidr| !is_filed(cidr)).collect();
        };
        let marked = own
            .blocks
            .iter()
            .flat_map(|(_, share)| share.marked.spans());
        self.allocated().minus(&marked.collect())
    }

    /// Whatever is not free in the blocks of any node.
    fn allocated(&self) -> AddressSet {
        let claims = || self.claims.iter().flatten();
        let free = claims()
            .flat_map(|it| &it.share)
            .flat_map(|it| it.free.spans());
        AddressSet::from_iter(claims().map(|it| it.cidr)).minus(&free.collect())
    }
}
