//! Taking over from whereabouts, with pods running.
//!
//! whereabouts takes the lowest address that its own records lack, so the two cannot share a range.
//! No node claims in one until `adopt` has claimed each address of those records for its pod's node.

mod records;

use std::collections::BTreeMap;

use serde::Serialize;

use super::adopt::PATIENCE;
use super::claims::{self, BlockClaim, Freshness};
use super::{Kubernetes, Result};
use crate::address::{Address, AddressSet};
use crate::allocate::{Attachment, Origin, Pod};
use crate::config::{Pool, is_identifier};
use crate::kube::{Node, PodObject};
use crate::supply::{self, Network};
use records::{Allocation, IpPool};

/// On a claim that its node has not taken up: `NAMESPACE/POD/UID/CONTAINER/INTERFACE`, or nothing
/// if the pod's sandbox may be gone. The node then goes by what it can see.
const HEIR: &str = "block-ipam.io/inherited-by";

/// What was done about one of whereabouts' allocations.
#[derive(Serialize)]
pub struct TakenOver {
    pub address: Address,
    pub pod: String,
    /// For which it is claimed. `None` if its pod is gone, and it is free.
    pub node: Option<String>,
    pub problem: Option<String>,
}

/// It may be cut short anywhere, and run again. `others` are the networks that are adopted in the
/// same run: an address that Multus lists under one of their names is left to that one.
pub fn take_over(
    network: &Network,
    others: &[&str],
    dry_run: bool,
) -> supply::Result<Vec<TakenOver>> {
    let (source, layout) = (network.ledger(), network.source.layout(None)?);
    let ledger = source.as_deref().and_then(|it| it.as_kubernetes());
    let Some((ledger, config)) = ledger.zip(network.config.whereabouts()) else {
        return Ok(Vec::new());
    };
    let (api, space) = (ledger.api, ledger.address_space);
    api.allow(PATIENCE);
    let pools = IpPool::list(api, config)?;
    let claims = ledger.select(&[], Freshness::Latest)?.items;
    let nodes = Node::list(api).map_err(|error| {
        claims::forbidden_unless(error, "`adopt` needs an administrator's kubeconfig")
    })?;
    let nodes = BTreeMap::from_iter(nodes.iter().map(|node| (&node.metadata.name, node)));
    let mut all = Vec::new();
    for pool in pools {
        let mut settled = Vec::new();
        for (address, allocation) in pool.unadopted(space) {
            if !layout.pools().any(|it| it.has(address)) {
                continue;
            }
            api.allow(PATIENCE);
            let (namespace, name) = allocation.podref.split_once('/').unwrap_or_default();
            let pod = ledger.running_pod(namespace, name)?;
            let attached_by = pod.as_ref().and_then(|it| it.addresses().remove(&address)?);
            let attached_by = attached_by.as_deref().and_then(|it| it.rsplit('/').next());
            if attached_by.is_some_and(|it| it != network.name() && others.contains(&it)) {
                continue;
            }
            let mut done = TakenOver {
                address,
                pod: allocation.podref.clone(),
                node: pod.as_ref().map(|pod| pod.spec.node_name.clone()),
                problem: None,
            };
            if let Some(pod) = &pod {
                let mut unknown = Node::default();
                unknown.metadata.name.clone_from(&pod.spec.node_name);
                let node = nodes.get(&pod.spec.node_name).copied().unwrap_or(&unknown);
                let claim = ledger.inherited(address, node, pod, allocation);
                done.problem = ledger.give_unless_claimed(&claim, &claims, dry_run)?;
            }
            settled.extend(Some(address).filter(|_| done.problem.is_none()));
            all.push(done);
        }
        if !dry_run && !settled.is_empty() {
            pool.note_adopted(api, space, &AddressSet::from_iter(settled))?;
        }
    }
    Ok(all)
}

impl Kubernetes<'_> {
    /// Fails while whereabouts has allocations in `pool` that no claim may protect.
    pub(super) fn wait_for_take_over(&self, pool: &Pool) -> Result<()> {
        let Some(config) = self.whereabouts else {
            return Ok(());
        };
        let pools = IpPool::list(self.api, config)?;
        let unadopted = pools.iter().flat_map(|it| it.unadopted(self.address_space));
        match unadopted.filter(|(address, _)| pool.has(*address)).count() {
            0 => Ok(()),
            count => Err(records::not_taken_over(count, pool.cidr)),
        }
    }

    /// The UIDs of this node's pods that have not finished.
    pub fn own_pods(&self) -> Result<Vec<String>> {
        let mut uids = Vec::new();
        PodObject::for_each(self.api, Some(self.node), |pod| {
            uids.extend((!pod.has_finished()).then_some(pod.metadata.uid));
        })?;
        Ok(uids)
    }

    fn running_pod(&self, namespace: &str, name: &str) -> Result<Option<PodObject>> {
        if !is_identifier(namespace) || name.is_empty() {
            return Ok(None);
        }
        let pod = PodObject::get(self.api, namespace, name)?;
        Ok(pod.filter(|pod| !pod.spec.node_name.is_empty() && !pod.has_finished()))
    }

    fn inherited(
        &self,
        address: Address,
        node: &Node,
        pod: &PodObject,
        by: &Allocation,
    ) -> BlockClaim {
        let spec = self.spec_for(node, address.ip().into());
        let mut claim = BlockClaim::new(spec, Origin::Inherited);
        let mut heir = String::new();
        if !pod.addresses().is_empty() {
            let (pod, uid) = (&by.podref, &pod.metadata.uid);
            heir = format!("{pod}/{uid}/{}/{}", by.container, by.ifname);
        }
        claim.metadata.annotations.insert(HEIR.into(), heir);
        claim
    }

    /// What is in the way, if anything. `claims` are those that there were at the start.
    fn give_unless_claimed(
        &self,
        claim: &BlockClaim,
        claims: &[BlockClaim],
        dry_run: bool,
    ) -> Result<Option<String>> {
        Ok(
            match claims.iter().find(|it| it.overlaps(claim.spec.cidr)) {
                Some(other) if other.spec.node == claim.spec.node && other.is_single() => None,
                Some(other) => Some(format!("{}; delete this pod", other.objection())),
                None if dry_run || self.give(claim)? => None,
                None => Some("it was claimed meanwhile; run `adopt` again".to_owned()),
            },
        )
    }
}

impl BlockClaim {
    pub(super) fn is_inherited(&self) -> bool {
        self.metadata.annotations.contains_key(HEIR)
    }

    pub(super) fn forget_heir(&mut self) {
        self.metadata.annotations.remove(HEIR);
    }

    pub(super) fn heir(&self) -> Option<(Attachment, Pod)> {
        let words = self.metadata.annotations.get(HEIR)?.split('/');
        let [namespace, name, uid, container, ifname] =
            Vec::from_iter(words.map(String::from)).try_into().ok()?;
        let fits = is_identifier(&container) && ifname.len() <= 15;
        let pod = Pod {
            namespace,
            name,
            uid,
        };
        fits.then_some((Attachment { container, ifname }, pod))
    }
}
