//! Lists and then watches a collection.

use std::ops::ControlFlow;
use std::time::Duration;

use kube::core::WatchEvent;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::api::Api;
use super::error::Result;
use super::meta::has_reached;
use crate::config::Access;
use crate::host;

/// For connecting, and for each page of a list.
const PATIENCE: Duration = Duration::from_secs(60);
/// Short, because only its end reveals a connection that died in silence.
const WATCH: Duration = Duration::from_secs(60);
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

/// How a watch ended without an error.
pub enum Ending {
    /// After the time that was asked for. The next watch can go on from this version, if the server
    /// has reached it.
    OnTime(String),
    /// That may hide a restore of etcd, as an error may. Our version then lies in the server's future.
    /// It accepts a watch from there and stays silent, so only a new listing is safe.
    Early { after: Duration },
}

/// The objects that one watch is about.
pub struct Watched<'a, T> {
    pub collection: &'a str,
    pub selector: &'a str,
    pub version_of: fn(&T) -> &str,
}

impl<T: DeserializeOwned> Watched<'_, T> {
    /// Shows `changed` what happens after `version`, for `length`.
    pub fn watch(
        &self,
        api: &Api,
        mut version: String,
        length: Duration,
        mut changed: impl FnMut(Change<T>),
    ) -> Result<Ending> {
        let (started, since) = (host::instant(), version.clone());
        api.watch(self.collection, self.selector, &since, length, |event| {
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    (self.version_of)(&object).clone_into(&mut version);
                    changed(Change::Put(object));
                }
                WatchEvent::Deleted(object) => {
                    (self.version_of)(&object).clone_into(&mut version);
                    changed(Change::Deleted(object));
                }
                WatchEvent::Bookmark(bookmark) => version = bookmark.metadata.resource_version,
                WatchEvent::Error(_) => {}
            }
            ControlFlow::Continue(())
        })?;
        let after = host::instant() - started;
        // The server's clock may run a little faster than ours.
        if after + Duration::from_secs(1) < length {
            return Ok(Ending::Early { after });
        }
        Ok(Ending::OnTime(version))
    }
}

/// Shows `changed` what there is and what happens. Returns when it may have missed something, and the
/// caller has to begin again.
pub fn follow<T: Identified>(
    access: &Access,
    collection: &str,
    mut changed: impl FnMut(Change<T>),
) -> Result<()> {
    let api = Api::new(access, PATIENCE);
    changed(Change::Listing);
    let mut version = api.in_pages(PAGE, collection, &[], |object| changed(Change::Put(object)))?;
    changed(Change::Listed);
    let watched = Watched {
        collection,
        selector: "",
        version_of: |object: &T| object.uid_and_version().1,
    };
    loop {
        let ending = watched.watch(&api.within(WATCH + PATIENCE), version, WATCH, &mut changed)?;
        match ending {
            Ending::OnTime(ours) if is_reached(&api, collection, &ours)? => version = ours,
            _ => return Ok(()),
        }
    }
}

/// A selector would make the server read every pod. A page of one does not.
fn is_reached(api: &Api, collection: &str, ours: &str) -> Result<bool> {
    let list = api.list::<IgnoredAny>(collection, &[("limit", "1")])?;
    Ok(has_reached(&list.metadata.resource_version, ours))
}
