//! The shipped ADD on a stand-in machine: nothing of the real host, its clocks or its network shows.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use ipnet::IpNet;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Source;
use crate::address::Address;
use crate::allocate::{Attachment, Boot, Interface, Moment, NetnsId, Pod};
use crate::config::{Config, Field, Json, Locator};
use crate::evidence::{Caller, Sandbox};
use crate::host::stand_in::{Machine, run_on};
use crate::host::{self, HostRoute, Kernel, Link};
use crate::kube::transport::{Answer, Rejection, Request, STAND_IN, Transport};
use crate::kube::{ApiError, Result};
use crate::node::{self, Network};
use crate::store::Log;

struct Host {
    folder: TempDir,
    boot: Cell<u64>,
    started: Instant,
    uptime: Cell<Duration>,
    /// Each netns that has been given an ID, at the place of that ID.
    namespaces: Namespaces,
}

#[derive(Clone, Default)]
struct Namespaces(Rc<RefCell<Vec<File>>>);

impl Host {
    fn start() -> Rc<Host> {
        let host = Rc::new(Host {
            folder: tempfile::tempdir().unwrap(),
            boot: Cell::new(1),
            started: Instant::now(),
            uptime: Cell::new(Duration::from_secs(100)),
            namespaces: Namespaces::default(),
        });
        run_on(host.clone());
        host
    }

    fn netns(&self, pod: &str) -> PathBuf {
        self.folder.path().join(pod)
    }

    /// The address, or else the error.
    fn add(&self, mut ipam: Value, pod: &str) -> String {
        ipam["dataDir"] = json!(self.folder.path().join("data"));
        let text = json!({ "name": "net", "ipam": ipam }).to_string();
        let json = Json::parse(text.as_bytes()).unwrap();
        let root = Field::root(&json).unwrap();
        let config = Config::read(&root, Locator::read(&root).unwrap(), |_| Ok(None)).unwrap();
        let log = Log::new(&config.locator);
        let network = Network::open(&config, &log, Caller::Runtime).unwrap();
        File::create(self.netns(pod)).unwrap();
        let request = node::Request {
            attachment: Attachment {
                container: pod.into(),
                ifname: "eth0".into(),
            },
            sandbox: Sandbox::identify(&network.state.evidence, &self.netns(pod), "eth0"),
            pod: Pod::default(),
            selection: &config.selection,
            requested: Vec::new(),
            requested_only: false,
        };
        match Source::of(&network).unwrap().add(&request) {
            Ok(grants) => grants[0].address.addr().to_string(),
            Err(error) => error.to_string(),
        }
    }
}

impl Machine for Host {
    fn now(&self) -> Moment {
        Moment {
            boot: Boot(self.boot.get()),
            micros: self.uptime.get().as_micros() as u64,
        }
    }

    fn instant(&self) -> Instant {
        self.started + self.uptime.get()
    }

    fn wall_clock(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(2_000_000_000) + self.uptime.get()
    }

    fn sleep(&self, time: Duration) {
        self.uptime.set(self.uptime.get() + time);
    }

    fn hostname(&self) -> String {
        "stand-in".into()
    }

    fn machine_id(&self) -> String {
        "0123".into()
    }

    fn own_namespace(&self, _: &str) -> u64 {
        1
    }

    fn kernel(&self) -> Box<dyn Kernel> {
        Box::new(self.namespaces.clone())
    }
}

/// They have no interfaces, and the host has no addresses or routes.
impl Kernel for Namespaces {
    fn host(&self) -> io::Result<u64> {
        Ok(1)
    }

    fn identify(&self, file: &File) -> io::Result<NetnsId> {
        let mut all = self.0.borrow_mut();
        all.push(file.try_clone()?);
        Ok(NetnsId {
            number: NetnsId::FIRST_CHOSEN + all.len() as i32 - 1,
            host: 1,
            interface: None,
        })
    }

    fn is_alive(&self, id: i32) -> io::Result<bool> {
        let file = &self.0.borrow()[(id - NetnsId::FIRST_CHOSEN) as usize];
        Ok(file.metadata()?.nlink() > 0)
    }

    fn netns_ids(&self) -> io::Result<Vec<i32>> {
        let given = (NetnsId::FIRST_CHOSEN..).take(self.0.borrow().len());
        Ok(given.filter(|id| self.is_alive(*id).unwrap()).collect())
    }

    fn host_addresses(&self) -> io::Result<Vec<IpNet>> {
        Ok(Vec::new())
    }

    fn addresses_in(&self, _: i32) -> io::Result<Vec<IpNet>> {
        Ok(Vec::new())
    }

    fn link(&self, _: Option<i32>, _: u32) -> io::Result<Option<Link>> {
        Ok(None)
    }

    fn interface_in(&self, _: i32, _: &str) -> io::Result<Option<Interface>> {
        Ok(None)
    }

    fn host_route(&self, _: Address) -> io::Result<Option<HostRoute>> {
        Ok(None)
    }

    fn host_routes(&self) -> io::Result<Vec<(Address, HostRoute)>> {
        Ok(Vec::new())
    }
}

/// An API server that is always too busy. It notes each request, and when it came.
#[derive(Default)]
struct Busy(RefCell<Vec<(u64, String)>>);

impl Transport for Busy {
    fn connect(&self, _: Instant) -> Result<()> {
        Ok(())
    }

    fn exchange(&self, request: Request, _: Instant) -> Result<Answer<String>> {
        let seen = (host::now().unwrap().micros, request.uri().to_string());
        self.0.borrow_mut().push(seen);
        let (code, message) = (429, "busy".into());
        Ok(Err(Rejection { code, message }))
    }

    fn watch(
        &self,
        _: Request,
        _: Instant,
        _: &mut dyn FnMut(Value) -> ControlFlow<()>,
    ) -> Result<Answer<()>> {
        Err(ApiError::out_of_time())
    }
}

#[test]
fn a_lease_ends_with_the_stand_ins_netns_and_with_its_boot() {
    let host = Host::start();
    let add = |pod| host.add(json!({ "subnet": "10.9.0.0/30" }), pod);
    assert_eq!(add("a"), "10.9.0.2");
    assert!(add("b").starts_with("no IP addresses available"));
    fs::remove_file(host.netns("a")).unwrap();
    assert_eq!(add("c"), "10.9.0.2");
    host.boot.set(2);
    assert_eq!(add("d"), "10.9.0.2");
}

#[test]
fn an_add_waits_on_the_stand_ins_clock_and_a_seed_replays_its_requests() {
    let requests = |seed| {
        let (host, server) = (Host::start(), Rc::new(Busy::default()));
        STAND_IN.set(Some(server.clone()));
        fastrand::seed(seed);
        let answer = host.add(json!({ "pools": "10.9.0.0/16", "kubeconfig": "/k" }), "a");
        assert!(answer.ends_with("gave no answer: 429 busy"), "{answer}");
        let waited = host.uptime.get().as_secs() - 100;
        assert!((13..15).contains(&waited), "{waited}");
        server.0.take()
    };
    let first = requests(1);
    assert!(first[0].1.contains("stand%2Din"), "{first:?}");
    assert_eq!(requests(1), first);
    assert_ne!(requests(2), first);
}
