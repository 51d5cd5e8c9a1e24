//! Taking marks away: a spare block, the blocks of a node that is gone, and the way back to
//! calico-ipam.

use std::collections::BTreeMap;
use std::time::Duration;

use ipnet::IpNet;
use serde::Serialize;
use serde_json::{Value, json};

use super::Calico;
use super::Result;
use super::affinity::{Affinity, State};
use super::block::{IpamBlock, Owner};
use super::pools::Limits;
use super::records::{BLOCK, HANDLE, retrying, set, text};
use crate::address::{Address, AddressSet};
use crate::allocate::Pod;
use crate::host::timestamp;
use crate::kube::Node;
use crate::supply::{Action, Collected};

/// A lease, as far as Calico's records can express it.
pub struct Tenant {
    pub address: Address,
    /// `None` if the holder is unknown.
    pub container: Option<String>,
    pub pod: Pod,
}

/// What became of one lease.
#[derive(Debug, Serialize)]
pub struct Handover {
    pub address: Address,
    pub handle: String,
    /// As `namespace/name`. Without it, Calico's controller never frees the address.
    pub pod: Option<String>,
    /// Why Calico's records could not take it; they are left as they are.
    pub problem: Option<String>,
}

impl Calico<'_> {
    /// Removes `owner`'s marks if the block is still `due` for that, and the block too if nothing
    /// else is in it. One attempt.
    pub(super) fn release(
        &self,
        owner: &Owner,
        cidr: IpNet,
        due: impl Fn(&IpamBlock) -> bool,
    ) -> Result<bool> {
        let api = self.api;
        let mut affinity = Affinity::read(api, &owner.node, cidr)?;
        let was_releasing = affinity.state() == Some(State::PendingDeletion);
        let block = self.read(cidr)?;
        if !block.as_ref().is_none_or(due) {
            return Ok(false);
        }
        let is_routed = block
            .as_ref()
            .is_some_and(|block| block.node() == Some(&owner.node));
        if let Some(mut block) = block.filter(|block| !block.marked(owner).is_empty()) {
            block.unmark(owner);
            // If an administrator hands out the blocks, the node could not get a deleted one back.
            let goes = block.is_empty()
                && (block.node().is_none() || is_routed && Limits::read(api)?.may_create_blocks);
            if goes {
                if affinity.state().is_some() {
                    affinity.enter(api, State::PendingDeletion)?;
                }
                BLOCK.delete(api, block.encode())?;
                return affinity.delete(api).map(|()| true);
            }
            // Calico allocated here while an earlier attempt was under way.
            if was_releasing && is_routed {
                affinity.enter(api, State::Confirmed)?;
            }
            self.save(&block)?;
        }
        if was_releasing && !is_routed {
            affinity.delete(api)?;
        }
        Ok(true)
    }

    /// The pins keep Calico's controller from removing a deleted Node's blocks, so this does.
    pub(super) fn collect(&self, grace: Duration, dry_run: bool) -> Result<Vec<Collected>> {
        let (mut exists, mut collected) = (BTreeMap::new(), Vec::new());
        for block in self.blocks()?.into_iter().filter_map(|(_, block)| block) {
            for owner in block.owners() {
                // Calico's credential may get a Node but not list them.
                if !exists.contains_key(&owner.node) {
                    exists.insert(
                        owner.node.clone(),
                        Node::get(self.api, &owner.node)?.is_some(),
                    );
                }
                let gone = exists.get(&owner.node) == Some(&false);
                let Some(action) = Action::due(gone, block.node_gone_for(&owner), grace) else {
                    continue;
                };
                // A node that came back meanwhile has marked afresh, under another version.
                let seen = block.claim(&owner).map(|claim| claim.reference);
                let unchanged =
                    |now: &IpamBlock| now.claim(&owner).map(|claim| claim.reference) == seen;
                let act = || match action {
                    Action::Delete => self.release(&owner, block.cidr, unchanged),
                    _ => self
                        .read(block.cidr)?
                        .filter(unchanged)
                        .map_or(Ok(false), |mut now| {
                            now.note_node_gone(&owner, gone);
                            self.save(&now).map(|_| true)
                        }),
                };
                if dry_run || action == Action::Wait || retrying(self.api, act)? {
                    collected.push(Collected {
                        cidr: block.cidr,
                        node: owner.node,
                        action,
                    });
                }
            }
        }
        Ok(collected)
    }

    /// The blocks in which this network has marks on this node, whatever their affinities say.
    pub fn marked_blocks(&self) -> Result<Vec<IpNet>> {
        let blocks = self.blocks()?.into_iter().filter_map(|(_, block)| block);
        Ok(blocks
            .filter(|block| block.claim(&self.owner).is_some())
            .map(|block| block.cidr)
            .collect())
    }

    /// Records `tenants` as calico-ipam would have, and frees the other marks, in one write to the
    /// block. Doing it again changes nothing.
    pub fn hand_over(
        &self,
        cidr: IpNet,
        tenants: &[Tenant],
        dry_run: bool,
    ) -> Result<Vec<Handover>> {
        let attributes = tenants.iter().map(|tenant| self.attribute_for(tenant));
        let attributes: Vec<Value> = attributes.collect::<Result<_>>()?;
        retrying(self.api, || {
            let mut block = self.read(cidr)?.unwrap_or_else(|| IpamBlock::draft(cidr));
            let marked = block.marked(&self.owner);
            let available = marked.union(&block.free(Duration::ZERO));
            block.unmark(&self.owner);
            let (mut handovers, mut counts) = (Vec::new(), BTreeMap::new());
            for (tenant, attribute) in tenants.iter().zip(&attributes) {
                let (address, handle) = (tenant.address, text(&attribute["handle_id"]));
                let mut problem = None;
                if block.is_draft() {
                    problem = Some("its IPAMBlock is gone; `block-ipam gc` makes it again".into());
                } else if available.contains(address) {
                    block.assign(&AddressSet::of(address), Some(attribute.clone()));
                    *counts.entry(handle).or_insert(0) += 1;
                } else if tenant.container.is_none() {
                    // We only found the address in use, and Calico already records its holder.
                    continue;
                } else if block
                    .attribute(address)
                    .is_some_and(|it| it["handle_id"] != handle)
                {
                    problem = Some(format!(
                        "Calico has it allocated to {}",
                        block.holder(address)
                    ));
                }
                let field = |key| attribute["secondary"][key].as_str();
                let pod = field("namespace")
                    .zip(field("pod"))
                    .map(|(space, name)| format!("{space}/{name}"));
                handovers.push(Handover {
                    address,
                    handle: handle.to_owned(),
                    pod,
                    problem,
                });
            }
            let has_changed = !marked.is_empty() || !counts.is_empty();
            if has_changed && !dry_run {
                // Handles first, as in Calico: its DEL needs one, and one with no address is harmless.
                for (handle, count) in counts {
                    self.count_in_handle(handle, cidr, count)?;
                }
                self.save(&block)?;
            }
            Ok(handovers)
        })
    }

    /// Calico's controller frees the address of a pod that it cannot find, and a lease may hold a
    /// name cut short. So the pod is named only if the API has it, on this node.
    fn attribute_for(&self, tenant: &Tenant) -> Result<Value> {
        let (
            Owner { node, network },
            Pod {
                namespace,
                name,
                uid,
            },
        ) = (&self.owner, &tenant.pod);
        let mut secondary = json!({ "node": node, "timestamp": timestamp() });
        let is_name = |word| crate::config::is_identifier(word);
        if is_name(namespace) && is_name(name) {
            let pods = format!("/api/v1/namespaces/{namespace}/pods");
            let pod = self.api.get::<Value>(&pods, name)?.unwrap_or_default();
            // A static pod's UID is known to kubelet alone; its mirror has it in an annotation.
            let mirrored = &pod["metadata"]["annotations"]["kubernetes.io/config.mirror"];
            let has_uid = |it: &Value| it.as_str().is_some_and(|it| it.starts_with(uid));
            if pod["spec"]["nodeName"] == *node
                && (has_uid(&pod["metadata"]["uid"]) || has_uid(mirrored))
            {
                set(&mut secondary, &["namespace"], namespace.as_str().into());
                set(&mut secondary, &["pod"], name.as_str().into());
            }
        }
        let unknown = || format!("unknown-{}", super::name_of(tenant.address.ip().into()));
        let container = tenant.container.clone().unwrap_or_else(unknown);
        Ok(json!({ "handle_id": format!("{network}.{container}"), "secondary": secondary }))
    }

    fn count_in_handle(&self, handle: &str, cidr: IpNet, count: u32) -> Result<()> {
        let name = handle.to_lowercase();
        let draft = || HANDLE.draft(&name, json!({ "handleID": handle, "deleted": false }));
        let mut object = HANDLE.get(self.api, &name)?.unwrap_or_else(draft);
        set(
            &mut object,
            &["spec", "block", &cidr.to_string()],
            count.into(),
        );
        HANDLE.save(self.api, &object).map(drop)
    }
}
