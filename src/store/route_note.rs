//! What the watcher last found of a network's routes. It decides no lease, so it takes no lock.

use std::time::Duration;
use std::{fs, io};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::folder::Store;
use super::sealed;
use crate::allocate::Moment;

const FILE: &str = ".routes";
const LAYOUT: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct RouteNote {
    checked: Moment,
    /// Other nodes' blocks that have no route; the first hundred if there are more.
    pub unrouted: Vec<IpNet>,
}

impl RouteNote {
    /// Several of the watcher's passes.
    pub const CURRENT_FOR: Duration = Duration::from_secs(60);

    pub fn new(checked: Moment, unrouted: impl Iterator<Item = IpNet>) -> RouteNote {
        let unrouted = unrouted.take(100).collect();
        RouteNote { checked, unrouted }
    }

    /// After a boot, the watcher gets as long again to start.
    pub fn is_stale(&self, now: Moment) -> bool {
        self.checked.age(now).unwrap_or(now.uptime()) > RouteNote::CURRENT_FOR
    }
}

impl Store {
    /// `None` if no watcher has routed the network.
    pub fn route_note(&self) -> Option<RouteNote> {
        sealed::open(&fs::read(self.route_note_path()).ok()?, LAYOUT)
    }

    /// Fails for a network that has no state yet.
    pub fn put_route_note(&self, note: Option<&RouteNote>) -> io::Result<()> {
        match note {
            Some(note) => sealed::write(&self.route_note_path(), note, LAYOUT),
            None => fs::remove_file(self.route_note_path()),
        }
    }

    pub fn route_note_path(&self) -> std::path::PathBuf {
        self.nodes.join(FILE)
    }
}
