//! The `BlockClaim` resource, and the requests made about it.

use std::net::IpAddr;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use ipnet::IpNet;
use kube::core::WatchEvent;
use serde::{Deserialize, Serialize};

use super::holders::NEVER;
use super::resource::{Resource, explain_for};
use crate::address::{Address, AddressSet, Family, Span};
use crate::allocate::{ClaimRef, Origin};
use crate::config::DEFAULT_DATA_DIR;
use crate::kube::{Api, ApiError, Identified, List, Meta, OtherFields, Result, selector_value};

pub(super) const CLAIMS: &str = "/apis/block-ipam.io/v1/blockclaims";
/// Labels a claim that stems from a podCIDR.
const POD_CIDR: &str = "block-ipam.io/pod-cidr";
/// Annotates a claim whose `dataDir` is not the default one.
const DATA_DIR: &str = "block-ipam.io/data-dir";
/// Annotates a claim with whether other nodes reach its pods by a route.
const ROUTED: &str = "block-ipam.io/routed";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BlockClaim {
    api_version: String,
    kind: String,
    pub metadata: Meta,
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    pub network: String,
    pub address_space: String,
    pub cidr: IpNet,
    pub region: IpNet,
    pub node: String,
    #[serde(rename = "machineID")]
    pub machine_id: String,
    /// At most one of each family.
    pub addresses: Vec<Address>,
    pub confirmations: i32,
    #[serde(flatten)]
    pub other: OtherFields,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphaned_since: Option<String>,
    /// The mark once more, for `kubectl get`: a sticky address has another use for the field above.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub marked_at: Option<String>,
    /// How many leases its node last said that it has. No address is leased on this word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used: Option<u32>,
    #[serde(flatten)]
    other: OtherFields,
}

impl Resource for BlockClaim {
    const KIND: &str = "BlockClaim";
    const COLLECTION: &str = CLAIMS;

    fn metadata(&self) -> &Meta {
        &self.metadata
    }
}

impl Identified for BlockClaim {
    fn uid_and_version(&self) -> (&str, &str) {
        (&self.metadata.uid, &self.metadata.resource_version)
    }
}

impl BlockClaim {
    /// Those of every network and address space.
    pub fn list(api: &Api) -> Result<Vec<BlockClaim>> {
        api.all(CLAIMS).map_err(explain)
    }

    pub fn for_each(api: &Api, each: impl FnMut(BlockClaim)) -> Result<()> {
        api.for_each(CLAIMS, &[], each).map(drop).map_err(explain)
    }

    pub(super) fn new(spec: Spec, origin: Origin) -> BlockClaim {
        let mut claim = BlockClaim {
            api_version: "block-ipam.io/v1".into(),
            kind: "BlockClaim".into(),
            metadata: Meta {
                name: name(&spec.address_space, spec.cidr),
                ..Meta::default()
            },
            spec,
            status: Status::default(),
            other: OtherFields::new(),
        };
        claim.set_origin(origin);
        claim
    }

    pub fn origin(&self) -> Origin {
        match self.metadata.labels.get(POD_CIDR).map(String::as_str) {
            Some("offered") => Origin::Offered,
            Some("adopted") => Origin::Adopted,
            Some("confined") => Origin::Confined,
            _ if self.is_inherited() => Origin::Inherited,
            _ => Origin::Node,
        }
    }

    pub(super) fn set_origin(&mut self, origin: Origin) {
        let word = match origin {
            Origin::Node | Origin::Inherited => return,
            Origin::Confined => "confined",
            Origin::Offered => "offered",
            Origin::Adopted => "adopted",
        };
        self.metadata.labels.insert(POD_CIDR.into(), word.into());
    }

    /// Where its node keeps the block's file.
    pub(super) fn data_dir(&self) -> &Path {
        let noted = self.metadata.annotations.get(DATA_DIR);
        Path::new(noted.map_or(DEFAULT_DATA_DIR, String::as_str))
    }

    pub(super) fn note_data_dir(&mut self, data_dir: &Path) {
        self.metadata.annotations.remove(DATA_DIR);
        if data_dir != self.data_dir() {
            let text = data_dir.to_string_lossy().into_owned();
            self.metadata.annotations.insert(DATA_DIR.into(), text);
        }
    }

    /// `None` if it does not say.
    pub fn is_routed(&self) -> Option<bool> {
        let noted = self.metadata.annotations.get(ROUTED);
        noted.and_then(|word| word.parse().ok())
    }

    /// One block may serve several definitions, and needs its route if any of them does.
    pub(super) fn note_routing(&mut self, is_routed: Option<bool>) {
        if let Some(is_routed) = is_routed.max(self.is_routed()) {
            (self.metadata.annotations).insert(ROUTED.into(), is_routed.to_string());
        }
    }

    pub(super) fn reference(&self) -> ClaimRef {
        ClaimRef {
            uid: self.metadata.uid.clone(),
            version: self.metadata.resource_version.clone(),
        }
    }

    pub(super) fn overlaps(&self, span: impl Into<Span>) -> bool {
        Span::from(self.spec.cidr).overlaps(span)
    }

    pub(super) fn is_single(&self) -> bool {
        Span::from(self.spec.cidr).size() == 1
    }

    /// Whether its node could yield one of the `leasable` addresses, as far as others can tell. A
    /// claim for a single one goes back when its lease ends, so it is leased unless it says otherwise.
    pub(super) fn may_have_idle(&self, leasable: &AddressSet) -> bool {
        let size = AddressSet::of(self.spec.cidr).intersect(leasable).size();
        // Its owner may be configured otherwise, and have all its leases outside of them.
        let elsewhere = (self.pool_note()).map_or(0, |note| note.beyond(self.spec.cidr, leasable));
        let used = u128::from(self.status.used.unwrap_or(0)).saturating_sub(elsewhere);
        let is_one_lease = self.is_single() && self.status.used != Some(0);
        self.status.orphaned_since.is_none() && size > used && !is_one_lease
    }

    pub(super) fn may_be_empty(&self) -> bool {
        self.status.orphaned_since.is_none() && self.status.used.unwrap_or(0) == 0
    }

    /// Why another node cannot have its block, as a clause for a message.
    pub(super) fn objection(&self) -> String {
        let Spec {
            node,
            cidr,
            network,
            ..
        } = &self.spec;
        if self.is_sticky() {
            return format!("{} belongs to {node:?} in network {network:?}", cidr.addr());
        }
        format!("node {node:?} has claimed {cidr} for network {network:?}")
    }
}

/// The largest possible block around `address`. Blocks that overlap lie in one region, so looking
/// for overlap costs the same however many claims there are.
pub(super) fn region(address: impl Into<Address>) -> IpNet {
    let address = address.into();
    address.block(Family::largest_block(address.family()))
}

/// One name for one block, so that the API server decides a race for it.
pub(super) fn name(address_space: &str, block: IpNet) -> String {
    let address = match block.network() {
        IpAddr::V4(ip) => ip.octets().map(|octet| octet.to_string()).join("-"),
        // Not with `::`, since a name cannot start with a dash.
        IpAddr::V6(ip) => ip
            .segments()
            .map(|segment| format!("{segment:x}"))
            .join("-"),
    };
    let dot = if address_space.is_empty() { "" } else { "." };
    format!("{address_space}{dot}{address}-{}", block.prefix_len())
}

/// How new a listing has to be.
#[derive(Clone, Copy)]
pub(super) enum Freshness<'a> {
    /// Whatever the API server has cached: good for a guess.
    Any,
    /// Shows every write up to this version, and is still served from the cache.
    Since(&'a str),
    Latest,
}

/// The claims whose `spec` has these values.
pub(super) fn list(
    api: &Api,
    fields: &[(&str, &str)],
    freshness: Freshness,
) -> Result<List<BlockClaim>> {
    query(api, ("fieldSelector", &selector(fields)), freshness)
}

/// The same, of those that are a workload's.
pub(super) fn list_sticky(api: &Api, fields: &[(&str, &str)]) -> Result<Vec<BlockClaim>> {
    let selector = format!("{},status.orphanedSince={NEVER}", selector(fields));
    Ok(query(api, ("fieldSelector", &selector), Freshness::Latest)?.items)
}

/// Those of nodes that keep to their podCIDRs until `adopt` has been run.
pub(super) fn confined(api: &Api) -> Result<Vec<BlockClaim>> {
    with_label(api, &format!("{POD_CIDR}=confined"), Freshness::Any)
}

pub(super) fn with_label(api: &Api, key: &str, freshness: Freshness) -> Result<Vec<BlockClaim>> {
    Ok(query(api, ("labelSelector", key), freshness)?.items)
}

/// By a list, which a node's role allows, and which can say how fresh it has to be.
pub(super) fn get(api: &Api, name: &str, freshness: Freshness) -> Result<Option<BlockClaim>> {
    let selector = format!("metadata.name={name}");
    Ok(query(api, ("fieldSelector", &selector), freshness)?
        .items
        .pop())
}

fn query(api: &Api, selector: (&str, &str), freshness: Freshness) -> Result<List<BlockClaim>> {
    let mut query = vec![selector];
    match freshness {
        Freshness::Any => query.push(("resourceVersion", "0")),
        Freshness::Since(version) => {
            query.extend([
                ("resourceVersion", version),
                ("resourceVersionMatch", "NotOlderThan"),
            ]);
        }
        Freshness::Latest => {}
    }
    api.list(CLAIMS, &query).map_err(explain)
}

/// Whether `created` is the first write after `version` that concerns its block; false if
/// that cannot be told.
/// Unlike a list, this costs the API server nothing for each claim that there is.
/// Only claims whose `spec` has the values `fields` count.
pub(super) fn is_first_since(
    api: &Api,
    created: &BlockClaim,
    fields: &[(&str, &str)],
    version: &str,
) -> bool {
    let Spec { region, cidr, .. } = &created.spec;
    let region = region.to_string();
    let fields = [&[("region", &*region)], fields].concat();
    let first = watch(api, &fields, version, Duration::from_secs(2), |claim, _| {
        claim.overlaps(*cidr)
    });
    first.is_some_and(|first| first.reference() == created.reference())
}

/// The first change after `version` that `is_awaited`, given the claim and whether it is deleted.
/// `None` if none is seen within `time`.
pub(super) fn watch(
    api: &Api,
    fields: &[(&str, &str)],
    version: &str,
    time: Duration,
    is_awaited: impl Fn(&BlockClaim, bool) -> bool,
) -> Option<BlockClaim> {
    // From no version or "0", a watch begins with what there is, in no order.
    if matches!(version, "" | "0") {
        return None;
    }
    let mut first = None;
    let _ = api.watch(CLAIMS, &selector(fields), version, time, |event| {
        let (claim, is_deleted) = match event {
            WatchEvent::Added(claim) | WatchEvent::Modified(claim) => (claim, false),
            WatchEvent::Deleted(claim) => (claim, true),
            _ => return ControlFlow::Continue(()),
        };
        if !is_awaited(&claim, is_deleted) {
            return ControlFlow::Continue(());
        }
        first = Some(claim);
        ControlFlow::Break(())
    });
    first
}

fn selector(fields: &[(&str, &str)]) -> String {
    let term = |(field, value): &(&str, &str)| format!("spec.{field}={}", selector_value(value));
    fields.iter().map(term).collect::<Vec<_>>().join(",")
}

/// `None` if the name is taken.
pub(super) fn create(api: &Api, claim: &BlockClaim) -> Result<Option<BlockClaim>> {
    match api.create(CLAIMS, claim) {
        Err(error) if error.is(409) => Ok(None),
        result => result.map(Some).map_err(explain),
    }
}

/// `None` if the claim has changed or gone since it was read.
pub(super) fn update(api: &Api, claim: &BlockClaim) -> Result<Option<BlockClaim>> {
    match api.replace(CLAIMS, &claim.metadata.name, claim) {
        Err(error) if error.is(409) || error.is(404) => Ok(None),
        result => result.map(Some).map_err(explain),
    }
}

/// False if the claim has changed since it was read, and so stays.
pub(super) fn delete(api: &Api, claim: &BlockClaim) -> Result<bool> {
    let Meta {
        name,
        uid,
        resource_version,
        ..
    } = &claim.metadata;
    match api.delete(CLAIMS, name, uid, resource_version) {
        Err(error) if error.is(409) => Ok(false),
        result => result.map(|()| true).map_err(explain),
    }
}

pub(super) fn explain(error: ApiError) -> ApiError {
    explain_for(BlockClaim::KIND, error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_spells_the_address_space_and_the_block() {
        let named = |space, block: &str| name(space, block.parse().unwrap());
        assert_eq!(named("", "10.0.1.64/26"), "10-0-1-64-26");
        assert_eq!(named("blue", "10.0.1.64/26"), "blue.10-0-1-64-26");
        assert_eq!(named("", "::1:40/122"), "0-0-0-0-0-0-1-40-122");
    }
}
