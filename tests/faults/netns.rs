//! A lease is reclaimed when its netns is provably gone, and on no lesser evidence.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::host::{Holder, on_private_host, unmount};
use crate::node::{MODES, Mode, Node};
use crate::pods::WITHOUT_IDS;
use crate::support::{Call, wait_until};
use crate::trace::{Fault, Threads, injections, traced};

/// A full node with one pod in a real netns, and that netns's path.
fn full_node(mode: Mode) -> (Node, String) {
    let mut node = Node::small(mode);
    node.start("pod");
    node.assert_rest_is_free();
    let path = node.netns["pod"].path.display().to_string();
    (node, path)
}

fn collect(node: &Node) {
    node.network.call("GC", "").run().ok();
    node.network.cli(&["gc"]).ok();
}

/// Unmounts the pod's netns while the process that `hold` starts keeps it alive.
fn assert_kept_while_held(hold: impl Fn(&str) -> Holder) {
    for mode in MODES {
        let (mut node, path) = full_node(mode);
        let holder = hold(&path);
        node.netns["pod"].unmount();
        collect(&node);
        node.audit();

        drop(holder);
        node.lose("pod");
        node.audit();
    }
}

#[test]
#[ignore = "needs root"]
fn a_removed_netns_is_reclaimed_before_any_add_is_refused() {
    on_private_host(|| {
        for mode in MODES {
            let mut node = Node::small(mode);
            for id in ["removed", "unmounted", "replaced", "alive"] {
                node.start(id);
            }
            unmount(&node.netns["unmounted"].path);
            node.pods.remove("unmounted");
            // Made first, or the kernel would give it the old one's inode number.
            let other = node.network.netns("other");
            let path = node.netns["replaced"].path.clone();
            node.lose("replaced");
            fs::write(&path, "").unwrap();
            crate::host::mount(["--bind", other.path.to_str().unwrap()], &path);
            node.lose("removed");
            node.audit();
            unmount(&path);
        }
    });
}

#[test]
#[ignore = "needs root and strace"]
fn an_add_waits_for_a_netns_that_has_left_its_path_and_is_about_to_end() {
    on_private_host(|| {
        let (mut node, path) = full_node(Mode::Blocks);
        let inside = Holder::inside(&path);
        node.netns["pod"].unmount();

        let log = node.network.path("trace");
        let stop = "inject=clock_nanosleep:signal=STOP:when=1";
        let strace = ["strace", "-f", "-o", log.to_str().unwrap(), "-e", stop];
        let add = node.network.call("ADD", "next").wrapper(strace).spawn();
        let logged = || fs::read_to_string(&log).unwrap_or_default();
        wait_until("the ADD waits", || logged().contains("stopped by SIGSTOP"));
        drop(inside);
        node.lose("pod");
        let pid = logged().split(' ').next().unwrap().parse().unwrap();
        kill(Pid::from_raw(pid), Signal::SIGCONT).unwrap();

        node.admit("next", add.wait());
        node.audit();
    });
}

#[test]
#[ignore = "needs root"]
fn dead_leases_are_reclaimed_before_another_block_is_claimed() {
    on_private_host(|| {
        let mut node = Node::small(Mode::Blocks);
        node.add("alive");
        node.start("dead");
        let (blocks, dead) = (node.network.block_files(), node.pods["dead"].ips());
        node.lose("dead");
        assert_eq!(node.network.add("next").ips(), dead);
        assert_eq!(node.network.block_files(), blocks);
    });
}

#[test]
#[ignore = "needs root"]
fn gc_without_a_list_frees_only_dead_leases() {
    on_private_host(|| {
        let mut node = Node::small(Mode::Mirrored);
        node.add("no-netns");
        node.start("alive");
        node.start("dead");
        node.lose("dead");
        node.network.call("GC", "").run().ok();
        node.assert_mirrored();
        node.audit();
    });
}

#[test]
#[ignore = "needs root"]
fn an_unmounted_netns_with_a_process_inside_keeps_its_lease() {
    on_private_host(|| {
        assert_kept_while_held(|path| Holder::inside(path));
    });
}

#[test]
#[ignore = "needs root"]
fn a_netns_held_only_by_a_descriptor_keeps_its_lease() {
    on_private_host(|| {
        let open = r#"exec "$@" 7<"$0""#;
        assert_kept_while_held(|path| Holder::under(&["sh", "-c", open, path]));
    });
}

#[test]
#[ignore = "needs root"]
fn a_netns_mounted_only_in_another_mount_namespace_keeps_its_lease() {
    on_private_host(|| {
        let hide = r#"mount -t tmpfs tmpfs /mnt && : >/mnt/net && mount --bind "$0" /mnt/net &&
                      exec "$@""#;
        assert_kept_while_held(|path| Holder::under(&["unshare", "-m", "sh", "-c", hide, path]));
    });
}

#[test]
#[ignore = "needs root"]
fn a_mounted_netns_keeps_its_lease_before_the_address_is_configured() {
    on_private_host(|| {
        let mut node = Node::small(Mode::Blocks);
        let netns = node.network.netns("starting");
        let add = node.network.call("ADD", "starting").netns(&netns);
        node.admit("starting", add.run());
        collect(&node);
        node.audit();
    });
}

#[test]
#[ignore = "needs root"]
fn a_lease_whose_netns_was_a_plain_file_is_never_taken_for_gone() {
    on_private_host(|| {
        let mut node = Node::small(Mode::Blocks);
        let file = node.network.path("file");
        fs::write(&file, "").unwrap();
        node.admit("file", node.network.call("ADD", "file").netns(&file).run());
        fs::remove_file(file).unwrap();
        collect(&node);
        node.audit();
    });
}

#[test]
#[ignore = "needs root"]
fn a_repeated_add_moves_the_lease_to_its_new_netns() {
    on_private_host(|| {
        let (mut node, _) = full_node(Mode::Blocks);
        let second = node.network.netns("second");
        let again = node.network.call("ADD", "pod").netns(&second).run();
        assert_eq!(again.ips(), node.pods["pod"].ips());
        node.netns.clear();
        collect(&node);
        node.audit();
    });
}

#[test]
#[ignore = "needs root and strace"]
fn a_look_that_fails_at_any_system_call_reclaims_nothing() {
    on_private_host(|| {
        // The kernel is asked about a lease that has an ID, and the survey about one that has none.
        for (wrapper, question) in [(&[][..], "sendto"), (&WITHOUT_IDS, "setns")] {
            let mut node = Node::small(Mode::Blocks);
            let netns = node.network.netns("pod");
            let add = |id| -> Call { node.network.call("ADD", id).netns(&netns) };
            let (reply, rival) = (add("pod").wrapper(wrapper).run(), add("rival").netns("/"));
            netns.configure(&reply.addresses());
            node.admit("pod", reply);
            node.fill_by(|call| call.wrapper(wrapper)).refused(100);
            let _inside = Holder::inside(&netns);
            netns.unmount();
            // The first refusal may wait for the netns to end, for no fixed number of calls.
            rival.clone().wrapper(wrapper).run().refused(100);
            let before = node.save();
            let (_, injections) = injections(rival.clone(), Fault::Error("EIO"), Threads::All);
            assert!(injections.iter().any(|it| it.syscall == question));
            for injection in injections {
                node.restore(&before);
                let (reply, _) = traced(rival.clone(), Threads::All, &injection.to_string());
                assert!(!reply.success(), "{injection}: {reply:#?}");
                let check = node.network.call("CHECK", "pod");
                check.key("prevResult", node.pods["pod"].json()).run().ok();
            }
        }
    });
}

#[test]
#[ignore = "needs root and strace"]
fn no_ordinary_call_surveys() {
    on_private_host(|| {
        for mode in MODES {
            let mut node = Node::small(mode);
            let surveys = |call| {
                let (reply, log) = traced(call, Threads::All, "trace=%file");
                reply.ok();
                log.contains("/mountinfo")
            };
            // A network with no state may have lost it.
            assert!(surveys(node.network.call("ADD", "first")));
            node.start("second");
            let netns = node.network.netns("third");
            let call = |verb| node.network.call(verb, "third").netns(&netns);
            assert!(!surveys(call("ADD")), "{mode:?}: ADD into a new block");
            assert!(!surveys(call("ADD")), "{mode:?}: repeated ADD");
            let check = call("CHECK").key("prevResult", call("ADD").run().json());
            assert!(!surveys(check), "{mode:?}: CHECK");
            assert!(!surveys(node.network.call("STATUS", "")), "{mode:?}");
            assert!(!surveys(node.network.call("GC", "")), "{mode:?}: GC");
            assert!(!surveys(call("DEL")), "{mode:?}: DEL");
            assert!(!surveys(call("ADD")), "{mode:?}: ADD after DEL");
        }
    });
}
