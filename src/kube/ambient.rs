//! The credentials that kubectl would use if it were given none.

use std::env;
use std::path::Path;

use crate::config::Access;
use crate::host;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// `KUBECONFIG`, else `~/.kube/config`, else the service account of the pod that we run in.
pub fn ambient_access() -> Option<Access> {
    let files = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => Vec::from_iter(env::split_paths(&list)),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    let mut files = files.into_iter().filter(|file| file.exists());
    let Some(first) = files.next() else {
        return service_account();
    };
    Some(Access {
        further_kubeconfigs: files.collect(),
        ..Access::kubeconfig(first)
    })
}

fn service_account() -> Option<Access> {
    let variable = |name| env::var(format!("KUBERNETES_SERVICE_{name}")).ok();
    let token = host::read_text(&Path::new(SERVICE_ACCOUNT).join("token"), 1 << 20);
    Some(Access {
        server: Some(format!(
            "https://[{}]:{}",
            variable("HOST")?,
            variable("PORT")?
        )),
        token: Some(token.ok()?),
        certificate_authority: Some(format!("{SERVICE_ACCOUNT}/ca.crt")),
        ..Access::default()
    })
}
