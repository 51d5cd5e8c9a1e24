//! What happens to a call while it waits for the lock.

use std::fs;
use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::host::{Holder, on_private_host};
use crate::node::{MODES, Mode, Node};
use crate::support::{Call, Running, wait_until};

fn hold_lock(node: &Node) -> Holder {
    let path = node.network.state_dir().join("lock");
    Holder::under(&["flock", "--no-fork", path.to_str().unwrap()])
}

/// Starts a call, and returns once the kernel lists it as waiting for a lock.
fn queue(call: Call) -> Running {
    let running = call.spawn();
    let pid = format!(" {} ", running.child.id());
    wait_until("the call waits for the lock", || {
        let locks = fs::read_to_string("/proc/locks").unwrap();
        let mut waiters = locks.lines().filter(|line| line.contains("->"));
        waiters.any(|line| line.contains(&pid))
    });
    running
}

#[test]
fn a_lock_held_by_a_stopped_process_gives_code_11_after_30_s() {
    let mut node = Node::small(Mode::Blocks);
    node.add("a");
    let holder = hold_lock(&node);
    kill(Pid::from_raw(holder.0.id() as i32), Signal::SIGSTOP).unwrap();
    let start = Instant::now();
    let calls = [("ADD", "b"), ("DEL", "a"), ("GC", "")];
    for call in calls.map(|(verb, id)| node.network.call(verb, id).spawn()) {
        assert!(call.wait().refused(11).contains("30 s"));
        assert!(start.elapsed().as_secs() >= 30);
    }
    drop(holder);
    node.audit();
}

#[test]
#[ignore = "needs root"]
fn an_add_that_outlives_its_del_fails_and_keeps_nothing() {
    on_private_host(|| {
        for mode in MODES {
            let mut node = Node::small(mode);
            node.add("a");
            let (holder, netns) = (hold_lock(&node), node.network.netns("late"));
            let add = queue(node.network.call("ADD", "late").netns(&netns));
            // A stopped process leaves the lock's queue, so the DEL overtakes it.
            let pid = Pid::from_raw(add.child.id() as i32);
            kill(pid, Signal::SIGSTOP).unwrap();
            wait_until("the ADD has stopped", || {
                !fs::read_to_string("/proc/locks").unwrap().contains("->")
            });
            drop(holder);
            node.network.del("late").ok();
            drop(netns);
            kill(pid, Signal::SIGCONT).unwrap();

            let reply = add.wait();
            assert!(reply.code().is_some(), "{reply:#?}");
            assert_eq!(node.network.show()["leases"].as_array().unwrap().len(), 2);
            node.audit();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn state_deleted_while_calls_wait_for_the_lock_duplicates_nothing() {
    on_private_host(|| {
        let mut node = Node::small(Mode::Blocks);
        node.start("a");
        let holder = hold_lock(&node);
        let waiting = ["b", "c"].map(|id| (id, queue(node.network.call("ADD", id))));
        node.delete_state();
        node.add("d");
        drop(holder);
        for (id, call) in waiting {
            node.admit(id, call.wait());
        }
        node.assert_rest_is_free();
    });
}

#[test]
#[ignore = "needs root and strace"]
fn a_stopped_call_whose_lock_file_was_deleted_writes_nothing_when_it_resumes() {
    on_private_host(|| {
        let mut node = Node::small(Mode::Blocks);
        node.add("a");
        let (state, log) = (node.network.state_dir(), node.network.path("log"));
        let roster = state.join("nodes/.roster");
        // ADD opens the roster after it has read the blocks.
        let stop = ["strace", "-f", "-e", "inject=openat:signal=STOP:when=1"];
        let paths = ["-P", roster.to_str().unwrap(), "-o", log.to_str().unwrap()];
        let add = node.network.call("ADD", "slow");
        let add = add.wrapper(stop.iter().chain(&paths)).spawn();
        let log = || fs::read_to_string(&log).unwrap_or_default();
        wait_until("the ADD has stopped", || log().contains("stopped by"));

        fs::remove_file(state.join("lock")).unwrap();
        node.add("b");
        let pid = log().split(' ').next().unwrap().parse().unwrap();
        kill(Pid::from_raw(pid), Signal::SIGCONT).unwrap();
        assert!(add.wait().refused(11).contains("deleted"));
        node.audit();
    });
}
