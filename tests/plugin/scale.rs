//! Cost never depends on a pool's size. Nothing is timed: a call gets two seconds of CPU and
//! 256 MiB, and walking any of these pools by address or by block would need far more.

use crate::common::*;
use crate::support::records;

fn frugal(call: Call) -> Reply {
    call.wrapper(["prlimit", "--cpu=2", "--data=268435456"])
        .run()
}

#[test]
fn the_last_address_of_an_almost_wholly_excluded_pool_is_found_at_once() {
    let last = "fd00::ffff:ffff:ffff:ffff:ffff";
    for (cidr, exclude, left) in [
        ("10.0.0.0/8", "10.0.0.0-10.255.255.253", "10.255.255.254"),
        ("0.0.0.0/0", "0.0.0.0-255.255.255.253", "255.255.255.254"),
        (
            "fd00::/48",
            "fd00::-fd00:0:0:ffff:ffff:ffff:ffff:fffe",
            last,
        ),
    ] {
        for mut network in both_modes(cidr) {
            network.config["ipam"]["exclude"] = json!(exclude);
            network.config["ipam"]["blockSize"] = json!(32);
            network.config["ipam"]["failStatusWhenFull"] = json!(true);
            frugal(network.call("STATUS", "")).ok();
            assert_eq!(frugal(network.call("ADD", "a")).ip(), left);
            frugal(network.call("ADD", "b")).refused(100);
            frugal(network.call("STATUS", "")).refused(50);
            frugal(network.call("CHECK", "a")).ok();
            frugal(network.call("GC", "")).ok();
            frugal(network.call("DEL", "a")).ok();
        }
    }
}

#[test]
fn a_huge_pool_takes_no_more_disk_than_a_small_one() {
    let bytes = |cidrs| {
        both_modes(cidrs).map(|network| {
            frugal(network.call("ADD", "a")).ok();
            records(&network.data_dir())
                .values()
                .map(Vec::len)
                .sum::<usize>()
        })
    };
    assert_eq!(
        bytes("10.0.0.0/8,fd00::/8"),
        bytes("10.0.0.0/24,fd00::/120")
    );
}

#[test]
fn thousands_of_exclusions_are_no_burden() {
    let exclude: Vec<String> = (0..4096)
        .map(|index| format!("fd00:0:0:{index:x}::/64"))
        .collect();
    let network = Network::unsurveyed(json!({"pools": "fd00::/48", "exclude": exclude}));
    assert_eq!(frugal(network.call("ADD", "a")).ip(), "fd00:0:0:1000::");
}

#[test]
fn short_lived_pods_in_a_large_range_leave_no_trail_of_block_files() {
    let ranges = json!({"subnet": "10.64.0.0/12,fd64::/64", "blockSize": 29, "blockSizeIPv6": 125});
    let network = Network::unsurveyed(ranges);
    for id in (0..190).map(|n| format!("c{n}")) {
        network.add(&id).ok();
        network.del(&id).ok();
    }
    assert!(blocks(&network).len() <= 12, "{:?}", blocks(&network));
}
