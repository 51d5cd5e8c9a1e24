//! What is saved only to spare work. Losing any of it costs a survey or a request, and no address.

use std::fs;

use serde::{Deserialize, Serialize};

use super::begin::Transaction;
use crate::address::AddressSet;
use crate::allocate::{Boot, Vantage};
use crate::host::{Doing, if_exists};
use crate::store::error::Result;
use crate::store::files::replace_file;
use crate::store::folder::Store;
use crate::store::sealed;

const LAST_LOOK: &str = ".last-look";
const LAYOUT: u64 = 2;

/// When a call by the runtime last looked over the host for pods that we have no lease for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastLook {
    pub boot: Boot,
    /// The source that the network had, by its name in block headers.
    pub source: String,
    /// A digest of its ranges, and of `persistent`.
    #[serde(with = "postcard::fixint::le")]
    pub settings: u64,
    /// False if that call could not see everything.
    pub complete: bool,
    /// Where the runtime calls from.
    pub vantage: Option<Vantage>,
    /// Addresses of the pools that are in use, but in no block of ours.
    pub strangers: AddressSet,
    /// The highest index of a pod's veth on the host, where veths are made before we are called.
    pub host_interface: u32,
}

impl Store {
    pub fn last_look(&self) -> Result<Option<LastLook>> {
        let path = self.nodes.join(LAST_LOOK);
        let bytes = if_exists(fs::read(&path)).doing("read", &path)?;
        Ok(bytes.and_then(|bytes| sealed::open(&bytes, LAYOUT)))
    }
}

impl Transaction<'_> {
    pub fn put_last_look(&self, look: &LastLook) -> Result<()> {
        if self.is_dry_run() {
            return Ok(());
        }
        self.check_lock()?;
        let path = self.store.nodes.join(LAST_LOOK);
        Ok(sealed::write(&path, look, LAYOUT).doing("write", &path)?)
    }

    pub fn put_cluster_cache(&self, node: &str, cache: &impl Serialize) -> Result<()> {
        if self.is_dry_run() {
            return Ok(());
        }
        let bytes = serde_json::to_vec(cache).unwrap_or_default();
        replace_file(&self.store.cluster_cache_path(node), &bytes, false)
    }

    pub fn remove_cluster_cache(&self, node: &str) -> Result<()> {
        let path = self.store.cluster_cache_path(node);
        if !self.is_dry_run() {
            if_exists(fs::remove_file(&path)).doing("remove", &path)?;
        }
        Ok(())
    }
}
