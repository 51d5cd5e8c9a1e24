//! What a report is worked out from.

use std::rc::Rc;

use ipnet::IpNet;

use super::observed::Observed;
use super::snapshot::Snapshot;
use crate::address::AddressSet;
use crate::allocate::{Share, View};
use crate::cluster::{LedgerError, Listed};
use crate::config::Layout;
use crate::node::Network;
use crate::source::Description;

/// All that a report is worked out from.
pub(super) struct Facts<'a> {
    pub(super) network: &'a Network<'a>,
    pub(super) description: Description<'a>,
    pub(super) snapshot: Snapshot,
    pub(super) observed: Observed,
    /// `None` if neither the API nor the cache could say.
    pub(super) view: Option<View<'a>>,
    pub(super) layout: Rc<Layout>,
    /// Present if blocks are shared, and the ledger answered.
    pub(super) own_shares: Option<OwnShares>,
    /// Every node's claims, if the cluster listed them.
    pub(super) claims: Option<Vec<Listed>>,
    /// Why the ledger would not list them, if it is something to mend rather than to wait out.
    pub(super) refusal: Option<LedgerError>,
}

/// The ledger's answer about this node.
#[derive(Default)]
pub struct OwnShares {
    pub blocks: Vec<(IpNet, Share)>,
    pub lends: bool,
    /// Allocated to this node, for leases that have ended.
    pub owed: AddressSet,
}
