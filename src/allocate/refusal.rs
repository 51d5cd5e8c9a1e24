use crate::address::{Address, AddressSet, Family};

/// Why an ADD gets no address.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("requested address {address} is not available: {why}")]
    Unavailable { address: Address, why: String },
    #[error(
        "failed to allocate all requested IPs: {address} is not available: {other} is requested \
         too, and one pool or range set gives one address"
    )]
    TwoFromOneSet { address: Address, other: Address },
    #[error("{0}")]
    BadChoice(String),
    #[error(
        "no {family} pool is open to {who}: each is disabled, kept for other namespaces or nodes, \
         or used only on request; open one, or set \"assign_{key}\": false",
        key = family.pick("ipv4", "ipv6")
    )]
    NoPool { family: Family, who: String },
    #[error("no IP addresses available in {figures}")]
    Full {
        figures: String,
        remedy: &'static str,
        /// Whether it is `maxBlocksPerNode` that keeps the node from more.
        at_limit: bool,
        /// Any of these would have done.
        wanted: AddressSet,
    },
    #[error(
        "{0}; other nodes have been asked for their idle addresses, and yield them at their next \
         `block-ipam gc`, or at once under `block-ipam agent`"
    )]
    Awaited(Box<Refusal>),
    #[error("{address} belongs to {workload}, and is still held {by}")]
    StillHeld {
        address: Address,
        workload: String,
        by: String,
    },
    #[error("no IP addresses available while state is damaged: {figures}")]
    Damaged { figures: String },
}

impl Refusal {
    /// What to do, if the message itself does not say.
    pub fn cure(&self) -> Option<String> {
        Some(match self {
            Refusal::Full { remedy, .. } => {
                format!("{remedy}; `block-ipam show --leases` lists the holders")
            }
            Refusal::Awaited(refusal) => format!("if this lasts, {}", refusal.cure()?),
            Refusal::Damaged { .. } => {
                "run `block-ipam check`, then `block-ipam gc` to repair it".into()
            }
            _ => return None,
        })
    }
}

pub(super) fn unavailable(address: Address, why: impl Into<String>) -> Refusal {
    let why = why.into();
    Refusal::Unavailable { address, why }
}
