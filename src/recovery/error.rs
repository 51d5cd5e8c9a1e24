//! Why the records could not be brought in line.

use crate::evidence::Interrupted;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
}

pub type Result<T> = std::result::Result<T, Error>;
