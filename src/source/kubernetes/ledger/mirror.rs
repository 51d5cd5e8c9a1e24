//! A copy in memory of all the objects of one kind, which a thread keeps current.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde::de::{DeserializeOwned, IgnoredAny};

use super::resource::explain_for;
use crate::config::Access;
use crate::host;
use crate::kube::{
    Api, ApiError, Change, Clock, Ending, Meta, Result, Watched, has_reached, selector_value,
};

const PATIENCE: Duration = Duration::from_secs(30);
/// A handshake costs the API server more than a new watch does. But the kubelet's certificate rotates.
const CONNECTION_KEPT_FOR: Duration = Duration::from_secs(1800);

/// What a mirror keeps of an object.
pub trait Mirrored: Clone + Send + 'static {
    type Object: DeserializeOwned;
    /// The objects' kind, and the path of their collection.
    const SOURCE: (&str, &str);
    const WATCH_SECONDS: Range<u64> = 300..600;

    fn metadata_of(object: &Self::Object) -> &Meta;

    fn kept_of(object: Self::Object) -> Self;

    /// Whether a reader should be woken because this has replaced `_old`.
    fn is_news_after(&self, _old: &Self) -> bool {
        true
    }
}

struct Entry<T> {
    kept: T,
    /// It is from before the listing that is under way.
    is_outdated: bool,
}

pub struct Contents<T> {
    /// Boxed, since a tree that is filled in order is half empty.
    objects: BTreeMap<Box<str>, Box<Entry<T>>>,
    /// When they were last listed anew. They mean nothing before the first time.
    pub listed: Option<Instant>,
    /// While there is one, the objects are as they were last seen.
    pub problem: Option<ApiError>,
    pub clock: Clock,
}

impl<T> Contents<T> {
    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.objects.values().map(|entry| &entry.kept)
    }

    /// `None` unless they are up to date, as far as can be told.
    pub fn count_if_current(&self) -> Option<usize> {
        (self.listed.is_some() && self.problem.is_none()).then_some(self.objects.len())
    }
}

/// Its thread ends some time after the last clone is dropped.
#[derive(Clone)]
pub struct Mirror<T>(Arc<Mutex<Contents<T>>>);

impl<T: Mirrored> Mirror<T> {
    /// Of `only` the object of that name, if one is given. Each of `readers` is told of each change.
    pub fn start(
        access: &Access,
        only: Option<&str>,
        readers: &[SyncSender<()>],
    ) -> io::Result<Mirror<T>> {
        let contents = Arc::new(Mutex::new(Contents {
            objects: BTreeMap::new(),
            listed: None,
            problem: None,
            clock: Clock::default(),
        }));
        let follower = Follower {
            mirror: Mirror(contents.clone()),
            only: only.map(String::from),
            readers: readers.to_vec(),
        };
        let access = access.clone();
        host::spawn(move || follower.follow(&access))?;
        Ok(Mirror(contents))
    }

    /// Changes and other readers wait for as long as it is held, so it must not be held across a
    /// request or a lock.
    pub fn contents(&self) -> MutexGuard<'_, Contents<T>> {
        host::locked(&self.0)
    }

    /// Copies of the `wanted` objects.
    pub fn select(&self, wanted: impl Fn(&T) -> bool) -> Vec<T> {
        let contents = self.contents();
        contents
            .iter()
            .filter(|object| wanted(object))
            .cloned()
            .collect()
    }
}

struct Follower<T> {
    mirror: Mirror<T>,
    only: Option<String>,
    readers: Vec<SyncSender<()>>,
}

impl<T: Mirrored> Follower<T> {
    /// Lists anew after any interruption, for the reason that [`Ending::Early`] gives.
    fn follow(&self, access: &Access) {
        let (mut version, mut failures) = (None, 0);
        let connect = || (Api::new(access, PATIENCE), host::instant());
        let (mut api, mut connected) = connect();
        while Arc::strong_count(&self.mirror.0) > 1 {
            let mut most_doublings = 4;
            if version.is_none() || host::instant() > connected + CONNECTION_KEPT_FOR {
                (api, connected) = connect();
            }
            match self.resume(&api, version.take()) {
                Ok(Ending::OnTime(reached)) => (version, failures) = (Some(reached), 0),
                // A load balancer may cut every quiet watch, and that should not slow us for good.
                Ok(Ending::Early { after }) if after > PATIENCE => failures = 1,
                Ok(Ending::Early { .. }) => failures += 1,
                // The API server no longer remembers that far back.
                Err(error) if error.is(410) => failures += 1,
                Err(error) => {
                    failures += 1;
                    let error = explain_for(T::SOURCE.0, error);
                    // An optional resource may stay uninstalled for good.
                    if matches!(error, ApiError::Setup { missing: false, .. }) {
                        most_doublings = 6;
                    }
                    self.mirror.contents().problem = Some(error);
                    self.wake();
                }
            }
            failures = failures.min(most_doublings);
            // Random, or a restarted API server would meet every node at once.
            host::sleep(Duration::from_millis(fastrand::u64(100..1000) << failures));
        }
    }

    fn resume(&self, api: &Api, version: Option<String>) -> Result<Ending> {
        let version = match version {
            Some(ours) if self.is_reached(api, &ours)? => ours,
            _ => self.list(api)?,
        };
        self.mirror.contents().clock = api.clock();
        self.watch(api, version)
    }

    /// In place, so that there are never two copies. Returns the list's version.
    fn list(&self, api: &Api) -> Result<String> {
        for entry in self.mirror.contents().objects.values_mut() {
            entry.is_outdated = true;
        }
        let selector = self.selector();
        let query = [("fieldSelector", &*selector)];
        let version = api.for_each(T::SOURCE.1, &query, |object| _ = self.put(object))?;
        let mut contents = self.mirror.contents();
        contents.objects.retain(|_, entry| !entry.is_outdated);
        contents.listed = Some(host::instant());
        (contents.problem, contents.clock) = (None, api.clock());
        self.wake();
        Ok(version)
    }

    fn watch(&self, api: &Api, version: String) -> Result<Ending> {
        let length = Duration::from_secs(fastrand::u64(T::WATCH_SECONDS));
        let watched = Watched {
            collection: T::SOURCE.1,
            selector: &self.selector(),
            version_of: |object| &T::metadata_of(object).resource_version,
        };
        let api = api.within(length + PATIENCE);
        watched.watch(&api, version, length, |change| match change {
            Change::Put(object) => {
                if self.put(object) {
                    self.wake();
                }
            }
            Change::Deleted(object) => {
                (self.mirror.contents().objects).remove(&*T::metadata_of(&object).name);
                self.wake();
            }
            Change::Listing | Change::Listed => {}
        })
    }

    /// True if it is news.
    fn put(&self, object: T::Object) -> bool {
        let name = Box::from(&*T::metadata_of(&object).name);
        let (kept, mut contents) = (T::kept_of(object), self.mirror.contents());
        let is_news = (contents.objects.get(&name)).is_none_or(|old| kept.is_news_after(&old.kept));
        let entry = Entry {
            kept,
            is_outdated: false,
        };
        contents.objects.insert(name, Box::new(entry));
        is_news
    }

    fn selector(&self) -> String {
        self.only.as_deref().map(by_name).unwrap_or_default()
    }

    /// Lists one name, which costs the same however many objects there are. The server's cache is never
    /// ahead of etcd, so etcd is asked only if the cache is behind us.
    fn is_reached(&self, api: &Api, ours: &str) -> Result<bool> {
        let selector = by_name(self.only.as_deref().unwrap_or("none"));
        let is_reached_at = |version| {
            let query = [("fieldSelector", &*selector), ("resourceVersion", version)];
            let list = api.list::<IgnoredAny>(T::SOURCE.1, &query)?;
            Ok::<_, ApiError>(has_reached(&list.metadata.resource_version, ours))
        };
        Ok(is_reached_at("0")? || is_reached_at("")?)
    }

    /// If the channel is full, the reader is going to look anyway.
    fn wake(&self) {
        for reader in &self.readers {
            let _ = reader.try_send(());
        }
    }
}

fn by_name(name: &str) -> String {
    format!("metadata.name={}", selector_value(name))
}
