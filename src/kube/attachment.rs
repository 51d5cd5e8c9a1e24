use serde::Deserialize;

/// The parts of a `NetworkAttachmentDefinition` that matter here.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NetworkAttachment {
    metadata: Metadata,
    pub spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    /// A CNI configuration.
    pub config: String,
}

impl NetworkAttachment {
    pub const KIND: &str = "NetworkAttachmentDefinition";

    pub fn name(&self) -> &str {
        &self.metadata.name
    }
}
