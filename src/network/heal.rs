//! Notices lost or damaged state, and rebuilds it so that no address in use reads as free.

use ipnet::IpNet;

use super::error::Result;
use super::site::ResolvedNetwork;
use super::state::{Freed, State};
use crate::address::{Address, AddressSet};
use crate::allocate::{Attachment, BlockId, ClaimState, Holder, Lease, Record, fitted_block};
use crate::config::Source;
use crate::store::Roster;

impl State<'_> {
    /// Makes the state fit to lease from. When nothing is amiss, this touches no file.
    pub fn heal(&mut self, site: &ResolvedNetwork, node: &str) -> Result<()> {
        let doubtful = match self.index.doubtful().cloned() {
            Some(doubtful) => {
                self.repair_blocks(site, false);
                doubtful
            }
            None => {
                let roster = Roster::read(&self.store)?;
                let rebooted = roster.as_ref().is_some_and(|it| it.boot != self.now.boot);
                self.repair_blocks(site, rebooted);
                self.update_roster(roster, rebooted)?
            }
        };
        if site.source.is_remote() {
            // Its blocks come back through the ledger.
            return Ok(());
        }
        let foreign = self.ids(|block| {
            block
                .header
                .as_ref()
                .is_some_and(|header| header.ledger != site.ledger)
                && site.layout.pool_using(block.id.cidr).is_some()
        });
        for id in foreign {
            self.set_header(&id, node, site.header(ClaimState::Local))?;
        }
        if !doubtful.is_empty() {
            let eligible = site
                .layout
                .pools()
                .flat_map(|pool| pool.eligible.spans())
                .collect();
            self.cover(&doubtful.intersect(&eligible), site, node)?;
        }
        if site.source == Source::Ranges {
            self.reconcile_mirror(site, node)?;
        }
        Ok(())
    }

    /// Frees the leases whose holders are provably gone, but for those of an ADD's own `caller`.
    pub fn reclaim(&mut self, caller: Option<&Attachment>) -> Result<Vec<Freed>> {
        self.release_where(|state, address, lease| {
            let spared = state.persistent || caller.is_some() && lease.attachment() == caller;
            (!spared && state.liveness.is_dead(address, lease)).then_some("its netns is gone")
        })
    }

    /// Rewrites each damaged block. One that cannot be rewritten just keeps its damaged lines
    /// out of use, while the others keep working.
    pub fn repair_blocks(&mut self, site: &ResolvedNetwork, rebooted: bool) {
        for id in self.ids(|block| block.damaged) {
            if let Err(error) = self.repair(&id, site, rebooted && !self.persistent) {
                self.log
                    .warn(format_args!("block {} is damaged: {error}", id.cidr));
            }
        }
    }

    /// With `harmless`, whatever the damaged lines said has ended with an earlier boot.
    fn repair(&mut self, id: &BlockId, site: &ResolvedNetwork, harmless: bool) -> Result<()> {
        let contents = self.store.read(id)?;
        let lost = contents.damaged_lines();
        self.in_step = false;
        // Its holder may be a moment away from using it, so it is the last choice, not the first.
        let idle = Record::Released {
            at: self.now,
            by: None,
        };
        let mend = |(address, record): (Address, Option<Record>)| match record {
            Some(record) => record,
            None if harmless => Record::Unused,
            None => self
                .hold(address, site, true)
                .map_or(idle.clone(), Record::Leased),
        };
        let records: Vec<Record> = contents.records.into_iter().map(mend).collect();
        self.put_block(
            id,
            contents.header.unwrap_or(site.header(ClaimState::Local)),
            &records,
        )?;
        self.log_block("repair", id);
        if !harmless {
            self.log.warn(format_args!(
                "rebuilt {lost} damaged lines of block {}",
                id.cidr
            ));
        }
        Ok(())
    }

    /// Brings the roster up to date, and returns the addresses in doubt.
    fn update_roster(&mut self, old: Option<Roster>, rebooted: bool) -> Result<AddressSet> {
        let mut blocks: Vec<IpNet> = self.blocks.iter().map(|block| block.id.cidr).collect();
        blocks.dedup();
        let mut doubtful = match old {
            Some(old) if !rebooted && old.blocks == blocks => return Ok(old.doubtful),
            Some(_) if rebooted && !self.persistent => AddressSet::default(),
            Some(old) => {
                let lost = old.blocks.iter().filter(|cidr| !blocks.contains(cidr));
                old.doubtful.union(&lost.copied().collect())
            }
            // New, renamed or wiped. What is in use now could be in a pool of a later day too.
            None => self
                .liveness
                .survey()
                .map(|survey| survey.addresses())
                .unwrap_or_default(),
        };
        doubtful = doubtful.minus(&self.covered());
        let roster = Roster {
            boot: self.now.boot,
            blocks,
            doubtful,
        };
        self.index.void()?;
        roster.write(&self.store)?;
        Ok(roster.doubtful)
    }

    /// Makes blocks, with a local ledger, until each of `addresses` is in one.
    pub fn cover(
        &mut self,
        addresses: &AddressSet,
        site: &ResolvedNetwork,
        node: &str,
    ) -> Result<()> {
        while let Some(address) = addresses.minus(&self.covered()).first() {
            let pool = site.layout.pool_of(address);
            let size = pool.map_or(address.family().default_block(), |pool| pool.block_size);
            let Some(cidr) = fitted_block(address, &self.covered(), size) else {
                break;
            };
            self.open_block(
                BlockId {
                    cidr,
                    node: node.into(),
                },
                ClaimState::Local,
                site,
                false,
            )?;
        }
        Ok(())
    }

    /// Makes the file for a block. One that is `readopted` may have had a file, with leases, before.
    pub fn open_block(
        &mut self,
        id: BlockId,
        tenure: ClaimState,
        site: &ResolvedNetwork,
        readopted: bool,
    ) -> Result<()> {
        let roster = Roster::read(&self.store)?;
        let whole = AddressSet::of(id.cidr);
        let doubtful = match &roster {
            Some(roster) if !readopted => roster.doubtful.intersect(&whole),
            _ => whole.clone(),
        };
        let record = |address| {
            let hold = (!doubtful.is_empty())
                .then(|| self.hold(address, site, doubtful.contains(address)));
            hold.flatten().map_or(Record::Unused, Record::Leased)
        };
        let records: Vec<Record> = id.span().addresses().map(record).collect();
        self.in_step &= doubtful.is_empty();
        self.put_block(&id, site.header(tenure), &records)?;
        self.log_block("claim", &id);
        if let Some(mut roster) = roster {
            roster.doubtful = roster.doubtful.minus(&whole);
            if let Err(place) = roster.blocks.binary_search(&id.cidr) {
                roster.blocks.insert(place, id.cidr);
            }
            roster.write(&self.store)?;
        }
        Ok(())
    }

    /// The lease that keeps an address with no record from being given out twice, if it needs one.
    fn hold(&self, address: Address, site: &ResolvedNetwork, in_doubt: bool) -> Option<Lease> {
        let survey = self.liveness.survey();
        let netns = survey.and_then(|survey| survey.netns_of(address));
        let eligible = site
            .layout
            .pools()
            .any(|pool| pool.eligible.contains(address));
        let gateway = site
            .layout
            .pools()
            .any(|pool| pool.gateway == Some(address));
        // A host's own addresses beside the range are none of our business; a pod's are.
        if gateway || !eligible && netns.is_none() {
            return None;
        }
        let holder = match survey {
            Some(survey) if survey.finds(address) => Holder::Found,
            // A persistent lease needs no netns, so the survey cannot vouch for its absence.
            Some(_) if !self.persistent => return None,
            _ if in_doubt => Holder::SetAside,
            _ => return None,
        };
        let lease = Lease {
            netns,
            ..Lease::bare(holder, self.now, self.persistent)
        };
        self.log_lease("hold", address, &lease, None);
        Some(lease)
    }
}
