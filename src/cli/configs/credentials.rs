//! Whose credentials a command uses, and whether it is about this node or the cluster.

use std::path::{Path, PathBuf};

use super::flags::Configs;
use super::loaded::{Gathered, Loaded};
use crate::cli::status::Result;
use crate::config::Access;
use crate::kube::ambient_access;

/// Only for commands that write no state: the cluster cache may be filled only with a network's own.
#[derive(clap::Args)]
pub struct Credentials {
    /// Use these credentials, in place of a network's own [default on a machine with no network:
    /// KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Use this context of the kubeconfig
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

/// What `show` or `check` looks at.
pub struct Subject {
    pub node: Option<Gathered<Loaded>>,
    pub cluster: Option<Access>,
}

/// kubectl runs `kubectl-block_ipam` for `kubectl block-ipam`.
pub fn is_kubectl_plugin() -> bool {
    let program = std::env::args_os().next().unwrap_or_default();
    Path::new(&program).file_name() == Some("kubectl-block_ipam".as_ref())
}

impl Credentials {
    /// Those that the command line asks for.
    pub fn given(&self) -> Option<Access> {
        let is_asked = self.kubeconfig.is_some() || self.context.is_some() || is_kubectl_plugin();
        self.given_or_ambient().ok().filter(|_| is_asked)
    }

    pub fn given_or_ambient(&self) -> Result<Access> {
        let found = self
            .kubeconfig
            .clone()
            .map(Access::kubeconfig)
            .or_else(ambient_access);
        let found = found.filter(|it| it.kubeconfig.is_some() || self.context.is_none());
        Ok(Access {
            context: self.context.clone(),
            ..found.ok_or("there is no kubeconfig in KUBECONFIG or ~/.kube/config; name one with --kubeconfig")?
        })
    }

    /// A context of no kubeconfig must not be passed over for a network's own credentials.
    pub fn check(&self) -> Result<()> {
        if self.context.is_some() {
            self.given_or_ambient()?;
        }
        Ok(())
    }

    /// Whether they may be for another cluster than this machine is a node of.
    pub fn are_remote(&self, configs: &Configs) -> bool {
        !configs.are_named() && (self.context.is_some() || is_kubectl_plugin())
    }

    pub fn subject(&self, configs: &Configs) -> Result<Subject> {
        let cluster = |access| Subject {
            node: None,
            cluster: Some(access),
        };
        if self.are_remote(configs) {
            return self.given_or_ambient().map(cluster);
        }
        self.check()?;
        let mut own = configs.own_networks();
        if own.items.is_empty() && own.is_whole() {
            match self.given_or_ambient() {
                Ok(access) if !configs.are_named() => return Ok(cluster(access)),
                _ => own = configs.networks(),
            }
        }
        Ok(Subject {
            node: Some(own.with(self)),
            cluster: self.given().filter(|_| !configs.are_named()),
        })
    }
}

impl Gathered<Loaded> {
    pub fn with(mut self, credentials: &Credentials) -> Gathered<Loaded> {
        for loaded in &mut self.items {
            loaded.access = credentials.given();
        }
        self
    }
}
