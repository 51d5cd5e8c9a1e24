//! What goes to Calico's own plugin. `real_calico` has a VM served by the real one.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::node::pod_args;
use crate::offline::under_calico;
use crate::site::{Site, assert_says};
use crate::support::{Call, EXE, Network};

const LAUNCHER: &str = "virt-launcher-vm-abcde";

/// With `cat` as `calico`, which answers with what it was given.
fn beside_cat(network: &Network, call: Call) -> Call {
    let folder = network.path("bin");
    if fs::create_dir(&folder).is_ok() {
        symlink("/bin/cat", folder.join("calico")).unwrap();
    }
    call.env("CNI_PATH", format!("/nonexistent:{}", folder.display()))
}

fn with_etcd(key: &str, value: &str) -> Network {
    let mut network = under_calico(json!({"type": "calico-ipam"}));
    network.config[key] = json!(value);
    network
}

#[test]
fn every_call_for_the_etcd_datastore_goes_to_calicos_plugin() {
    for (key, value) in [
        ("datastore_type", "etcdv3"),
        ("etcd_endpoints", "http://127.0.0.1:1"),
    ] {
        let network = with_etcd(key, value);
        for verb in ["ADD", "CHECK", "DEL"] {
            let reply = beside_cat(&network, network.call(verb, "a")).run();
            assert_eq!(reply.ok().json(), network.config, "{verb}");
        }
        assert!(!network.state_dir().exists());
    }
}

#[test]
fn without_calicos_plugin_add_is_refused_and_del_warns() {
    let network = with_etcd("datastore_type", "etcdv3");
    let message = network.add("a").refused(7);
    assert_says(
        &message,
        "etcd datastore is served only by Calico's own plugin",
    );
    assert_says(&message, "CNI_PATH has no \"calico\"");
    assert_says(
        &network.call("DEL", "a").run().ok().stderr,
        "CNI_PATH has no",
    );

    symlink(EXE, network.path("calico")).unwrap();
    let looped = network.call("ADD", "a").env("CNI_PATH", network.path(""));
    assert_says(&looped.run().refused(7), "is block-ipam");
}

#[test]
fn a_vms_pod_is_an_ordinary_one_with_another_ledger() {
    let network = under_calico(json!({"pools": "10.55.0.0/24"}));
    let add = network
        .call("ADD", "a")
        .args(&pod_args("default", LAUNCHER));
    assert_eq!(beside_cat(&network, add).run().ip(), "10.55.0.2");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_vms_pod_goes_to_calicos_plugin_and_its_del_frees_an_older_lease_too() {
    let site = Site::with_block("10.55.0.8/29");
    let node = site.node("n1");
    let launcher = |verb, container| {
        node.call(verb, container)
            .args(&pod_args("default", LAUNCHER))
    };
    assert_says(&launcher("ADD", "a").run().refused(7), "KubeVirt");
    let answer = |verb, container| -> Value {
        beside_cat(&node.network, launcher(verb, container))
            .run()
            .ok()
            .json()
    };
    assert_eq!(answer("ADD", "a"), node.network.config);
    assert_eq!(site.picture("10.55.0.8/29"), "........");

    node.add("older").ok();
    assert_eq!(answer("DEL", "older"), node.network.config);
    assert_eq!(node.shown(&[])["leases"], json!([]));
}
