//! Renews the kept copy, and brings the node's claims and its block files into agreement.

use ipnet::IpNet;

use super::ClusterSession;
use crate::address::Span;
use crate::allocate::{Block, BlockId, ClaimState};
use crate::host;
use crate::kube::{Api, Node};
use crate::network::site::{ResolvedNetwork, backs};
use crate::network::state::State;
use crate::network::{Network, Result};
use crate::supply::{Claim, ClusterCache};
use crate::supply::{Ledger, Outcome, OwnClaim};

const NAMESPACES_KEPT: usize = 16;

impl ClusterSession<'_> {
    pub(super) fn refresh(&self, api: &Api) -> Result<()> {
        let network = self.network;
        let old = network.kept();
        let mut namespaces = old
            .iter()
            .flat_map(ClusterCache::namespaces)
            .cloned()
            .collect::<Vec<_>>();
        namespaces.retain(|name| Some(&**name) != self.namespace);
        namespaces.splice(..0, self.namespace.map(str::to_owned));
        namespaces.truncate(NAMESPACES_KEPT);
        let blocks = network.lock(None)?.blocks;

        let ledger = network.ledger();
        let (mut kept, holdings) = network.ask(api, ledger.as_deref(), &blocks, &namespaces)?;
        if let Some(old) = old {
            (kept.reported, kept.full) = (old.reported, old.full);
        }
        let state = network.lock(None)?;
        kept.write(&network.kept_path())?;
        let Some(ledger) = ledger else {
            return Ok(());
        };
        let strays = strays(&holdings, &kept.claims);
        for block in self.unconfirmed(state, &network.site_from(Some(kept))?, &holdings)? {
            match ledger.confirm(block.id.cidr, &block.held())? {
                Outcome::Granted(claim) => self.install(&claim)?,
                Outcome::Denied(why) => {
                    let cidr = block.id.cidr;
                    network
                        .log
                        .warn(format_args!("block {cidr} gives no new lease: {why}"));
                }
            }
        }
        for stray in strays {
            match ledger.give_back(stray.cidr, &stray.reference) {
                Err(error) if error.is(409) => {}
                result => result?,
            }
        }
        self.give_back(&*ledger, Some(&holdings))
    }

    /// Gives each of our claims a file, and returns the blocks that need the ledger's word: those
    /// claimed but not vouched for, and those whose leases have lost their claim.
    fn unconfirmed(
        &self,
        mut state: State,
        site: &ResolvedNetwork,
        holdings: &[OwnClaim],
    ) -> Result<Vec<Block>> {
        let node = &*self.network.node;
        state.heal(site, node)?;
        for cidr in holdings.iter().map(|holding| holding.claim.cidr) {
            if !state.covered().overlaps(cidr) {
                state.open_block(
                    BlockId {
                        cidr,
                        node: node.into(),
                    },
                    ClaimState::Local,
                    site,
                    true,
                )?;
            }
        }
        state.blocks.retain(|block| {
            let cidr = block.id.cidr;
            let claimed = holdings.iter().any(|holding| holding.claim.cidr == cidr);
            let ours = block.is_of(&site.ledger) || site.layout.pool_using(cidr).is_some();
            site.claim_of(block).is_none()
                && !is_returning(block)
                && (claimed || ours && !block.is_empty())
        });
        Ok(state.blocks)
    }
}

impl Network<'_> {
    /// Asks the cluster, changing nothing. The copy lists the claims that `blocks` can rely on.
    pub(in crate::network) fn ask(
        &self,
        api: &Api,
        ledger: Option<&dyn Ledger>,
        blocks: &[Block],
        namespaces: &[String],
    ) -> Result<(ClusterCache, Vec<OwnClaim>)> {
        let mut kept = ClusterCache::new(self.kept_source(), host::now()?);
        let Some(ledger) = ledger else {
            let node = Node::get(api, &self.node)?;
            kept.pod_cidrs = node.map_or(Vec::<IpNet>::new(), |node| node.pod_cidrs());
            return Ok((kept, Vec::new()));
        };
        let uids = blocks.iter().filter_map(|block| match block.tenure()? {
            ClaimState::Claimed(claim) | ClaimState::Returning(claim) => Some(claim.uid.as_str()),
            ClaimState::Local => None,
        });
        kept.offer = ledger.offer(namespaces)?;
        let holdings = ledger.holdings(&uids.collect::<Vec<_>>())?;
        let sound = holdings
            .iter()
            .filter(|holding| holding.sound)
            .map(|holding| &holding.claim);
        kept.claims = sound
            .filter(|claim| blocks.iter().any(|it| backs(claim, it)))
            .cloned()
            .collect();
        Ok((kept, holdings))
    }
}

/// Our claims that overlap one that we rely on, as a create leaves them that arrives after its call
/// has died. They can never count, and never get a file through which they would go back.
fn strays<'h>(holdings: &'h [OwnClaim], relied_on: &[Claim]) -> Vec<&'h Claim> {
    let unsound = holdings.iter().filter(|holding| !holding.sound);
    let claims = unsound.map(|holding| &holding.claim);
    claims
        .filter(|claim| {
            relied_on
                .iter()
                .any(|it| Span::from(it.cidr).overlaps(claim.cidr))
        })
        .collect()
}

fn is_returning(block: &Block) -> bool {
    matches!(block.tenure(), Some(ClaimState::Returning(_)))
}
