//! The command `adopt`. It may be cut short anywhere, and run again.

use std::time::Duration;

use super::ledger::{Adoption, Definition, TakeOver};
use super::source::Kubernetes;
use crate::cluster::Result;

/// For each request, of which some list a whole cluster's objects.
const PATIENCE: Duration = Duration::from_secs(60);

impl Kubernetes<'_> {
    /// Claims each Node's podCIDR for it.
    pub fn adopt_pod_cidrs(&self, dry_run: bool) -> Result<Vec<Adoption>> {
        let api = self.cluster.api.for_each_request(PATIENCE);
        let ledger = self.ledger(&api);
        let layout = self.layout(&self.read_pools(&ledger)?)?;
        Ok(ledger.adopt_pod_cidrs(&layout, dry_run)?)
    }

    /// `None` if the network was not whereabouts'.
    pub fn whereabouts_definition(&self) -> Option<Definition> {
        self.ledger(&self.cluster.api).definition()
    }

    /// Claims each address that whereabouts has given out for its pod's node. `name` is the
    /// definition's among `all` that are adopted in this run, since several may share a range.
    pub fn take_over(
        &self,
        name: &str,
        all: &[(String, Definition)],
        dry_run: bool,
    ) -> Result<TakeOver> {
        let api = self.cluster.api.for_each_request(PATIENCE);
        Ok(self.ledger(&api).take_over(name, all, dry_run)?)
    }
}
