//! One of a node's claims, as a ledger in the cluster lists it.

use super::block::Claim;
use super::lease::{Attachment, Pod};
use crate::address::{Address, AddressSet};

/// What the ledger has in a block that others allocate in too.
#[derive(Clone, Debug, Default)]
pub struct Share {
    pub marked: AddressSet,
    /// Addresses that must not become leasable, because the node does not know them as its own. A
    /// restore may have brought back their marks, or freed them, after others have had them.
    pub given_up: AddressSet,
    pub free: AddressSet,
    /// What Calico itself has allocated for the node, to its pods and tunnels.
    pub for_node: AddressSet,
    /// The addresses allocated in this network by any plugin, each with its container's ID.
    pub containers: Vec<(Address, String)>,
    /// The block is routed to another node, or to none.
    pub is_borrowed: bool,
}

/// One of the node's claims as the ledger lists it.
#[derive(Clone, Debug)]
pub struct OwnClaim {
    pub claim: Claim,
    /// Whether it can be used as it is. If not, the ledger has to confirm it first.
    pub confirmed: bool,
    pub origin: Origin,
    /// Present if others allocate in the block too.
    pub share: Option<Share>,
    /// Who has an inherited address, if that is known.
    pub inherited_by: Option<(Attachment, Pod)>,
}

/// How a claim came to be made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Node,
    /// By the node, while it could claim only inside its podCIDR.
    Confined,
    /// By `adopt`, for the node's podCIDR. The node has not taken it up yet.
    Offered,
    /// The same, once the node has.
    Adopted,
    /// By `adopt`, for an address that whereabouts gave to a pod of the node. Once the node has
    /// taken it up, it is like any other.
    Inherited,
}

impl Origin {
    /// Whether it was made for the node, which has not used it yet.
    pub fn is_made_by_adopt(self) -> bool {
        matches!(self, Origin::Offered | Origin::Inherited)
    }
}
