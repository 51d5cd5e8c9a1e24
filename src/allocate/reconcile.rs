//! Decides how to bring a node's block files and its claims in the cluster into agreement.

use ipnet::IpNet;

use super::block::{Block, Claim, blocks_in};
use super::own_claim::OwnClaim;
use super::view::{Ownership, View};
use crate::address::AddressSet;

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Give the claim a file, which takes in the records of any files inside it.
    Adopt(IpNet),
    /// Have the ledger confirm the block's claim, or make it again.
    Confirm(IpNet),
    /// Give up a claim that has no file.
    Return(Claim),
}

/// `view` has the claims that are confirmed and have a file; `listed` has all of them. `unrecorded`
/// are the addresses that pods of the node may be using, though no file says so.
pub fn reconcile(
    view: &View,
    blocks: &[Block],
    listed: &[OwnClaim],
    unrecorded: &AddressSet,
) -> Vec<Action> {
    let is_settled = |block: &Block| {
        let ownership = view.ownership(block);
        matches!(ownership, Ownership::ByClaim(_) | Ownership::Returning)
    };
    let mut actions = Vec::new();
    // Blocks that the actions so far take care of.
    let mut handled = AddressSet::default();
    // The largest first, since a halving that was cut short leaves claims inside another.
    let mut largest_first = Vec::from_iter(listed);
    largest_first.sort_by_key(|own| own.claim.cidr.prefix_len());
    for own in largest_first {
        let cidr = own.claim.cidr;
        let (same, others): (Vec<&Block>, Vec<&Block>) =
            blocks_in(blocks, cidr).partition(|block| block.id.cidr == cidr);
        let is_relied_on = |block: &&Block| listed.iter().any(|it| it.claim.backs(block));
        let is_of_another_source = |block: &&Block| view.ownership(block) == Ownership::OtherSource;
        let is_needed = match same.first() {
            // A file may have two claims, of which one is a guard.
            Some(file) => own.claim.backs(file) || !is_relied_on(file),
            // A restored etcd brings back claims that were given up, and whose addresses other
            // nodes may now be using. So a claim with no file is taken up only for a reason.
            None => {
                !others.iter().any(is_relied_on)
                    && (own.origin.is_made_by_adopt()
                        || unrecorded.overlaps(cidr)
                        || others.iter().any(is_of_another_source))
            }
        };
        if !is_needed {
            actions.push(Action::Return(own.claim.clone()));
            continue;
        }
        let is_claimed = |block: &Block| listed.iter().any(|it| it.claim.cidr == block.id.cidr);
        // For as long as the whole has its file, the halves' files are only copies.
        let is_in_use = same.iter().any(|block| own.claim.backs(block));
        let can_take_in =
            |block: &&Block| cidr.contains(&block.id.cidr) && (is_in_use || !is_claimed(block));
        let takes_in = !others.is_empty() && others.iter().all(can_take_in);
        if handled.overlaps(cidr) || same.is_empty() && !others.is_empty() && !takes_in {
            continue;
        }
        if same.is_empty() || takes_in {
            actions.push(Action::Adopt(cidr));
        }
        if takes_in || !same.first().is_some_and(|block| is_settled(block)) {
            actions.push(Action::Confirm(cidr));
        }
        handled = handled.union(&AddressSet::of(cidr));
    }
    for block in blocks.iter().filter(|block| !block.is_empty()) {
        let is_ours = view.ownership(block) != Ownership::OtherSource
            || view.layout.pool_using(block.id.cidr).is_some();
        let is_handled = AddressSet::of(block.id.cidr).minus(&handled).is_empty();
        if is_ours && !is_handled && !is_settled(block) {
            actions.push(Action::Confirm(block.id.cidr));
            handled = handled.union(&AddressSet::of(block.id.cidr));
        }
    }
    actions
}

#[cfg(test)]
mod tests {
    use super::super::examples::{Example, blocks, claim};
    use super::super::{Claims, Origin};
    use super::*;

    /// Claims are written `FIRST/PREFIX`, then `!` if confirmed or `+` if `adopt` made it.
    fn actions(files: &str, claims: &str, unrecorded: &AddressSet) -> String {
        let own = |word: &str| OwnClaim {
            inherited_by: None,
            claim: claim(&format!("10.0.0.{}", word.trim_end_matches(['!', '+']))),
            confirmed: word.ends_with('!'),
            origin: if word.ends_with('+') {
                Origin::Offered
            } else {
                Origin::Node
            },
            share: None,
        };
        let listed = Vec::from_iter(claims.split_whitespace().map(own));
        let mut view = Example::Cluster.view();
        let confirmed = listed.iter().filter(|own| own.confirmed);
        view.claims = Claims::Granted(confirmed.map(|own| own.claim.clone()).collect());
        let word = |action| match action {
            Action::Adopt(cidr) => format!("adopt {cidr}"),
            Action::Confirm(cidr) => format!("confirm {cidr}"),
            Action::Return(claim) => format!("return {}", claim.cidr),
        };
        let actions = reconcile(&view, &blocks(files), &listed, unrecorded);
        let words = Vec::from_iter(actions.into_iter().map(word));
        words.join(", ").replace("10.0.0.", "")
    }

    #[test]
    fn every_claim_gets_a_file_and_every_block_with_leases_a_claim() {
        for (files, claims, expected) in [
            ("0:#...:claimed", "0/30!", ""),
            ("0:#...:claimed", "0/30", "confirm 0/30"),
            ("0:#...:claimed", "", "confirm 0/30"),
            ("0:....:claimed", "", ""),
            ("0:....:returning", "0/30", ""),
            ("", "0/30", "adopt 0/30, confirm 0/30"),
            ("", "0/29 0/30", "adopt 0/29, confirm 0/29"),
            ("0:#...:claimed", "0/30! 0/29", "return 0/29"),
            ("0:#...:file", "", "confirm 0/30"),
            ("64:#...:file", "", ""),
            (
                "0:#...:file 4:#...:file",
                "0/29+",
                "adopt 0/29, confirm 0/29",
            ),
            (
                "0:#.......:claimed 4:#...:file",
                "0/29!",
                "adopt 0/29, confirm 0/29",
            ),
        ] {
            let found = actions(files, claims, &AddressSet::all());
            assert_eq!(found, expected, "files {files}, claims {claims}");
        }
    }

    #[test]
    fn a_halving_that_was_cut_short_is_undone_while_the_whole_has_its_file_and_else_finished() {
        let (whole, halves) = ("0:#...:claimed", "0:#.:claimed 2:..:claimed");
        for (files, claims, expected) in [
            (whole, "0/31 0/30!", "return 0/31"),
            (
                &format!("{whole} {halves}"),
                "0/31! 2/31! 0/30!",
                "adopt 0/30, confirm 0/30",
            ),
            (halves, "0/31! 2/31! 0/30", "return 0/30"),
            (
                halves,
                "0/31 2/31 0/30",
                "return 0/30, confirm 0/31, confirm 2/31",
            ),
            ("", "0/31 2/31 0/30", "adopt 0/30, confirm 0/30"),
        ] {
            let found = actions(files, claims, &AddressSet::all());
            assert_eq!(found, expected, "files {files}, claims {claims}");
        }
    }

    #[test]
    fn a_claim_that_the_node_had_given_up_goes_back_unused() {
        let lost = AddressSet::of(claim("10.0.0.8/30").cidr);
        for (files, claims, expected) in [
            ("", "0/30", "return 0/30"),
            ("", "8/30", "adopt 8/30, confirm 8/30"),
            ("", "0/30+", "adopt 0/30, confirm 0/30"),
            // The whole that it had halved, and a piece that it had before it got the whole.
            ("0:#.", "0/30", "return 0/30, confirm 0/31"),
            ("0:#...", "1/32", "return 1/32, confirm 0/30"),
            ("0:#.:file", "0/30", "adopt 0/30, confirm 0/30"),
            // A splitting that was cut short.
            ("0:.#.. 1:#", "", "confirm 0/30"),
        ] {
            assert_eq!(actions(files, claims, &lost), expected, "{files} {claims}");
        }
    }
}
