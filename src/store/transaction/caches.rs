//! What is saved only to spare work. Losing any of it costs a survey or a request, and no address.

use std::fs;

use serde::de::DeserializeOwned;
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
const EARLIER_LOOKS: &str = ".earlier-looks";
/// A DEL returns no block until it can read a look, so an upgrade must not lose the last.
const LAYOUT: u64 = 2;

/// When a call by the runtime last looked over the host for pods that we have no lease for. If the
/// boot, the source or the settings differ, the next ADD surveys, unless the earlier looks have its
/// settings: those are of the name's other definitions.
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
        self.sealed(LAST_LOOK)
    }

    fn sealed<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.nodes.join(name);
        let bytes = if_exists(fs::read(&path)).doing("read", &path)?;
        Ok(bytes.and_then(|bytes| sealed::open(&bytes, LAYOUT)))
    }
}

impl Transaction<'_> {
    pub fn put_last_look(&self, look: &LastLook) -> Result<()> {
        self.put_sealed(LAST_LOOK, look)
    }

    /// The `settings` of the name's other definitions, whose looks are still good after `last`.
    pub fn earlier_looks(&self, last: &LastLook) -> Result<Vec<u64>> {
        let looks: Option<((Boot, u64), Vec<u64>)> = self.store.sealed(EARLIER_LOOKS)?;
        let looks = looks.filter(|(after, _)| *after == (last.boot, last.settings));
        Ok(looks.map_or(Vec::new(), |(_, settings)| settings))
    }

    pub fn put_earlier_looks(&self, last: &LastLook, settings: &[u64]) -> Result<()> {
        self.put_sealed(EARLIER_LOOKS, &((last.boot, last.settings), settings))
    }

    fn put_sealed(&self, name: &str, value: &impl Serialize) -> Result<()> {
        if self.is_dry_run() {
            return Ok(());
        }
        self.check_lock()?;
        let path = self.store.nodes.join(name);
        Ok(sealed::write(&path, value, LAYOUT).doing("write", &path)?)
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
