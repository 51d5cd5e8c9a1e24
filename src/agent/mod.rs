//! What a node's optional long-running process does beside keeping the routes. No call depends on it.

mod claim_again;
mod http;
mod scrapes;
mod voucher;
mod yielder;

pub use http::{Check, MetricsServer};
pub use scrapes::Scrapes;

use std::io;

use crate::routes::{Event, Following, REVIEW_EVERY, Watched};
use claim_again::ClaimKeeper;
use voucher::Voucher;
use yielder::Yielder;

/// Looks after the node's claims, in the networks that have the `kubernetes` ledger.
pub struct Agent {
    following: Following,
    keeper: ClaimKeeper,
    yielder: Option<Yielder>,
    voucher: Option<Voucher>,
}

impl Agent {
    pub fn new(following: Following) -> Agent {
        Agent {
            yielder: Some(Yielder::new(following.also())),
            voucher: Some(Voucher::new(&following)),
            ..Agent::without_yielding(following)
        }
    }

    /// It only claims again what the cluster forgets.
    pub fn without_yielding(following: Following) -> Agent {
        Agent {
            following,
            keeper: ClaimKeeper::default(),
            yielder: None,
            voucher: None,
        }
    }

    pub fn pass(&mut self, networks: &[Watched]) -> io::Result<Vec<Event>> {
        let claims = self.following.claims(networks)?;
        let mut events = Vec::new();
        if let Some(claims) = &claims {
            events.extend(self.keeper.pass(networks, claims));
        }
        if let Some(yielder) = &mut self.yielder {
            events.extend(yielder.pass(networks, claims.as_ref())?);
        }
        if let Some(voucher) = &mut self.voucher {
            events.extend(voucher.pass(networks, claims.as_ref())?);
        }
        Ok(events)
    }

    /// Returns when the next pass is due.
    pub fn wait(&self) {
        let due = self.yielder.as_ref().and_then(Yielder::due_in);
        self.following.wait(due.unwrap_or(REVIEW_EVERY));
    }
}
