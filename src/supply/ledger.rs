//! A ledger in the cluster: the record of which node owns which block. It is never called under
//! the network's lock, so a slow API server delays only the calls that need its answer.

use std::collections::BTreeMap;
use std::time::Duration;

use ipnet::IpNet;
use serde::Serialize;

use super::cache::Offer;
use super::kubernetes::Kubernetes;
use crate::address::{Address, AddressSet, Span};
use crate::allocate::{
    Attachment, Block, BlockRequest, Claim, Lease, Origin, OwnClaim, Pod, Share,
};
use crate::config::AddressPool;
use crate::kube::ApiError;

/// What callers need to know of a failure. The API's own codes end here.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LedgerError {
    /// Another writer came first.
    #[error("{0}")]
    Conflict(String),
    /// There was no answer, which waiting may cure.
    #[error("{0}")]
    Unavailable(String),
    /// The answer was no, as it is to a credential that has expired.
    #[error("{0}")]
    Refused(String),
    /// The administrator has to set up or grant something.
    #[error("{0}")]
    Misconfigured(String),
    /// The resource that holds claims is not installed, so no claim exists.
    #[error("{0}")]
    NotInstalled(String),
}

impl From<ApiError> for LedgerError {
    fn from(error: ApiError) -> LedgerError {
        let message = error.to_string();
        match error {
            ApiError::Refused { code: 409, .. } => LedgerError::Conflict(message),
            ApiError::Refused { .. } => LedgerError::Refused(message),
            ApiError::NoAnswer(_) | ApiError::NotReady(_) => LedgerError::Unavailable(message),
            ApiError::Setup { missing: true, .. } => LedgerError::NotInstalled(message),
            ApiError::Setup { .. } | ApiError::Access(_) => LedgerError::Misconfigured(message),
        }
    }
}

pub type LedgerResult<T> = Result<T, LedgerError>;

pub enum Outcome {
    Granted(Claim),
    /// One address of the claim is for the applicant, and for nobody after it.
    Allocated(Claim, Address),
    /// Why not, as a clause: "node \"n2\" has claimed it".
    Denied(String),
    /// Denied, but other nodes have claims that they could be asked to yield.
    Taken(String, Shortage),
}

#[derive(Clone, Copy)]
pub struct Shortage {
    /// Any one of these addresses would do.
    pub range: Span,
    /// False if, as far as the ledger shows, every one of them is leased.
    pub may_be_idle: bool,
}

/// The nodes that have the most addresses of some kind, for a message. `None` if none has any.
pub fn largest_holders(counts: BTreeMap<&str, u128>) -> Option<String> {
    const NAMED: usize = 3;
    let mut counts = Vec::from_iter(counts.into_iter().filter(|(_, count)| *count > 0));
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let named = counts
        .iter()
        .take(NAMED)
        .map(|(node, count)| format!("{count} on {node:?}"));
    let rest: u128 = counts.iter().skip(NAMED).map(|(_, count)| count).sum();
    let all = named.chain((rest > 0).then(|| format!("{rest} on others")));
    all.reduce(|text, next| format!("{text}, {next}"))
}

/// Whom an ADD wants addresses for.
pub struct Applicant<'a> {
    pub attachment: &'a Attachment,
    pub pod: &'a Pod,
    /// Nothing on the host uses the requested address, so a record of it that names an earlier
    /// sandbox of the same pod is left over.
    pub may_succeed: bool,
}

/// What a node has in one of its block files.
pub struct Holding {
    pub cidr: IpNet,
    pub held: AddressSet,
    /// Those of `held` that something is known to use.
    pub used: Vec<(Address, Lease)>,
    /// Where blocks are shared: what is to be marked. The node leases nothing else meanwhile.
    pub keep: AddressSet,
}

/// Whether the node's files may be taken to name every block that it has addresses in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Files {
    Complete,
    /// Complete as far as the node knows. But others can make a claim in its name too, as `adopt`
    /// and a restore of etcd do, and it is time to look for one.
    Unchecked,
    Doubtful,
}

pub trait Ledger {
    /// For what only that ledger does: yielding, and sticky addresses.
    fn as_kubernetes(&self) -> Option<&Kubernetes<'_>> {
        None
    }

    /// The pools, if it is the ledger that decides them.
    fn offer(&self) -> LedgerResult<Option<Offer>> {
        Ok(None)
    }

    /// The network's `AddressPool`s, the oldest first, if it takes its pools from those.
    fn address_pools(&self) -> LedgerResult<Vec<AddressPool>> {
        Ok(Vec::new())
    }

    /// The pools of `offer` that do not select `namespace`, which is empty for a call with none.
    fn closed_to(&self, _namespace: &str, _offer: &Offer) -> LedgerResult<Vec<IpNet>> {
        Ok(Vec::new())
    }

    /// The Node's podCIDRs, if pods that got addresses from them are unknown to the ledger.
    fn pod_cidrs(&self) -> LedgerResult<Vec<IpNet>> {
        Ok(Vec::new())
    }

    /// The Node's labels, if the ledger leaves selecting pools to the configuration.
    fn node_labels(&self) -> LedgerResult<BTreeMap<String, String>> {
        Ok(BTreeMap::new())
    }

    /// This node's claims. It has files for `blocks`.
    fn own_claims(&self, blocks: &[Block], files: Files) -> LedgerResult<Vec<OwnClaim>>;

    /// The UIDs of those of its claims in which another plugin has given out addresses.
    fn contested(&self, _listed: &[OwnClaim]) -> LedgerResult<Vec<String>> {
        Ok(Vec::new())
    }

    /// More addresses for this node. A new claim records its `origin`.
    fn claim(
        &self,
        request: &BlockRequest,
        by: &Applicant,
        origin: Origin,
    ) -> LedgerResult<Outcome>;

    /// Makes sure of a block that the node has a file for: takes up its own claim again, or makes a
    /// new one. Either way the claim's version changes, which voids any delete still on its way. It
    /// must follow [`Ledger::own_claims`].
    fn confirm(&self, holding: &Holding, origin: Origin) -> LedgerResult<Outcome>;

    /// Frees what was allocated to one attachment, by whichever plugin, and returns it.
    fn free(&self, _attachment: &Attachment) -> LedgerResult<AddressSet> {
        Ok(AddressSet::default())
    }

    /// Fails with a conflict if the claim has changed since `claim` was recorded.
    fn give_back(&self, claim: &Claim) -> LedgerResult<()>;

    /// Every node's claims.
    fn list(&self) -> LedgerResult<Vec<Listed>>;

    /// Marks the claims of nodes that are gone, and frees those marked for `grace`.
    fn collect_nodes(&self, grace: Duration, dry_run: bool) -> LedgerResult<Vec<Collected>>;
}

/// Any node's claim, for operators.
#[derive(Clone, Debug)]
pub struct Listed {
    pub cidr: IpNet,
    pub node: String,
    /// Whose a sticky address is. `node` is then a holder, or else this too.
    pub workload: Option<String>,
    /// What is wrong with it, if anything.
    pub problem: Option<String>,
    /// Present if others allocate in the block too.
    pub share: Option<Share>,
}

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
    pub(super) fn due(gone: bool, marked_for: Option<Duration>, grace: Duration) -> Option<Action> {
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
