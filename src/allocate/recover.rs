//! Decides what has been lost, and what to write for an address that has no record.

use ipnet::IpNet;

use super::lease::{Boot, Boots, Holder, Lease, Moment};
use super::verdict::Verdict;
use crate::address::AddressSet;

/// Which blocks a network should have. It tells lost state from new state without a survey.
#[derive(Clone, Debug, PartialEq)]
pub struct Roster {
    /// The boot in which a lease could last be taken.
    pub boot: Boot,
    /// Sorted.
    pub blocks: Vec<IpNet>,
    /// Addresses outside those blocks whose records may have been lost.
    pub doubtful: AddressSet,
}

impl Roster {
    /// The roster for a network that now has the files `blocks`. `claimed` is what the cluster's
    /// ledger says that the node has used, which is all there is to go by if `old` is lost too.
    pub fn updated(
        old: Option<&Roster>,
        blocks: Vec<IpNet>,
        claimed: &AddressSet,
        boots: &Boots,
        persistent: bool,
    ) -> Roster {
        let expected = match old {
            None => claimed.clone(),
            // The reboot has ended whatever the lost records said.
            Some(old) if !boots.contains(old.boot) && !persistent => AddressSet::default(),
            Some(old) => old.doubtful.union(&old.blocks.iter().copied().collect()),
        };
        Roster {
            doubtful: expected.minus(&blocks.iter().copied().collect()),
            boot: boots.own,
            blocks,
        }
    }
}

/// Why an address has no record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unrecorded {
    /// We never leased it, but another plugin may have.
    New,
    Lost,
    /// Lost in a network whose holders need no netns, so that nothing can show it to be unused.
    LostPersistent,
}

/// The lease that keeps an address with no record from being given out twice, if it needs one.
pub fn placeholder(why: Unrecorded, verdict: Verdict, now: Moment) -> Option<Lease> {
    let persistent = why == Unrecorded::LostPersistent;
    match (verdict, why) {
        (Verdict::InUse(user), _) => {
            let persistent = persistent && user.attachment.is_some();
            Some(Lease {
                netns: user.netns,
                ..Lease::bare(user.attachment.into(), now, persistent)
            })
        }
        (_, Unrecorded::New) | (Verdict::Gone, Unrecorded::Lost) => None,
        _ => Some(Lease::bare(Holder::SetAside, now, persistent)),
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::{NOW, attachment};
    use super::super::verdict::{Cause, User};
    use super::*;

    #[test]
    fn an_address_with_no_record_is_free_only_if_new_or_provably_unused() {
        use Unrecorded::{Lost, LostPersistent, New};
        let unknown = || Verdict::Unknown(Cause::OtherNetns);
        let used = || Verdict::InUse(User::default());
        let used_by_a = Verdict::InUse(User {
            attachment: Some(attachment("a")),
            ..User::default()
        });
        let a = Holder::Attachment(attachment("a"));
        for (why, verdict, held) in [
            (New, Verdict::Gone, None),
            (New, unknown(), None),
            (New, used(), Some((Holder::Found, false))),
            (Lost, Verdict::Gone, None),
            (Lost, unknown(), Some((Holder::SetAside, false))),
            (Lost, used(), Some((Holder::Found, false))),
            (
                LostPersistent,
                Verdict::Gone,
                Some((Holder::SetAside, true)),
            ),
            (LostPersistent, used(), Some((Holder::Found, false))),
            (LostPersistent, used_by_a, Some((a, true))),
        ] {
            let lease = placeholder(why, verdict.clone(), NOW);
            let found = lease.map(|lease| (lease.holder, lease.persistent));
            assert_eq!(found, held, "{why:?} {verdict:?}");
        }
    }

    #[test]
    fn a_block_without_a_file_is_in_doubt_unless_a_reboot_ended_its_leases() {
        let [kept, lost, claimed]: [IpNet; 3] =
            ["10.0.0.0/30", "10.0.0.4/30", "10.0.0.8/30"].map(|it| it.parse().unwrap());
        let roster = |boot| Roster {
            boot,
            blocks: vec![kept, lost],
            doubtful: AddressSet::default(),
        };
        for (old, persistent, doubtful) in [
            (Some(roster(NOW.boot)), false, Some(lost)),
            (Some(roster(Boot(1))), false, None),
            (Some(roster(Boot(1))), true, Some(lost)),
            (None, false, Some(claimed)),
        ] {
            let claims = AddressSet::from_iter([kept, claimed]);
            let new = Roster::updated(
                old.as_ref(),
                vec![kept],
                &claims,
                &NOW.boot.into(),
                persistent,
            );
            assert_eq!(new.doubtful, AddressSet::from_iter(doubtful), "{old:?}");
        }
    }
}
