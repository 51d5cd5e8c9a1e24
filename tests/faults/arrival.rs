//! Addresses that are in use although we have no lease for them: another plugin's, or the host's.

use std::fs;

use serde_json::json;

use crate::host::{Holder, on_private_host};
use crate::pods::*;
use crate::support::{Call, Network, snapshot};

#[test]
#[ignore = "needs root and host-local"]
fn host_locals_pods_are_noticed_each_time_that_it_has_served_the_network() {
    on_private_host(|| {
        let network = Network::new(json!({"pools": "10.71.0.0/28"}));
        network.add("ours").ok();
        network.del("ours").ok();
        let host_local = by_host_local("10.71.0.0/28");
        let start = |id: u8| {
            let netns = network.netns(&id.to_string());
            let add = host_local(network.call("ADD", &format!("c{id}")));
            netns.configure(&add.netns(&netns).run().addresses());
            netns
        };
        let _first = [2, 3, 4, 5, 6].map(start);
        assert_eq!(rest(&network), [7, 8, 9, 10, 11, 12, 13, 14]);
        let _second = [7, 8].map(start);
        assert_eq!(rest(&network), [9, 10, 11, 12, 13, 14]);
        network.del("c7").ok();
        assert!(!network.state_dir().join("10.71.0.7").exists());
    });
}

/// host-local with a `dataDir` of its own stands for any plugin whose records we cannot read.
fn by_another_plugin(network: &Network, address: &str) -> impl Fn(Call) -> Call {
    let host_local = by_host_local("10.71.0.0/29");
    move |call| {
        let call = host_local(call).args(&format!("IP={address}"));
        call.ipam("dataDir", json!(network.path("theirs")))
    }
}

#[test]
#[ignore = "needs root and host-local"]
fn another_plugins_bridged_pods_are_noticed_whether_or_not_ours_still_run() {
    on_private_host(|| {
        for ours_stays in [false, true] {
            let network = Network::new(json!({"pools": "10.71.0.0/29"}));
            let ours = Some(bridged(&network, "ours", |call| call)).filter(|_| ours_stays);
            if ours.is_none() {
                network.del("ours").ok();
            }
            let theirs = by_another_plugin(&network, "10.71.0.3");
            let theirs = bridged(&network, "theirs", theirs);
            let next = bridged(&network, "next", |call| call);
            assert_eq!(next.1, "10.71.0.4");
            drop(theirs);
            assert!(rest(&network).contains(&3));
        }
    });
}

#[test]
#[ignore = "needs root and host-local"]
fn an_address_that_the_host_routes_to_a_pod_is_never_given_out() {
    on_private_host(|| {
        let network = Network::new(json!({"pools": "10.71.0.0/29"}));
        network.add("ours").ok();
        let netns = network.netns("theirs");
        let theirs = by_another_plugin(&network, "10.71.0.3")(network.call("ADD", "theirs"));
        route_to(&netns, &theirs.run());
        assert_eq!(findings(&network), ["in-use 10.71.0.3"]);
        assert_eq!(rest(&network), [4, 5, 6]);
        assert_eq!(findings(&network), NONE);
        drop(netns);
        wait_until_unrouted("10.71.0.3");
        assert_eq!(rest(&network), [3, 4, 5, 6]);
    });
}

#[test]
#[ignore = "needs root"]
fn gc_holds_an_address_that_is_in_use_with_no_lease() {
    on_private_host(|| {
        let network = Network::new(json!({"pools": "10.71.0.0/29"}));
        network.add("ours").ok();
        let stranger = network.netns("stranger");
        stranger.configure(&["10.71.0.5/29"]);
        assert_eq!(findings(&network), ["in-use 10.71.0.5"]);
        network.cli(&["gc"]).ok();
        assert_eq!(rest(&network), [3, 4, 6]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_pool_that_is_added_is_surveyed_before_it_is_used() {
    on_private_host(|| {
        let mut network = Network::new(json!({"pools": "10.71.1.0/29"}));
        network.add("ours").ok();
        let stranger = network.netns("stranger");
        stranger.configure(&["10.71.0.5/29"]);
        network.set_ipam(json!({"pools": "10.71.0.0/29"}));
        assert_eq!(rest(&network), [2, 3, 4, 6]);
    });
}

#[test]
#[ignore = "needs root and host-local"]
fn a_pod_whose_address_is_on_no_interface_keeps_it_through_a_switch_to_block_mode() {
    on_private_host(|| {
        empty_var_lib();
        let network = Network::new(json!({"pools": "10.44.0.0/29"}));
        let host_local = by_host_local("10.44.0.0/29");
        let start = |id: &str| {
            let netns = network.netns(id);
            let reply = host_local(network.call("ADD", id).netns(&netns)).run();
            (netns, reply)
        };
        // Each has one witness: the route, the runtime's result, or a file too new to be a leak.
        let [routed, cached, _starting] = ["routed", "cached", "starting"].map(start);
        route_to(&routed.0, &routed.1);
        cache_result("net", "cached", &cached.0, &cached.1);
        for address in ["10.44.0.2", "10.44.0.3"] {
            let file = fs::File::open(network.state_dir().join(address)).unwrap();
            file.set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        assert_eq!(rest(&network), [5, 6]);
        network.cli(&["gc"]).ok();
        assert_eq!(rest(&network), [5, 6]);
        drop((routed, cached));
        wait_until_unrouted("10.44.0.2");
        assert_eq!(rest(&network), [2, 3, 5, 6]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_lease_outlives_its_mount_while_a_process_is_inside_whatever_its_interfaces_show() {
    on_private_host(|| {
        for wrapper in [&[][..], &WITHOUT_IDS] {
            let network = Network::new(json!({"pools": "10.44.1.0/30"}));
            let adapt = |call: Call| call.wrapper(wrapper);
            let netns = network.netns("pod");
            adapt(network.call("ADD", "pod").netns(&netns)).run().ok();
            let inside = Holder::inside(&netns);
            netns.unmount();
            assert!(rest_by(&network, adapt).is_empty(), "{wrapper:?}");
            drop(inside);
            drop(netns);
            assert_eq!(rest_by(&network, adapt), [2], "{wrapper:?}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn the_runtimes_cached_result_gives_a_lost_lease_back_to_its_pod() {
    on_private_host(|| {
        empty_var_lib();
        let network = Network::new(json!({"pools": "10.44.2.0/29"}));
        let [kept, gone] = ["kept", "gone"].map(|id| {
            let netns = network.netns(id);
            let reply = network.call("ADD", id).netns(&netns).run();
            cache_result("net", id, &netns, &reply);
            netns
        });
        drop(gone);
        fs::remove_dir_all(network.data_dir()).unwrap();
        assert_eq!(rest(&network), [3, 4, 5, 6]);
        network.call("CHECK", "kept").netns(&kept).run().ok();
    });
}

#[test]
#[ignore = "needs root"]
fn an_address_that_the_host_has_gained_is_passed_over_and_reported() {
    on_private_host(|| {
        ip("link add vip type veth peer name other-end");
        for key in ["pools", "subnet"] {
            let network = Network::new(json!({ key: "10.33.1.0/29" }));
            network.add("first").ok();
            ip("address add 10.33.1.4/32 dev vip");
            assert_eq!(findings(&network), ["in-use 10.33.1.4"]);
            assert_eq!(rest(&network), [3, 5, 6]);
            let asking = network.call("ADD", "asking").args("IP=10.33.1.4");
            assert!(asking.run().refused(101).contains("this host has it"));

            ip("address add 10.33.1.2/32 dev vip");
            assert_eq!(findings(&network)[0], "duplicate 10.33.1.2");
            ip("address flush dev vip");
            assert_eq!(rest(&network), [3, 4, 5, 6]);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn an_ipv6_address_of_the_hosts_is_passed_over_too() {
    on_private_host(|| {
        ip("link set lo up");
        let network = Network::new(json!({"pools": "fd33::/64"}));
        network.add("first").ok();
        ip("address add fd33::3/128 dev lo");
        assert_eq!(network.add("second").ip(), "fd33::4");
    });
}

#[test]
#[ignore = "needs root"]
fn a_fresh_range_starts_at_its_start_whatever_is_in_its_middle() {
    on_private_host(|| {
        ip("address add 10.88.0.100/32 dev lo");
        let network = Network::new(json!({"type": "host-local", "subnet": "10.88.0.0/24"}));
        let stranger = network.netns("stranger");
        stranger.configure(&["10.88.0.200/24"]);
        assert_eq!(network.add("a").ip(), "10.88.0.2");
    });
}

#[test]
#[ignore = "needs root"]
fn the_hosts_own_addresses_take_no_room_in_the_state() {
    on_private_host(|| {
        let size = || {
            let network = Network::new(json!({"pools": "10.33.2.0/24"}));
            for id in ["a", "b", "c"] {
                network.add(id).ip();
            }
            let files = snapshot(&network.data_dir());
            files.into_values().map(|bytes| bytes.len()).sum::<usize>()
        };
        let before = size();
        for n in 0..100 {
            ip(&format!("address add 10.96.{n}.1/32 dev lo"));
        }
        assert!(size() < before + 50);
    });
}

#[test]
#[ignore = "needs root"]
fn isolated_networks_may_use_one_address_only_under_host_locals_name() {
    on_private_host(|| {
        for (name, serves) in [("host-local", true), ("block-ipam", false)] {
            let range = json!({
                "type": name, "subnet": "10.88.0.0/24",
                "rangeStart": "10.88.0.20", "rangeEnd": "10.88.0.20",
            });
            let mut network = Network::new(range);
            let _first = bridged(&network, "first", |call| call);
            network.config["name"] = json!("second");
            let netns = network.netns("second");
            let reply = network.call("ADD", "second").netns(&netns).run();
            assert_eq!(reply.success(), serves, "{reply:#?}");
            if serves {
                // With two pods on it, the other network's record no longer explains the address.
                netns.configure(&reply.addresses());
                fs::remove_dir_all(network.state_dir()).unwrap();
                network.add("third").refused(100);
            }
        }
    });
}
