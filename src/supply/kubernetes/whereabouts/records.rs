//! whereabouts' `IPPool`s, and the note that `adopt` leaves on them.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::address::{Address, AddressSet, Span};
use crate::config::Whereabouts;
use crate::kube::{Api, ApiError};
use crate::supply::kubernetes::Result;
use crate::supply::kubernetes::claims::{INSTALL, forbidden_unless};

const GROUP: &str = "/apis/whereabouts.cni.cncf.io/v1alpha1";

#[derive(Deserialize)]
pub struct IpPool {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: String,
    name: String,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    range: String,
    /// By their offset from the range's first address.
    allocations: Option<BTreeMap<String, Allocation>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Allocation {
    #[serde(rename = "id")]
    pub container: String,
    pub ifname: String,
    /// `NAMESPACE/NAME`.
    pub podref: String,
}

impl IpPool {
    /// Those of the `network_name`, in any namespace. None if whereabouts is not installed.
    pub fn list(api: &Api, config: &Whereabouts) -> Result<Vec<IpPool>> {
        let mut pools = match api.all::<IpPool>(&format!("{GROUP}/ippools")) {
            Err(error) if error.is(404) => Vec::new(),
            pools => pools.map_err(|error| forbidden_unless(error, INSTALL))?,
        };
        pools.retain(|pool| pool.is_of(config));
        Ok(pools)
    }

    /// Its name is `[network_name-][node-]range`, with dashes in the range.
    fn is_of(&self, config: &Whereabouts) -> bool {
        let range = self.spec.range.replace([':', '/'], "-");
        let Some(start) = self.metadata.name.strip_suffix(&range) else {
            return false;
        };
        let own = match &*config.network_name {
            "" => String::new(),
            name => format!("{name}-"),
        };
        start == own || config.is_sliced && start.starts_with(&own)
    }

    /// The allocations that `adopt` has not dealt with for this address space.
    pub fn unadopted(&self, address_space: &str) -> Vec<(Address, &Allocation)> {
        let Ok(range) = self.spec.range.parse::<IpNet>().map(Span::from) else {
            return Vec::new();
        };
        let adopted = self.adopted(address_space);
        let all = self.spec.allocations.iter().flatten();
        let mut found = Vec::from_iter(all.filter_map(|(offset, allocation)| {
            let offset = offset.parse().ok().filter(|it| *it < range.size())?;
            Some((range.first.plus(offset), allocation))
        }));
        found.retain(|(address, _)| !adopted.contains(*address));
        found.sort_by_key(|(address, _)| *address);
        found
    }

    fn adopted(&self, address_space: &str) -> AddressSet {
        let note = self.metadata.annotations.get(&note_key(address_space));
        let spans = note.into_iter().flat_map(|note| note.split(','));
        spans.filter_map(|it| it.parse::<Span>().ok()).collect()
    }

    /// Adds to the note, and leaves the rest of the object as it is.
    pub fn note_adopted(&self, api: &Api, address_space: &str, done: &AddressSet) -> Result<()> {
        let Metadata {
            namespace, name, ..
        } = &self.metadata;
        let collection = format!("{GROUP}/namespaces/{namespace}/ippools");
        let all = self.adopted(address_space).union(done);
        let note = Vec::from_iter(all.spans().map(|span| span.to_string())).join(",");
        let patch = json!({ "metadata": { "annotations": { note_key(address_space): note } } });
        api.patch::<Value>(&collection, name, patch).map(drop)
    }
}

fn note_key(address_space: &str) -> String {
    match address_space {
        "" => "block-ipam.io/adopted".to_owned(),
        space => format!("block-ipam.io/adopted.{space}"),
    }
}

pub fn not_taken_over(count: usize, range: IpNet) -> ApiError {
    ApiError::NotReady(format!(
        "whereabouts has given out {count} of the addresses in {range}, and may give out more; \
         once every node has switched, run `block-ipam adopt`"
    ))
}
