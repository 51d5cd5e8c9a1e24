//! Short ways to fill a network and to see what it holds.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
pub use serde_json::{Value, json};

pub use crate::support::{Call, EXE, Network, Reply, run, snapshot, tool};

pub const NONE: [&str; 0] = [];

/// A file of this repository.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// ADDs `<prefix>0`, `<prefix>1` and so on, and gives all their addresses.
#[track_caller]
pub fn add_many(network: &Network, prefix: &str, count: usize) -> Vec<String> {
    let replies = (0..count).map(|index| network.add(&format!("{prefix}{index}")));
    let ips = replies.flat_map(|reply| reply.ips());
    ips.map(|ip| ip.to_string()).collect()
}

/// ADDs `fill0`, `fill1` and so on until no address is left, and gives them in order.
#[track_caller]
pub fn fill(network: &Network) -> Vec<String> {
    let mut given = Vec::new();
    for index in 0..600 {
        let reply = network.add(&format!("fill{index}"));
        if reply.code() == Some(100) {
            return given;
        }
        given.extend(reply.ips().iter().map(IpAddr::to_string));
    }
    panic!("the network never filled up");
}

/// `10.0.0.N` for each N.
pub fn hosts(numbers: impl IntoIterator<Item = u8>) -> Vec<String> {
    numbers.into_iter().map(|n| format!("10.0.0.{n}")).collect()
}

/// The CIDRs of the block files, lowest first.
pub fn blocks(network: &Network) -> Vec<String> {
    let cidr = |path: PathBuf| {
        let name = path.file_stem().unwrap().to_str().unwrap();
        name.replace('_', "/").parse::<IpNet>().unwrap()
    };
    let mut cidrs: Vec<_> = network.block_files().into_iter().map(cidr).collect();
    cidrs.sort();
    cidrs.iter().map(IpNet::to_string).collect()
}

/// The container that holds each leased address, read from the block files as `grep` would.
pub fn leases(network: &Network) -> BTreeMap<IpAddr, String> {
    let mut leases = BTreeMap::new();
    for path in network.block_files() {
        for line in fs::read_to_string(path).unwrap().lines() {
            let words: Vec<&str> = line.split_ascii_whitespace().collect();
            if let ["leased" | "pinned", _, _, container, address, ..] = words[..] {
                let earlier = leases.insert(address.parse().unwrap(), container.to_owned());
                assert_eq!(earlier, None, "{address} is leased twice");
            }
        }
    }
    leases
}

/// The containers that hold an address, once for each, in the addresses' order.
pub fn holders(network: &Network) -> Vec<String> {
    leases(network).into_values().collect()
}

/// `total`, `used`, `free` and `reserved` of the first pool, as `show` counts them.
#[track_caller]
pub fn usage(network: &Network) -> [u64; 4] {
    let pool = &network.show()["pools"][0];
    ["total", "used", "free", "reserved"].map(|key| pool[key].as_u64().expect(key))
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in: {text}");
    }
}

/// Asserts that ADD refuses this `ipam` section as invalid, in these words, and leases nothing.
#[track_caller]
pub fn assert_invalid(ipam: Value, words: &[&str]) {
    let network = Network::unsurveyed(ipam);
    assert_mentions(&network.add("a").refused(7), words);
    assert_eq!(blocks(&network), NONE);
}

/// The addresses that the first ADD gets with this `ipam` section.
#[track_caller]
pub fn first_addresses(ipam: Value) -> Vec<String> {
    Network::unsurveyed(ipam).add("a").addresses()
}

/// The same IPv4 and IPv6 CIDRs in block mode and in host-local mode.
pub fn both_modes(cidrs: &str) -> [Network; 2] {
    ["pools", "subnet"].map(|key| Network::unsurveyed(json!({ key: cidrs })))
}

/// host-local's lease files in a folder, with what each holds.
pub fn lease_files(folder: &Path) -> BTreeMap<IpAddr, String> {
    let paths = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path());
    let lease = |path: PathBuf| {
        let address = path.file_name()?.to_str()?.parse().ok()?;
        Some((address, fs::read_to_string(path).unwrap()))
    };
    paths.filter_map(lease).collect()
}

/// With one of Calico's annotations, as containerd passes it.
pub fn annotated(call: Call, key: &str, value: &str) -> Call {
    let annotations = json!({format!("cni.projectcalico.org/{key}"): value, "other": "ignored"});
    call.key(
        "runtimeConfig",
        json!({"io.kubernetes.cri.pod-annotations": annotations}),
    )
}
