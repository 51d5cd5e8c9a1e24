use super::super::examples::{Example, NOW, address, blocks, claim};
use super::*;
use Example::{Cluster, Pools, Range};

fn step(network: &ResolvedNetwork, files: &str, requested: Option<u8>, tried: &Tried) -> String {
    let demand = Demand {
        set: 0,
        pools: network.layout.pools().collect(),
        requested: requested.map(address),
    };
    match Attempt::new(network, &blocks(files), &[], tried, NOW).next_step(&[demand]) {
        Ok(Step::Claim(_)) => "Claim".to_owned(),
        Ok(step) => format!("{step:?}"),
        Err(refusal) => refusal.to_string(),
    }
}

fn reclaimed() -> Tried {
    Tried {
        reclaimed: true,
        ..Tried::default()
    }
}

#[test]
fn an_address_is_chosen_in_the_documented_order() {
    for (example, files, expected) in [
        (Pools, "0:#o.. 4:....", "Lease([10.0.0.2])"),
        (Pools, "0:#ro# 4:....", "Lease([10.0.0.2])"),
        (Pools, "0:#r## 4:#.##", "Lease([10.0.0.5])"),
        (Pools, "0:#r##", "Lease([10.0.0.1])"),
        (Pools, "0:####", "Reclaim"),
        (Range, "0:#r##", "Open([10.0.0.4/30])"),
        (Range, "0:#o##", "Lease([10.0.0.1])"),
        (Range, "8:#...", "Open([10.0.0.0/30])"),
        (
            Range,
            "0:rrrr 4:rrrr 8:rrrr 12:rrrr 16:rrr#",
            "Open([10.0.0.20/30])",
        ),
        (
            Range,
            "0:rrrr 4:rrrr 8:rrrr 12:rrrr 16:rrrr",
            "Lease([10.0.0.0])",
        ),
    ] {
        let found = step(&example.network(), files, None, &Tried::default());
        assert_eq!(found, expected, "{example:?} {files}");
    }
}

#[test]
fn a_block_is_got_only_after_reclaiming_and_within_the_limit() {
    let mut limited = Pools.network();
    limited.max_blocks = Some(1);
    let mut exhausted = Cluster.network();
    let pool = exhausted.layout.sets[0][0].cidr;
    exhausted.cluster.exhausted = vec![(pool, "it is all claimed".into())];
    for (network, expected) in [
        (Pools.network(), "Open([10.0.0.4/30])"),
        (Cluster.network(), "Claim"),
        (limited, "(maxBlocksPerNode is 1)"),
        (
            exhausted,
            "32 for all nodes, 4 of them leased here, 0 reserved, and it is all claimed",
        ),
    ] {
        let found = step(&network, "0:####", None, &reclaimed());
        assert!(found.ends_with(expected), "{found}");
    }
}

#[test]
fn a_requested_address_is_given_claimed_or_refused() {
    for (example, last, tried, expected) in [
        (Pools, 1, Tried::default(), "Lease([10.0.0.1])"),
        (Pools, 0, Tried::default(), "Reclaim"),
        (Pools, 0, reclaimed(), "Held(10.0.0.0)"),
        (Pools, 9, Tried::default(), "Open([10.0.0.8/30])"),
        (Cluster, 9, Tried::default(), "Claim"),
        (Cluster, 1, Tried::default(), "Claim"),
    ] {
        let found = step(&example.network(), "0:#r..", Some(last), &tried);
        assert_eq!(found, expected, "{example:?} {last}");
    }
}

#[test]
fn the_hosts_own_addresses_are_passed_over() {
    let tried = Tried {
        on_host: AddressSet::of(address(1)),
        ..reclaimed()
    };
    let network = Pools.network();
    assert_eq!(step(&network, "0:#...", None, &tried), "Lease([10.0.0.2])");
    assert!(step(&network, "0:#...", Some(1), &tried).ends_with("has it on an interface"));
}

#[test]
fn an_old_bridges_subnet_serves_only_when_no_block_can_be_claimed() {
    let mut network = Cluster.network();
    network.cluster.claims = vec![claim("10.0.0.0/30")];
    network.cluster.last_resort = AddressSet::of(network.cluster.claims[0].cidr);
    assert_eq!(
        step(&network, "0:#...:claimed", None, &reclaimed()),
        "Claim"
    );
    let silent = Tried {
        ledger_silent: true,
        ..reclaimed()
    };
    assert_eq!(
        step(&network, "0:#...:claimed", None, &silent),
        "Lease([10.0.0.1])"
    );
}
