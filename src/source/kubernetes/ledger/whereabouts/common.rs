//! What whereabouts' kinds of record have in common.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub annotations: BTreeMap<String, String>,
}

/// Whom whereabouts gave an address. Its early releases recorded only the container.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Holder {
    #[serde(rename = "id", alias = "containerid")]
    pub container: String,
    pub ifname: String,
    /// `NAMESPACE/NAME`.
    pub podref: String,
}
