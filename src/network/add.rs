//! ADD. It goes as far as it can under the network's lock; if it needs the cluster, it lets go,
//! asks, and starts again.

use std::time::Duration;

use super::error::{Error, Result};
use super::lease::{self, Request};
use super::sticky::{Owner, bind_demands};
use crate::address::{Address, AddressSet, Span};
use crate::allocate::{
    Attempt, BlockRequest, ClaimState, Demand, Refusal, ResolvedNetwork, Step, Tried, Workload,
    demands,
};
use crate::config::{Grant, InvokedAs, Layout, no_ranges};
use crate::evidence::{Obstacle, OwnRecord};
use crate::kube::Api;
use crate::recovery::{Opening, Records};
use crate::store::{Mode, Scope, StoreError};
use crate::supply::kubernetes::StickyRequest;
use crate::supply::{self, Applicant, Claimed, ClusterSession, Network, Resolution};

pub fn add(network: &Network, request: &Request) -> Result<Vec<Grant>> {
    let (log, is_kubernetes_pod) = (network.state.log, !request.pod.uid.is_empty());
    network
        .source
        .admit(is_kubernetes_pod, &network.state.store)?;
    if let Some(hazard) = network.source.describe().hazard {
        log.warn(hazard);
    }
    let mut add = Add {
        network,
        request,
        requested: [&request.addresses[..], &network.config.selection.addresses].concat(),
        session: ClusterSession::new(network, request.namespace()),
        tried: Tried::default(),
        unanswered: None,
        owner: if network.config.sticky && Workload::may_own(&request.pod) {
            Owner::Unknown
        } else {
            Owner::Nobody
        },
        unbindable: Vec::new(),
    };
    let mut result = add.run();
    if matches!(result, Err(Error::Refused(_))) && add.session.refresh_before_refusing() {
        add.tried = Tried::default();
        result = add.run();
    }
    if let Err(Error::Refused(refusal)) = result {
        result = Err(add.ask_owners(refusal).into());
    }
    let leased = result.iter().flatten();
    let leased = leased.map(|grant| Address::from(grant.address.addr()));
    if let Err(error) = add.session.free_unused(&leased.collect()) {
        log.warn(format_args!(
            "an unused address is left for `block-ipam gc`: {error}"
        ));
    }
    // Asked before the Event is written, which is no record of ours.
    if network.api().is_some_and(Api::may_have_written) {
        log.note_record();
    }
    if let Err(Error::Refused(full @ Refusal::Full { remedy, .. })) = &result
        && let Err(error) = add.session.report_exhaustion(&format!("{full}; {remedy}"))
    {
        log.warn(format_args!("cannot leave an Event: {error}"));
    }
    result
}

fn no_pools(network: &Network, layout: &Layout) -> Refusal {
    let why = layout.left_out.first().map(|(_, why)| format!(" ({why})"));
    Refusal::BadChoice(format!(
        "no usable AddressPool has \"network\": {:?}{}; create one, or set \"pools\"",
        network.name(),
        why.unwrap_or_default()
    ))
}

struct Add<'a> {
    network: &'a Network<'a>,
    request: &'a Request,
    requested: Vec<Address>,
    session: ClusterSession<'a>,
    tried: Tried,
    /// Why a block could not be asked for. It is the real cause if the ADD is then refused.
    unanswered: Option<supply::Error>,
    owner: Owner,
    /// The ranges that had no address left for the owner.
    unbindable: Vec<Span>,
}

enum Progress {
    Done(Vec<Grant>),
    NeedsRefresh(Duration),
    NeedsOwner,
    NeedsSticky(Box<StickyRequest>),
    NeedsBlock {
        request: Box<BlockRequest>,
        may_succeed: bool,
    },
}

impl Add<'_> {
    fn run(&mut self) -> Result<Vec<Grant>> {
        let (state, scope) = (
            &self.network.state,
            Scope::Attachment(&self.request.attachment),
        );
        loop {
            match state.transact(scope, Mode::Write, |records| self.under_lock(records)) {
                Ok(Progress::Done(grants)) => return Ok(grants),
                Ok(Progress::NeedsRefresh(patience)) => self.session.refresh_due(patience)?,
                Ok(Progress::NeedsOwner) => {
                    let Request {
                        pod, attachment, ..
                    } = self.request;
                    let workload = self.session.workload_of(pod, &attachment.ifname)?;
                    self.owner = workload.map_or(Owner::Nobody, Owner::Workload);
                }
                Ok(Progress::NeedsSticky(request)) => self.hold(&request)?,
                Ok(Progress::NeedsBlock {
                    request,
                    may_succeed,
                }) => self.claim(&request, may_succeed)?,
                Err(full @ Error::Refused(Refusal::Full { .. })) => {
                    return Err(self.unanswered.take().map_or(full, Error::from));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Asks other nodes for what their claims kept from this ADD, and says so if that may help.
    fn ask_owners(&mut self, mut refusal: Refusal) -> Refusal {
        let (wanted, text) = match &mut refusal {
            Refusal::Full {
                wanted, figures, ..
            } => (wanted.clone(), figures),
            Refusal::Unavailable { address, why } => (AddressSet::of(*address), why),
            _ => return refusal,
        };
        match self.session.ask_owners(&wanted) {
            Ok(true) => return Refusal::Awaited(Box::new(refusal)),
            Ok(false) => {}
            Err(error) => *text += &format!("; other nodes cannot be asked to yield: {error}"),
        }
        refusal
    }

    fn under_lock(&mut self, records: &mut Records) -> Result<Progress> {
        let (request, config) = (self.request, self.network.config);
        let requested = AddressSet::from_iter(self.requested.iter().copied());
        let resolved = match self.session.resolve(&records.tx, &requested)? {
            Resolution::Ready(resolved) => resolved,
            Resolution::Due(patience) => return Ok(Progress::NeedsRefresh(patience)),
        };
        if resolved.layout.sets.is_empty() {
            if resolved.policy().owns_pools {
                return Err(no_ranges().into());
            }
            if !config.stands_in_for_calico_ipam && records.tx.held().next().is_none() {
                return Err(no_pools(self.network, &resolved.layout).into());
            }
        }
        records.heal(&resolved)?;
        records.notice_other_plugin(&resolved, &request.sandbox)?;

        // Calico's main plugin calls once for each address that a pod asks for.
        let requested_only =
            config.invoked_as == InvokedAs::CalicoIpam && !request.addresses.is_empty();
        let mut demands = demands(
            &resolved.layout,
            &config.selection,
            request.namespace(),
            &Vec::from_iter(records.tx.held().map(|(address, _)| address)),
            &self.requested,
            requested_only,
        )?;
        match &self.owner {
            Owner::Unknown if !demands.is_empty() => return Ok(Progress::NeedsOwner),
            Owner::Workload(owner) => {
                let tx = &records.tx;
                let attempt = Attempt::new(&resolved, tx.blocks(), &[], &self.tried, tx.now());
                let denied = &self.unbindable;
                if let Some(needed) =
                    bind_demands(&mut demands, &resolved, &attempt, owner, request, denied)?
                {
                    return Ok(Progress::NeedsSticky(Box::new(needed)));
                }
                // A grant is this call's last word: asking again would get an ordinary claim.
                (self.tried.granted).extend(demands.iter().filter_map(|it| it.requested));
            }
            _ => {}
        }
        lease::renew(&mut records.tx, &resolved, request)?;
        let addresses = match self.choose(records, &resolved, &demands)? {
            Ok(addresses) => addresses,
            Err(request) => {
                let contested = request
                    .containing
                    .filter(|_| resolved.policy().shares_blocks);
                let user_of = |address| records.judge.user_of(address, OwnRecord::Free);
                let user = contested.map(user_of).transpose()?;
                let may_succeed = matches!(user, Some(None));
                return Ok(Progress::NeedsBlock {
                    request,
                    may_succeed,
                });
            }
        };
        if let Some(path) = request.sandbox.vanished() {
            return Err(Error::NetnsVanished(path.to_owned()));
        }
        lease::take_all(&mut records.tx, &resolved, request, &demands, &addresses)?;
        records.tx.stamp_lease_files();

        let mut grants = lease::grants(&records.tx, &resolved.layout);
        grants.retain(|it| !requested_only || requested.contains(it.address.addr().into()));
        Ok(Progress::Done(grants))
    }

    /// An address for each demand, or else the block to ask the cluster for.
    fn choose(
        &mut self,
        records: &mut Records,
        network: &ResolvedNetwork,
        demands: &[Demand],
    ) -> Result<std::result::Result<Vec<Address>, Box<BlockRequest>>> {
        loop {
            let (tx, previous) = (&records.tx, lease::previous_addresses(&records.tx));
            let attempt = Attempt::new(network, tx.blocks(), &previous, &self.tried, tx.now());
            let step = attempt.next_step(demands);
            let doubtful = tx.hosts().doubtful();
            if matches!(step, Ok(Step::Held(_)) | Err(Refusal::Full { .. })) && !doubtful.is_empty()
            {
                records.tx.end_boots(&doubtful)?;
                continue;
            }
            match step? {
                Step::Lease(addresses) => {
                    if self.are_all_unused(records, &addresses)? {
                        return Ok(Ok(addresses));
                    }
                }
                Step::Reclaim => {
                    records.reclaim(Some(&self.request.attachment))?;
                    records.rebuild_damaged(network)?;
                    self.network.remove_spares(&mut records.tx, network)?;
                    self.tried.reclaimed = true;
                }
                Step::Open(blocks) => {
                    records.open_blocks(network, &blocks, &ClaimState::Local, Opening::New)?;
                }
                Step::Evict(id) => records.tx.remove_blocks(&[id])?,
                Step::Claim(request) => return Ok(Err(request)),
                Step::Held(address) => {
                    let refusal = lease::held(&mut records.tx, address)?;
                    return Err(match &self.owner {
                        Owner::Workload(owner) => Refusal::StillHeld {
                            address,
                            workload: owner.to_string(),
                            by: "by an earlier pod on this node".into(),
                        },
                        _ => refusal,
                    }
                    .into());
                }
            }
            // A block that was made or rebuilt may have host-local's leases in it.
            records.reconcile_unchecked_lease_files(network)?;
        }
    }

    /// Asks the files and the kernel about the chosen addresses. One that is in use after all will
    /// not be chosen again.
    fn are_all_unused(&mut self, records: &mut Records, addresses: &[Address]) -> Result<bool> {
        for &address in addresses {
            if !records.tx.confirm_vacant(address)? {
                return Ok(false);
            }
            match records.judge.obstacle(address, &self.request.sandbox)? {
                None => continue,
                Some(Obstacle::Routed(user)) => records.hold(address, user)?,
                Some(Obstacle::OnHost) => {
                    let known = records.judge.host_addresses()?.union(&self.tried.on_host);
                    self.tried.on_host = known.union(&AddressSet::of(address));
                }
            }
            return Ok(false);
        }
        Ok(true)
    }

    fn hold(&mut self, request: &StickyRequest) -> Result<()> {
        match (self.session.hold(request)?, request.new.containing) {
            (Ok(Claimed::Denied(why)), Some(address)) => {
                return Err(Refusal::Unavailable { address, why }.into());
            }
            (Ok(Claimed::Denied(_)), None) => self.unbindable.push(request.new.pool.range),
            (Ok(_), _) => {}
            (Err((address, node)), _) => {
                return Err(Error::Refused(Refusal::StillHeld {
                    address,
                    workload: request.workload.to_string(),
                    by: format!(
                        "on node {node:?}; if that machine is off, run `block-ipam release --node \
                         {node}`"
                    ),
                }));
            }
        }
        Ok(())
    }

    fn claim(&mut self, request: &BlockRequest, may_succeed: bool) -> Result<()> {
        use supply::Error::{Ledger, Store};
        let applicant = Applicant {
            attachment: &self.request.attachment,
            pod: &self.request.pod,
            may_succeed,
        };
        match (self.session.claim(request, &applicant), request.containing) {
            (Ok(Claimed::Granted), Some(address)) => self.tried.granted.push(address),
            (Ok(Claimed::Denied(why)), Some(address)) => {
                return Err(Refusal::Unavailable { address, why }.into());
            }
            (Ok(_), _) => {}
            // A later pool may have room in a block that is already held.
            (Err(error @ (Ledger(_) | Store(StoreError::LockTimeout { .. }))), None) => {
                self.tried.ledger_silent = true;
                self.unanswered = Some(error);
                self.session.go_offline();
            }
            (Err(error), _) => return Err(error.into()),
        }
        Ok(())
    }
}
