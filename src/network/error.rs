use std::path::PathBuf;

use crate::allocate::Refusal;
use crate::config::ConfigError;
use crate::host::IoError;
use crate::kube::ApiError;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("no IP addresses available in {figures}")]
    Full {
        figures: String,
        remedy: &'static str,
    },
    #[error("no IP addresses available while state is damaged: {figures}")]
    Damaged { figures: String },
    #[error(
        "the file ledger serves one host, and on several Kubernetes nodes it would hand out \
         duplicates; set \"kubeconfig\" to share the pools through the cluster, or \"ledger\": \
         \"file\" if no other node uses them"
    )]
    FileLedgerInCluster,
    #[error("network namespace {0:?} went away while ADD waited, so its DEL may already have run")]
    NetnsVanished(PathBuf),
    #[error(
        "the record of {0} is lost, and nothing shows whether it is in use; run `block-ipam gc` \
         first, which holds such addresses"
    )]
    Unvouched(crate::address::Address),
    #[error("{0}")]
    Mismatch(String),
    #[error(
        "{address} is held by {holder}, which may be alive; add --force to free it all the same"
    )]
    MayBeAlive {
        address: crate::address::Address,
        holder: String,
    },
}

impl From<IoError> for Error {
    fn from(error: IoError) -> Error {
        Error::Store(error.into())
    }
}

pub type Result<T> = std::result::Result<T, Error>;
