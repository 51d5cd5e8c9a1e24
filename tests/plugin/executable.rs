//! One static executable, which is the plugin or the operator's tool.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;

use crate::common::*;
use crate::host::Host;

#[test]
#[cfg(all(target_pointer_width = "64", target_endian = "little"))]
fn the_executable_asks_for_no_dynamic_loader() {
    const PT_LOAD: u64 = 1;
    const PT_INTERP: u64 = 3;
    let file = File::open(EXE).unwrap();
    let number = |at: u64, width: usize| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes[..width], at).unwrap();
        u64::from_le_bytes(bytes)
    };
    let (table, width, count) = (number(32, 8), number(54, 2), number(56, 2));
    let segments: Vec<u64> = (0..count)
        .map(|index| number(table + index * width, 4))
        .collect();
    assert!(
        segments.contains(&PT_LOAD) && !segments.contains(&PT_INTERP),
        "{segments:?}"
    );
}

#[test]
#[ignore = "needs root"]
fn the_executable_runs_in_a_root_that_holds_nothing_else() {
    let network = Network::unsurveyed(json!({"pools": "10.0.0.0/24"}));
    let root = network.path("root");
    fs::create_dir(&root).unwrap();
    run(Command::new("cp").arg(EXE).arg(&root));
    let call = Call::new(json!({}), "VERSION", "")
        .exe("/block-ipam")
        .wrapper([tool("chroot"), root]);
    assert_mentions(&call.run().ok().stdout, &["1.1.0"]);
}

#[test]
fn with_arguments_it_is_the_tool_even_if_cni_command_is_set() {
    let version = run(Command::new(EXE).arg("--version").env("CNI_COMMAND", "ADD"));
    assert_mentions(&version, &["block-ipam", env!("CARGO_PKG_VERSION")]);
}

#[test]
#[ignore = "needs root"]
fn state_is_kept_in_var_lib_cni_block_ipam_by_default() {
    let network =
        Network::unsurveyed(json!({"pools": "10.0.0.0/24", "dataDir": null, "nodeName": "n1"}));
    let host = Host::new(&network);
    network.add("a").ok();
    let folder = host.var_lib.join("cni/block-ipam/net");
    assert!(folder.join("nodes/n1/10.0.0.0_26.block").is_file());
    assert!(
        snapshot(&host.var_lib)
            .keys()
            .all(|file| file.starts_with(&folder))
    );
}
