//! An IPAMBlock, and the marks in it. No I/O.
//!
//! A mark is an allocation whose attribute names us as its owner, so Calico gives that address to
//! nobody. All but one use the handle that Calico reserves for Windows, which `calicoctl ipam
//! check` does not count as leaks. But Calico deletes a block that holds nothing else as empty, so
//! one mark, the pin, has a handle of its own.

use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::records::{BLOCK, cidr_of, is_deleted, is_draft, items, name_of, set, text};
use crate::address::{Address, AddressSet, Span, is_block};
use crate::allocate::Claim;
use crate::allocate::ClaimRef;
use crate::host::{time_since, timestamp};

const OWNER: &str = "block-ipam";
const WINDOWS_HANDLE: &str = "windows-reserved-ipam-handle";
const NODE_GONE: &str = "nodeGoneAt";

/// The node and network that a mark belongs to. It is kept in the mark's attribute, because Calico
/// erases a block's labels and annotations.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub node: String,
    pub network: String,
}

impl Owner {
    fn of(attribute: &Value) -> Option<Owner> {
        let field = |key| text(&attribute["secondary"][key]).to_owned();
        (field("owner") == OWNER).then(|| Owner {
            node: field("node"),
            network: field("network"),
        })
    }

    fn has(&self, attribute: &Value) -> bool {
        let fields = &attribute["secondary"];
        fields["owner"] == OWNER && fields["node"] == self.node && fields["network"] == self.network
    }
}

pub struct IpamBlock {
    pub cidr: IpNet,
    object: Value,
    /// For each address, an index into `attributes`.
    slots: Vec<Option<usize>>,
    attributes: Vec<Value>,
    /// The offsets that have changed hands since it was read.
    changed: Vec<usize>,
}

impl IpamBlock {
    /// `cidr` must be a block. A new one's sequence number starts at the time, as in Calico.
    pub fn draft(cidr: IpNet) -> IpamBlock {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let spec = json!({
            "cidr": cidr,
            "sequenceNumber": since_epoch.as_nanos() as u64,
            "strictAffinity": false,
            "deleted": false,
        });
        IpamBlock {
            cidr,
            object: BLOCK.draft(&name_of(cidr), spec),
            slots: vec![None; Span::from(cidr).size() as usize],
            attributes: Vec::new(),
            changed: Vec::new(),
        }
    }

    /// `None` if the object's fields contradict each other. Such a block is never written to.
    pub fn parse(object: Value) -> Option<IpamBlock> {
        let cidr = cidr_of(&object).filter(|cidr| is_block(*cidr))?;
        let attributes = items(&object["spec"]["attributes"]).to_vec();
        let slot = |slot: &Value| match slot {
            Value::Null => Some(None),
            _ => usize::try_from(slot.as_u64()?)
                .ok()
                .filter(|at| *at < attributes.len())
                .map(Some),
        };
        let slots: Vec<_> = items(&object["spec"]["allocations"])
            .iter()
            .map(slot)
            .collect::<Option<_>>()?;
        (slots.len() as u128 == Span::from(cidr).size()).then_some(IpamBlock {
            cidr,
            object,
            slots,
            attributes,
            changed: Vec::new(),
        })
    }

    pub fn is_draft(&self) -> bool {
        is_draft(&self.object)
    }

    pub fn is_deleted(&self) -> bool {
        is_deleted(&self.object)
    }

    /// The node that Calico routes it to.
    pub fn node(&self) -> Option<&str> {
        let affinity = text(&self.object["spec"]["affinity"]);
        Some(affinity.strip_prefix("host:").unwrap_or(affinity)).filter(|node| !node.is_empty())
    }

    pub fn set_node(&mut self, node: &str) {
        set(
            &mut self.object,
            &["spec", "affinity"],
            format!("host:{node}").into(),
        );
        set(
            &mut self.object,
            &["spec", "affinityClaimTime"],
            timestamp().into(),
        );
    }

    pub fn is_empty(&self) -> bool {
        self.slots.iter().all(Option::is_none)
    }

    pub fn attribute(&self, address: Address) -> Option<&Value> {
        self.attributes
            .get((*self.slots.get(self.offset(address)?)?)?)
    }

    /// Who has the address in Calico's records, for messages.
    pub fn holder(&self, address: Address) -> String {
        let attribute = self.attribute(address).unwrap_or(&Value::Null);
        let field = |key| text(&attribute["secondary"][key]);
        match Owner::of(attribute) {
            Some(Owner { node, network }) => format!("network {network:?} on node {node:?}"),
            None if !field("pod").is_empty() => {
                format!(
                    "pod {:?}",
                    format!("{}/{}", field("namespace"), field("pod"))
                )
            }
            None if cooled_for(attribute).is_some() => "its cool-down".to_owned(),
            None => format!("handle {:?}", text(&attribute["handle_id"])),
        }
    }

    /// Whether a newer Calico has left freed addresses to cool down.
    pub fn is_cooling(&self) -> bool {
        self.in_use()
            .any(|attribute| cooled_for(attribute).is_some())
    }

    pub fn free(&self, cool_down: Duration) -> AddressSet {
        let has_cooled = |attribute| cooled_for(attribute).is_some_and(|time| time >= cool_down);
        self.select(|attribute| attribute.is_none_or(has_cooled))
    }

    pub fn marked(&self, owner: &Owner) -> AddressSet {
        self.select(|attribute| attribute.is_some_and(|attribute| owner.has(attribute)))
    }

    pub fn owners(&self) -> Vec<Owner> {
        let mut owners: Vec<Owner> = self.in_use().filter_map(Owner::of).collect();
        owners.sort();
        owners.dedup();
        owners
    }

    pub fn pin(&self, owner: &Owner) -> Option<Address> {
        let is_pin = |mark: &Value| owner.has(mark) && mark["handle_id"] != WINDOWS_HANDLE;
        self.select(|attribute| attribute.is_some_and(is_pin))
            .first()
    }

    /// The claim's version is the sequence number at which it was last marked. The block's own
    /// version would not do: it moves whenever Calico frees an address of its own.
    pub fn claim(&self, owner: &Owner) -> Option<Claim> {
        let reference = ClaimRef {
            uid: text(&self.object["metadata"]["uid"]).to_owned(),
            version: text(&self.mark_of(owner)?["secondary"]["version"]).to_owned(),
        };
        Some(Claim {
            cidr: self.cidr,
            reference,
            leasable: self.marked(owner),
        })
    }

    /// How long ago `gc --nodes` first found the owner's Node gone.
    pub fn node_gone_for(&self, owner: &Owner) -> Option<Duration> {
        time_since(text(&self.mark_of(owner)?["secondary"][NODE_GONE]))
    }

    pub fn note_node_gone(&mut self, owner: &Owner, gone: bool) {
        let marks = self
            .attributes
            .iter_mut()
            .filter(|attribute| owner.has(attribute));
        for fields in marks.filter_map(|mark| mark.get_mut("secondary")?.as_object_mut()) {
            if gone {
                fields.insert(NODE_GONE.into(), timestamp().into());
            } else {
                fields.remove(NODE_GONE);
            }
        }
    }

    /// Marks `addresses` afresh, under a new version. Calico's controller would judge an attribute
    /// with a pod or a type, and Felix complains of one without a node.
    pub fn mark(&mut self, owner: &Owner, addresses: &AddressSet, pin: Address) {
        let secondary = json!({
            "owner": OWNER,
            "node": owner.node,
            "network": owner.network,
            "version": self.sequence().to_string(),
        });
        let mark = |handle: &str| Some(json!({ "handle_id": handle, "secondary": secondary }));
        self.assign(addresses, mark(WINDOWS_HANDLE));
        self.assign(
            &AddressSet::of(pin),
            mark(&format!("{OWNER}.{}", owner.node)),
        );
    }

    pub fn unmark(&mut self, owner: &Owner) {
        self.assign(&self.marked(owner), None);
    }

    /// Gives `addresses` to `attribute`, or frees them.
    pub fn assign(&mut self, addresses: &AddressSet, attribute: Option<Value>) {
        let slot = attribute.map(|attribute| {
            self.attributes.push(attribute);
            self.attributes.len() - 1
        });
        for address in addresses.addresses() {
            if let Some(offset) = self.offset(address) {
                self.slots[offset] = slot;
                self.changed.push(offset);
            }
        }
    }

    /// The object to store, with everything that Calico derives from the allocations in step.
    pub fn encode(&self) -> Value {
        let mut object = self.object.clone();
        let mut used: Vec<usize> = self.slots.iter().flatten().copied().collect();
        used.sort_unstable();
        used.dedup();
        let attributes = used.iter().map(|index| self.attributes[*index].clone());
        let allocations = self
            .slots
            .iter()
            .map(|slot| used.binary_search(slot.as_ref()?).ok());

        // Calico takes from the front of this list without a look at the allocations, and appends
        // what it frees, so its order is the order of reuse.
        let listed = items(&object["spec"]["unallocated"]).iter();
        let listed = listed.filter_map(|offset| usize::try_from(offset.as_u64()?).ok());
        let mut unlisted: Vec<bool> = self.slots.iter().map(Option::is_none).collect();
        let unallocated: Vec<usize> = (listed.chain(0..self.slots.len()))
            .filter(|offset| unlisted.get_mut(*offset).is_some_and(std::mem::take))
            .collect();

        // A release that was decided on before this write names the old number, and so fails.
        let numbers = object["spec"]["sequenceNumberForAllocation"].as_object();
        let mut numbers = numbers.cloned().unwrap_or_default();
        for offset in &self.changed {
            match self.slots[*offset] {
                Some(_) => numbers.insert(offset.to_string(), self.sequence().into()),
                None => numbers.remove(&offset.to_string()),
            };
        }
        for (key, value) in [
            ("allocations", allocations.collect()),
            ("attributes", attributes.collect()),
            ("unallocated", unallocated.into()),
            ("sequenceNumberForAllocation", numbers.into()),
            ("sequenceNumber", self.sequence().wrapping_add(1).into()),
        ] {
            set(&mut object, &["spec", key], value);
        }
        object
    }

    fn sequence(&self) -> u64 {
        self.object["spec"]["sequenceNumber"]
            .as_u64()
            .unwrap_or_default()
    }

    fn offset(&self, address: Address) -> Option<usize> {
        let span = Span::from(self.cidr);
        span.contains(address)
            .then(|| address.offset_from(span.first) as usize)
    }

    fn in_use(&self) -> impl Iterator<Item = &Value> {
        self.slots
            .iter()
            .flatten()
            .map(|index| &self.attributes[*index])
    }

    fn mark_of(&self, owner: &Owner) -> Option<&Value> {
        self.in_use().find(|attribute| owner.has(attribute))
    }

    fn select<'a>(&'a self, wanted: impl Fn(Option<&'a Value>) -> bool) -> AddressSet {
        let all = Span::from(self.cidr).addresses().zip(&self.slots);
        let chosen = all.filter(|(_, slot)| wanted(slot.map(|index| &self.attributes[index])));
        chosen.map(|(address, _)| address).collect()
    }
}

/// How long ago Calico freed an address that it keeps back.
fn cooled_for(attribute: &Value) -> Option<Duration> {
    time_since(attribute["releasedAt"].as_str()?).filter(|_| attribute["handle_id"].is_null())
}
