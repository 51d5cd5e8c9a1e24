//! Addresses of a shared pool that Services, devices or earlier pods have.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::json;

use crate::machines::Site;
use crate::rig::{Space, alone, cidr_of, fill, shared};
use crate::support::lan::{Lan, mac_of, through};
use crate::support::{Netns, previous_release};

#[test]
#[ignore = "needs root, kube-apiserver and the git history"]
fn no_pod_gets_an_address_of_the_service_cidr_and_only_a_new_pool_inside_it_is_refused() {
    let cluster = shared();
    let space = Space::new(&cluster, "services");
    let pool =
        json!([{"cidr": "10.96.0.0/23", "rangeStart": "10.96.0.250", "rangeEnd": "10.96.1.3"}]);
    let mut a = space.node("a", json!({"pools": pool}));
    assert!(
        a.add("pod")
            .refused(7)
            .contains("10.96.0.1, is in the ServiceCIDR 10.96.0.0/24")
    );
    a.network.config["ipam"]["gateway"] = json!("10.96.1.1");
    assert_eq!(
        BTreeSet::from_iter(fill(&a)),
        ["10.96.1.0", "10.96.1.2", "10.96.1.3"]
            .map(String::from)
            .into()
    );
    assert!(a.cli(&["check"]).ok().stderr.contains("ServiceCIDR"));

    let [old, mut new] =
        ["old", "new"].map(|name| space.node(name, json!({"pools": "fd96::100/120"})));
    assert!(
        new.add("pod")
            .refused(7)
            .contains("lies in the ServiceCIDR")
    );
    old.here(old.network.call("ADD", "first").exe(previous_release()))
        .run()
        .ok();
    old.cli(&["gc"]).ok();
    old.add("second").ok();
    assert!(
        old.cli(&["check"])
            .stdout
            .contains("lies in the ServiceCIDR")
    );
    // A link of its own may be numbered so.
    new.network.config["type"] = json!("macvlan");
    new.add("flat").ok();
}

#[test]
#[ignore = "needs root, kube-apiserver, macvlan and ptp"]
fn adding_an_address_space_under_running_pods_gives_none_of_their_addresses_out_again() {
    let cluster = alone();
    for (number, name, is_flat) in [(20, "respaced", false), (21, "respaced-flat", true)] {
        let site = Site::new(Space::new(&cluster, name), number);
        let mut machines = [11, 12]
            .map(|host| site.machine(host, json!({"pools": format!("10.43.{number}.0/28")})));
        for machine in &mut machines {
            machine.node.network.config["ipam"]["addressSpace"] = json!(null);
            if is_flat {
                machine.use_macvlan();
            }
        }
        let mut pods = Vec::from_iter((0..5).map(|_| machines[0].start()));
        for machine in &mut machines {
            machine.node.network.config["ipam"]["addressSpace"] = json!(name);
        }
        pods.extend((0..8).map(|pod| machines[pod % 2].start()));
        assert_eq!(BTreeSet::from_iter(pods.iter().map(|pod| pod.1)).len(), 13);
        let refusal = machines[1].try_start(None).1;
        // On a link, the earlier pods' addresses may all have fallen to the other node's claims.
        let cause = if is_flat {
            "available in pool"
        } else {
            "addressSpace"
        };
        assert!(refusal.message().contains(cause), "{refusal:?}");
        let path = format!("{}?fieldSelector=spec.addressSpace%3D", crate::rig::CLAIMS);
        for claim in cluster
            .items(&path)
            .iter()
            .filter(|it| cidr_of(it).to_string().starts_with("10.43."))
        {
            cluster.force_delete(&crate::rig::path_of(claim));
        }
    }
}

#[test]
#[ignore = "needs root, kube-apiserver and macvlan"]
fn a_sticky_address_is_bound_only_where_nothing_answers_and_a_migrating_vm_is_not_probed_for() {
    let cluster = shared();
    let site = Site::new(Space::new(&cluster, "answered"), 22);
    site.space.make_namespace();
    let _devices = [2, 4, 5].map(|byte| site.lan.machine(&[&format!("10.44.0.{byte}/29")]));
    let [a, b] = [11, 12].map(|host| {
        let mut machine = site.machine(host, json!({"pools": "10.44.0.0/29", "sticky": true}));
        machine.use_macvlan();
        machine
    });
    let member = site.space.member("db-0", &a.node);
    let (still_there, first) = a.try_start(Some(&member));
    let (_source, vm) = a.try_start(Some(&site.space.launcher("vm", "aaaaa", &a.node)));
    assert_eq!(
        BTreeSet::from([first.ip(), vm.ip()]),
        ["10.44.0.3", "10.44.0.6"].map(String::from).into()
    );
    assert_eq!(
        b.try_start(Some(&site.space.target("vm", "bbbbb", &b.node)))
            .1
            .ip(),
        vm.ip()
    );

    // Its node has let go of the address, but its pod has not.
    member.del(&a.node);
    let moved = site.space.member("db-0", &b.node);
    assert!(
        b.try_start(Some(&moved))
            .1
            .refused(101)
            .contains(&mac_of(&still_there))
    );
    still_there.ip("link del eth0");
    assert_eq!(b.try_start(Some(&moved)).1.ip(), first.ip());
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn without_adopt_a_node_that_had_no_pod_starts_in_its_pod_cidr_and_heeds_every_sign_of_others() {
    let cluster = shared();
    let site = Site::new(Space::new(&cluster, "unadopted"), 23);
    let ipam = json!({"pools": "10.45.0.0/26", "blockSize": 29});
    let [mut busy, idle, routed] = [(11, 0), (12, 16), (13, 32)].map(|(host, first)| {
        let machine = site.machine(host, ipam.clone());
        let spec = json!({"spec": {"podCIDRs": [format!("10.45.0.{first}/28")]}});
        cluster.request("PATCH", &machine.node.path(), &spec);
        machine
    });
    let sixteenth = |address: IpAddr| {
        address
            .to_string()
            .rsplit('.')
            .next()
            .unwrap()
            .parse::<u8>()
            .unwrap()
            / 16
    };
    let add = |machine: &crate::machines::Machine| {
        let call = machine
            .node
            .network
            .call("ADD", &format!("pod{:x}", fastrand::u64(..)));
        machine.node.here(call.wrapper(machine.netns.enter())).run()
    };
    let shared_pools = busy.node.network.config["ipam"].clone();
    busy.node
        .network
        .set_ipam(json!({"subnet": "10.45.0.0/28"}));
    add(&busy).ok();
    // No sign of those pods has reached the cluster yet.
    assert!((0..16).all(|_| sixteenth(add(&idle).ips()[0]) == 1));

    for first in [0, 48] {
        routed
            .netns
            .ip(&format!("route add 10.45.0.{first}/28 via 10.98.23.11"));
    }
    assert!((0..16).all(|_| sixteenth(add(&routed).ips()[0]) == 2));
    assert!(!add(&routed).success());

    busy.node.network.config["ipam"] = shared_pools;
    add(&busy).ok();
    assert!(add(&idle).refused(100).contains("block-ipam adopt"));
}

#[test]
#[ignore = "needs root, kube-apiserver and macvlan"]
fn a_pod_in_two_address_spaces_of_one_subnet_answers_on_each_link_only_for_its_address_there() {
    let cluster = shared();
    let site = Site::new(Space::new(&cluster, "flux"), 41);
    let mut machine = site.machine(11, json!({"pools": "10.44.1.0/29", "gateway": "none"}));
    machine.use_macvlan();
    machine.node.network.config["ipam"]["routes"] = json!([]);
    let other_link = Lan::new();
    other_link.plug(machine.netns.command("ip"), "eth1");
    let add = |name: &str, pod: &Netns, ifname: &str, address: &str| {
        let call = machine.node.network.call("ADD", name).ifname(ifname);
        let call = call.args(&format!("IgnoreUnknown=1;IP={address}"));
        let call = call.key("master", json!(ifname));
        let call = call.ipam("addressSpace", json!(format!("flux-{ifname}")));
        let call = through("macvlan", call, &machine.netns, pod);
        machine.node.here(call).run()
    };
    let pods = [(); 3].map(|()| site.lan.netns());
    for (name, pod, addresses) in [
        ("one", &pods[0], ["10.44.1.1", "10.44.1.2"]),
        ("two", &pods[1], ["10.44.1.2", "10.44.1.1"]),
    ] {
        add(name, pod, "eth0", addresses[0]).ok();
        add(name, pod, "eth1", addresses[1]).ok();
    }
    // That the pod has the address on one link says nothing of the other.
    let device = other_link.machine(&["10.44.1.3/29"]);
    add("three", &pods[2], "eth0", "10.44.1.3").ok();
    let refusal = add("three", &pods[2], "eth1", "10.44.1.3").refused(101);
    assert!(refusal.contains(&mac_of(&device)), "{refusal}");
}
