//! Turns the configured access into a client's settings.

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::api::{ApiError, causes};
use crate::config::Access;

pub async fn settings(access: &Access) -> Result<kube::Config, ApiError> {
    let server = access.server.as_deref().map(|url| {
        // Calico's templates write the service address in brackets, whatever its family.
        let url = url.split("/api/").next().unwrap_or(url);
        let bare = url.replace(['[', ']'], "");
        let url = if bare.matches(':').count() <= 2 {
            &bare
        } else {
            url
        };
        url.parse::<http::Uri>()
            .map_err(|error| ApiError::Access(format!("k8s_api_root is not a URL: {error}")))
    });
    let server = server.transpose()?;
    let mut config = match (&access.kubeconfig, &server) {
        (Some(path), _) => {
            let unusable =
                |error| ApiError::Access(format!("kubeconfig {path:?}: {}", describe(&error)));
            let file = Kubeconfig::read_from(path).map_err(unusable)?;
            let options = KubeConfigOptions::default();
            kube::Config::from_custom_kubeconfig(file, &options)
                .await
                .map_err(unusable)?
        }
        (None, Some(server)) => kube::Config::new(server.clone()),
        (None, None) => kube::Config::infer().await.map_err(|_| {
            ApiError::Access("no kubeconfig was given, and this is not a pod".to_owned())
        })?,
    };
    if let Some(server) = server {
        config.cluster_url = server;
    }
    let user = &mut config.auth_info;
    if let Some(token) = &access.token {
        user.token = Some(token.clone().into());
    }
    if let (Some(certificate), Some(key)) = (&access.client_certificate, &access.client_key) {
        (user.client_certificate_data, user.client_key_data) = (None, None);
        (user.client_certificate, user.client_key) = (Some(certificate.clone()), Some(key.clone()));
    }
    if let Some(path) = &access.certificate_authority {
        config.root_cert_file = Some(path.into());
    }
    // A runtime's proxy is meant for registries. As in Go, it never applies to loopback.
    if matches!(
        config.cluster_url.host(),
        Some("localhost" | "127.0.0.1" | "[::1]")
    ) {
        config.proxy_url = None;
    }
    let agent = concat!("block-ipam/", env!("CARGO_PKG_VERSION"));
    config.headers.push((
        http::header::USER_AGENT,
        http::HeaderValue::from_static(agent),
    ));
    // Callers decide what is safe to repeat.
    config.default_retry = false;
    Ok(config)
}

fn describe(error: &KubeconfigError) -> String {
    match error {
        // The parser quotes the lines around the fault, and those may hold a credential.
        KubeconfigError::Parse(_) => "it is not valid YAML in the shape of a kubeconfig".to_owned(),
        error => causes(error),
    }
}

/// Keeps name lookups to what is linked in. A static glibc would otherwise load the host's NSS
/// modules, which belong to another glibc and can crash it.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
pub fn use_built_in_resolver() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    // SAFETY: glibc has no other interface for this. Both arguments are C strings that live for
    // ever, and it runs once, before any thread that looks a name up exists.
    ONCE.call_once(|| unsafe {
        __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr());
    });
}

#[cfg(not(target_env = "gnu"))]
pub fn use_built_in_resolver() {}
