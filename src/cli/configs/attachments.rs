//! Multus's `NetworkAttachmentDefinition`s, as they are written or as `kubectl get` prints them.

use std::path::Path;

use serde::Deserialize;

use crate::cli::status::Result;
use crate::config::{Field, Json};
use crate::kube::NetworkAttachment;

#[derive(Deserialize)]
struct Manifest {
    #[serde(default)]
    kind: String,
    #[serde(default)]
    items: Vec<serde_json::Value>,
}

/// A runtime's configuration is JSON, and has no `apiVersion`.
pub fn is_manifest(file: &Path, text: &str) -> bool {
    let extension = file.extension().and_then(|it| it.to_str());
    match Json::parse(text.as_bytes()) {
        Ok(json) => Field::root(&json).is_ok_and(|root| root.get("apiVersion").is_some()),
        Err(_) if matches!(extension, Some("conf" | "conflist" | "json")) => false,
        Err(_) => text.contains("apiVersion"),
    }
}

/// Other kinds of object are passed over, as is one that leaves its configuration to a file.
pub fn read(text: &str) -> Result<Vec<NetworkAttachment>> {
    // The lines around a fault may hold a credential.
    let unusable =
        |error: serde_saphyr::Error| format!("it is not usable YAML: {}", error.without_snippet());
    let mut objects = Vec::new();
    for document in serde_saphyr::from_multiple::<serde_json::Value>(text).map_err(unusable)? {
        match Manifest::deserialize(&document) {
            Ok(list) if list.kind.ends_with("List") => objects.extend(list.items),
            _ => objects.push(document),
        }
    }
    objects.retain(|object| object["kind"] == NetworkAttachment::KIND);
    let mut attachments = Vec::new();
    for object in objects {
        let attachment = NetworkAttachment::deserialize(&object).map_err(|_| {
            let name = &object["metadata"]["name"];
            format!(
                "{} {name}: spec.config must be a string that holds JSON",
                NetworkAttachment::KIND
            )
        })?;
        attachments.extend(Some(attachment).filter(|it| !it.spec.config.trim().is_empty()));
    }
    Ok(attachments)
}
