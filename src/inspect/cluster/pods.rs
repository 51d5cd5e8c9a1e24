//! Reads the pods' addresses, and works out which network each is of.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::networks::Network;
use super::{Census, Reader, Result};
use crate::address::{Address, AddressSet};
use crate::config::{Field, Json, is_flat};
use crate::kube::{NetworkAttachment, PodObject};
use crate::source::ClusterLedger;

pub struct PodAddress {
    pub address: Address,
    pub pod: Rc<Pod>,
    /// Its NetworkAttachmentDefinition, unless it is of the primary network.
    pub attachment: Option<String>,
    /// An index. `None` if another IPAM gave it.
    pub network: Option<usize>,
}

pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub node: String,
    /// The VM that it runs.
    pub vm: Option<String>,
    /// It may have had its DEL already.
    pub is_terminating: bool,
}

/// By `NAMESPACE/NAME`.
pub type Attachments = BTreeMap<String, Attachment>;

pub struct Attachment {
    /// The name in its configuration.
    network: String,
    pub is_flat: bool,
}

impl Reader<'_> {
    pub(super) fn attachments(&mut self) -> Result<Attachments> {
        let listed = NetworkAttachment::list(self.api);
        let read = |definition: NetworkAttachment| {
            let json = Json::parse(definition.spec.config.as_bytes()).ok()?;
            let root = Field::root(&json).ok()?;
            let name = root.get("name").and_then(|name| name.text().ok());
            let first = root.get("plugins").and_then(|list| list.items().next());
            let attachment = Attachment {
                network: name.unwrap_or(definition.name()).to_owned(),
                is_flat: is_flat(first.as_ref().unwrap_or(&root)),
            };
            Some((definition.full_name(), attachment))
        };
        let listed = self.optional("NetworkAttachmentDefinitions", listed)?;
        Ok(listed.into_iter().filter_map(read).collect())
    }

    pub(super) fn pods(&self, node: Option<&str>) -> Result<Vec<PodAddress>> {
        let (mut all, mut tick) = (Vec::new(), self.ticker("pods"));
        PodObject::for_each(self.api, node, |object| {
            tick();
            if object.spec.host_network || object.has_finished() {
                return;
            }
            let vm = object
                .controller()
                .filter(|(_, kind, _)| *kind == "VirtualMachineInstance");
            let (vm, addresses) = (vm.map(|(.., name)| name.to_owned()), object.addresses());
            let pod = Rc::new(Pod {
                namespace: object.metadata.namespace,
                name: object.metadata.name,
                node: object.spec.node_name,
                is_terminating: object.metadata.deletion_timestamp.is_some(),
                vm,
            });
            all.extend(
                addresses
                    .into_iter()
                    .map(|(address, attachment)| PodAddress {
                        address,
                        pod: pod.clone(),
                        attachment,
                        network: None,
                    }),
            );
        })?;
        all.sort_by_key(|it| it.address);
        Ok(all)
    }
}

impl Network {
    pub(super) fn backs(&self, held: &PodAddress) -> bool {
        (self.of_nodes.get(&held.pod.node)).is_some_and(|own| own.contains(held.address))
    }
}

impl Census {
    pub(super) fn place_pods(&mut self) {
        let is_secondary = |it: &Network| self.attachments.values().any(|by| by.network == it.name);
        let candidates = Vec::from_iter(self.networks.iter().map(|network| Candidate {
            // Where Calico has a pool but no blocks, it routes what host-local mode gives out.
            extent: match network.ledger {
                Some(ClusterLedger::Calico) => network.claims.iter().map(|it| it.cidr).collect(),
                _ => network.extent(),
            },
            is_secondary: is_secondary(network),
            network,
        }));
        let mut primaries = vec![0_usize; candidates.len()];
        for held in &mut self.pods {
            let name = held
                .attachment
                .as_deref()
                .map(|full| match self.attachments.get(full) {
                    Some(attachment) => attachment.network.as_str(),
                    None => full.rsplit('/').next().unwrap_or(full),
                });
            let ranks = candidates.iter().map(|it| it.rank(held, name));
            let best = ranks
                .enumerate()
                .filter_map(|(index, rank)| Some((rank?, index)))
                .min();
            held.network = best.map(|(_, index)| index);
            if let (Some(index), None) = (held.network, name) {
                primaries[index] += 1;
            }
        }
        // A pod's first address that is in no pool is still of the network that serves such pods.
        let primary = (0..primaries.len())
            .filter(|it| primaries[*it] > 0)
            .max_by_key(|it| primaries[*it]);
        for held in &mut self.pods {
            held.network = held
                .network
                .or(primary.filter(|_| held.attachment.is_none()));
            if let Some(index) = held.network {
                self.networks[index].has_pods = true;
            }
        }
    }
}

struct Candidate<'a> {
    network: &'a Network,
    extent: AddressSet,
    is_secondary: bool,
}

impl Candidate<'_> {
    /// How well an address of the network called `name`, or of the primary one, fits. Lower is better.
    fn rank(&self, held: &PodAddress, name: Option<&str>) -> Option<u8> {
        let network = self.network;
        if !self.extent.contains(held.address) {
            return None;
        }
        let is_backed = network.backs(held);
        match (network.ledger, name) {
            (Some(ClusterLedger::Kubernetes), Some(name)) if name != network.name => None,
            (Some(ClusterLedger::Kubernetes), Some(_)) => Some(u8::from(!is_backed)),
            (Some(ClusterLedger::Calico), Some(_)) => Some(2).filter(|_| is_backed),
            (None, Some(_)) => None,
            (Some(_), None) if !self.is_secondary => Some(u8::from(!is_backed)),
            (None, None) => Some(2).filter(|_| is_backed),
            (Some(_), None) => Some(3).filter(|_| is_backed),
        }
    }
}
