use std::path::PathBuf;

use crate::address::Address;
use crate::allocate::Refusal;
use crate::supply;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(Refusal),
    #[error("network namespace {0:?} went away while ADD waited, so its DEL may already have run")]
    NetnsVanished(PathBuf),
    #[error("host-local's file for {0} appeared while this call held its lock; repeat the call")]
    LeaseFileInTheWay(Address),
    #[error("{0}")]
    Mismatch(String),
    #[error(
        "{address} is held by {holder}, which may be alive; add --force to free it all the same"
    )]
    MayBeAlive { address: Address, holder: String },
    /// Of the configuration, the files, the host or the cluster.
    #[error(transparent)]
    Failed(supply::Error),
}

impl<E: Into<supply::Error>> From<E> for Error {
    fn from(error: E) -> Error {
        Error::Failed(error.into())
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Error {
        Error::Refused(refusal)
    }
}

pub type Result<T> = std::result::Result<T, Error>;
