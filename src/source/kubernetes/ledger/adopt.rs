//! `adopt`: claims each Node's podCIDR for it, before the nodes move to shared pools.

use ipnet::IpNet;
use serde::Serialize;

use super::claims::{self, BlockClaim, Freshness, Spec};
use super::client::{BlockClaims, Verdict};
use super::resource::forbidden_unless;
use crate::address::{AddressSet, Family, Span};
use crate::allocate::{Origin, fitted_block};
use crate::config::Layout;
use crate::kube::{Node, Result};

/// What was done about one podCIDR.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Adoption {
    pub node: String,
    #[serde(rename = "podCIDR")]
    pub pod_cidr: IpNet,
    /// The new claims. None if the Node had all of it already.
    pub claimed: Vec<IpNet>,
    pub problem: Option<String>,
}

impl BlockClaims<'_> {
    pub fn adopt_pod_cidrs(&self, layout: &Layout, dry_run: bool) -> Result<Vec<Adoption>> {
        let claims = self.select(&[], Freshness::Latest)?.items;
        let nodes = Node::list(self.api).map_err(|error| {
            forbidden_unless(error, "`adopt` needs an administrator's kubeconfig")
        })?;
        let mut adoptions = Vec::new();
        for node in &nodes {
            let is_in_a_pool = |cidr: &IpNet| layout.pools().any(|pool| pool.has(*cidr));
            for pod_cidr in node.pod_cidrs().into_iter().filter(is_in_a_pool) {
                let mut adoption = Adoption {
                    node: node.metadata.name.clone(),
                    pod_cidr,
                    claimed: Vec::new(),
                    problem: None,
                };
                self.adopt_pod_cidr(node, &claims, dry_run, &mut adoption)?;
                adoptions.push(adoption);
            }
        }
        // Only when every podCIDR is claimed may a node that kept to its own claim anywhere.
        if !dry_run && adoptions.iter().all(|adoption| adoption.problem.is_none()) {
            for claim in claims
                .iter()
                .filter(|claim| claim.spec.network == self.network)
            {
                self.end_confinement(claim)?;
            }
        }
        Ok(adoptions)
    }

    fn adopt_pod_cidr(
        &self,
        node: &Node,
        claims: &[BlockClaim],
        dry_run: bool,
        adoption: &mut Adoption,
    ) -> Result<()> {
        let pod_cidr = adoption.pod_cidr;
        let largest = Family::of(pod_cidr).largest_block();
        if pod_cidr.prefix_len() < largest {
            adoption.problem = Some(format!(
                "it is larger than a /{largest}, the largest claim; use a pool that is disjoint \
                 from the podCIDRs"
            ));
            return Ok(());
        }
        let inside = || claims.iter().filter(|claim| claim.overlaps(pod_cidr));
        let is_its_own = |claim: &&BlockClaim| {
            claim.spec.node == node.metadata.name && claim.spec.network == self.network
        };
        adoption.problem = inside().find(|claim| !is_its_own(claim)).map(|other| {
            format!(
                "{}; delete the pods that node {:?} has there",
                other.objection(),
                adoption.node
            )
        });
        for block in gaps(pod_cidr, inside().map(|claim| claim.spec.cidr).collect()) {
            if dry_run || self.claim_for(node, block)? {
                adoption.claimed.push(block);
            } else {
                let problem = format!("{block} was claimed meanwhile; run `adopt` again");
                adoption.problem = Some(problem);
            }
        }
        Ok(())
    }

    /// Claims `block` for `node`. False if another claim came first.
    fn claim_for(&self, node: &Node, block: IpNet) -> Result<bool> {
        self.give(&BlockClaim::new(
            self.spec_for(node, block),
            Origin::Offered,
        ))
    }

    pub(super) fn spec_for(&self, node: &Node, block: IpNet) -> Spec {
        Spec {
            node: node.metadata.name.clone(),
            machine_id: node.machine_id().to_owned(),
            addresses: node.next_hops(),
            ..self.spec(block)
        }
    }

    /// Makes a claim for another node. False if another claim came first.
    pub(super) fn give(&self, claim: &BlockClaim) -> Result<bool> {
        let Some(created) = self.submit(claim.clone())? else {
            return Ok(false);
        };
        if let Verdict::Overlaps(_) = self.verify(&created, &[])? {
            return claims::delete(self.api, &created).map(|_| false);
        }
        Ok(true)
    }

    fn end_confinement(&self, listed: &BlockClaim) -> Result<()> {
        let mut claim = Some(listed.clone());
        for attempt in 0.. {
            let Some(mut confined) = claim.filter(|claim| claim.origin() == Origin::Confined)
            else {
                break;
            };
            confined.set_origin(Origin::Adopted);
            if claims::update(self.api, &confined)?.is_some() {
                break;
            }
            self.api.back_off(attempt)?;
            let current = self.in_region(listed.spec.region, Freshness::Latest)?.items;
            claim = current
                .into_iter()
                .find(|claim| claim.metadata.uid == listed.metadata.uid);
        }
        Ok(())
    }
}

/// The fewest blocks that fill what `taken` leaves of `pod_cidr`.
fn gaps(pod_cidr: IpNet, mut taken: AddressSet) -> Vec<IpNet> {
    let mut blocks = Vec::new();
    while let Some(address) = AddressSet::of(Span::from(pod_cidr)).minus(&taken).first()
        && let Some(block) = fitted_block(address, &taken, pod_cidr.prefix_len())
    {
        taken = taken.union(&AddressSet::of(block));
        blocks.push(block);
    }
    blocks
}
