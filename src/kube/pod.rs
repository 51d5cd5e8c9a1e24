use serde::Deserialize;

use super::api::{Api, ApiError};

/// The parts of a Pod that matter here.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PodObject {
    pub metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub uid: String,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Owner {
    api_version: String,
    kind: String,
    name: String,
    controller: bool,
}

impl PodObject {
    pub fn get(api: &Api, namespace: &str, name: &str) -> Result<Option<PodObject>, ApiError> {
        api.get(&format!("/api/v1/namespaces/{namespace}/pods"), name)
    }

    /// Its API group, kind and name.
    pub fn controller(&self) -> Option<(&str, &str, &str)> {
        let owner = (self.metadata.owner_references.iter()).find(|it| it.controller)?;
        let (group, _) = owner.api_version.split_once('/')?;
        Some((group, &owner.kind, &owner.name))
    }
}
