//! Hosts that keep one folder on shared storage, and hosts that only look like two.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::host::on_private_host;
use crate::pods::{by_host_local, command_under};
use crate::support::{Call, Network, Reply, run, snapshot, tool};

const SUBNET: &str = "10.86.0.0/29";

/// Its pods have no netns, as another host's have none that can be seen.
#[derive(Clone, Copy)]
struct Host {
    name: &'static str,
    boot: &'static str,
    machine: &'static str,
}

const A: Host = Host {
    name: "a",
    boot: "1",
    machine: "x",
};
/// A clone of it, with the same machine ID.
const B: Host = Host {
    name: "b",
    boot: "2",
    ..A
};
const C: Host = Host {
    name: "c",
    boot: "3",
    machine: "z",
};

impl Host {
    fn enter(self) -> [&'static str; 10] {
        let become_it = r#"mount -t tmpfs none /mnt
            hostname "$1"; echo "$2" >/mnt/boot; echo "$3" >/mnt/machine
            mount --bind /mnt/boot /proc/sys/kernel/random/boot_id
            mount --bind /mnt/machine /etc/machine-id
            shift 3; exec "$@""#;
        let Host {
            name,
            boot,
            machine,
        } = self;
        [
            "unshare", "--uts", "--mount", "sh", "-ec", become_it, "-", name, boot, machine,
        ]
    }

    fn call(self, network: &Network, verb: &str, id: &str) -> Call {
        network.call(verb, id).wrapper(self.enter())
    }

    fn add(self, network: &Network) -> Reply {
        let id = format!("{}{:016x}", self.name, fastrand::u64(..));
        self.call(network, "ADD", &id).run()
    }

    /// The last byte of each address that it gets before it is refused, sorted.
    #[track_caller]
    fn fill(self, network: &Network) -> Vec<u8> {
        let mut given = Vec::new();
        loop {
            let reply = self.add(network);
            if !reply.success() {
                reply.refused(100);
                given.sort_unstable();
                return given;
            }
            given.push(reply.ip().rsplit('.').next().unwrap().parse().unwrap());
        }
    }

    fn gc(self, network: &Network) -> Value {
        command_under(&self.enter(), network, "gc")
    }
}

fn ranges() -> Network {
    Network::new(json!({"type": "host-local", "subnet": SUBNET}))
}

fn each_mode() -> [Network; 3] {
    let others = [json!({"subnet": SUBNET}), json!({"pools": SUBNET})].map(Network::new);
    let [own_name, blocks] = others;
    [ranges(), own_name, blocks]
}

fn backdate(network: &Network) {
    for path in snapshot(&network.data_dir()).keys() {
        File::open(path)
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
    }
}

/// Puts the `dataDir` on FUSE, as GlusterFS and virtiofs do.
struct NetworkStorage<'a>(&'a Network);

impl NetworkStorage<'_> {
    fn under(network: &Network) -> NetworkStorage<'_> {
        let folders = [network.path("server"), network.data_dir()];
        folders.iter().for_each(|it| fs::create_dir(it).unwrap());
        run(Command::new(tool("bindfs")).args(folders));
        NetworkStorage(network)
    }
}

impl Drop for NetworkStorage<'_> {
    fn drop(&mut self) {
        Reply::of(Command::new("umount").arg(self.0.data_dir()));
    }
}

#[test]
#[ignore = "needs root"]
fn hosts_that_take_turns_get_distinct_addresses() {
    on_private_host(|| {
        for turns in [
            [A, B, A, B, A, B, A, B],
            [A, A, B, B, C, A, C, B],
            [A, B, A, A, A, B, B, C],
        ] {
            for network in each_mode() {
                let replies = turns.map(|host| host.add(&network));
                let (served, refused): (Vec<_>, Vec<_>) =
                    replies.iter().partition(|it| it.success());
                let given = BTreeSet::from_iter(served.iter().map(|reply| reply.ip()));
                assert_eq!(given.len(), served.len(), "{served:#?}");
                refused.iter().for_each(|reply| _ = reply.refused(100));
                // With the file ledger, the pool's one block serves only one of them.
                if network.config["ipam"].get("pools").is_none() {
                    assert_eq!(given.len(), 5);
                }
            }
        }
    });
}

#[test]
#[ignore = "needs root"]
fn one_of_two_hosts_frees_its_own_leases_and_no_others() {
    on_private_host(|| {
        let network = ranges();
        for (host, id) in [(A, "a1"), (B, "b1"), (A, "a2"), (B, "b2"), (A, "a3")] {
            host.call(&network, "ADD", id).run().ok();
        }
        backdate(&network);
        let collected = B.gc(&network);
        assert_eq!(collected["freed"], json!([]));
        assert!(
            collected["warnings"]
                .to_string()
                .contains("another hostname")
        );
        assert_eq!(
            command_under(&B.enter(), &network, "check")["findings"],
            json!([])
        );

        let valid = json!([{"containerID": "b2", "ifname": "eth0"}]);
        B.call(&network, "GC", "")
            .key("cni.dev/valid-attachments", valid)
            .run()
            .ok();
        A.call(&network, "DEL", "a1").run().ok();
        assert_eq!(B.fill(&network), [2, 3]);
        // Its reboot ends what it had, and nothing else.
        assert_eq!(Host { boot: "4", ..A }.fill(&network), [4, 6]);
        assert!(B.fill(&network).is_empty());
    });
}

#[test]
#[ignore = "needs root, bindfs and /dev/fuse"]
fn on_network_storage_a_second_host_is_known_from_its_first_call() {
    on_private_host(|| {
        for second in [B, C] {
            let network = ranges();
            let _storage = NetworkStorage::under(&network);
            assert_eq!(A.fill(&network).len(), 5);
            assert_eq!(second.gc(&network)["freed"], json!([]));
            assert!(second.fill(&network).is_empty());
        }
    });
}

#[test]
#[ignore = "needs root, host-local, bindfs and /dev/fuse"]
fn on_network_storage_the_files_of_a_host_that_still_runs_host_local_are_no_leaks() {
    on_private_host(|| {
        let network = ranges();
        let _storage = NetworkStorage::under(&network);
        let by_b = |verb, id| by_host_local(SUBNET)(B.call(&network, verb, id)).run();
        assert_eq!(
            [by_b("ADD", "b1").ip(), by_b("ADD", "b2").ip()],
            ["10.86.0.2", "10.86.0.3"]
        );
        backdate(&network);
        assert_eq!(A.fill(&network), [4, 5, 6]);
        let rebooted = Host { boot: "4", ..A };
        assert_eq!(rebooted.fill(&network), [4, 5, 6]);
        by_b("DEL", "b1").ok();
        assert_eq!(rebooted.fill(&network), [2]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_renamed_host_and_a_disk_in_another_machine_get_every_address_back() {
    on_private_host(|| {
        for successor in [B, C] {
            for pods in [2, 5] {
                for network in each_mode() {
                    (0..pods).for_each(|_| _ = A.add(&network).ok());
                    assert_eq!(successor.fill(&network), [2, 3, 4, 5, 6]);
                }
            }
            let network = ranges();
            A.add(&network).ok();
            let asking = successor.call(&network, "ADD", "asking");
            assert_eq!(asking.args("IP=10.86.0.2").run().ip(), "10.86.0.2");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn gc_frees_an_earlier_names_leases_once_that_host_has_been_silent() {
    on_private_host(|| {
        for (is_silent, freed) in [(false, 0), (true, 1)] {
            let network = ranges();
            A.add(&network).ok();
            if is_silent {
                backdate(&network);
            }
            assert_eq!(C.gc(&network)["freed"].as_array().unwrap().len(), freed);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_container_that_moves_with_its_disk_keeps_its_address() {
    on_private_host(|| {
        let network = ranges();
        for host in [A, C] {
            assert_eq!(host.call(&network, "ADD", "moved").run().ip(), "10.86.0.2");
        }
        assert_eq!(C.fill(&network), [3, 4, 5, 6]);
    });
}
