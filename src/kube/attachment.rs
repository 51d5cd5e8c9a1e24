use serde::Deserialize;

use super::api::Api;
use super::error::Result;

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
    namespace: String,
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

    /// None if Multus is not installed.
    pub fn list(api: &Api) -> Result<Vec<NetworkAttachment>> {
        if !api.serves("k8s.cni.cncf.io")? {
            return Ok(Vec::new());
        }
        api.all("/apis/k8s.cni.cncf.io/v1/network-attachment-definitions")
    }

    /// As a pod's network-status has it. A manifest may leave the namespace to `kubectl`.
    pub fn full_name(&self) -> String {
        match &*self.metadata.namespace {
            "" => self.name().to_owned(),
            namespace => format!("{namespace}/{}", self.name()),
        }
    }

    pub fn name(&self) -> &str {
        &self.metadata.name
    }
}
