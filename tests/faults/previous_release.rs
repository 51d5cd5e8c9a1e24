//! Upgrading from the previous release and going back to it, with pods running.

use crate::host::on_private_host;
use crate::node::{Mode, Node};
use crate::pods::route_to;
use crate::support::{Call, previous_release};

fn by_previous_release(call: Call) -> Call {
    call.exe(previous_release())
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
fn a_node_can_go_back_to_it_and_forward_again() {
    previous_release();
    on_private_host(|| {
        for mode in [Mode::Blocks, Mode::Ranges, Mode::Mirrored, Mode::Persistent] {
            let mut node = Node::small(mode);
            start(&mut node, "old", by_previous_release);
            start(&mut node, "new", |call| call);
            let sandboxed = node.network.netns("sandboxed");
            let reply = node
                .network
                .call("ADD", "sandboxed")
                .netns(&sandboxed)
                .run();
            route_to(&sandboxed, &reply);
            node.admit("sandboxed", reply);

            by_previous_release(node.network.call("GC", "")).run().ok();
            for (id, added) in node.pods.clone() {
                let check = node
                    .network
                    .call("CHECK", &id)
                    .key("prevResult", added.json());
                by_previous_release(check).run().ok();
            }
            by_previous_release(node.network.call("DEL", "new"))
                .run()
                .ok();
            node.lose("new");
            node.fill_by(by_previous_release).refused(100);
            assert_eq!(node.held(), node.addresses, "{mode:?}");
            node.stop("old");
            node.audit();
        }
    });
}
