//! Decides how to bring a node's block files and its claims in the cluster into agreement.

use ipnet::IpNet;

use super::block::{Block, Claim, blocks_in};
use super::own_claim::{Origin, OwnClaim};
use super::view::{Ownership, View};
use crate::address::AddressSet;

/// What could explain a claim that has no file.
pub enum History {
    /// A claim was cut short, or nothing is remembered: any claim may be one that the node needs.
    Incomplete,
    /// The node has relied on, or lost the records of, only these addresses.
    Complete(AddressSet),
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Give the claim a file, which takes in the records of any files inside it.
    Adopt(IpNet),
    /// Have the ledger confirm the block's claim, or make it again.
    Confirm(IpNet),
    /// Give up a claim that has no file.
    Return(Claim),
}

/// `view` has the claims that are confirmed and have a file; `listed` has all of them.
pub fn reconcile(
    view: &View,
    blocks: &[Block],
    listed: &[OwnClaim],
    history: &History,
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
        let is_claimed = |block: &Block| listed.iter().any(|it| it.claim.cidr == block.id.cidr);
        // For as long as the whole has its file, the halves' files are only copies.
        let is_in_use = same.iter().any(|block| own.claim.backs(block));
        let can_take_in =
            |block: &&Block| cidr.contains(&block.id.cidr) && (is_in_use || !is_claimed(block));
        let takes_in = !others.is_empty() && others.iter().all(can_take_in);
        if same.is_empty() && !takes_in {
            let is_relied_on = |block: &&Block| listed.iter().any(|it| it.claim.backs(block));
            // A create that arrived after its call had died can overlap a claim in use. A restored
            // etcd brings back claims that were given up, and whose blocks others may now be using.
            if others.iter().any(is_relied_on) || others.is_empty() && is_forgotten(own, history) {
                actions.push(Action::Return(own.claim.clone()));
                continue;
            }
            if !others.is_empty() {
                continue;
            }
        }
        if handled.overlaps(cidr) {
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
        }
    }
    actions
}

fn is_forgotten(own: &OwnClaim, history: &History) -> bool {
    match history {
        History::Complete(known) => own.origin == Origin::Node && !known.overlaps(own.claim.cidr),
        History::Incomplete => false,
    }
}

#[cfg(test)]
mod tests {
    use super::super::Claims;
    use super::super::examples::{Example, blocks, claim};
    use super::*;

    /// Claims are written `FIRST/PREFIX`, then `!` if confirmed or `+` if `adopt` made it.
    fn actions(files: &str, claims: &str, history: History) -> String {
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
        let actions = reconcile(&view, &blocks(files), &listed, &history);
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
            let found = actions(files, claims, History::Incomplete);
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
            let found = actions(files, claims, History::Incomplete);
            assert_eq!(found, expected, "files {files}, claims {claims}");
        }
    }

    #[test]
    fn a_claim_that_the_node_had_given_up_goes_back_unused() {
        let known = || History::Complete(AddressSet::of(claim("10.0.0.4/30").cidr));
        for (claims, expected) in [
            ("0/30", "return 0/30"),
            ("4/30", "adopt 4/30, confirm 4/30"),
            ("0/30+", "adopt 0/30, confirm 0/30"),
        ] {
            assert_eq!(actions("", claims, known()), expected, "{claims}");
        }
    }
}
