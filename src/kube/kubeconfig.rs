//! Parses a kubeconfig. The files that it names are not opened here.

use std::path::Path;
use std::time::Instant;

use kube::config::{AuthInfo, Cluster, Kubeconfig};
use secrecy::ExposeSecret;

use super::bounded;
use super::error::{ApiError, Result};
use crate::config::Access;
use crate::host;

/// Where to connect, and as whom.
#[derive(Default)]
pub struct Context {
    pub cluster: Cluster,
    pub user: AuthInfo,
}

/// `path` is the first of `access`'s kubeconfigs. As in kubectl, the first to set something wins.
pub fn load(path: &Path, access: &Access, deadline: Instant) -> Result<Context> {
    let mut all = read(path, deadline)?;
    for path in &access.further_kubeconfigs {
        let next = read(path, deadline)?;
        all.clusters.extend(next.clusters);
        all.auth_infos.extend(next.auth_infos);
        all.contexts.extend(next.contexts);
        let current = all.current_context.filter(|name| !name.is_empty());
        all.current_context = current.or(next.current_context);
    }
    all.current_context = access.context.clone().or(all.current_context);
    current_context(all)
        .map_err(|problem| ApiError::Access(format!("kubeconfig {path:?}: {problem}")))
}

fn read(path: &Path, deadline: Instant) -> Result<Kubeconfig> {
    let bytes = bounded::read("kubeconfig", path, deadline)?;
    let text = host::text_of(&bytes);
    // The parser's own error quotes the lines around the fault, and those may hold a credential.
    let mut file = Kubeconfig::from_yaml(&text).map_err(|_| {
        ApiError::Access(format!(
            "kubeconfig {path:?}: it is not valid YAML in the shape of a kubeconfig"
        ))
    })?;
    let folder = path.parent().unwrap_or(Path::new(""));
    for cluster in file.clusters.iter_mut().flat_map(|it| &mut it.cluster) {
        resolve(folder, &mut cluster.certificate_authority);
    }
    for user in file.auth_infos.iter_mut().flat_map(|it| &mut it.auth_info) {
        resolve(folder, &mut user.client_certificate);
        resolve(folder, &mut user.client_key);
        resolve(folder, &mut user.token_file);
        // A bare name is looked for on PATH.
        if let Some(exec) = &mut user.exec
            && exec.command.as_ref().is_some_and(|it| it.contains('/'))
        {
            resolve(folder, &mut exec.command);
        }
    }
    Ok(file)
}

fn resolve(folder: &Path, path: &mut Option<String>) {
    if let Some(path) = path.as_mut().filter(|path| !path.is_empty()) {
        *path = folder.join(&path).to_string_lossy().into_owned();
    }
}

fn current_context(file: Kubeconfig) -> std::result::Result<Context, String> {
    let name = file.current_context.ok_or("it has no current-context")?;
    let context = file.contexts.into_iter().find(|it| it.name == name);
    let context = context
        .and_then(|it| it.context)
        .ok_or_else(|| format!("it has no context {name:?}"))?;
    let mut clusters = file.clusters.into_iter();
    let cluster = clusters.find(|it| it.name == context.cluster);
    let cluster = cluster
        .and_then(|it| it.cluster)
        .ok_or_else(|| format!("it has no cluster {:?}", context.cluster))?;
    // As in client-go, a missing user is an anonymous one.
    let mut users = file.auth_infos.into_iter();
    let user = users.find(|it| Some(&it.name) == context.user.as_ref());
    let user = user.and_then(|it| it.auth_info).unwrap_or_default();
    Ok(without_empty_keys(Context { cluster, user }))
}

/// Go cannot tell an empty string from a missing one, so templates may leave keys empty.
fn without_empty_keys(mut context: Context) -> Context {
    let Context { cluster, user } = &mut context;
    for key in [
        &mut cluster.certificate_authority,
        &mut cluster.certificate_authority_data,
        &mut cluster.proxy_url,
        &mut cluster.tls_server_name,
        &mut user.client_certificate,
        &mut user.client_certificate_data,
        &mut user.client_key,
        &mut user.token_file,
        &mut user.username,
    ] {
        key.take_if(|text| text.is_empty());
    }
    for key in [&mut user.client_key_data, &mut user.token] {
        key.take_if(|secret| secret.expose_secret().is_empty());
    }
    context
}
