//! Every node's claims, as operators are shown them.

use std::collections::BTreeMap;

use ipnet::IpNet;

use crate::allocate::Share;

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
