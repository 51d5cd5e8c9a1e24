use crate::address::{AddressSet, Span};
use crate::allocate::{Block, ClaimState, Header};
use crate::config::{Layout, Source};
use crate::supply::{Claim, ClusterCache};

/// A configuration resolved for this node: its pools, and what the cluster last said.
pub struct ResolvedNetwork {
    pub layout: Layout,
    pub kept: Option<ClusterCache>,
    pub source: Source,
    /// The ledger as block headers name it.
    pub ledger: String,
}

impl ResolvedNetwork {
    /// The addresses of `blocks`, which are in order, that `node` may lease from.
    pub fn usable(&self, blocks: &[Block], node: &str) -> AddressSet {
        let (mut usable, mut contested) = (Vec::<Span>::new(), Vec::<Span>::new());
        let mut outer: Option<Span> = None;
        for block in blocks {
            let span = block.id.span();
            // Two files for one address would let each lease it.
            match outer {
                Some(outer) if outer.overlaps(span) => contested.push(span),
                _ => outer = Some(span),
            }
            match self.source {
                _ if !block.is_of(&self.ledger) => {}
                Source::Ranges => usable.push(span),
                Source::File => usable.extend((*block.id.node == *node).then_some(span)),
                Source::Kubernetes | Source::Calico => {
                    usable.extend(
                        self.claim_of(block)
                            .iter()
                            .flat_map(|it| it.leasable.spans()),
                    );
                }
            }
        }
        AddressSet::from(usable).minus(&contested.into())
    }

    /// The claim in the cluster that backs `block`.
    pub fn claim_of(&self, block: &Block) -> Option<&Claim> {
        let mut claims = self.kept.iter().flat_map(|kept| &kept.claims);
        claims.find(|claim| backs(claim, block))
    }

    /// Whether each claim has its block file; if not, state has been lost.
    pub fn has_all_files(&self, blocks: &[Block]) -> bool {
        let mut claims = self.kept.iter().flat_map(|kept| &kept.claims);
        claims.all(|claim| blocks.iter().any(|block| backs(claim, block)))
    }

    pub fn header(&self, tenure: ClaimState) -> Header {
        let ledger = self.ledger.clone();
        Header { ledger, tenure }
    }
}

pub fn backs(claim: &Claim, block: &Block) -> bool {
    claim.cidr == block.id.cidr
        && matches!(block.tenure(), Some(ClaimState::Claimed(ours)) if ours.uid == claim.reference.uid)
}
