//! What is kept of all the objects of one kind, and the thread that keeps it current.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use xxhash_rust::xxh64::xxh64;

use super::{Credentials, FOR_EACH_REQUEST, locked};
use crate::kube::{Api, ApiError, Change, Identified, Result, follow};

/// A watch that lasted this long has not failed for the same reason as the one before it.
const STEADY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq)]
pub enum State {
    Current,
    /// The cluster does not have the resource.
    Absent,
    /// The credentials may be meant for the other ledger.
    Forbidden(String),
    Behind(String),
}

/// How to watch one kind, whose objects are `T`, and to keep a `V` of each.
pub struct Kind<T, V> {
    pub name: &'static str,
    /// `None` if the cluster does not have the resource.
    pub path: fn(&Api) -> Result<Option<String>>,
    /// `None` if the object is of no concern.
    pub keep: fn(T) -> Option<V>,
    /// Whether nothing of concern has changed.
    pub is_same: fn(&V, &V) -> bool,
}

pub struct Replica<V> {
    name: &'static str,
    contents: Arc<Mutex<Contents<V>>>,
}

struct Contents<V> {
    /// By a hash of the UID, each with the number of the last listing that had it.
    objects: BTreeMap<u64, (u32, Arc<V>)>,
    listing: u32,
    state: State,
    changes: u64,
}

/// What is known of a replica, whatever it is of.
pub struct Progress {
    pub name: &'static str,
    pub state: State,
    /// It grows with every change to the objects or the state.
    pub changes: u64,
}

impl<V: Send + Sync + 'static> Replica<V> {
    pub fn start<T: Identified>(
        kind: Kind<T, V>,
        credentials: &Credentials,
        say: fn(String),
    ) -> io::Result<Replica<V>> {
        let contents = Arc::new(Mutex::new(Contents {
            objects: BTreeMap::new(),
            listing: 0,
            state: State::Behind("they have not been listed yet".into()),
            changes: 0,
        }));
        let (name, shared, credentials) = (kind.name, contents.clone(), credentials.clone());
        thread::Builder::new().spawn(move || kind.keep_current(&shared, &credentials, say))?;
        Ok(Replica { name, contents })
    }

    /// `None` while they may be out of date. Those of a resource that is absent or forbidden are none.
    pub fn objects(&self) -> Option<Vec<Arc<V>>> {
        let contents = locked(&self.contents);
        let all = contents.objects.values().map(|(_, object)| object.clone());
        (!matches!(contents.state, State::Behind(_))).then(|| all.collect())
    }

    /// The same, but `None` for a forbidden resource too.
    pub fn known_objects(&self) -> Option<Vec<Arc<V>>> {
        let is_known = || matches!(self.progress().state, State::Current | State::Absent);
        is_known().then(|| self.objects())?.filter(|_| is_known())
    }

    pub fn progress(&self) -> Progress {
        let contents = locked(&self.contents);
        Progress {
            name: self.name,
            state: contents.state.clone(),
            changes: contents.changes,
        }
    }
}

impl<T: Identified, V> Kind<T, V> {
    fn keep_current(
        &self,
        contents: &Mutex<Contents<V>>,
        credentials: &Credentials,
        say: fn(String),
    ) {
        let (mut failures, mut said) = (0, State::Absent);
        loop {
            let began = Instant::now();
            let state = match self.watch(contents, credentials) {
                Ok(state) => state,
                Err(error) if error.is(404) => State::Absent,
                Err(ApiError::Setup { missing: true, .. }) => State::Absent,
                Err(error) if error.is(403) => State::Forbidden(error.to_string()),
                Err(error) => State::Behind(error.to_string()),
            };
            if began.elapsed() > STEADY_AFTER {
                (failures, said) = (0, State::Absent);
            }
            if let State::Forbidden(why) | State::Behind(why) = &state
                && state != said
            {
                say(format!("cannot watch the {}: {why}", self.name));
            }
            said = state.clone();
            locked(contents).set_state(state);
            thread::sleep(Duration::from_millis(
                fastrand::u64(500..1000) << failures.min(4),
            ));
            failures += 1;
        }
    }

    /// Returns at once if the cluster does not have the resource, and else when the watch is
    /// interrupted.
    fn watch(&self, contents: &Mutex<Contents<V>>, credentials: &Credentials) -> Result<State> {
        let access = credentials()?;
        let Some(path) = (self.path)(&Api::new(&access, FOR_EACH_REQUEST))? else {
            return Ok(State::Absent);
        };
        let key = |object: &T| xxh64(object.uid_and_version().0.as_bytes(), 0);
        follow(&access, &path, |change: Change<T>| match change {
            Change::Listing => locked(contents).begin_listing(),
            Change::Put(object) => {
                let (key, kept) = (key(&object), (self.keep)(object));
                locked(contents).put(key, kept, self.is_same);
            }
            Change::Deleted(object) => locked(contents).put(key(&object), None, self.is_same),
            Change::Listed => locked(contents).end_listing(),
        })?;
        Ok(State::Behind("the API server interrupted the watch".into()))
    }
}

/// A listing replaces the objects in place, so that there are never two copies.
impl<V> Contents<V> {
    fn begin_listing(&mut self) {
        self.listing = self.listing.wrapping_add(1);
    }

    fn put(&mut self, key: u64, new: Option<V>, is_same: fn(&V, &V) -> bool) {
        if !matches!(self.state, State::Current | State::Behind(_)) {
            self.set_state(State::Behind("they are being listed".into()));
        }
        let old = self.objects.remove(&key).map(|(_, old)| old);
        let kept = match (old, new) {
            (None, None) => return,
            (Some(old), Some(new)) if is_same(&old, &new) => Some(old),
            (_, new) => {
                self.changes += 1;
                new.map(Arc::new)
            }
        };
        self.objects
            .extend(kept.map(|kept| (key, (self.listing, kept))));
    }

    fn end_listing(&mut self) {
        let current = self.listing;
        self.objects.retain(|_, (listing, _)| *listing == current);
        self.set_state(State::Current);
    }

    fn set_state(&mut self, state: State) {
        if matches!(state, State::Absent | State::Forbidden(_)) {
            self.objects.clear();
        }
        self.changes += u64::from(state != self.state);
        self.state = state;
    }
}
