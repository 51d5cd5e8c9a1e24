//! The `calico` ledger: claims are records in Calico's own IPAMBlocks, so Calico routes them.
//!
//! Calico allocates in a node's blocks too (tunnels, borrowers, the pods of calico-ipam), so an
//! affinity is not ownership. An address is ours only by a mark or an allocation (see
//! `attribute`), and both are made by compare-and-swap on the IPAMBlock, which is also what decides
//! Calico's own races.

mod affinity;
mod attribute;
mod block;
mod choose;
mod claim;
mod cluster;
mod confirm;
mod datastore;
mod hand_back;
mod list;
mod pools;
mod records;
mod release;
mod selector;
mod source;
mod write;

use std::cell::Cell;
use std::time::Duration;

use ipnet::IpNet;
use serde_json::Value;

pub use cluster::BlockSummary;
pub use hand_back::{HandedBack, hand_back};
#[cfg(any(test, fuzzing))]
pub use selector::{Labels, Selector};
pub(super) use source::Source;

use super::{Applicant, Collected, Files, Holding, Ledger, LedgerResult, Listed, Offer, Outcome};
use crate::address::AddressSet;
use crate::allocate::{Attachment, Block, BlockRequest, Claim, Origin, OwnClaim};
use crate::config::{CalicoGroup, Config};
use crate::kube::{Api, ApiError};
use attribute::Owner;
use block::IpamBlock;
use datastore::{Datastore, Kind};
use pools::Limits;
use records::{cidr_of, name_of};

type Result<T> = std::result::Result<T, ApiError>;

const MALFORMED: &str = "its allocations do not agree with its CIDR and attributes";

pub struct Calico<'a> {
    store: Datastore<'a>,
    owner: Owner,
    limits: Cell<Option<Limits>>,
}

/// Every node's blocks.
#[derive(Default)]
struct Blocks {
    sound: Vec<IpamBlock>,
    malformed: Vec<IpNet>,
}

impl Blocks {
    fn cidrs(&self) -> impl Iterator<Item = IpNet> {
        let sound = self.sound.iter().map(|block| block.cidr);
        sound.chain(self.malformed.iter().copied())
    }
}

impl<'a> Calico<'a> {
    fn new(config: &Config, node: &str, api: &'a Api, group: Option<CalicoGroup>) -> Calico<'a> {
        Calico {
            store: Datastore::new(api, group),
            owner: Owner {
                node: node.to_owned(),
                network: config.locator.name.clone(),
            },
            limits: Cell::new(None),
        }
    }

    fn read(&self, cidr: IpNet) -> Result<Option<IpamBlock>> {
        let object = self.store.get(Kind::Block, &name_of(cidr))?;
        object.map(|object| checked(cidr, object)).transpose()
    }

    /// Those of the blocks that exist and are sound. It writes nothing.
    fn peek_all(&self, cidrs: impl IntoIterator<Item = IpNet>) -> Result<Vec<IpamBlock>> {
        let mut blocks = Vec::new();
        for cidr in cidrs {
            let object = self.store.peek(Kind::Block, &name_of(cidr))?;
            blocks.extend(object.and_then(|object| checked(cidr, object).ok()));
        }
        Ok(blocks)
    }

    fn blocks(&self) -> Result<Blocks> {
        let mut blocks = Blocks::default();
        for object in self.store.list(Kind::Block, &[])? {
            let cidr = cidr_of(&object);
            match IpamBlock::parse(object) {
                Some(block) => blocks.sound.push(block),
                None => blocks.malformed.extend(cidr),
            }
        }
        Ok(blocks)
    }

    fn limits(&self) -> Result<Limits> {
        let limits = (self.limits.get()).map_or_else(|| Limits::read(&self.store), Ok)?;
        self.limits.set(Some(limits));
        Ok(limits)
    }

    fn is_routed_here(&self, block: &IpamBlock) -> bool {
        block.node() == Some(&self.owner.node)
    }

    fn free_in(&self, block: &IpamBlock) -> Result<AddressSet> {
        if block.is_cooling() {
            return Ok(block.free(self.limits()?.cool_down));
        }
        Ok(block.free(Duration::ZERO))
    }
}

impl Ledger for Calico<'_> {
    fn offer(&self) -> LedgerResult<Option<Offer>> {
        let offer = pools::offer(&self.store, &self.owner.node, self.limits()?)?;
        Ok(Some(offer))
    }

    fn closed_to(&self, namespace: &str, offer: &Offer) -> LedgerResult<Vec<IpNet>> {
        Ok(pools::closed_to(self.store.api, namespace, offer)?)
    }

    fn own_claims(&self, blocks: &[Block], files: Files) -> LedgerResult<Vec<OwnClaim>> {
        let own = blocks.iter().filter(|it| *it.id.node == self.owner.node);
        Ok(self.claims(&own.map(|it| it.id.cidr).collect(), files)?)
    }

    fn claim(&self, request: &BlockRequest, by: &Applicant, _: Origin) -> LedgerResult<Outcome> {
        let mut start = xxhash_rust::xxh64::xxh64(self.owner.node.as_bytes(), 0);
        let outcome = self.store.retrying(|| match request.containing {
            Some(address) => self.claim_address(request, address, by),
            None => self.claim_any(
                request,
                by,
                std::mem::replace(&mut start, fastrand::u64(..)),
            ),
        });
        Ok(outcome?)
    }

    fn confirm(&self, holding: &Holding, _: Origin) -> LedgerResult<Outcome> {
        Ok(self.store.retrying(|| self.reconcile(holding))?)
    }

    fn free(&self, attachment: &Attachment) -> LedgerResult<AddressSet> {
        Ok(self.free_attachment(attachment)?)
    }

    fn give_back(&self, claim: &Claim) -> LedgerResult<()> {
        let (cidr, claim) = (claim.cidr, &claim.reference);
        let owner = &self.owner;
        let is_unchanged = |block: &IpamBlock| {
            block.records_of(owner).is_empty()
                || block.claim(owner, &AddressSet::default()).reference == *claim
        };
        if !self
            .store
            .retrying(|| self.release(owner, cidr, is_unchanged))?
        {
            return Err(Kind::Block.changed(cidr).into());
        }
        Ok(())
    }

    fn list(&self) -> LedgerResult<Vec<Listed>> {
        Ok(self.listing()?)
    }

    fn collect_nodes(&self, grace: Duration, dry_run: bool) -> LedgerResult<Vec<Collected>> {
        Ok(self.collect(grace, dry_run)?)
    }
}

fn denied(why: impl Into<String>) -> Result<Outcome> {
    Ok(Outcome::Denied(why.into()))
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
