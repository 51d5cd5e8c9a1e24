use crate::cluster;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("routes needs a network with the kubernetes ledger")]
    NoNetwork,
    #[error(transparent)]
    Kernel(#[from] std::io::Error),
    #[error(transparent)]
    Other(#[from] cluster::Error),
}
