use std::cell::OnceCell;

use crate::address::Address;
use crate::allocate::{Holder, Lease};
use crate::host::{Survey, is_unmounted};

/// Judges leases, with at most one survey, taken when first needed. It must be taken after the
/// leases were read, so one is not kept from one holding of the lock to the next.
#[derive(Default)]
pub struct Liveness(OnceCell<Option<Survey>>);

impl Liveness {
    /// `None` where it cannot be made, which is wherever we may not enter every namespace.
    pub fn survey(&self) -> Option<&Survey> {
        self.0.get_or_init(|| Survey::take().ok()).as_ref()
    }

    /// Whether the holder is provably gone. Anything less counts as alive.
    pub fn is_dead(&self, address: Address, lease: &Lease) -> bool {
        let unmounted = match (&lease.holder, &lease.netns) {
            _ if lease.persistent => false,
            (_, Some(netns)) => is_unmounted(netns),
            (Holder::Found, None) => true,
            (Holder::Attachment(_) | Holder::SetAside, None) => false,
        };
        unmounted && self.survey().is_some_and(|survey| !survey.finds(address))
    }
}
