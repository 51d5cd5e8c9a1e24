//! One node's way to Calico's blocks, in one network.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;
use serde_json::Value;

use super::attribute::Owner;
use super::block::IpamBlock;
use super::datastore::{Datastore, Kind, Seen};
use super::offer::Offer;
use super::pools::{self, Limits};
use super::records::{cidr_of, name_of};
use crate::address::AddressSet;
use crate::config::CalicoGroup;
use crate::kube::{Api, ApiError, Result};

pub(super) const MALFORMED: &str = "its allocations do not agree with its CIDR and attributes";

pub struct IpamBlocks<'a> {
    pub(super) store: Datastore<'a>,
    pub(super) owner: Owner,
    limits: Rc<Cell<Option<Limits>>>,
}

/// What one call has read, and need not read again.
pub struct Learnt {
    datastore: Rc<Seen>,
    limits: Rc<Cell<Option<Limits>>>,
}

impl Learnt {
    /// With no `group`, it is whichever the cluster serves.
    pub fn new(group: Option<CalicoGroup>) -> Learnt {
        Learnt {
            datastore: Rc::new(Seen::new(group)),
            limits: Rc::default(),
        }
    }
}

/// Every node's blocks.
#[derive(Default)]
pub(super) struct Blocks {
    pub(super) sound: Vec<IpamBlock>,
    pub(super) malformed: Vec<IpNet>,
}

impl Blocks {
    pub(super) fn parse(objects: Vec<Value>) -> Blocks {
        let mut blocks = Blocks::default();
        for object in objects {
            let cidr = cidr_of(&object);
            match IpamBlock::parse(object) {
                Some(block) => blocks.sound.push(block),
                None => blocks.malformed.extend(cidr),
            }
        }
        blocks
    }

    pub(super) fn cidrs(&self) -> impl Iterator<Item = IpNet> {
        let sound = self.sound.iter().map(|block| block.cidr);
        sound.chain(self.malformed.iter().copied())
    }
}

impl<'a> IpamBlocks<'a> {
    pub fn new(api: &'a Api, node: &str, network: &str, learnt: &Learnt) -> IpamBlocks<'a> {
        IpamBlocks {
            store: Datastore::new(api, learnt.datastore.clone()),
            owner: Owner {
                node: node.to_owned(),
                network: network.to_owned(),
            },
            limits: learnt.limits.clone(),
        }
    }

    /// As no node in particular.
    pub fn of_cluster(api: &'a Api) -> IpamBlocks<'a> {
        IpamBlocks::new(api, "", "", &Learnt::new(None))
    }

    /// Its answer serves the requests that follow, so this costs none of its own.
    pub fn check_answers(&self) -> Result<()> {
        self.store.open().map(drop)
    }

    pub fn offer(&self) -> Result<Offer> {
        pools::offer(&self.store, &self.owner.node, self.limits()?)
    }

    /// The pools of `offer` that do not select `namespace`, which is empty for a call with none.
    pub fn closed_to(&self, namespace: &str, offer: &Offer) -> Result<Vec<IpNet>> {
        pools::closed_to(self.store.api, namespace, offer)
    }

    pub(super) fn read(&self, cidr: IpNet) -> Result<Option<IpamBlock>> {
        let object = self.store.get(Kind::Block, &name_of(cidr))?;
        object.map(|object| checked(cidr, object)).transpose()
    }

    /// Those of the blocks that exist and are sound. It writes nothing.
    pub(super) fn peek_all(
        &self,
        cidrs: impl IntoIterator<Item = IpNet>,
    ) -> Result<Vec<IpamBlock>> {
        let mut blocks = Vec::new();
        for cidr in cidrs {
            let object = self.store.peek(Kind::Block, &name_of(cidr))?;
            blocks.extend(object.and_then(|object| checked(cidr, object).ok()));
        }
        Ok(blocks)
    }

    pub(super) fn blocks(&self) -> Result<Blocks> {
        Ok(Blocks::parse(self.store.list(Kind::Block, &[])?))
    }

    pub(super) fn limits(&self) -> Result<Limits> {
        let limits = (self.limits.get()).map_or_else(|| Limits::read(&self.store), Ok)?;
        self.limits.set(Some(limits));
        Ok(limits)
    }

    pub(super) fn is_routed_here(&self, block: &IpamBlock) -> bool {
        block.node() == Some(&self.owner.node)
    }

    pub(super) fn free_in(&self, block: &IpamBlock) -> Result<AddressSet> {
        let mut cool_down = Duration::ZERO;
        if block.is_cooling() {
            cool_down = self.limits()?.cool_down;
        }
        Ok(block.free(cool_down, self.store.api.clock()))
    }
}

pub(super) fn checked(cidr: IpNet, object: Value) -> Result<IpamBlock> {
    IpamBlock::parse(object)
        .filter(|block| block.cidr == cidr)
        .ok_or_else(|| ApiError::Setup {
            problem: format!("IPAMBlock {} is malformed: {MALFORMED}", name_of(cidr)),
            remedy: "it is left untouched, so correct it with kubectl",
            missing: false,
        })
}
