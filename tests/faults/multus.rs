//! Pods that were started through Multus, and other networks whose records mention their addresses.

use std::env;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use data_encoding::BASE64;
use serde_json::{Value, json};

use crate::host::on_private_host;
use crate::pods::*;
use crate::support::{EXE, Netns, Network, Reply, run, tool};

const RUNTIMES_CACHE: &str = "/var/lib/cni/results";
const MULTUS_CACHE: &str = "/var/lib/cni/multus/results";
const SUBNET: &str = "10.22.0.0/29";

fn network() -> Network {
    empty_var_lib();
    Network::new(json!({"type": "host-local", "subnet": SUBNET}))
}

/// Makes host-local's files older than a pod takes to start.
fn age_files(folder: &Path) {
    for entry in fs::read_dir(folder).unwrap() {
        let file = File::open(entry.unwrap().path()).unwrap();
        let earlier = SystemTime::now() - Duration::from_secs(1200);
        file.set_modified(earlier).unwrap();
    }
}

/// A pod that the real host-local has served, with its address on no interface yet.
fn old_pod(network: &Network, id: &str) -> (Netns, Reply) {
    let netns = network.netns(id);
    let call = by_host_local(SUBNET)(network.call("ADD", id).netns(&netns));
    (netns, call.run())
}

/// What libcni writes for the runtime and for Multus. The test with the real Multus compares them.
fn cache_files(network: &str, id: &str, netns: &Path, result: &Value) -> [Value; 2] {
    let config = |name| BASE64.encode(json!({ "name": name }).to_string().as_bytes());
    let args = [
        ["IgnoreUnknown", "true"],
        ["K8S_POD_NAMESPACE", ""],
        ["K8S_POD_NAME", ""],
        ["K8S_POD_INFRA_CONTAINER_ID", ""],
        ["K8S_POD_UID", ""],
    ];
    let runtimes = json!({
        "kind": "cniCacheV1", "containerId": id, "config": config("multus-cni-network"),
        "ifName": "eth0", "networkName": "multus-cni-network", "result": result,
    });
    let multuss = json!({
        "kind": "cniCacheV1", "containerId": id, "config": config(network),
        "ifName": "eth0", "networkName": network, "netns": netns, "cniArgs": args, "result": result,
    });
    [runtimes, multuss]
}

fn cached(network: &Network, id: &str, (netns, added): &(Netns, Reply)) -> [Value; 2] {
    let result = json!({
        "cniVersion": "1.0.0",
        "interfaces": [
            {"mac": "6e:ef:ad:e5:57:49", "name": "cni0"},
            {"mac": "8e:a2:18:7d:f8:2d", "name": "veth4d2ec7e4"},
            {"mac": "66:58:a5:ae:78:bd", "name": "eth0", "sandbox": netns.path},
        ],
        "ips": [{"address": added.addresses()[0], "gateway": "10.22.0.1", "interface": 2}],
    });
    let name = network.config["name"].as_str().unwrap();
    cache_files(name, id, &netns.path, &result)
}

fn store(folder: &str, file: &Value) {
    let parts = ["networkName", "containerId", "ifName"].map(|key| file[key].as_str().unwrap());
    fs::create_dir_all(folder).unwrap();
    fs::write(Path::new(folder).join(parts.join("-")), file.to_string()).unwrap();
}

fn cache_as_multus(network: &Network, id: &str, pod: &(Netns, Reply)) {
    let [runtimes, multuss] = cached(network, id, pod);
    store(RUNTIMES_CACHE, &runtimes);
    store(MULTUS_CACHE, &multuss);
}

#[test]
#[ignore = "needs root and host-local"]
fn host_locals_pods_keep_their_addresses_whether_gc_or_an_add_comes_first() {
    on_private_host(|| {
        for gc_first in [false, true] {
            let network = network();
            let pods = ["a", "b"].map(|id| {
                let pod = old_pod(&network, id);
                plug(&pod.0);
                pod.0.configure(&pod.1.addresses());
                cache_as_multus(&network, id, &pod);
                pod
            });
            age_files(&network.state_dir());
            if gc_first {
                assert_eq!(command_under(&[], &network, "gc")["freed"], json!([]));
            }
            assert_eq!(rest(&network), [4, 5, 6]);
            assert_eq!(findings(&network), NONE);
            drop(pods);
            assert_eq!(rest(&network), [2, 3, 4, 5, 6]);
        }
    });
}

#[test]
#[ignore = "needs root and host-local"]
fn any_one_cached_result_keeps_an_address_that_is_on_no_interface() {
    on_private_host(|| {
        for loses_state in [false, true] {
            let network = network();
            let ids = ["multus", "dockerd", "old", "unnamed"];
            let pods = ids.map(|id| old_pod(&network, id));
            let [multus, dockerd, mut old, mut unnamed] =
                [0, 1, 2, 3].map(|at| cached(&network, ids[at], &pods[at]));
            store(MULTUS_CACHE, &multus[1]);
            store("/var/lib/cni/cache/results", &dockerd[0]);
            old[1]["result"] = json!({"cniVersion": "0.2.0", "ip4": {"ip": "10.22.0.4/29"}});
            store(MULTUS_CACHE, &old[1]);
            // Only the container's other result names its netns.
            unnamed[0]["result"]["ips"] = json!([]);
            unnamed[1]["netns"].take();
            unnamed[1]["result"]["interfaces"] = json!([{"name": "eth0"}]);
            store(RUNTIMES_CACHE, &unnamed[0]);
            store(MULTUS_CACHE, &unnamed[1]);

            age_files(&network.state_dir());
            if loses_state {
                fs::remove_dir_all(network.data_dir()).unwrap();
            }
            assert_eq!(rest(&network), [6]);
            drop(pods);
            assert_eq!(rest(&network), [2, 3, 4, 5, 6]);
        }
    });
}

#[test]
#[ignore = "needs root and host-local"]
fn a_lease_file_stands_while_its_containers_sandbox_does_wherever_multus_keeps_its_cache() {
    on_private_host(|| {
        let network = network();
        let pod = old_pod(&network, "dpdk");
        let [mut runtimes, _] = cached(&network, "dpdk", &pod);
        runtimes["result"]["ips"][0]["address"] = json!("10.244.0.9/24");
        store(RUNTIMES_CACHE, &runtimes);
        age_files(&network.state_dir());
        assert_eq!(rest(&network), [3, 4, 5, 6]);
        network.del("dpdk").ok();
        assert_eq!(rest(&network), [2, 3, 4, 5, 6]);
    });
}

#[test]
#[ignore = "needs root and host-local"]
fn gc_in_a_pod_that_lacks_the_runtimes_mounts_still_finds_a_results_sandbox() {
    on_private_host(|| {
        let network = network();
        network.del("nobody").ok();
        let pod = old_pod(&network, "dpdk");
        cache_as_multus(&network, "dpdk", &pod);
        network.add("ours").ok();
        let later = old_pod(&network, "later");
        cache_as_multus(&network, "later", &later);
        age_files(&network.state_dir());
        let unmounted = r#"umount --all --types nsfs && exec "$@""#;
        let in_a_pod = ["unshare", "--mount", "sh", "-c", unmounted, "-"];
        assert_eq!(command_under(&in_a_pod, &network, "gc")["freed"], json!([]));
        assert_eq!(rest(&network), [5, 6]);
    });
}

#[test]
#[ignore = "needs root, host-local and strace"]
fn a_cached_result_that_cannot_be_read_frees_nothing() {
    on_private_host(|| {
        let network = network();
        let pod = old_pod(&network, "dpdk");
        store(RUNTIMES_CACHE, &cached(&network, "dpdk", &pod)[0]);
        age_files(&network.state_dir());
        let file = format!("{RUNTIMES_CACHE}/multus-cni-network-dpdk-eth0");
        let failing = [
            "strace",
            "-f",
            "-o/dev/null",
            "-einject=read:error=EIO",
            "-P",
            &file,
        ];
        network
            .call("ADD", "new")
            .wrapper(failing)
            .run()
            .refused(11);
        assert_eq!(rest(&network), [3, 4, 5, 6]);
    });
}

/// Calls `work` with the network under another name, as an isolated twin in the same `dataDir`.
fn as_twin<T>(network: &mut Network, work: impl FnOnce(&Network) -> T) -> T {
    network.config["name"] = json!("twin");
    let done = work(network);
    network.config["name"] = json!("net");
    done
}

#[test]
#[ignore = "needs root and host-local"]
fn what_another_network_has_leaked_accounts_for_none_of_our_pods() {
    on_private_host(|| {
        for (is_cached, loses_state, twin_is_first) in [
            (false, false, false),
            (false, false, true),
            (true, false, false),
            (true, true, false),
        ] {
            let mut network = network();
            let pod = old_pod(&network, "ours");
            pod.0.configure(&pod.1.addresses());
            if is_cached {
                store(RUNTIMES_CACHE, &cached(&network, "ours", &pod)[0]);
            }
            age_files(&network.state_dir());
            as_twin(&mut network, |twin| {
                assert_eq!(old_pod(twin, "leaked").1.ip(), pod.1.ip());
                if twin_is_first {
                    twin.cli(&["gc"]).ok();
                }
            });
            if loses_state {
                fs::remove_dir_all(network.state_dir()).unwrap();
            }
            let case = (is_cached, loses_state, twin_is_first);
            assert_eq!(rest(&network), [3, 4, 5, 6], "{case:?}");
        }
    });
}

#[test]
#[ignore = "needs root and host-local"]
fn another_networks_own_lease_lets_this_one_use_the_address_too() {
    on_private_host(|| {
        for is_cached in [false, true] {
            let mut network = network();
            let _theirs = as_twin(&mut network, |twin| {
                let pod = old_pod(twin, "theirs");
                pod.0.configure(&pod.1.addresses());
                if is_cached {
                    cache_as_multus(twin, "theirs", &pod);
                }
                pod
            });
            assert_eq!(rest(&network), [2, 3, 4, 5, 6], "{is_cached}");
        }
    });
}

#[test]
#[ignore = "needs root and host-local"]
fn of_two_pods_that_have_an_address_either_may_be_its_holder() {
    on_private_host(|| {
        for first_to_end in [0, 1] {
            let network = network();
            let (ours, added) = old_pod(&network, "ours");
            let mut both = vec![ours, network.netns("stranger")];
            both.iter()
                .for_each(|pod| pod.configure(&added.addresses()));
            age_files(&network.state_dir());
            assert_eq!(rest(&network), [3, 4, 5, 6]);
            both.remove(first_to_end);
            assert_eq!(rest(&network), [3, 4, 5, 6]);
            both.clear();
            assert_eq!(rest(&network), [2, 3, 4, 5, 6]);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_pod_that_hands_its_interface_to_a_driver_in_user_space_keeps_its_lease() {
    on_private_host(|| {
        let network = network();
        let netns = network.netns("dpdk");
        plug(&netns);
        let added = network.call("ADD", "dpdk").netns(&netns).run();
        let pod = (netns, added);
        cache_as_multus(&network, "dpdk", &pod);
        pod.0.ip("link delete eth0");
        assert_eq!(rest(&network), [3, 4, 5, 6]);
    });
}

#[test]
#[ignore = "needs root, cnitool, bridge, host-local and MULTUS"]
fn under_the_real_multus_we_take_over_host_locals_running_pods() {
    on_private_host(|| {
        for gc_first in [false, true] {
            let scratch = network();
            let (plugins, networks) = (scratch.path("bin"), scratch.path("net.d"));
            fs::create_dir(&plugins).unwrap();
            fs::create_dir(&networks).unwrap();
            fs::copy(env::var("MULTUS").unwrap(), plugins.join("multus")).unwrap();
            for name in ["bridge", "host-local"] {
                fs::copy(tool(name), plugins.join(name)).unwrap();
            }
            let delegate = |name: &str, subnet: &str| {
                let ipam = json!({"type": "host-local", "subnet": subnet});
                let bridge =
                    json!({"type": "bridge", "bridge": name, "isGateway": true, "ipam": ipam});
                json!({"cniVersion": "1.0.0", "name": name, "plugins": [bridge]})
            };
            let delegates = [
                delegate("pods", "10.22.0.0/24"),
                delegate("lan", "10.23.0.0/24"),
            ];
            let multus = json!({
                "cniVersion": "1.0.0", "name": "multus-cni-network", "type": "multus",
                "delegates": delegates,
            });
            fs::write(networks.join("00-multus.conf"), multus.to_string()).unwrap();
            let cnitool = |verb: &str, pod: &Netns| {
                let mut command = Command::new(tool("cnitool"));
                command.args([verb, "multus-cni-network"]).arg(&pod.path);
                command
                    .env("NETCONFPATH", &networks)
                    .env("CNI_PATH", &plugins);
                Reply::of(&mut command).ok().clone()
            };
            let start = |id: u8| {
                let pod = scratch.netns(&id.to_string());
                assert_eq!(cnitool("add", &pod).ip(), format!("10.22.0.{id}"));
                let second = pod.ip("-brief address show dev net1");
                assert!(second.contains(&format!(" 10.23.0.{id}/24")), "{second}");
                pod
            };

            let old = [2, 3].map(start);
            assert_caches_are_as_in_the_other_tests(&old[0]);
            // Multus's cache is now the only trace of this one.
            old[0].ip("address flush dev net1");
            for name in ["pods", "lan"] {
                age_files(&Path::new("/var/lib/cni/networks").join(name));
            }
            let install = ["install", "--in-place-of", "host-local", "--plugin-dir"];
            run(Command::new(EXE).args(install).arg(&plugins));
            for delegate in delegates.iter().filter(|_| gc_first) {
                fs::write(scratch.path("delegate.conflist"), delegate.to_string()).unwrap();
                let mut gc = Command::new(EXE);
                gc.args(["gc", "--output=json", "--config"]);
                let done = Reply::of(gc.arg(scratch.path("delegate.conflist"))).json();
                assert_eq!(done["networks"][0]["freed"], json!([]));
            }
            let new = [4, 5, 6, 7].map(start);
            run(new[3].command("ping").args(["-c1", "-w30", "10.22.0.2"]));
            run(Command::new(EXE).arg("check"));

            old.iter()
                .chain(&new)
                .for_each(|pod| _ = cnitool("del", pod));
            let shown = Reply::of(Command::new(EXE).args(["show", "--output=json"])).json();
            let leases = [0, 1].map(|at| shown["networks"][at]["leases"].clone());
            assert_eq!(leases, [json!([]), json!([])]);
        }
    });
}

fn assert_caches_are_as_in_the_other_tests(pod: &Netns) {
    for (at, folder) in [RUNTIMES_CACHE, MULTUS_CACHE].into_iter().enumerate() {
        let files = fs::read_dir(folder).unwrap();
        let texts = files.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap());
        let mut texts = texts.filter(|text| text.contains("10.22.0.2/24"));
        let real: Value = serde_json::from_str(&texts.next().unwrap()).unwrap();
        let id = real["containerId"].as_str().unwrap();
        let mut ours = cache_files("pods", id, &pod.path, &real["result"])[at].take();
        ours["config"] = real["config"].clone();
        assert_eq!(ours, real);
    }
}
