//! A kill, EIO and ENOSPC at each system call of each kind of call, dual-stack.

use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};

use serde_json::json;

use crate::host::on_private_host;
use crate::node::{Mode, Node};
use crate::pods::findings;
use crate::support::{Call, Reply, tool, wait_until};
use crate::trace::{Fault, Threads, injections};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scene {
    /// There is no state yet.
    FirstAdd,
    Add,
    AddThatCreatesBlocks,
    /// Every address is leased, one of each family to a netns that is gone.
    AddThatReclaims,
    /// The attachment holds its leases already.
    RepeatedAdd,
    /// The blocks that it empties are spare.
    Del,
    /// The index has its blocks down as full.
    DelInFullBlocks,
    Gc,
}

impl Scene {
    /// Gives the call to be struck. `node.pods` are the pods that must come through unharmed.
    fn set(self, node: &mut Node) -> Call {
        let pods: &[&str] = match self {
            Scene::FirstAdd => &[],
            Scene::Add => &["a"],
            Scene::AddThatCreatesBlocks => &["a", "b"],
            Scene::AddThatReclaims => &["a", "b", "c", "d"],
            Scene::RepeatedAdd => &["a", "victim"],
            Scene::Del => &["b", "c", "victim"],
            Scene::DelInFullBlocks => &["a", "b", "c", "d", "victim"],
            Scene::Gc => &["a", "b", "victim"],
        };
        pods.iter().for_each(|id| node.add(id));
        match self {
            Scene::AddThatReclaims => {
                node.start("dead");
                node.lose("dead");
                // A call that finds the netns still ending asks again, and so makes more calls.
                wait_until("the netns has ended", || {
                    !findings(&node.network).is_empty()
                });
            }
            Scene::Del => {
                node.stop("b");
                node.stop("c");
                node.lose("victim");
                return node.network.call("DEL", "victim");
            }
            Scene::DelInFullBlocks => {
                // A write after the block has filled is what notes it in the index.
                node.stop("a");
                node.lose("victim");
                return node.network.call("DEL", "victim");
            }
            Scene::Gc => {
                node.lose("b");
                node.lose("victim");
                let valid = json!([{"containerID": "a", "ifname": "eth0"}]);
                let call = node.network.call("GC", "");
                return call.key("cni.dev/valid-attachments", valid);
            }
            _ => {}
        }
        node.network.call("ADD", "victim")
    }

    /// Does what a runtime would after this reply, in each way that it might, and audits the node.
    fn recover(self, node: &mut Node, mode: Mode, call: &Call, reply: Reply) {
        let settle = |node: &mut Node| {
            // A dead pod's files stay until its addresses are needed.
            if mode == Mode::Mirrored && self != Scene::AddThatReclaims {
                node.assert_mirrored();
            }
            node.audit();
        };
        match self {
            Scene::Del | Scene::DelInFullBlocks | Scene::Gc => {
                if !reply.success() {
                    // Other pods may come first, and the repeated DEL must not free what they got.
                    if self != Scene::Gc {
                        node.fill_by(|call| call).refused(100);
                    }
                    call.clone().run().ok();
                }
            }
            Scene::RepeatedAdd => {}
            _ if reply.success() => node.admit("victim", reply),
            // An ADD that could report its failure has left nothing behind for a DEL to free.
            _ if reply.code().is_some() => {}
            _ => {
                let struck = node.save();
                node.admit("victim", call.clone().run());
                settle(node);
                node.restore(&struck);
                if mode == Mode::Mirrored {
                    node.fill_by(|call| call.exe(tool("host-local")));
                }
                node.network.del("victim").ok();
            }
        }
        settle(node);
    }
}

fn sweep(scene: Scene, mode: Mode, faults: &[Fault]) {
    let mut node = Node::small(mode).with("reuseDelaySeconds", json!(0));
    let call = scene.set(&mut node);
    let before = node.save();
    let (mut failures, mut audited) = (Vec::new(), BTreeSet::new());
    for &fault in faults {
        node.restore(&before);
        let (reply, injections) = injections(call.clone(), fault, Threads::Main);
        reply.ok();
        assert!(injections.iter().any(|it| it.syscall == "flock"));
        let lists = injections.iter().any(|it| it.syscall == "getdents64");
        assert!(
            scene != Scene::DelInFullBlocks || !lists,
            "the index is not in use"
        );
        for injection in &injections {
            node.restore(&before);
            let (reply, struck) = injection.run(call.clone());
            // Most faults leave the same files and the same answer as an earlier one.
            let is_new = audited.insert((node.files(), reply.success(), reply.code()));
            let audit = AssertUnwindSafe(|| {
                assert_plain_answer(&reply, fault, &struck);
                if is_new {
                    scene.recover(&mut node, mode, &call, reply);
                }
            });
            if panic::catch_unwind(audit).is_err() {
                failures.push(format!("{injection} at {struck}"));
            }
        }
        println!("{scene:?}, {mode:?}: {} of {fault:?}", injections.len());
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

/// An error is answered with a CNI error or with success, unless it is the answer that failed.
fn assert_plain_answer(reply: &Reply, fault: Fault, struck: &str) {
    // No kernel fails these two so, and Rust's standard library aborts if one does.
    let impossible = struck.starts_with("poll(") || reply.stderr.contains("during closedir");
    let answering = struck.starts_with("fcntl(1<")
        || struck.contains(r#"{\"cniVersion"#) && struck.starts_with("write(");
    if fault != Fault::Kill && !reply.success() && !impossible && !answering {
        assert!(reply.code().is_some(), "{reply:#?}");
    }
}

macro_rules! sweeps {
    ($($module:ident: $scene:ident,)*) => {$(
        mod $module {
            use super::*;

            const ERRORS: [Fault; 2] = [Fault::Error("EIO"), Fault::Error("ENOSPC")];

            #[test]
            #[ignore = "needs root and strace"]
            fn a_kill_at_any_system_call_costs_no_address() {
                on_private_host(|| sweep(Scene::$scene, Mode::Blocks, &[Fault::Kill]));
            }

            #[test]
            #[ignore = "needs root, strace and host-local"]
            fn a_kill_at_any_system_call_costs_no_address_as_host_local() {
                on_private_host(|| sweep(Scene::$scene, Mode::Mirrored, &[Fault::Kill]));
            }

            #[test]
            #[ignore = "needs root, strace and time"]
            fn an_error_at_any_system_call_is_reported_or_overcome() {
                on_private_host(|| sweep(Scene::$scene, Mode::Blocks, &ERRORS));
            }

            #[test]
            #[ignore = "needs root, strace, host-local and time"]
            fn an_error_at_any_system_call_is_reported_or_overcome_as_host_local() {
                on_private_host(|| sweep(Scene::$scene, Mode::Mirrored, &ERRORS));
            }
        }
    )*};
}

sweeps! {
    first_add: FirstAdd,
    add: Add,
    add_that_creates_blocks: AddThatCreatesBlocks,
    add_that_reclaims: AddThatReclaims,
    repeated_add: RepeatedAdd,
    del: Del,
    del_in_full_blocks: DelInFullBlocks,
    gc: Gc,
}

/// Here a block that merely looks lost would be set aside for good.
#[test]
#[ignore = "needs root and strace"]
fn a_kill_while_blocks_come_and_go_costs_a_persistent_network_no_address() {
    on_private_host(|| {
        for scene in [Scene::AddThatCreatesBlocks, Scene::Del] {
            sweep(scene, Mode::Persistent, &[Fault::Kill]);
        }
    });
}
