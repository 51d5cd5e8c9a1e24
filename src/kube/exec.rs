//! client-go's `ExecCredential` protocol: what a credential program is told, and what it answers.

use std::process::Command;
use std::time::Instant;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::config::{Cluster, ExecAuthCluster, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{ApiError, Result};
use super::program;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredential {
    api_version: Option<String>,
    status: Answer,
}

/// Holds a token, or a certificate with its key in PEM, or all three.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub expiration_timestamp: Option<Time>,
}

/// `cluster` must name no file, since `kube` would read it without a bound.
pub fn ask(exec: &ExecConfig, cluster: &Cluster, deadline: Instant) -> Result<Answer> {
    let path = exec.command.as_deref().unwrap_or_default();
    if path.is_empty() {
        return Err(ApiError::Access(
            "the kubeconfig's exec section has no command".into(),
        ));
    }
    let unusable = |problem| ApiError::Access(format!("credential program {path:?} {problem}"));
    if exec.interactive_mode == Some(ExecInteractiveMode::Always) {
        return Err(unusable(
            "has interactiveMode Always, but is never given a terminal",
        ));
    }
    let mut command = Command::new(path);
    command.args(exec.args.iter().flatten());
    for variable in exec.env.iter().flatten() {
        if let Some(name) = variable.get("name") {
            command.env(name, variable.get("value").map_or("", String::as_str));
        }
    }
    command.env("KUBERNETES_EXEC_INFO", info(exec, cluster)?.to_string());
    let output = program::output(command, deadline)?;
    parse(&output, exec.api_version.as_deref()).map_err(unusable)
}

fn info(exec: &ExecConfig, cluster: &Cluster) -> Result<Value> {
    let mut spec = json!({ "interactive": false });
    if exec.provide_cluster_info {
        let told = ExecAuthCluster::try_from(cluster)
            .map_err(|error| ApiError::Access(error.to_string()))?;
        spec["cluster"] = json!(told);
        if cluster.disable_compression == Some(true) {
            spec["cluster"]["disable-compression"] = json!(true);
        }
    }
    Ok(json!({ "kind": "ExecCredential", "apiVersion": exec.api_version, "spec": spec }))
}

/// The errors are fixed texts, because any part of `output` may be a credential.
fn parse(output: &[u8], api_version: Option<&str>) -> std::result::Result<Answer, &'static str> {
    // client-go takes YAML as well as JSON.
    let credential: ExecCredential =
        serde_saphyr::from_slice(output).map_err(|_| "did not print an ExecCredential")?;
    if let (Some(answered), Some(asked)) = (&credential.api_version, api_version)
        && answered != asked
    {
        return Err("answered in another apiVersion than the kubeconfig's");
    }
    let mut answer = credential.status;
    let is_set = |key: &mut Option<String>| {
        key.take_if(|text| text.is_empty());
        key.is_some()
    };
    match (
        is_set(&mut answer.token),
        is_set(&mut answer.client_certificate_data),
        is_set(&mut answer.client_key_data),
    ) {
        (_, true, true) | (true, false, false) => Ok(answer),
        (false, false, false) => Err("gave neither a token nor a certificate"),
        _ => Err("gave only one of a certificate and its key"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_needs_a_token_or_a_whole_key_pair() {
        for (output, usable) in [
            (r#"{"apiVersion": "v1", "status": {"token": "t"}}"#, true),
            (r#"{"apiVersion": "v2", "status": {"token": "t"}}"#, false),
            ("status: {clientCertificateData: c, clientKeyData: k}", true),
            ("status: {token: t, clientKeyData: ''}", true),
            ("status: {token: t, clientKeyData: k}", false),
            ("status: {clientCertificateData: c}", false),
            ("status: {token: ''}", false),
            ("status: {token: t, expirationTimestamp: null}", true),
            ("status: {token: t, expirationTimestamp: soon}", false),
            (
                "status: {token: t, expirationTimestamp: '2030-01-01T00:00:00.5+02:00'}",
                true,
            ),
            ("{}", false),
            ("", false),
        ] {
            let parsed = parse(output.as_bytes(), Some("v1"));
            assert_eq!(parsed.is_ok(), usable, "{output}");
        }
    }
}
