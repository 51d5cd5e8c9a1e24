//! From podCIDRs to shared pools, with pods running.

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::rig::{CLAIMS, Node, Space, cidr_of, shared};
use crate::support::{run, tool};

/// Four blocks, of which the podCIDRs of nodes a and b are the first two.
const POOL: &str = "10.54.0.0/26";

/// Nodes in host-local mode, each with pods on the first two addresses of its podCIDR.
fn in_host_local_mode<'a>(space: Space<'a>, by_host_local: bool) -> [Node<'a>; 2] {
    [("a", "10.54.0.0/28"), ("b", "10.54.0.16/28")].map(|(suffix, cidr)| {
        let node = space.node(suffix, json!({"subnet": "usePodCidr", "blockSize": 30}));
        let spec = json!({"spec": {"podCIDRs": [cidr]}});
        space.cluster.request("PATCH", &node.path(), &spec);
        for id in ["old1", "old2", "old3"] {
            let call = node.network.call("ADD", id).ipam("subnet", json!(cidr));
            let call = call.key("cniVersion", json!("1.0.0"));
            if by_host_local {
                call.exe(tool("host-local")).run().ok();
            } else {
                node.add(id).ok();
            }
        }
        node
    })
}

fn switch(space: Space, node: &mut Node) {
    let ipam = &mut node.network.config["ipam"];
    (ipam["subnet"], ipam["pools"]) = (Value::Null, json!(POOL));
    (ipam["addressSpace"], ipam["blockSize"]) = (json!(space.name), json!(29));
}

/// Runs `adopt` with the new configuration, on a node that stays as it is.
fn adopt(space: Space, node: &mut Node, flags: &[&str]) -> (Option<i32>, Vec<Value>) {
    let before = node.network.config.clone();
    switch(space, node);
    let reply = node.cli_as_admin(&[&["adopt", "--output", "json"], flags].concat());
    node.network.config = before;
    let mut nodes = reply.json()["networks"][0]["nodes"]
        .as_array()
        .unwrap()
        .clone();
    nodes.retain(|it| it["node"].as_str().unwrap().starts_with(space.name));
    (reply.status, nodes)
}

/// The last byte of each address that the node's new pods get, until one is refused.
fn fill(node: &Node) -> (Vec<u8>, String) {
    let mut given = Vec::new();
    loop {
        let reply = node.add(&format!("new{:x}", fastrand::u64(..)));
        if !reply.success() {
            given.sort_unstable();
            assert!(reply.code() == Some(100) || crate::rig::waits_for_others(&reply));
            return (given, reply.message());
        }
        given.push(reply.ip().rsplit('.').next().unwrap().parse().unwrap());
    }
}

fn owners(space: Space) -> Vec<String> {
    let mut claims = space.claims();
    claims.sort_by_key(cidr_of);
    let owner = |it: &Value| it["spec"]["node"].as_str().unwrap().replace(space.name, "");
    claims
        .iter()
        .map(|it| format!("{}{}", cidr_of(it), owner(it)))
        .collect()
}

/// `adopt` looks at every Node, so the tests take turns with the podCIDRs in [`POOL`].
fn with_pod_cidrs(name: &str, by_host_local: bool, test: impl FnOnce(Space, &mut [Node; 2])) {
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = TURN
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner);
    let cluster = shared();
    let space = Space::new(&cluster, name);
    let mut nodes = in_host_local_mode(space, by_host_local);
    test(space, &mut nodes);
    nodes.iter().for_each(|node| cluster.delete(&node.path()));
}

#[test]
#[ignore = "needs root, kube-apiserver and host-local"]
fn after_adopt_nodes_switch_one_by_one_and_no_old_pods_address_is_given_out() {
    for (name, by_host_local) in [("adopt-ours", false), ("adopt-theirs", true)] {
        with_pod_cidrs(name, by_host_local, |space, [a, b]| {
            let (status, planned) = adopt(space, a, &["--dry-run"]);
            assert_eq!(
                (status, &planned[1]["claimed"]),
                (Some(0), &json!(["10.54.0.16/28"]))
            );
            assert!(space.claims().is_empty());
            assert_eq!(adopt(space, a, &[]), (Some(0), planned));
            assert_eq!(owners(space), ["10.54.0.0/28-a", "10.54.0.16/28-b"]);
            assert_eq!(adopt(space, a, &[]).1[0]["claimed"], json!([]));

            switch(space, a);
            assert_eq!(fill(a).0, Vec::from_iter((5..16).chain(32..63)));
            switch(space, b);
            assert_eq!(
                fill(b).0,
                Vec::from_iter([16, 17].into_iter().chain(21..32))
            );
            for node in [&a, &b] {
                node.call("CHECK", "old3").run().ok();
                node.cli(&["check"]).ok();
            }
            a.del("old1");
            assert_eq!(fill(a).0, [2]);
        });
    }
}

#[test]
#[ignore = "needs root, kube-apiserver and host-local"]
fn without_adopt_a_node_keeps_to_its_pod_cidr_and_says_why() {
    for (name, by_host_local) in [("skipped-ours", false), ("skipped-theirs", true)] {
        with_pod_cidrs(name, by_host_local, |space, [a, b]| {
            switch(space, a);
            let (given, refusal) = fill(a);
            assert_eq!(given, Vec::from_iter(5..16));
            assert!(refusal.contains("run `block-ipam adopt`"), "{refusal}");
            a.pass_seconds(61);
            assert!(fill(a).0.is_empty());
            a.call("ADD", "asking")
                .args("IP=10.54.0.18")
                .run()
                .refused(101);
            assert!(a.cli(&["check"]).stdout.contains("block-ipam adopt"));

            assert_eq!(adopt(space, b, &[]).0, Some(0));
            a.pass_seconds(61);
            assert_eq!(fill(a).0, Vec::from_iter(32..63));
            a.cli(&["check"]).ok();
        });
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn an_adopted_claim_stays_until_its_node_has_switched_and_the_old_bridge_is_gone() {
    with_pod_cidrs("pinned", false, |space, [_, b]| {
        let ip = |words: &str| run(space.cluster.on_network("cp", "ip").args(words.split(' ')));
        let pod_cidr: IpNet = "10.54.0.16/28".parse().unwrap();
        let is_claimed = || space.claims().iter().any(|it| cidr_of(it) == pod_cidr);
        adopt(space, b, &[]);
        for id in ["old1", "old2", "old3"] {
            b.del(id);
        }
        switch(space, b);
        b.cli(&["gc"]).ok();
        assert!(is_claimed(), "given back before the runtime had switched");

        ip("link add old-bridge type bridge");
        ip("address add 10.54.0.17/28 dev old-bridge");
        b.refresh();
        // A pod on the bridge would look for a routed pod of its subnet on the link.
        assert!(!pod_cidr.contains(&b.add("new").ips()[0]));
        b.cli(&["gc"]).ok();
        assert!(is_claimed(), "given back while the bridge is there");

        ip("link delete old-bridge");
        b.cli(&["gc"]).ok();
        assert!(!is_claimed());
    });
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn adopt_names_the_pod_cidrs_that_it_cannot_claim() {
    with_pod_cidrs("troubled", false, |space, [a, _]| {
        space.plant("stranger", "10.54.0.20/30");
        let (status, nodes) = adopt(space, a, &[]);
        assert_eq!(status, Some(1));
        assert_eq!(
            nodes[1]["claimed"],
            json!(["10.54.0.16/30", "10.54.0.24/29"])
        );
        assert!(nodes[1]["problem"].to_string().contains("stranger"));

        let wide = space.node("wide", json!({"pools": "fd54::/56"}));
        let spec = json!({"spec": {"podCIDRs": ["fd54::/64"]}});
        space.cluster.request("PATCH", &wide.path(), &spec);
        let reply = wide.cli_as_admin(&["adopt"]);
        assert!(
            reply.status == Some(1) && reply.stdout.contains("disjoint"),
            "{reply:#?}"
        );
        let as_kubelet = wide.cli(&["adopt"]);
        assert!(
            as_kubelet.stderr.contains("administrator's kubeconfig"),
            "{as_kubelet:#?}"
        );
        assert!(
            space
                .cluster
                .items(CLAIMS)
                .iter()
                .all(|it| it["spec"]["node"] != *wide.name)
        );
    });
}
