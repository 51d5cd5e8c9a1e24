//! Decides whether the other boots that have used a network's folder are over.
//!
//! A lease ends with its boot. But a folder may be on storage that several hosts share, and then
//! another boot is another host, whose pods still run. No name settles which it is: hosts are renamed,
//! disks move, and clones have one machine ID.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::lease::{Boot, Boots};
use super::lease_file::SETTLING_TIME;

/// An ended boot is remembered for a while, so that it is noticed if it comes back.
const ENDED_BOOTS_KEPT: usize = 8;

/// One boot of one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub boot: Boot,
    pub name: String,
    pub machine: String,
    /// Whether it reaches the folder through a filesystem that others can mount too, such as NFS.
    pub remote: bool,
    pub ended: bool,
    /// Its last change to a lease, once another boot has used the folder after it.
    pub last_active: Option<SystemTime>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hosts {
    /// Whether two hosts are known to use the folder at once.
    shared: bool,
    /// In the order in which they last used it.
    boots: Vec<Host>,
}

impl Hosts {
    pub fn was_last_used_by(&self, boot: Boot) -> bool {
        self.boots.last().is_some_and(|last| last.boot == boot)
    }

    /// Notes that `me`, up since `booted`, uses the folder next. `last_write` is when a lease last
    /// changed.
    pub fn arrive(&mut self, me: Host, booted: SystemTime, last_write: Option<SystemTime>) {
        if let Some(previous) = self.boots.last_mut() {
            previous.last_active = last_write;
        }
        if let Some(place) = self.boots.iter().position(|host| host.boot == me.boot) {
            // Another boot came between two of our calls, which no reboot does.
            self.shared = true;
            self.boots.remove(place);
        } else {
            self.end_predecessor(&me, booted);
            let runs_beside_me = |other: &Host| {
                let is_another = other.machine != me.machine || other.last_active > Some(booted);
                (other.remote || me.remote) && other.name != me.name && is_another
            };
            let is_beside = self.running().any(runs_beside_me);
            self.shared |= is_beside;
        }
        self.boots.push(me);
        let ended = self.boots.len() - self.running().count();
        let mut surplus = 0..ended.saturating_sub(ENDED_BOOTS_KEPT);
        self.boots
            .retain(|host| !host.ended || surplus.next().is_none());
    }

    /// A new boot under an old name is a reboot, unless the name may be that of two hosts.
    fn end_predecessor(&mut self, me: &Host, booted: SystemTime) {
        let shared = self.shared;
        let was_me = |host: &&mut Host| {
            let is_this_machine = host.machine == me.machine;
            let is_ruled_out = if shared {
                !is_this_machine
            } else {
                me.remote && (!is_this_machine || host.last_active > Some(booted))
            };
            !host.ended && host.name == me.name && !is_ruled_out
        };
        let mut namesakes = self.boots.iter_mut().filter(was_me);
        if let (Some(predecessor), None) = (namesakes.next(), namesakes.next()) {
            predecessor.ended = true;
        }
    }

    /// The boots whose leases stand.
    pub fn boots(&self, own: Boot) -> Boots {
        let all = self.running().map(|host| host.boot);
        let others = all.filter(|boot| *boot != own).collect();
        Boots { own, others }
    }

    /// Whether pods that this host cannot see may have their addresses from the folder, perhaps by
    /// host-local, which leaves no word of its host.
    pub fn may_be_shared(&self) -> bool {
        self.shared || self.running().any(|host| host.remote)
    }

    /// The other boots that may have been this host's under another name, or those of the machine
    /// that the disk came from. Their leases are kept for as long as nothing needs the addresses,
    /// which gives a host that still runs the time to show itself.
    pub fn doubtful(&self) -> Vec<Boot> {
        self.doubtful_hosts().map(|host| host.boot).collect()
    }

    /// Those of them that have had that time, on a disk that only one host can mount.
    pub fn long_silent(&self, uptime: Duration, now: SystemTime) -> Vec<Boot> {
        let is_silent = |host: &&Host| {
            let silence = host
                .last_active
                .map(|at| now.duration_since(at).unwrap_or_default());
            !self.may_be_shared() && silence.is_none_or(|time| time > SETTLING_TIME.min(uptime))
        };
        let silent = self.doubtful_hosts().filter(is_silent);
        silent.map(|host| host.boot).collect()
    }

    pub fn end(&mut self, boots: &[Boot]) {
        for host in &mut self.boots {
            host.ended |= boots.contains(&host.boot);
        }
    }

    fn doubtful_hosts(&self) -> impl Iterator<Item = &Host> {
        let others = self.boots.iter().rev().skip(1);
        others.filter(|host| !host.ended && !self.shared)
    }

    fn running(&self) -> impl Iterator<Item = &Host> {
        self.boots.iter().filter(|host| !host.ended)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each call is written as its boot, its hostname and its machine ID, such as `1ax`. Then comes
    /// `!` if the last write was made after it had booted.
    fn after(calls: &str, remote: bool) -> (Hosts, Boot) {
        let (mut hosts, mut boot) = (Hosts::default(), Boot(0));
        let booted = SystemTime::UNIX_EPOCH + Duration::from_secs(1);
        for call in calls.split(' ') {
            boot = Boot(call[..1].parse().unwrap());
            let me = Host {
                boot,
                name: call[1..2].into(),
                machine: call[2..3].into(),
                remote,
                ended: false,
                last_active: None,
            };
            let seconds = if call.ends_with('!') { 2 } else { 0 };
            let last_write = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            hosts.arrive(me, booted, Some(last_write));
        }
        (hosts, boot)
    }

    #[test]
    fn another_boot_is_over_only_if_it_cannot_be_a_host_that_still_runs() {
        let (local, remote) = (false, true);
        for (calls, storage, kept, doubtful) in [
            // Rebooted; with a new machine ID.
            ("1ax 2ax", local, "", ""),
            ("1ax 2ax", remote, "", ""),
            ("1ax 2ay", local, "", ""),
            ("1ax 2ay", remote, "1", "1"),
            // Or a clone that has the same name too.
            ("1ax 2ax!", remote, "1", "1"),
            // Renamed; moved to another machine; and then rebooted.
            ("1ax 2bx", local, "1", "1"),
            ("1ax 2bx", remote, "1", "1"),
            ("1ax 2by!", local, "1", "1"),
            ("1ax 2by 3by", local, "1", "1"),
            // Two hosts.
            ("1ax 2by", remote, "1", ""),
            ("1ax 2bx!", remote, "1", ""),
            ("1ax 2bx 1ax", local, "2", ""),
            ("1ax 2ax 1ax", local, "2", ""),
            // One of two reboots, or a third comes.
            ("1ax 2bx 1ax 3bx", local, "1", ""),
            ("1ax 2ay 1ax 3ay", remote, "1", ""),
            ("1ax 2ax 1ax 3ax", local, "21", ""),
            ("1ax 2bx 1ax 3cx", local, "21", ""),
        ] {
            let (hosts, own) = after(calls, storage);
            let spelt =
                |boots: Vec<Boot>| String::from_iter(boots.iter().map(|it| it.0.to_string()));
            let found = (spelt(hosts.boots(own).others), spelt(hosts.doubtful()));
            assert_eq!(found, (kept.into(), doubtful.into()), "{calls} {storage}");
        }
    }

    #[test]
    fn reboots_leave_a_short_list() {
        let (mut hosts, _) = after("0ax", false);
        for boot in 1..100 {
            let mut me = hosts.boots[0].clone();
            (me.boot, me.ended) = (Boot(boot), false);
            hosts.arrive(me, SystemTime::UNIX_EPOCH, None);
        }
        assert_eq!(hosts.boots.len(), ENDED_BOOTS_KEPT + 1);
        assert_eq!(hosts.boots(Boot(99)).others, []);
    }
}
