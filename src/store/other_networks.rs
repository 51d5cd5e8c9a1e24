//! A look, with no lock, at what the host's other networks have leased.

use std::collections::BTreeMap;
use std::path::Path;

use super::files::names_in;
use super::folder::Store;
use crate::address::Address;
use crate::allocate::{Lease, Moment};
use crate::config::{DEFAULT_DATA_DIR, HOST_LOCAL_DATA_DIR, Locator};

impl Store {
    /// At most one for each network in our `dataDir` or a default one. What cannot be read is no
    /// lease, which leaves a witness of the address standing.
    pub fn leases_in_other_networks(&self, address: Address, now: Moment) -> Vec<Lease> {
        let mut data_dirs = Vec::from_iter(self.folder.parent());
        data_dirs.extend([DEFAULT_DATA_DIR, HOST_LOCAL_DATA_DIR].map(Path::new));
        data_dirs.dedup();
        let mut leases = BTreeMap::new();
        for data_dir in data_dirs {
            let names = names_in(data_dir).unwrap_or_default().into_iter();
            for name in names.filter_map(|name| name.into_string().ok()) {
                if name != self.name && !leases.contains_key(&name) {
                    let other = Store::at(&Locator::found(data_dir, &name, None));
                    let lease = other.recorded_lease(address, now);
                    let lease = lease.or_else(|| other.filed_lease(address, now));
                    leases.extend(lease.map(|lease| (name, lease)));
                }
            }
        }
        leases.into_values().collect()
    }

    /// One that was only found in use says nothing of whose the address is.
    fn recorded_lease(&self, address: Address, now: Moment) -> Option<Lease> {
        let mut blocks = self.list().ok()?.into_iter();
        let id = blocks.find(|id| id.span().contains(address))?;
        let mut records = self.read(&id).ok()?.records.into_iter();
        let record = records.nth(id.offset_of(address).into())?.1?;
        let lease = record.lease(&now.boot.into())?;
        lease.attachment().and(Some(lease.clone()))
    }

    fn filed_lease(&self, address: Address, now: Moment) -> Option<Lease> {
        let file = self.host_local.lease(address).ok()??;
        file.holder.is_some().then(|| file.lease(now, false))
    }
}
