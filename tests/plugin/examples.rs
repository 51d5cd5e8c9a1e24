//! Every `conf/*.conflist` works as it stands.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::*;
use crate::host::{Host, assert_reaches};

fn read(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn examples() -> Vec<PathBuf> {
    let entries = fs::read_dir(source("conf")).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let examples: Vec<_> = paths
        .filter(|path| path.extension().is_some_and(|end| end == "conflist"))
        .collect();
    assert!(!examples.is_empty());
    examples
}

#[test]
fn every_example_is_valid() {
    for path in examples() {
        run(Command::new(EXE).args(["validate", "--config"]).arg(path));
    }
}

#[test]
fn the_namespaced_example_serves_each_namespace_from_its_pool() {
    let mut example = read(&source("conf/namespaced-pools.conflist"));
    let network = Network::unsurveyed(example["plugins"][0]["ipam"].take());
    for (namespace, expected) in [("payments", "10.24.0.2"), ("default", "10.24.64.2")] {
        let args = format!("K8S_POD_NAMESPACE={namespace};K8S_POD_UID=1");
        assert_eq!(
            network.call("ADD", namespace).args(&args).run().ip(),
            expected
        );
    }
}

#[test]
#[ignore = "needs root, cnitool, ptp and bridge"]
fn every_example_connects_two_pods() {
    for path in examples() {
        println!("{path:?}");
        let (example, scratch) = (read(&path), Network::new(json!({})));
        let host = Host::new(&scratch);
        host.install(&example);
        let pods = ["payments", "default"].map(|namespace| (namespace, scratch.netns(namespace)));
        let each = |verb| {
            pods.each_ref().map(|(namespace, netns)| {
                let mut command = host.cnitool(verb, example["name"].as_str().unwrap(), netns);
                command.env(
                    "CNI_ARGS",
                    format!("IgnoreUnknown=1;K8S_POD_NAMESPACE={namespace};K8S_POD_UID=1"),
                );
                // libcni passes it only to a plugin that declares the capability.
                command.env(
                    "CAP_ARGS",
                    r#"{"ipRanges": [[{"subnet": "10.26.0.0/24"}]]}"#,
                );
                Reply::of(&mut command).ok().clone()
            })
        };
        let added = each("add");
        assert_ne!(added[0].ips(), added[1].ips());
        assert_reaches(&pods[0].1, &added[1]);
        each("check");
        let mut state = Network::unsurveyed(json!({}));
        state.config["name"] = example["name"].clone();
        std::os::unix::fs::symlink(host.var_lib.join("cni/block-ipam"), state.data_dir()).unwrap();
        assert_eq!(leases(&state).len(), 2 * added[0].ips().len());
        each("del");
        assert_eq!(holders(&state), NONE);
    }
}
