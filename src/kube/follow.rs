//! Lists and then watches a collection.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::time::Duration;

use kube::core::WatchEvent;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::api::Api;
use super::error::Result;
use crate::config::Access;
use crate::host;

/// For connecting, and for each page of a list.
const PATIENCE: Duration = Duration::from_secs(60);
/// Short, because only its end reveals a connection that died in silence.
const WATCH: Duration = Duration::from_secs(60);
/// In case something ends every watch at once.
const LEAST_WATCH: Duration = Duration::from_secs(1);
/// A page is in memory as text and as objects.
const PAGE: u32 = 250;

/// An object of the API, of which only some fields may have been read.
pub trait Identified: DeserializeOwned + Send + 'static {
    fn uid_and_version(&self) -> (&str, &str);
}

impl Identified for Value {
    fn uid_and_version(&self) -> (&str, &str) {
        let field = |key| self["metadata"][key].as_str().unwrap_or_default();
        (field("uid"), field("resourceVersion"))
    }
}

pub enum Change<T> {
    /// Every object follows, and then [`Change::Listed`].
    Listing,
    Put(T),
    Deleted(T),
    Listed,
}

/// Shows `changed` what there is and what happens, until the first failure. That may hide a restore of
/// etcd, after which a watch from our version would stay silent, so the caller has to begin again.
pub fn follow<T: Identified>(
    access: &Access,
    collection: &str,
    mut changed: impl FnMut(Change<T>),
) -> Result<Infallible> {
    let api = Api::new(access, PATIENCE);
    changed(Change::Listing);
    let mut version = api.in_pages(PAGE, collection, &[], |object| changed(Change::Put(object)))?;
    changed(Change::Listed);
    loop {
        let (since, next) = (version.clone(), host::instant() + LEAST_WATCH);
        let on_event = |event: WatchEvent<T>| {
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    version = object.uid_and_version().1.to_owned();
                    changed(Change::Put(object));
                }
                WatchEvent::Deleted(object) => {
                    version = object.uid_and_version().1.to_owned();
                    changed(Change::Deleted(object));
                }
                WatchEvent::Bookmark(bookmark) => version = bookmark.metadata.resource_version,
                WatchEvent::Error(_) => {}
            }
            ControlFlow::Continue(())
        };
        (api.within(WATCH + PATIENCE)).watch(collection, "", &since, WATCH, on_event)?;
        host::sleep(host::time_until(next));
    }
}
