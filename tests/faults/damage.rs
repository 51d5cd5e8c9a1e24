//! State that is lost or damaged under running pods.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::{FileExt, PermissionsExt, chown};
use std::path::Path;

use serde_json::json;

use crate::host::on_private_host;
use crate::node::{MODES, Mode, Node};
use crate::support::{Call, EXE, records};

const LINE: usize = 512;
const PODS: [&str; 3] = ["a", "b", "c"];

/// Three pods, which reach into both blocks of each family.
fn running_node(mode: Mode) -> Node {
    let mut node = Node::small(mode);
    PODS.iter().for_each(|id| node.start(id));
    // So that the next call goes by the index.
    node.add("passing");
    node.stop("passing");
    node
}

/// The pods' addresses are held for as long as they run, and no longer.
fn assert_heals(harm: impl Fn(&mut Node)) {
    MODES.iter().for_each(|mode| assert_heals_in(*mode, &harm));
}

fn assert_heals_in(mode: Mode, harm: impl Fn(&mut Node)) {
    println!("{mode:?}");
    let mut node = running_node(mode);
    harm(&mut node);
    node.assert_rest_is_free();
    node.stop("a");
    node.stop("c");
    node.assert_rest_is_free();
}

fn rewrite(path: &Path, change: impl Fn(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn rewrite_blocks(node: &Node, change: impl Fn(&mut Vec<u8>)) {
    let files = node.network.block_files();
    assert_eq!(files.len(), 4);
    files.iter().for_each(|path| rewrite(path, &change));
}

#[test]
#[ignore = "needs root"]
fn deleting_all_state_duplicates_nothing() {
    on_private_host(|| assert_heals(|node| node.delete_state()));
}

#[test]
#[ignore = "needs root"]
fn deleting_any_one_file_duplicates_nothing() {
    on_private_host(|| {
        for mode in MODES {
            let mut node = running_node(mode);
            let before = node.save();
            for path in node.files().keys() {
                println!("{mode:?}: {path:?}");
                node.restore(&before);
                fs::remove_file(path).unwrap();
                node.assert_rest_is_free();
            }
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_del_before_the_next_add_does_not_hide_a_deleted_block() {
    on_private_host(|| {
        assert_heals(|node| {
            fs::remove_file(&node.network.block_files()[1]).unwrap();
            node.stop("b");
            node.network.call("GC", "").run().ok();
            node.network.cli(&["gc"]).ok();
        });
    });
}

#[test]
#[ignore = "needs root"]
fn renaming_the_network_duplicates_nothing() {
    on_private_host(|| {
        // Under host-local's name, two networks may use one address.
        for mode in [Mode::Blocks, Mode::Ranges] {
            assert_heals_in(mode, |node| node.network.config["name"] = json!("renamed"));
        }
    });
}

#[test]
#[ignore = "needs root"]
fn state_cut_short_duplicates_nothing() {
    on_private_host(|| {
        for length in [0, 100, LINE, 3 * LINE + 30] {
            assert_heals(|node| rewrite_blocks(node, |bytes| bytes.truncate(length)));
        }
    });
}

#[test]
#[ignore = "needs root"]
fn zeroed_state_duplicates_nothing() {
    on_private_host(|| {
        assert_heals(|node| rewrite_blocks(node, |bytes| bytes.fill(0)));
        assert_heals(|node| {
            for path in node.files().keys() {
                rewrite(path, |bytes| bytes.fill(0));
            }
        });
    });
}

#[test]
#[ignore = "needs root"]
fn a_lease_edited_to_look_free_is_not_free() {
    on_private_host(|| {
        for state in [b"unused", b"vacant"] {
            assert_heals(|node| {
                rewrite_blocks(node, |bytes| {
                    let lines = bytes.chunks_mut(LINE).skip(1);
                    lines.for_each(|line| line[..6].copy_from_slice(state));
                });
            });
        }
        // Each line is intact, but in another's place.
        assert_heals(|node| rewrite_blocks(node, |bytes| bytes[LINE..].rotate_left(2 * LINE)));
    });
}

#[test]
#[ignore = "needs root"]
fn a_flipped_bit_anywhere_duplicates_nothing_and_strands_nothing() {
    on_private_host(|| {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..12 {
            let mut node = running_node(Mode::Blocks);
            for path in node.network.block_files() {
                // The start of a line holds what calls read without checking the rest.
                let at = random.usize(..5) * LINE + random.usize(..80);
                let bit = 1 << random.u8(..8);
                println!("{path:?}: {bit:#x} at {at}");
                rewrite(&path, |bytes| bytes[at] ^= bit);
            }
            node.assert_rest_is_free();
            PODS.iter().for_each(|id| node.stop(id));
            node.assert_rest_is_free();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn check_reports_damage_until_it_is_healed_and_intact_leases_are_kept() {
    on_private_host(|| {
        let mut node = running_node(Mode::Blocks);
        // 10.30.0.0 and 10.30.0.1 are never leased, so the pods' own lines stay whole.
        let block = &node.network.block_files()[0];
        rewrite(block, |bytes| bytes[..3 * LINE].fill(0));
        let check = node.network.cli(&["check"]);
        assert_eq!(check.status, Some(1));
        assert!(check.stdout.contains("10.30.0.0/30"), "{check:#?}");
        node.audit();
        node.network.cli(&["check"]).ok();
    });
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let mut node = Node::small(Mode::Blocks);
    node.add("a");
    let mut options = OpenOptions::new();
    let block = options.write(true).open(&node.network.block_files()[0]);
    let version = b"block-ipam format=9";
    block.unwrap().write_all_at(version, 0).unwrap();
    let before = records(&node.network.data_dir());
    for reply in [
        node.network.add("b"),
        node.network.del("a"),
        node.network.gc(&[]),
    ] {
        assert!(reply.refused(102).contains("version 9"));
    }
    assert!(records(&node.network.data_dir()) == before);
}

/// Makes calls run as a user who cannot look into other namespaces.
fn as_nobody(node: &Node) -> impl Fn(Call) -> Call + use<> {
    // The build folder may be closed to other users.
    let exe = node.network.path("block-ipam");
    fs::copy(EXE, &exe).unwrap();
    fs::set_permissions(node.network.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    chown(node.network.path(""), Some(65534), None).unwrap();
    let nobody = [
        "setpriv",
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
    ];
    move |call| call.exe(&exe).wrapper(nobody)
}

#[test]
#[ignore = "needs root"]
fn without_a_survey_a_new_network_starts_empty_and_nothing_is_reclaimed() {
    on_private_host(|| {
        let mut node = Node::small(Mode::Blocks);
        let nobody = as_nobody(&node);
        let netns = node.network.netns("dead");
        let add = nobody(node.network.call("ADD", "dead").netns(&netns));
        node.admit("dead", add.run());
        drop(netns);
        node.fill_by(&nobody).refused(100);
        assert_eq!(node.held(), node.addresses);
        node.lose("dead");
        node.audit();
    });
}

#[test]
#[ignore = "needs root"]
fn without_a_survey_a_lost_block_is_set_aside_until_release_or_reboot() {
    on_private_host(|| {
        let harms: [fn(&Path); 2] = [
            |path| fs::write(path, "").unwrap(),
            |path| fs::remove_file(path).unwrap(),
        ];
        for (mode, harm) in [Mode::Blocks, Mode::Ranges]
            .into_iter()
            .flat_map(|mode| harms.map(|harm| (mode, harm)))
        {
            let mut node = Node::small(mode);
            let nobody = as_nobody(&node);
            node.admit("a", nobody(node.network.call("ADD", "a")).run());
            harm(&node.network.block_files()[0]);

            // 10.30.0.3 was free, but nothing says so any more. The other block works.
            node.fill_by(&nobody).refused(100);
            assert_eq!(node.pods.len(), 4);
            assert_eq!(node.network.cli(&["check"]).status, Some(1));

            node.network.cli(&["release", "--ip", "10.30.0.3"]).ok();
            node.fill_by(&nobody);
            assert_eq!(node.held(), node.addresses);

            node.reboot();
            node.fill_by(&nobody).refused(100);
            assert_eq!(node.held(), node.addresses);
        }
    });
}
