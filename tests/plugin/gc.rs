//! GC frees what the runtime's list leaves out.

use crate::common::*;

const VALID: &str = "cni.dev/valid-attachments";

fn three_pods(ipam: Value) -> Network {
    let network = Network::unsurveyed(ipam);
    add_many(&network, "c", 3);
    network
}

#[test]
fn gc_frees_what_the_list_leaves_out_under_either_key() {
    for key in [VALID, "cni.dev/attachments"] {
        for network in both_modes("10.0.0.0/24,fd00::/64") {
            add_many(&network, "c", 3);
            let list = json!([{"containerID": "c1", "ifname": "eth0"}, {"containerID": "unknown", "ifname": "eth0"}]);
            assert_eq!(network.call("GC", "").key(key, list).run().ok().stdout, "");
            assert_eq!(holders(&network), ["c1", "c1"]);
        }
    }
}

#[test]
fn gc_tells_a_containers_interfaces_apart() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    network.add("a").ok();
    network.call("ADD", "a").ifname("net1").run().ok();
    network.gc(&["a"]).ok();
    network.call("CHECK", "a").run().ok();
    network.call("CHECK", "a").ifname("net1").run().refused(103);
}

#[test]
fn null_is_an_empty_list() {
    for list in [json!(null), json!([])] {
        let network = three_pods(json!({"pools": "10.0.0.0/24"}));
        network.call("GC", "").key(VALID, list).run().ok();
        assert_eq!(holders(&network), NONE);
    }
}

#[test]
fn with_no_list_gc_frees_no_live_lease() {
    let network = three_pods(json!({"pools": "10.0.0.0/24"}));
    network.call("GC", "").run().ok();
    assert_eq!(holders(&network), ["c0", "c1", "c2"]);
}

#[test]
#[ignore = "needs root"]
fn with_no_list_gc_frees_dead_leases_unless_they_are_persistent() {
    for (persistent, kept) in [(false, &["alive"][..]), (true, &["alive", "dead"])] {
        let network = Network::new(json!({"pools": "10.20.1.0/24", "persistent": persistent}));
        let [alive, dead] = ["alive", "dead"].map(|name| network.netns(name));
        network.call("ADD", "alive").netns(&alive).run().ok();
        network.call("ADD", "dead").netns(&dead).run().ok();
        drop(dead);
        network.call("GC", "").run().ok();
        assert_eq!(holders(&network), kept);
    }
}

#[test]
fn a_list_frees_persistent_leases_too() {
    let network = three_pods(json!({"pools": "10.0.0.0/24", "persistent": true}));
    network.gc(&["c2"]).ok();
    assert_eq!(holders(&network), ["c2"]);
}

#[test]
fn a_list_that_cannot_be_read_frees_nothing() {
    let network = three_pods(json!({"pools": "10.0.0.0/24"}));
    for list in [
        json!("c0"),
        json!(""),
        json!(false),
        json!({}),
        json!(["c0"]),
        json!([{"containerID": "c0"}]),
        json!([{"id": "c0", "ifname": "eth0"}]),
    ] {
        let reply = network.call("GC", "").key(VALID, list.clone()).run();
        assert_eq!(holders(&network), ["c0", "c1", "c2"], "{list}");
        assert_mentions(&reply.refused(7), &[VALID]);
    }
}

#[test]
fn gc_returns_the_blocks_that_it_empties() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24", "blockSize": 29}));
    add_many(&network, "c", 20);
    network.gc(&["c0"]).ok();
    assert_eq!(blocks(&network), ["10.0.0.0/29"]);
}

#[test]
fn gc_works_without_the_ranges_that_only_add_is_given() {
    let mut network = Network::unsurveyed(json!({}));
    network.config["capabilities"] = json!({"ipRanges": true});
    network.gc(&[]).ok();
    for container in ["a", "b"] {
        let ranges = json!({"ipRanges": [[{"subnet": "10.0.0.0/24"}]]});
        network
            .call("ADD", container)
            .key("runtimeConfig", ranges)
            .run()
            .ok();
    }
    network.gc(&["b"]).ok();
    assert_eq!(holders(&network), ["b"]);
}
