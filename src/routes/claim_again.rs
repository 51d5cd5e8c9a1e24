//! The watcher is the first on a node to see that the cluster has forgotten one of its claims, as
//! after an etcd restore. It refreshes at once, before another node can take the block.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ipnet::IpNet;

use super::watched::Watched;
use crate::allocate::{Block, ClaimState, Origin};
use crate::cluster::{PATIENTLY, Result};
use crate::source::kubernetes::{BlockClaim, Kubernetes};
use crate::store::{Mode, Scope};

/// For a block that could not be claimed again, such as one that another node has.
const RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct ClaimKeeper {
    /// For each network, the blocks that its last refresh was for.
    tried: BTreeMap<String, (BTreeSet<IpNet>, Instant)>,
}

impl ClaimKeeper {
    /// `was_listed`: the claims have just been listed anew, so a restore may have brought back
    /// some that the node had given up.
    pub fn review<'a>(
        &mut self,
        watched: &Watched,
        source: &Kubernetes,
        claims: impl Iterator<Item = &'a BlockClaim>,
        was_listed: bool,
    ) -> Result<()> {
        let own = claims.filter(|it| watched.has(&it.spec) && it.nodes().contains(&&*watched.node));
        let own = Vec::from_iter(own);
        let tx = source.network.state.begin(Scope::Room, Mode::DryRun)?;

        let is_forgotten = |block: &&Block| {
            block.is_of(&source.header_name)
                && matches!(block.claim_state(), Some(ClaimState::Claimed(_)))
                && own.iter().all(|claim| claim.spec.cidr != block.id.cidr)
        };
        let has_no_file = |claim: &&&BlockClaim| {
            was_listed && claim.origin() == Origin::Node && !tx.covered().overlaps(claim.spec.cidr)
        };
        let forgotten = tx.blocks().iter().filter(is_forgotten).map(|it| it.id.cidr);
        let returned = own.iter().filter(has_no_file).map(|claim| claim.spec.cidr);
        let amiss = BTreeSet::from_iter(forgotten.chain(returned));

        let name = source.network.name().to_owned();
        if amiss.is_empty() {
            self.tried.remove(&name);
            return Ok(());
        }
        let last = self.tried.get(&name);
        if last.is_some_and(|(blocks, at)| *blocks == amiss && at.elapsed() < RETRY_AFTER) {
            return Ok(());
        }
        self.tried.insert(name, (amiss, Instant::now()));
        source.refresh_now(PATIENTLY)
    }
}
