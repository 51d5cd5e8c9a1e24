//! Pods as different main plugins and runtimes leave them on a private host.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use crate::host::mount;
use crate::support::{Call, Netns, Network, Reply, run, tool, wait_until};

/// Runs `ip` on the host, with arguments split at spaces.
#[track_caller]
pub fn ip(args: &str) {
    run(Command::new("ip").args(args.split(' ')));
}

/// Gives the netns an `eth0` whose other end is on the host, and names that end. The kernel then
/// gives the netns an ID of its own choice, if it has none.
pub fn plug(netns: &Netns) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let (name, path) = (NEXT.fetch_add(1, Ordering::Relaxed), netns.path.display());
    ip(&format!(
        "link add veth{name} up type veth peer name eth0 netns {path}"
    ));
    netns.ip("link set eth0 up");
    format!("veth{name}")
}

/// What `ptp` does with a result, but for the pod's own addresses.
pub fn route_to(netns: &Netns, added: &Reply) {
    let veth = plug(netns);
    for address in added.ips() {
        // The route of a pod that has just ended may still be there.
        ip(&format!("route replace {address} dev {veth}"));
    }
}

/// The kernel removes a veth and its routes some time after the netns has ended.
pub fn wait_until_unrouted(address: &str) {
    wait_until("the route has gone", || {
        run(Command::new("ip").args(["route", "show", address])).is_empty()
    });
}

/// A pod as `bridge` makes it: the veth comes before the ADD, and the host has no route to it.
#[track_caller]
pub fn bridged(network: &Network, id: &str, adapt: impl Fn(Call) -> Call) -> (Netns, String) {
    let netns = network.netns(id);
    plug(&netns);
    let reply = adapt(network.call("ADD", id).netns(&netns)).run();
    netns.configure(&reply.addresses());
    (netns, reply.ip())
}

/// Has the real host-local serve a call.
pub fn by_host_local(subnet: &str) -> impl Fn(Call) -> Call {
    move |call| {
        let call = call
            .ipam("pools", Value::Null)
            .ipam("subnet", json!(subnet));
        call.key("cniVersion", json!("1.0.0"))
            .exe(tool("host-local"))
    }
}

/// Gives the private host an empty `/var/lib`.
pub fn empty_var_lib() {
    mount(["-t", "tmpfs", "tmpfs"], "/var/lib");
}

/// Caches a result as libcni does for a runtime. It needs [`empty_var_lib`].
pub fn cache_result(network: &str, id: &str, netns: &Netns, added: &Reply) {
    let mut result = added.json();
    result["interfaces"] = json!([{"name": "cni0"}, {"name": "eth0", "sandbox": netns.path}]);
    let cached = json!({
        "kind": "cniCacheV1", "containerId": id, "ifName": "eth0", "networkName": network,
        "result": result,
    });
    fs::create_dir_all("/var/lib/cni/results").unwrap();
    let path = format!("/var/lib/cni/results/{network}-{id}-eth0");
    fs::write(path, cached.to_string()).unwrap();
}

/// The last byte of each address that new attachments get before one is refused, sorted.
#[track_caller]
pub fn rest(network: &Network) -> Vec<u8> {
    rest_by(network, |call| call)
}

#[track_caller]
pub fn rest_by(network: &Network, adapt: impl Fn(Call) -> Call) -> Vec<u8> {
    let (mut given, mut ids) = (Vec::new(), Vec::new());
    loop {
        let id = format!("filler{:016x}", fastrand::u64(..));
        let reply = adapt(network.call("ADD", &id)).run();
        if !reply.success() {
            reply.refused(100);
            break;
        }
        given.push(reply.ip().rsplit('.').next().unwrap().parse().unwrap());
        ids.push(id);
    }
    ids.iter().for_each(|id| _ = network.del(id).ok());
    given.sort_unstable();
    given
}

/// Runs a command under `wrapper`, and gives this network's entry in its JSON.
#[track_caller]
pub fn command_under(wrapper: &[&str], network: &Network, name: &str) -> Value {
    let command = network.cli_command(&[name, "--output", "json"]);
    let mut outer = Command::new("env");
    outer.args(wrapper).arg(command.get_program());
    Reply::of(outer.args(command.get_args())).json()["networks"][0].take()
}

/// What `check` finds, as "kind subject".
#[track_caller]
pub fn findings(network: &Network) -> Vec<String> {
    let audit = command_under(&[], network, "check");
    let row = |it: &Value| format!("{} {}", it["kind"], it["subject"]).replace('"', "");
    audit["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(row)
        .collect()
}

pub const NONE: [&str; 0] = [];
/// As a privileged pod with hostNetwork runs a program. Its `/proc` gets the private host's boot ID.
pub const IN_A_POD: [&str; 9] = [
    "unshare",
    "--mount",
    "--pid",
    "--fork",
    "--mount-proc",
    "sh",
    "-c",
    r#"mount --bind /run/boot_id /proc/sys/kernel/random/boot_id && exec "$@""#,
    "-",
];
/// As on a kernel that knows no netns by an ID.
pub const WITHOUT_IDS: [&str; 3] = [
    "setpriv",
    "--bounding-set=-net_admin",
    "--inh-caps=-net_admin",
];
