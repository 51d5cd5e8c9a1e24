//! A whole cluster as its API shows it: claims from the ledgers, and use from the pods' addresses.
//! No node's files are read, so this works from anywhere.

mod audit;
mod networks;
mod pods;
mod usage;

pub use audit::ClusterFinding;
pub use usage::{Filter, NetworkUsage, PodView, PoolView};

use crate::address::AddressSet;
use crate::kube::{Api, ApiError};
use networks::Network;
use pods::{Attachments, PodAddress};

type Result<T> = std::result::Result<T, ApiError>;

/// Is told what is being read, and how many have been so far.
pub type Progress<'a> = &'a dyn Fn(&str, usize);

pub struct Census {
    networks: Vec<Network>,
    /// In order of address.
    pods: Vec<PodAddress>,
    attachments: Attachments,
    /// What could not be seen.
    pub warnings: Vec<String>,
}

struct Reader<'a> {
    api: &'a Api,
    progress: Progress<'a>,
    warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    fn new(api: &'a Api, progress: Progress<'a>) -> Reader<'a> {
        Reader {
            api,
            progress,
            warnings: Vec::new(),
        }
    }

    /// To be called for each object of a list.
    fn ticker(&self, what: &'static str) -> impl FnMut() + use<'a> {
        let (progress, mut count) = (self.progress, 0);
        progress(what, count);
        move || {
            count += 1;
            if count % 500 == 0 {
                progress(what, count);
            }
        }
    }

    /// What the credentials may not read is left out with a warning.
    fn optional<T: Default>(&mut self, what: &str, result: Result<T>) -> Result<T> {
        match result {
            Err(error) if error.is(403) || matches!(error, ApiError::Setup { .. }) => {
                self.warnings.push(format!("{what} are left out: {error}"));
                Ok(T::default())
            }
            result => result,
        }
    }
}

impl Census {
    /// With a `node`, only its pods are read.
    pub fn take(api: &Api, node: Option<&str>, progress: Progress) -> Result<Census> {
        let mut reader = Reader::new(api, progress);
        let mut census = Census {
            networks: reader.networks()?,
            attachments: reader.attachments()?,
            pods: reader.pods(node)?,
            warnings: reader.warnings,
        };
        census.place_pods();
        Ok(census)
    }

    /// What is wrong. Claims and pods are read at different times, so a finding counts only if it
    /// holds both for the claims from before the pods were read and for those from after.
    pub fn audit(&mut self, api: &Api, progress: Progress) -> Result<Vec<ClusterFinding>> {
        let before = self.findings();
        if before.is_empty() {
            return Ok(Vec::new());
        }
        self.networks = Reader::new(api, progress).networks()?;
        self.place_pods();
        Ok(self.findings().intersection(&before).cloned().collect())
    }

    pub fn pod_addresses(&self) -> usize {
        self.pods.iter().filter(|it| it.network.is_some()).count()
    }

    pub fn claims(&self) -> usize {
        self.in_use().map(|(_, it)| it.claims.len()).sum()
    }

    /// Nodes may get podCIDRs that nothing uses.
    fn in_use(&self) -> impl Iterator<Item = (usize, &Network)> + Clone {
        let all = self.networks.iter().enumerate();
        all.filter(|(_, it)| it.ledger.is_some() || it.has_pods || self.networks.len() == 1)
    }
}

impl Network {
    fn extent(&self) -> AddressSet {
        let pools = self.pools.iter().map(|it| it.range);
        pools
            .chain(self.claims.iter().map(|it| it.cidr.into()))
            .collect()
    }
}
