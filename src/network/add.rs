//! ADD.

use ipnet::IpNet;

use super::Network;
use super::choose::{Chooser, Step, Tried};
use super::cluster::ClusterSession;
use super::error::{Error, Result};
use super::site::ResolvedNetwork;
use super::state::State;
use crate::address::Address;
use crate::allocate::{
    Attachment, BlockId, ClaimState, Demand, Holder, Lease, Pod, Record, Refusal, demands,
};
use crate::config::{InvokedAs, Layout, Source, no_ranges};
use crate::host::Sighting;
use crate::store::{Entry, StoreError};
use crate::supply::{BlockRequest, Outcome};

pub struct Request {
    pub attachment: Attachment,
    pub netns: Option<Sighting>,
    pub pod: Pod,
    /// From `IP=` in `CNI_ARGS`.
    pub addresses: Vec<Address>,
}

/// An address as the result gives it.
pub struct Grant {
    pub address: IpNet,
    pub gateway: Option<Address>,
}

enum Progress {
    Done(Vec<Grant>),
    NeedsBlock(Box<BlockRequest>),
}

impl Network<'_> {
    pub fn add(&self, request: &Request) -> Result<Vec<Grant>> {
        if self.config.file_by_default && !request.pod.uid.is_empty() {
            return Err(Error::FileLedgerInCluster);
        }
        let mut link = ClusterSession::new(self, request.namespace());
        let result = self.add_through(&mut link, request);
        if let Err(full @ Error::Full { .. }) = &result
            && let Err(error) = link.report_exhaustion(&full.to_string())
        {
            self.log
                .warn(format_args!("cannot leave an Event: {error}"));
        }
        result
    }

    fn add_through<'l>(
        &self,
        link: &mut ClusterSession<'l>,
        request: &'l Request,
    ) -> Result<Vec<Grant>> {
        let mut tried = Tried::default();
        let mut silence: Option<Error> = None;
        loop {
            let (state, site) = link.enter(Some(&request.attachment))?;
            let site = self.as_requested(site, request)?;
            let request = match self.add_locked(state, &site, request, &mut tried) {
                Ok(Progress::Done(grants)) => return Ok(grants),
                Ok(Progress::NeedsBlock(request)) => request,
                Err(full @ Error::Full { .. }) => return Err(silence.unwrap_or(full)),
                Err(error) => return Err(error),
            };
            match (link.claim(&request), request.containing) {
                (Ok(Some(Outcome::Granted(_))), Some(address)) => tried.vouched.push(address),
                (Ok(Some(Outcome::Denied(why))), Some(address)) => {
                    return Err(Refusal::Unavailable { address, why }.into());
                }
                (Ok(_), _) => {}
                // A later pool may have room in a block that is already held.
                (
                    Err(error @ (Error::Api(_) | Error::Store(StoreError::LockTimeout { .. }))),
                    None,
                ) => {
                    (tried.ledger_silent, silence) = (true, Some(error));
                    link.stop_asking();
                }
                (Err(error), _) => return Err(error),
            }
        }
    }

    /// The site with the ledger's pools as they apply to what this ADD asks for.
    fn as_requested(
        &self,
        mut site: ResolvedNetwork,
        request: &Request,
    ) -> Result<ResolvedNetwork> {
        let selection = &self.config.selection;
        if let Some(offer) = site.kept.as_mut().and_then(|kept| kept.offer.as_mut()) {
            let requested = request.addresses.iter().chain(&selection.addresses);
            offer.open_to(selection, &requested.copied().collect());
            site.layout = Layout::of_pools(&offer.pools, &self.config.rules)?;
        }
        Ok(site)
    }

    /// Goes as far as it can without the cluster, and releases the lock.
    fn add_locked(
        &self,
        mut state: State,
        site: &ResolvedNetwork,
        request: &Request,
        tried: &mut Tried,
    ) -> Result<Progress> {
        if site.layout.sets.is_empty() && site.source == Source::Ranges {
            return Err(no_ranges().into());
        }
        state.heal(site, &self.node)?;
        let held: Vec<Address> = state.held().map(|(address, _)| address).collect();
        let requested = [&request.addresses[..], &self.config.selection.addresses].concat();
        let requested_only =
            self.config.invoked_as == InvokedAs::CalicoIpam && !request.addresses.is_empty();
        let (selection, namespace) = (&self.config.selection, request.namespace());
        let demands = demands(
            &site.layout,
            selection,
            namespace,
            &held,
            &requested,
            requested_only,
        )?;
        self.renew(&mut state, request)?;
        let addresses = loop {
            match Chooser::new(self, &state, site, tried).next_step(&demands)? {
                Step::Lease(addresses) => {
                    if state.confirm_vacant(&addresses)? {
                        break addresses;
                    }
                }
                Step::Claim(request) => return Ok(Progress::NeedsBlock(request)),
                Step::Evict(id) => state.remove_block(&id)?,
                Step::Open(cidr) => {
                    let node = self.node.as_str().into();
                    state.open_block(BlockId { cidr, node }, ClaimState::Local, site, false)?;
                }
                Step::Reclaim => {
                    tried.reclaimed = true;
                    state.reclaim(Some(&request.attachment))?;
                    state.repair_blocks(site, false);
                    self.drop_spares(&mut state, site)?;
                }
            }
        };
        if let Some(netns) = request.netns.as_ref().filter(|netns| netns.has_vanished()) {
            return Err(Error::NetnsVanished(netns.path().to_owned()));
        }
        self.lease_all(&mut state, site, request, &demands, &addresses)?;
        state.stamp();
        let mut grants = grants(&state, site);
        grants.retain(|grant| !requested_only || requested.contains(&grant.address.addr().into()));
        Ok(Progress::Done(grants))
    }

    /// Points the leases that a repeated ADD finds at the netns that it names now.
    fn renew(&self, state: &mut State, request: &Request) -> Result<()> {
        for entry in state.own.clone() {
            let Some(old) = state.lease_in(&entry.record) else {
                continue;
            };
            let lease = Lease {
                holder: Holder::Attachment(request.attachment.clone()),
                netns: request.netns.as_ref().and_then(Sighting::evidence),
                persistent: old.persistent || state.persistent,
                ..old.clone()
            };
            if lease != *old {
                let durable = lease.persistent;
                state.write(
                    Entry {
                        record: Record::Leased(lease),
                        ..entry
                    },
                    durable,
                )?;
            }
        }
        Ok(())
    }

    /// All of `addresses` or, if a write fails, none.
    fn lease_all(
        &self,
        state: &mut State,
        site: &ResolvedNetwork,
        request: &Request,
        demands: &[Demand],
        addresses: &[Address],
    ) -> Result<()> {
        let mut written = Vec::new();
        let result = demands
            .iter()
            .zip(addresses)
            .try_for_each(|(demand, &address)| {
                let (Some(block), Some(pool)) =
                    (state.block_of(address), site.layout.pool_of(address))
                else {
                    return Err(Error::Damaged {
                        figures: format!("{address} is in no block"),
                    });
                };
                let lease = Lease {
                    prefix: Some(pool.lease_prefix),
                    gateway: pool.gateway,
                    netns: request.netns.as_ref().and_then(Sighting::evidence),
                    pod: request.pod.clone(),
                    ..Lease::bare(
                        Holder::Attachment(request.attachment.clone()),
                        state.now,
                        state.persistent,
                    )
                };
                state.log_lease("lease", address, &lease, None);
                let entry = Entry {
                    block: block.id.clone(),
                    address,
                    record: Record::Leased(lease),
                };
                written.push(entry.clone());
                state.write(entry, state.persistent)?;
                match &state.mirror {
                    Some(mirror) if site.source == Source::Ranges => {
                        mirror.write(address, Some(&request.attachment))?;
                        mirror.write_last_reserved(demand.set, address)?;
                    }
                    // Back in host-local mode, the earlier holder named there would be adopted.
                    Some(mirror) if mirror.has(address) => {
                        mirror.write(address, Some(&request.attachment))?;
                    }
                    _ => {}
                }
                Ok(())
            });
        for entry in written.iter().filter(|_| result.is_err()) {
            // What cannot be undone here is freed by the DEL that follows a failed ADD.
            if let Err(error) = state.release(entry, "its ADD failed") {
                self.log.warn(error);
            }
        }
        result
    }
}

impl Request {
    fn namespace(&self) -> Option<&str> {
        Some(self.pod.namespace.as_str()).filter(|namespace| !namespace.is_empty())
    }
}

/// All that the caller holds, in the order of the layout's sets.
fn grants(state: &State, site: &ResolvedNetwork) -> Vec<Grant> {
    let sets = &site.layout.sets;
    let mut held: Vec<(Address, &Lease)> = state.held().collect();
    held.sort_by_key(|(address, _)| {
        let holds = sets
            .iter()
            .position(|set| set.iter().any(|pool| pool.range.contains(*address)));
        let kin = || {
            sets.iter()
                .position(|set| set.iter().any(|pool| pool.family() == address.family()))
        };
        (holds.or_else(kin).unwrap_or(sets.len()), *address)
    });
    let grant = |(address, lease): (Address, &Lease)| {
        let pool = site.layout.pool_of(address);
        // What the attachment was told before stands, whatever has been reconfigured since.
        let (prefix, gateway) = match lease.prefix {
            Some(prefix) => (Some(prefix), lease.gateway),
            None => (
                pool.map(|pool| pool.lease_prefix),
                pool.and_then(|pool| pool.gateway),
            ),
        };
        let address = address.with_prefix(prefix.unwrap_or(address.family().bits()));
        Grant { address, gateway }
    };
    held.into_iter().map(grant).collect()
}
