//! The `AddressPool` resource.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::resource::{Resource, explain_for};
use crate::config::AddressPool;
use crate::kube::{Api, Meta, Result};

const POOLS: &str = "/apis/block-ipam.io/v1/addresspools";

/// Its `spec` stays unread, so that a wrong one spoils no list.
#[derive(Clone, Deserialize)]
pub struct PoolResource {
    pub metadata: Meta,
    #[serde(default)]
    spec: Map<String, Value>,
}

impl Resource for PoolResource {
    const KIND: &str = "AddressPool";
    const COLLECTION: &str = POOLS;

    fn metadata(&self) -> &Meta {
        &self.metadata
    }
}

impl PoolResource {
    /// Every network's. There are few, so the API server's cache has them at no cost.
    pub fn list(api: &Api) -> Result<Vec<PoolResource>> {
        let list = api.list(POOLS, &[("resourceVersion", "0")]);
        Ok(list.map_err(|error| explain_for(Self::KIND, error))?.items)
    }

    pub fn network(&self) -> &str {
        (self.spec.get("network").and_then(Value::as_str)).unwrap_or_default()
    }
}

/// Those of `all` that are for `network`, the oldest first.
pub fn pools_of<'a>(
    network: &str,
    all: impl IntoIterator<Item = &'a PoolResource>,
) -> Vec<AddressPool> {
    let mut own = Vec::from_iter(all.into_iter().filter(|pool| pool.network() == network));
    own.sort_by_key(|pool| (&pool.metadata.creation_timestamp, &pool.metadata.name));
    let pool = |resource: &PoolResource| {
        let mut spec = resource.spec.clone();
        spec.remove("network");
        AddressPool {
            name: resource.metadata.name.clone(),
            spec: Value::from(spec).to_string(),
        }
    };
    own.into_iter().map(pool).collect()
}
