//! The `calico` ledger: claims are marks in Calico's own IPAMBlocks, so Calico routes them.
//!
//! Calico allocates in a node's blocks too (tunnels, borrowers, the pods of calico-ipam), so an
//! affinity is not ownership. Only marked addresses are leasable, and every mark is made by
//! compare-and-swap on the IPAMBlock, which is also what decides Calico's own races.

mod affinity;
mod block;
mod claim;
mod hand_back;
mod pools;
mod records;
mod release;
mod selector;
mod source;

use std::time::Duration;

use ipnet::IpNet;
use serde_json::Value;

pub use hand_back::{HandedBack, hand_back};
#[cfg(any(test, fuzzing))]
pub use selector::{Labels, Selector};
pub(super) use source::Source;

use super::{Collected, Ledger, LedgerResult, Listed, Offer, Outcome};
use crate::address::AddressSet;
use crate::allocate::{BlockRequest, ClaimRef, Origin, OwnClaim};
use crate::config::Config;
use crate::kube::{Api, ApiError};
use affinity::{Affinity, State};
use block::{IpamBlock, Owner};
use pools::Limits;
use records::{BLOCK, cidr_of, name_of, retrying};

type Result<T> = std::result::Result<T, ApiError>;

const MALFORMED: &str = "its allocations do not agree with its CIDR and attributes";

pub struct Calico<'a> {
    api: &'a Api,
    owner: Owner,
}

impl<'a> Calico<'a> {
    pub fn new(config: &Config, node: &str, api: &'a Api) -> Calico<'a> {
        let owner = Owner {
            node: node.to_owned(),
            network: config.locator.name.clone(),
        };
        Calico { api, owner }
    }

    fn read(&self, cidr: IpNet) -> Result<Option<IpamBlock>> {
        BLOCK
            .get(self.api, &name_of(cidr))?
            .map(|object| checked(cidr, object))
            .transpose()
    }

    fn save(&self, block: &IpamBlock) -> Result<IpamBlock> {
        checked(block.cidr, BLOCK.save(self.api, &block.encode())?)
    }

    /// Every node's blocks; `None` for one that is malformed.
    fn blocks(&self) -> Result<Vec<(IpNet, Option<IpamBlock>)>> {
        let objects: Vec<Value> = BLOCK.list(self.api, &[])?;
        let live = objects
            .into_iter()
            .filter(|object| !records::is_deleted(object));
        Ok(live
            .filter_map(|object| Some((cidr_of(&object)?, IpamBlock::parse(object))))
            .collect())
    }

    fn is_routed_here(&self, block: &IpamBlock) -> bool {
        block.node() == Some(&self.owner.node)
    }

    fn free(&self, block: &IpamBlock) -> Result<AddressSet> {
        let cool_down = if block.is_cooling() {
            Limits::read(self.api)?.cool_down
        } else {
            Duration::ZERO
        };
        Ok(block.free(cool_down))
    }
}

impl Ledger for Calico<'_> {
    fn offer(&self, namespaces: &[String]) -> LedgerResult<Option<Offer>> {
        Ok(Some(pools::offer(self.api, &self.owner.node, namespaces)?))
    }

    fn own_claims(&self, _known: &[&str]) -> LedgerResult<Vec<OwnClaim>> {
        let mut claims = Vec::new();
        for affinity in Affinity::of_node(self.api, &self.owner.node)? {
            let block = BLOCK
                .peek(self.api, &name_of(affinity.cidr))?
                .and_then(IpamBlock::parse);
            let block = block.filter(|block| !block.is_deleted() && self.is_routed_here(block));
            let Some((claim, block)) = block.and_then(|it| Some((it.claim(&self.owner)?, it)))
            else {
                continue;
            };
            // A free address may be one whose mark was taken away under a running pod.
            let confirmed = affinity.state() == Some(State::Confirmed)
                && block.pin(&self.owner).is_some()
                && block.node_gone_for(&self.owner).is_none()
                && self.free(&block)?.is_empty();
            claims.push(OwnClaim {
                claim,
                confirmed,
                origin: Origin::Node,
            });
        }
        Ok(claims)
    }

    fn claim(&self, request: &BlockRequest, _: Origin) -> LedgerResult<Outcome> {
        let mut start = xxhash_rust::xxh64::xxh64(self.owner.node.as_bytes(), 0);
        let outcome = retrying(self.api, || match request.containing {
            Some(address) => self.claim_address(request, address),
            None => self.claim_any(request, std::mem::replace(&mut start, fastrand::u64(..))),
        });
        Ok(outcome?)
    }

    fn confirm(&self, block: IpNet, leased: &AddressSet, _: Origin) -> LedgerResult<Outcome> {
        Ok(retrying(self.api, || self.claim_again(block, leased))?)
    }

    fn give_back(&self, cidr: IpNet, claim: &ClaimRef) -> LedgerResult<()> {
        let is_unchanged = |block: &IpamBlock| {
            block
                .claim(&self.owner)
                .is_none_or(|now| now.reference == *claim)
        };
        if !retrying(self.api, || self.release(&self.owner, cidr, is_unchanged))? {
            return Err(BLOCK.changed(cidr).into());
        }
        Ok(())
    }

    fn list(&self) -> LedgerResult<Vec<Listed>> {
        let affinities = Affinity::list(self.api, &[])?;
        let mut listed = Vec::new();
        for (cidr, block) in self.blocks()? {
            let Some(block) = block else {
                let problem = Some(MALFORMED.to_owned());
                listed.push(Listed {
                    cidr,
                    node: String::new(),
                    problem,
                });
                continue;
            };
            for owner in block.owners() {
                let problem = problem(&block, &owner, &affinities).map(str::to_owned);
                listed.push(Listed {
                    cidr,
                    node: owner.node,
                    problem,
                });
            }
        }
        // Several networks of one node may have marks in a block.
        listed.dedup_by(|next, kept| {
            let same = (next.cidr, &next.node) == (kept.cidr, &kept.node);
            if same && kept.problem.is_none() {
                kept.problem = next.problem.take();
            }
            same
        });
        Ok(listed)
    }

    fn collect_nodes(&self, grace: Duration, dry_run: bool) -> LedgerResult<Vec<Collected>> {
        Ok(self.collect(grace, dry_run)?)
    }
}

fn problem(block: &IpamBlock, owner: &Owner, affinities: &[Affinity]) -> Option<&'static str> {
    let is_confirmed = |it: &Affinity| {
        it.cidr == block.cidr && it.node() == owner.node && it.state() == Some(State::Confirmed)
    };
    if block.node_gone_for(owner).is_some() {
        Some("its Node is gone")
    } else if block.node() != Some(&owner.node) {
        Some("Calico no longer has the block as that node's")
    } else if !affinities.iter().any(is_confirmed) {
        Some("it has no confirmed BlockAffinity, so BIRD does not announce it")
    } else if block.pin(owner).is_none() {
        Some("its pin was released, so Calico may delete it as empty")
    } else {
        None
    }
}

fn checked(cidr: IpNet, object: Value) -> Result<IpamBlock> {
    IpamBlock::parse(object)
        .filter(|block| block.cidr == cidr)
        .ok_or_else(|| ApiError::Setup {
            problem: format!("IPAMBlock {} is malformed: {MALFORMED}", name_of(cidr)),
            remedy: "it is left untouched, so correct it with kubectl",
            missing: false,
        })
}
