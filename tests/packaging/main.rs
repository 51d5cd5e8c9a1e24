//! Every way of installing gives an executable that does its job outside the checkout.

#[path = "../support/cluster.rs"]
mod cluster;
#[path = "../support/image.rs"]
mod image;
#[path = "../support/mod.rs"]
mod support;

mod calico_ipam;
mod cargo;
mod release;
mod with_nodes;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use support::{Network, run};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Leases, shows and frees an address, away from the checkout.
#[track_caller]
fn assert_does_its_job(executable: &Path) {
    let network = Network::new(json!({"pools": "10.72.0.0/24,fd72::/112"}));
    let call = |verb| {
        let call = network.call(verb, "a").exe(executable);
        call.wrapper(["env", "--chdir=/"]).run()
    };
    let command = |args: &[&str]| run(Command::new(executable).args(args).current_dir("/"));
    let used = || {
        let config = network.config_file();
        let shown = command(&[
            "show",
            "--output",
            "json",
            "--config",
            cluster::text(&config),
        ]);
        serde_json::from_str::<Value>(&shown).unwrap()["networks"][0]["pools"][0]["used"].take()
    };
    assert_eq!(call("ADD").addresses(), ["10.72.0.2/24", "fd72::2/112"]);
    assert_eq!(used(), 1);
    call("DEL").ok();
    assert_eq!(used(), 0);
    assert!(command(&["manifests"]).contains("kind: CustomResourceDefinition"));

    let headers = run(Command::new("readelf")
        .arg("--program-headers")
        .arg(executable));
    assert!(
        headers.contains("LOAD") && !headers.contains("INTERP"),
        "not static: {headers}"
    );
}
