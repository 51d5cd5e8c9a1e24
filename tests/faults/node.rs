//! A network with its running pods, and the audit that follows every fault.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::host;
use crate::support::{Call, Netns, Network, Reply, snapshot};

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Two blocks for each family, from the `file` ledger.
    Blocks,
    /// The same addresses as ranges of the node's own.
    Ranges,
    /// Those ranges under the name host-local, with its lease files.
    Mirrored,
    /// Blocks whose leases outlive reboots.
    Persistent,
}

pub const MODES: [Mode; 3] = [Mode::Blocks, Mode::Ranges, Mode::Mirrored];

pub struct Node {
    /// Declared first, so that the mounts go before the scratch folder.
    pub netns: BTreeMap<String, Netns>,
    /// The live pods, with what ADD told them.
    pub pods: BTreeMap<String, Reply>,
    pub network: Network,
    /// Every address that can be leased.
    pub addresses: BTreeSet<IpAddr>,
}

impl Node {
    /// Dual-stack with room for five pods, of which two fit in the first block.
    pub fn small(mode: Mode) -> Node {
        Node::sized(mode, 3)
    }

    /// Dual-stack with `2^bits - 3` addresses of each family, in two blocks.
    pub fn sized(mode: Mode, bits: u8) -> Node {
        let last = (1 << bits) - 2;
        let v4 = format!("10.30.0.0/{}", 32 - bits);
        let v6 = format!("fd30::/{}", 128 - bits);
        let end = format!("fd30::{last:x}");
        let mut ipam = json!({"blockSize": 33 - bits, "blockSizeIPv6": 129 - bits});
        match mode {
            Mode::Blocks | Mode::Persistent => {
                ipam["pools"] = json!([v4, {"cidr": v6, "rangeEnd": end}])
            }
            _ => ipam["ranges"] = json!([[{"subnet": v4}], [{"subnet": v6, "rangeEnd": end}]]),
        }
        ipam["persistent"] = json!(mode == Mode::Persistent);
        if mode == Mode::Mirrored {
            ipam["type"] = json!("host-local");
        }
        let addresses = (2..=last).flat_map(|n| [format!("10.30.0.{n}"), format!("fd30::{n:x}")]);
        Node {
            netns: BTreeMap::new(),
            pods: BTreeMap::new(),
            network: Network::new(ipam),
            addresses: addresses.map(|text| text.parse().unwrap()).collect(),
        }
    }

    pub fn with(mut self, key: &str, value: Value) -> Node {
        self.network.config["ipam"][key] = value;
        self
    }

    /// Adds a pod with no netns: nothing but its lease speaks for it.
    #[track_caller]
    pub fn add(&mut self, id: &str) {
        self.admit(id, self.network.add(id));
    }

    /// Adds a pod as a runtime does: in a mounted netns, which then carries the addresses.
    #[track_caller]
    pub fn start(&mut self, id: &str) {
        let netns = self.network.netns(id);
        let reply = self.network.call("ADD", id).netns(&netns).run();
        netns.configure(&reply.addresses());
        self.netns.insert(id.into(), netns);
        self.admit(id, reply);
    }

    #[track_caller]
    pub fn admit(&mut self, id: &str, reply: Reply) {
        let (ips, held) = (reply.ips(), self.held());
        assert_eq!(ips.len(), 2, "{id} needs one address of each family");
        for ip in &ips {
            assert!(self.addresses.contains(ip), "{id} got the foreign {ip}");
            assert!(!held.contains(ip), "{id} got {ip}, which a live pod holds");
        }
        self.pods.insert(id.into(), reply);
    }

    /// Ends a pod without a DEL.
    pub fn lose(&mut self, id: &str) {
        self.netns.remove(id);
        self.pods.remove(id).expect("a live pod");
    }

    #[track_caller]
    pub fn stop(&mut self, id: &str) {
        self.network.del(id).ok();
        self.lose(id);
    }

    pub fn reboot(&mut self) {
        self.netns.clear();
        self.pods.clear();
        host::reboot();
    }

    pub fn held(&self) -> BTreeSet<IpAddr> {
        self.pods.values().flat_map(Reply::ips).collect()
    }

    /// Adds pods until one is refused, and gives the refusal. None may get a live pod's address.
    #[track_caller]
    pub fn fill_by(&mut self, adapt: impl Fn(Call) -> Call) -> Reply {
        loop {
            // Never an ID used before, which would be given its stranded address back.
            let id = format!("filler{:016x}", fastrand::u64(..));
            let reply = adapt(self.network.call("ADD", &id)).run();
            if !reply.success() {
                return reply;
            }
            self.admit(&id, reply);
        }
    }

    /// Every address that no live pod holds can be had, and no other.
    #[track_caller]
    pub fn assert_rest_is_free(&mut self) {
        let refusal = self.fill_by(|call| call).refused(100);
        assert_eq!(self.held(), self.addresses, "stranded: {refusal}");
    }

    /// The same, and every live pod still has its lease.
    #[track_caller]
    pub fn audit(&mut self) {
        let before = self.pods.clone();
        self.assert_rest_is_free();
        for (id, added) in before {
            let check = self.network.call("CHECK", &id);
            check.key("prevResult", added.json()).run().ok();
        }
    }

    /// host-local's folder has a file for each live pod's address, naming it, and no other.
    #[track_caller]
    pub fn assert_mirrored(&self) {
        let files = self.files().into_iter().filter_map(|(path, bytes)| {
            let ip: IpAddr = path.file_name()?.to_str()?.parse().ok()?;
            Some((ip, String::from_utf8(bytes).unwrap()))
        });
        let wanted = self.pods.iter().flat_map(|(id, reply)| {
            let ips = reply.ips().into_iter();
            ips.map(move |ip| (ip, format!("{id}\r\neth0")))
        });
        assert_eq!(BTreeMap::from_iter(files), BTreeMap::from_iter(wanted));
    }

    pub fn files(&self) -> Files {
        snapshot(&self.network.data_dir())
    }

    pub fn delete_state(&self) {
        if self.network.data_dir().exists() {
            fs::remove_dir_all(self.network.data_dir()).unwrap();
        }
    }

    /// With the folders' times, without which a call would trust neither the index nor a stamp.
    pub fn save(&self) -> Saved {
        let files = self.files();
        let folders = BTreeSet::from_iter(files.keys().filter_map(|path| path.parent()));
        let time = |path: &Path| (path.into(), path.metadata().unwrap().modified().unwrap());
        Saved {
            times: folders.into_iter().map(time).collect(),
            files,
            pods: self.pods.clone(),
        }
    }

    pub fn restore(&mut self, Saved { files, times, pods }: &Saved) {
        self.delete_state();
        for (path, bytes) in files {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        for (folder, time) in times {
            File::open(folder).unwrap().set_modified(*time).unwrap();
        }
        self.pods = pods.clone();
    }
}

/// A node's files and pods at one moment.
pub struct Saved {
    files: Files,
    times: Vec<(PathBuf, SystemTime)>,
    pods: BTreeMap<String, Reply>,
}
