//! The claims of nodes that are gone: marked first, and freed after a grace.

use std::time::Duration;

use ipnet::IpNet;
use serde::Serialize;

/// What `gc --nodes` did about one claim.
#[derive(Debug, Serialize)]
pub struct Collected {
    pub cidr: IpNet,
    pub node: String,
    pub action: Action,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::IntoStaticStr, strum::Display)]
#[serde(into = "&str")]
pub enum Action {
    #[strum(serialize = "marked")]
    Mark,
    #[strum(serialize = "waiting")]
    Wait,
    #[strum(serialize = "unmarked")]
    Unmark,
    #[strum(serialize = "deleted")]
    Delete,
    /// A node has stopped being a holder of a sticky address.
    #[strum(serialize = "released")]
    Release,
    /// It could not be told whether a sticky address's workload is gone.
    #[strum(serialize = "kept")]
    Keep,
}

impl Action {
    /// What is due for a claim, given whether its node is gone and how long ago that was noted.
    pub fn due(gone: bool, marked_for: Option<Duration>, grace: Duration) -> Option<Action> {
        match marked_for {
            _ if !gone => marked_for.map(|_| Action::Unmark),
            _ if marked_for.unwrap_or_default() >= grace => Some(Action::Delete),
            Some(_) => Some(Action::Wait),
            None => Some(Action::Mark),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gone_nodes_claim_is_marked_and_deleted_only_after_the_grace() {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        for (gone, marked_for, grace, due) in [
            (false, None, 60, None),
            (false, Some(90), 60, Some(Action::Unmark)),
            (true, None, 60, Some(Action::Mark)),
            (true, Some(59), 60, Some(Action::Wait)),
            (true, Some(60), 60, Some(Action::Delete)),
            (true, None, 0, Some(Action::Delete)),
        ] {
            let found = Action::due(gone, marked_for.map(minutes), minutes(grace));
            assert_eq!(found, due, "{gone} {marked_for:?} {grace}");
        }
    }
}
