//! Upgrading from the first release and going back to it, with pods running.

use serde_json::json;

use crate::host::{Holder, on_private_host};
use crate::node::{MODES, Mode, Node};
use crate::pods::{IN_A_POD, command_under, route_to};
use crate::support::{Call, first_release};

fn by_first_release(call: Call) -> Call {
    call.exe(first_release())
}

fn start(node: &mut Node, id: &str, adapt: impl Fn(Call) -> Call) {
    let netns = node.network.netns(id);
    let reply = adapt(node.network.call("ADD", id).netns(&netns)).run();
    netns.configure(&reply.addresses());
    node.netns.insert(id.into(), netns);
    node.admit(id, reply);
}

#[test]
#[ignore = "needs root and the git history"]
fn its_leases_stay_live_and_keep_their_proof() {
    first_release();
    on_private_host(|| {
        for mode in MODES {
            let mut node = Node::small(mode);
            for id in ["mounted", "unmounted", "dead"] {
                start(&mut node, id, by_first_release);
            }
            node.admit(
                "bare",
                by_first_release(node.network.call("ADD", "bare")).run(),
            );
            let path = format!("--net={}", node.netns["unmounted"].path.display());
            let inside = Holder::under(&["nsenter", &path]);
            node.netns.remove("unmounted");
            node.lose("dead");

            assert_eq!(
                command_under(&IN_A_POD, &node.network, "gc")["freed"],
                json!([])
            );
            let freed = command_under(&[], &node.network, "gc")["freed"].take();
            assert_eq!(freed.as_array().unwrap().len(), 2, "{freed}");
            node.audit();
            drop(inside);
            node.lose("unmounted");
            node.audit();
        }
    });
}

#[test]
#[ignore = "needs root and the git history"]
fn a_node_can_go_back_to_it_and_forward_again() {
    first_release();
    on_private_host(|| {
        for mode in [Mode::Blocks, Mode::Ranges, Mode::Mirrored, Mode::Persistent] {
            let mut node = Node::small(mode);
            start(&mut node, "old", by_first_release);
            start(&mut node, "new", |call| call);
            let sandboxed = node.network.netns("sandboxed");
            let reply = node
                .network
                .call("ADD", "sandboxed")
                .netns(&sandboxed)
                .run();
            route_to(&sandboxed, &reply);
            node.admit("sandboxed", reply);

            by_first_release(node.network.call("GC", "")).run().ok();
            for (id, added) in node.pods.clone() {
                let check = node
                    .network
                    .call("CHECK", &id)
                    .key("prevResult", added.json());
                by_first_release(check).run().ok();
            }
            by_first_release(node.network.call("DEL", "new")).run().ok();
            node.lose("new");
            node.fill_by(by_first_release).refused(100);
            assert_eq!(node.held(), node.addresses, "{mode:?}");
            node.stop("old");
            node.audit();
        }
    });
}

#[test]
#[ignore = "needs root and the git history"]
fn leases_that_it_kept_after_persistent_was_turned_on_stay_through_a_reboot() {
    first_release();
    on_private_host(|| {
        let mut node = Node::small(Mode::Blocks);
        start(&mut node, "before", by_first_release);
        node = node.with("persistent", json!(true));
        start(&mut node, "after", by_first_release);
        let machines = node.pods.clone();
        node.reboot();
        node.pods = machines;
        node.audit();
    });
}
