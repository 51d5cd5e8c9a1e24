//! Fixed addresses that go wherever their pod does.

use std::thread;

use serde_json::json;

use crate::rig::{Space, cidr_of, shared};

#[test]
#[ignore = "needs root and kube-apiserver"]
fn an_address_is_one_nodes_while_it_is_held_and_moves_right_after_its_del() {
    let cluster = shared();
    let space = Space::new(&cluster, "moves");
    let ipam = json!({"pools": "10.4.0.0/16", "rangeStart": "10.4.0.10", "onRequest": "10.4.0.8-10.4.0.11"});
    let nodes = ["a", "b"].map(|name| space.node(name, ipam.clone()));
    for address in ["10.4.0.9", "10.4.0.10"] {
        for [here, there] in [[&nodes[0], &nodes[1]], [&nodes[1], &nodes[0]]] {
            assert_eq!(
                here.ask("db", address).addresses(),
                [format!("{address}/16")]
            );
            assert_eq!(space.only_claim()["spec"]["cidr"], format!("{address}/32"));
            assert!(there.ask("db", address).refused(101).contains(&here.name));
            here.cli(&["gc"]).ok();
            here.cli(&["check"]).ok();
            here.del("db");
        }
    }
    assert!(space.claims().is_empty());
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn blocks_are_carved_around_such_addresses() {
    let cluster = shared();
    let space = Space::new(&cluster, "carved");
    let ipam = json!({"pools": "10.4.0.0/28", "blockSize": 29, "onRequest": "10.4.0.9"});
    let [a, b] = ["a", "b"].map(|name| space.node(name, ipam.clone()));
    assert_eq!(a.ask("neighbour", "10.4.0.8").ip(), "10.4.0.8");
    for pod in 0..11 {
        a.add(&format!("pod{pod}")).ok();
    }
    a.add("late").refused(100);
    let annotations = json!({"cni.projectcalico.org/ipAddrs": r#"["10.4.0.9"]"#});
    let runtime = json!({"io.kubernetes.cri.pod-annotations": annotations});
    assert_eq!(
        b.call("ADD", "db").key("runtimeConfig", runtime).run().ip(),
        "10.4.0.9"
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn of_nodes_that_ask_at_once_one_gets_it() {
    let cluster = shared();
    let space = Space::new(&cluster, "wanted");
    let ipam = json!({"pools": "10.4.0.0/16", "onRequest": "10.4.0.9"});
    let nodes = ["a", "b", "c", "d", "e"].map(|name| space.node(name, ipam.clone()));
    let mut codes = thread::scope(|scope| {
        let racers = (nodes.each_ref()).map(|node| scope.spawn(|| node.ask("db", "10.4.0.9")));
        racers.map(|racer| racer.join().unwrap().code())
    });
    codes.sort();
    assert_eq!(codes, [None, Some(101), Some(101), Some(101), Some(101)]);
    assert_eq!(cidr_of(&space.only_claim()).prefix_len(), 32);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn after_a_reboot_with_no_del_gc_gives_it_back() {
    let cluster = shared();
    let space = Space::new(&cluster, "undeleted");
    let ipam = json!({"pools": "10.4.0.0/16", "onRequest": "10.4.0.9"});
    let [a, b] = ["a", "b"].map(|name| space.node(name, ipam.clone()));
    a.ask("db", "10.4.0.9").ok();
    a.reboot();
    b.ask("db", "10.4.0.9").refused(101);
    a.cli(&["gc"]).ok();
    b.ask("db", "10.4.0.9").ok();
}
