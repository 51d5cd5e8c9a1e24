//! The order in which addresses are chosen.

use crate::common::*;

fn del_all(network: &Network, containers: &[&str]) {
    for container in containers {
        network.del(container).ok();
    }
}

#[test]
fn an_attachment_gets_its_previous_addresses_back() {
    for network in both_modes("10.0.0.0/24,fd00::/64") {
        let before = network.add("a").addresses();
        network.del("a").ok();
        network.add("b").ok();
        assert_eq!(network.add("a").addresses(), before);
    }
}

#[test]
fn of_several_previous_addresses_the_latest_comes_back() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    for ip in ["10.0.0.5", "10.0.0.9", "10.0.0.7"] {
        network
            .call("ADD", "a")
            .args(&format!("IP={ip}"))
            .run()
            .ok();
        network.del("a").ok();
    }
    assert_eq!(network.add("a").ip(), "10.0.0.7");
}

#[test]
fn a_previous_address_that_was_taken_since_does_not_come_back() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    network.add("a").ok();
    network.del("a").ok();
    network.call("ADD", "b").args("IP=10.0.0.2").run().ok();
    network.del("b").ok();
    assert_eq!(network.add("a").ip(), "10.0.0.3");
}

#[test]
fn a_previous_address_that_is_no_longer_eligible_does_not_come_back() {
    for (change, expected) in [
        (
            json!({"pools": "10.0.0.0/24", "exclude": "10.0.0.2"}),
            "10.0.0.3",
        ),
        (
            json!({"pools": [{"cidr": "10.0.0.0/24", "namespaces": "red"}, "10.0.1.0/24"]}),
            "10.0.1.2",
        ),
        (
            json!({"pools": "10.0.0.0/24,10.0.1.0/24", "ipv4_pools": "10.0.1.0/24"}),
            "10.0.1.2",
        ),
    ] {
        let mut network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
        network.add("a").ok();
        network.del("a").ok();
        network.set_ipam(change);
        assert_eq!(network.add("a").ip(), expected);
    }
}

#[test]
fn never_used_addresses_come_first_and_then_the_longest_idle() {
    for delay in [0, 300] {
        for mut network in both_modes("10.0.0.0/29") {
            network.config["ipam"]["reuseDelaySeconds"] = json!(delay);
            assert_eq!(add_many(&network, "c", 3), hosts(2..=4));
            del_all(&network, &["c1", "c2", "c0"]);
            assert_eq!(fill(&network), hosts([5, 6, 3, 4, 2]));
        }
    }
}

#[test]
fn a_rested_address_in_a_lower_block_beats_an_unused_one_in_a_higher() {
    for (delay, expected) in [(0, "10.0.0.3"), (300, "10.0.0.9")] {
        for mut network in both_modes("10.0.0.0/24") {
            network.config["ipam"]["blockSize"] = json!(29);
            network.config["ipam"]["reuseDelaySeconds"] = json!(delay);
            add_many(&network, "c", 7);
            network.del("c1").ok();
            assert_eq!(network.add("next").ip(), expected);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn the_reuse_delay_is_300_seconds_of_boot_time() {
    let network = Network::unsurveyed(json!({"subnet": "10.0.0.0/24", "blockSize": 30}));
    let later = |seconds, container| {
        let call = network.call("ADD", container);
        call.wrapper(["unshare", "--time", "--fork", "--boottime", seconds])
            .run()
    };
    add_many(&network, "c", 2);
    network.del("c0").ok();
    assert_eq!(later("240", "early").ip(), "10.0.0.4");
    assert_eq!(later("300", "late").ip(), "10.0.0.2");
}

#[test]
fn host_local_mode_opens_the_next_block_before_reusing_a_recent_address() {
    let network = Network::unsurveyed(json!({"subnet": "10.0.0.0/29", "blockSize": 30}));
    add_many(&network, "c", 2);
    network.del("c0").ok();
    assert_eq!(fill(&network), hosts([4, 5, 6, 2]));
}

#[test]
fn short_lived_pods_go_round_a_range_before_any_address_is_reused() {
    let network = Network::unsurveyed(json!({"subnet": "10.0.0.0/28", "blockSize": 30}));
    let visit = |index| {
        let container = format!("job{index}");
        let ip = network.add(&container).ip();
        network.del(&container).ok();
        ip
    };
    assert_eq!(
        (0..15).map(visit).collect::<Vec<_>>(),
        hosts((2..=14).chain(2..=3))
    );
}

#[test]
fn block_mode_reuses_a_recent_address_before_claiming_a_block() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/28", "blockSize": 30}));
    add_many(&network, "c", 6);
    del_all(&network, &["c4", "c0"]);
    assert_eq!(add_many(&network, "d", 3), hosts([6, 2, 8]));
}

#[test]
#[ignore = "needs root"]
fn a_dead_lease_is_taken_after_idle_addresses_and_before_a_new_block() {
    let network = Network::new(json!({"pools": "10.20.0.0/24", "blockSize": 30}));
    let netns = network.netns("dead");
    network.call("ADD", "dead").netns(&netns).run().ok();
    drop(netns);
    network.add("idle").ok();
    network.del("idle").ok();
    assert_eq!(
        add_many(&network, "c", 3),
        ["10.20.0.3", "10.20.0.2", "10.20.0.4"]
    );
}
