//! What is wrong with a network, and what to do about it.

use std::fmt::Display;

use serde::Serialize;

use super::usage::{BlockUsage, LeaseState, LeaseView};
use super::{Evidence, words};
use crate::address::{AddressSet, Span};
use crate::config::Source;

words! {
    /// Gravest first.
    Kind {
        Duplicate = "duplicate",
        Overlap = "overlap",
        Unclaimed = "unclaimed",
        Damaged = "damaged",
        Missing = "missing",
        Ledger = "ledger",
        SetAside = "set-aside",
        Dead = "dead",
        Outside = "outside",
    }
}

impl Kind {
    fn remedy(self) -> &'static str {
        match self {
            Kind::Duplicate => "delete one of the pods",
            Kind::Overlap => {
                "delete the pods in one of the blocks, then run `block-ipam gc` on its node"
            }
            Kind::Unclaimed => {
                "run `block-ipam gc` to claim the block again; if another node has it, delete these pods"
            }
            Kind::Damaged | Kind::Missing => {
                "run `block-ipam gc` as root, which rebuilds it from the addresses in use"
            }
            Kind::Ledger => {
                "see the detail; `block-ipam gc --nodes` frees the claims of nodes that are gone"
            }
            Kind::SetAside => {
                "once sure that nothing uses them, run `block-ipam release --force --ip RANGE`"
            }
            Kind::Dead => "run `block-ipam gc`",
            Kind::Outside => {
                "they work until their pods are deleted; delete those, or restore the pool"
            }
        }
    }
}

#[derive(Serialize)]
pub struct Finding {
    pub kind: Kind,
    /// An address, a range or a block.
    pub subject: String,
    pub detail: String,
    pub remedy: &'static str,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, kind: Kind, subject: impl Display, detail: impl Display) {
        let (subject, detail) = (subject.to_string(), detail.to_string());
        self.0.push(Finding {
            kind,
            subject,
            detail,
            remedy: kind.remedy(),
        });
    }
}

impl Evidence<'_> {
    pub(super) fn findings(&self, blocks: &[BlockUsage], leases: &[LeaseView]) -> Vec<Finding> {
        let mut found = Findings::default();
        self.audit_files(&mut found);
        self.audit_ledger(&mut found);
        self.audit_leases(leases, &mut found);
        audit_overlap(blocks, &mut found);
        found.0.sort_by_key(|finding| finding.kind);
        found.0
    }

    fn audit_files(&self, found: &mut Findings) {
        for block in self.snapshot.blocks.iter().filter(|block| block.damaged) {
            let path = self.network.store.path(&block.id);
            found.add(
                Kind::Damaged,
                block.id.cidr,
                format_args!("{path:?} has unreadable or missing lines"),
            );
        }
        for cidr in &self.snapshot.missing {
            found.add(
                Kind::Missing,
                cidr,
                "its file is gone, and with it the record of its leases",
            );
        }
    }

    fn audit_ledger(&self, found: &mut Findings) {
        if let Some(refusal) = &self.refusal {
            found.add(Kind::Ledger, self.network.config.source.name(), refusal);
        }
        for claim in self.claims.iter().flatten() {
            if let Some(problem) = &claim.problem {
                found.add(
                    Kind::Ledger,
                    claim.cidr,
                    format_args!("claim of node {}: {problem}", claim.node),
                );
            }
        }
        for block in self
            .snapshot
            .blocks
            .iter()
            .filter(|block| !block.is_empty())
        {
            if self.is_claimed(block) == Some(false) {
                let detail = format!(
                    "node {} has leases in it, but no claim to it",
                    block.id.node
                );
                found.add(Kind::Unclaimed, block.id.cidr, detail);
            }
        }
    }

    fn audit_leases(&self, leases: &[LeaseView], found: &mut Findings) {
        for pair in leases
            .windows(2)
            .filter(|pair| pair[0].address == pair[1].address)
        {
            let detail = format!("held by both {} and {}", pair[0].holder, pair[1].holder);
            found.add(Kind::Duplicate, pair[0].address, detail);
        }
        let with = |state| leases.iter().filter(move |lease| lease.state == state);
        let aside: AddressSet = with(LeaseState::SetAside)
            .map(|lease| lease.address)
            .collect();
        for span in aside.spans() {
            found.add(
                Kind::SetAside,
                span,
                "records were lost, so something may be using these",
            );
        }
        for lease in with(LeaseState::Dead) {
            found.add(
                Kind::Dead,
                lease.address,
                format_args!("the netns of {} is gone", lease.holder),
            );
        }
        if !self.knows_pools() {
            return;
        }
        for lease in with(LeaseState::Leased) {
            // Calico allocates beside us, so there a claim covers only the addresses marked in it.
            let address = lease.address;
            let kept = self.site.iter().flat_map(|site| &site.kept);
            let mut claims = kept.flat_map(|kept| &kept.claims);
            if claims
                .any(|it| Span::from(it.cidr).contains(address) && !it.leasable.contains(address))
            {
                let detail = format_args!(
                    "held by {}, but its mark in Calico's records is gone",
                    lease.holder
                );
                found.add(Kind::Unclaimed, address, detail);
            }
            let why = match self.layout.pool_of(address) {
                // A pod may ask for an address that an IPReservation keeps back.
                Some(pool)
                    if self.network.config.source == Source::Calico
                        && pool.options.exclude.contains(address) =>
                {
                    continue;
                }
                Some(pool) if pool.eligible.contains(lease.address) => continue,
                Some(_) => "now reserved or excluded",
                None => "in no configured pool or range",
            };
            found.add(
                Kind::Outside,
                lease.address,
                format_args!("{why}, but held by {}", lease.holder),
            );
        }
    }
}

/// `blocks` are sorted, so each can overlap only the one before it that reaches farthest.
fn audit_overlap(blocks: &[BlockUsage], found: &mut Findings) {
    let mut farthest: Option<&BlockUsage> = None;
    for block in blocks {
        let span = Span::from(block.cidr);
        if let Some(other) = farthest.filter(|other| span.overlaps(other.cidr)) {
            let detail = format!(
                "of node {} overlaps {} of node {}",
                block.node, other.cidr, other.node
            );
            found.add(Kind::Overlap, block.cidr, detail);
        }
        if farthest.is_none_or(|other| Span::from(other.cidr).last < span.last) {
            farthest = Some(block);
        }
    }
}
