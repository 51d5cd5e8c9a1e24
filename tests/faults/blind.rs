//! A look at the host that is partial, fails or is hindered frees nothing, and says why.

use std::fs;

use serde_json::json;

use crate::host::{Holder, on_private_host};
use crate::pods::*;
use crate::support::{Call, Netns, Network};
use crate::trace::{Fault, Threads, injections, traced};

/// A network whose only pod, on .2, is one that only a survey finds: its netns has no ID.
fn with_a_hidden_pod() -> (Network, Holder) {
    let network = Network::new(json!({"pools": "10.44.3.0/29"}));
    network.add("pod").ok();
    let configure = r#"ip address add 10.44.3.2/29 dev lo && exec "$@""#;
    let pod = Holder::under(&["unshare", "--net", "sh", "-c", configure, "-"]);
    (network, pod)
}

fn start(network: &Network, id: &str, adapt: impl Fn(Call) -> Call) -> Netns {
    let netns = network.netns(id);
    let reply = adapt(network.call("ADD", id).netns(&netns)).run();
    netns.configure(&reply.addresses());
    netns
}

#[test]
#[ignore = "needs root"]
fn from_another_pid_namespace_lost_records_are_set_aside_until_a_call_can_see() {
    on_private_host(|| {
        let (network, _pod) = with_a_hidden_pod();
        fs::write(&network.block_files()[0], "").unwrap();
        assert!(rest_by(&network, |call| call.wrapper(IN_A_POD)).is_empty());
        let warnings = command_under(&IN_A_POD, &network, "check")["warnings"].to_string();
        assert!(warnings.contains("a pod needs hostPID"), "{warnings}");
        assert_eq!(rest(&network), [3, 4, 5, 6]);
    });
}

#[test]
#[ignore = "needs root and python3"]
fn an_open_file_with_an_overlong_path_hides_nothing() {
    on_private_host(|| {
        let (network, _pod) = with_a_hidden_pod();
        let script = "import os, signal\nos.chdir('/run')\n\
            for _ in range(20): os.mkdir('d' * 250); os.chdir('d' * 250)\n\
            kept = open('file', 'w')\nprint(flush=True)\nsignal.pause()";
        let _deep = Holder::under(&["python3", "-c", script]);
        fs::remove_dir_all(network.data_dir()).unwrap();
        assert_eq!(rest(&network), [3, 4, 5, 6]);
    });
}

#[test]
#[ignore = "needs root, python3 and /dev/fuse"]
fn a_process_whose_root_is_on_a_hung_mount_holds_up_no_call() {
    on_private_host(|| {
        let (network, _pod) = with_a_hidden_pod();
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/faults/hung_mount.py");
        let _hung = [&[][..], &["unshare", "--mount"]].map(|wrapper| {
            let folder = format!("/run/hung{}", wrapper.len());
            fs::create_dir(&folder).unwrap();
            Holder::under(&[wrapper, &["python3", script, &folder]].concat())
        });
        fs::remove_dir_all(network.data_dir()).unwrap();
        let bounded = |call: Call| call.wrapper(["timeout", "--signal=KILL", "60"]);
        assert_eq!(rest_by(&network, bounded), [3, 4, 5, 6]);
    });
}

#[test]
#[ignore = "needs root, strace and time"]
fn a_failure_at_any_system_call_of_a_survey_gives_out_no_live_address() {
    on_private_host(|| {
        let (network, _pod) = with_a_hidden_pod();
        let add = network.call("ADD", "rival");
        fs::remove_dir_all(network.data_dir()).unwrap();
        let (_, injections) = injections(add.clone(), Fault::Error("EAGAIN"), Threads::All);
        assert!(injections.iter().any(|it| it.syscall == "setns"));
        for injection in injections {
            // A new netns each time, since the last survey gave the old one an ID.
            let (network, _pod) = with_a_hidden_pod();
            fs::remove_dir_all(network.data_dir()).unwrap();
            let (reply, _) = traced(
                network.call("ADD", "rival"),
                Threads::All,
                &injection.to_string(),
            );
            assert!(!reply.stdout.contains("10.44.3.2/"), "{injection}");
            assert_ne!(network.add("next").ip(), "10.44.3.2", "{injection}");
        }
    });
}

#[test]
#[ignore = "needs root and strace"]
fn a_survey_that_keeps_failing_is_code_11_and_is_not_stored_as_nothing_there() {
    on_private_host(|| {
        let (network, _pod) = with_a_hidden_pod();
        fs::remove_dir_all(network.data_dir()).unwrap();
        let no_thread = "inject=clone,clone3:error=EAGAIN";
        let (reply, _) = traced(network.call("ADD", "rival"), Threads::All, no_thread);
        assert!(reply.refused(11).contains("survey"), "{reply:#?}");
        assert_eq!(rest(&network), [3, 4, 5, 6]);
    });
}

#[test]
#[ignore = "needs root"]
fn what_a_call_without_rights_could_not_see_is_noticed_by_the_first_that_can() {
    on_private_host(|| {
        let (network, _pod) = with_a_hidden_pod();
        fs::remove_dir_all(network.data_dir()).unwrap();
        let blind = ["setpriv", "--bounding-set=-sys_admin"];
        let add = network.call("ADD", "other").args("IP=10.44.3.6");
        add.wrapper(blind).run().ok();
        let warnings = command_under(&blind, &network, "check")["warnings"].to_string();
        assert!(warnings.contains("CAP_SYS_ADMIN"), "{warnings}");
        assert_eq!(rest(&network), [3, 4, 5]);
    });
}

#[test]
#[ignore = "needs root and strace"]
fn the_survey_is_taken_with_the_networks_lock_released() {
    on_private_host(|| {
        let network = Network::new(json!({"pools": "10.44.3.0/29"}));
        let calls = "trace=flock,close,openat";
        let (reply, log) = traced(network.call("ADD", "first"), Threads::All, calls);
        reply.ok();
        let (before, _) = log.split_once("mountinfo").expect("a survey");
        let last = before.lines().rfind(|line| line.contains("/net/lock>"));
        assert!(last.unwrap().contains("close("), "{last:?}");
    });
}

#[test]
#[ignore = "needs root and strace"]
fn a_refusal_takes_no_survey_even_if_a_pod_has_lost_its_mount() {
    on_private_host(|| {
        let network = Network::new(json!({"pools": "10.44.3.0/30"}));
        let netns = start(&network, "pod", |call| call);
        let _inside = Holder::inside(&netns);
        netns.unmount();
        network.add("first-try").refused(100);
        let (reply, log) = traced(network.call("ADD", "retry"), Threads::All, "trace=all");
        reply.refused(100);
        assert!(
            !log.contains("mountinfo") && !log.contains("nanosleep"),
            "{log}"
        );
    });
}

#[test]
#[ignore = "needs root"]
fn gc_frees_dead_leases_from_a_pod_and_says_why_it_cannot_from_another_netns() {
    on_private_host(|| {
        let network = Network::new(json!({"pools": "10.44.3.0/29"}));
        let _alive = start(&network, "alive", |call| call);
        drop(start(&network, "dead", |call| call));

        let outside = command_under(&["unshare", "--net"], &network, "gc");
        assert_eq!(outside["freed"], json!([]));
        assert!(outside["warnings"].to_string().contains("hostNetwork"));

        // The pod has neither the host's mounts nor its processes.
        let hide = r#"umount -l "$0" && exec "$@""#;
        let path = network.path("netns-alive");
        let pod = [&IN_A_POD[..], &["sh", "-c", hide, path.to_str().unwrap()]].concat();
        let inside = command_under(&pod, &network, "gc");
        assert_eq!(inside["freed"][0]["address"], "10.44.3.3");
        assert_eq!(rest(&network), [3, 4, 5, 6]);
    });
}

#[test]
#[ignore = "needs root"]
fn without_ids_a_lease_is_proved_dead_by_the_survey_and_never_from_elsewhere() {
    on_private_host(|| {
        let network = Network::new(json!({"pools": "10.44.3.0/29"}));
        let old_kernel = |call: Call| call.wrapper(WITHOUT_IDS);
        let _alive = start(&network, "alive", old_kernel);
        drop(start(&network, "dead", old_kernel));

        let in_a_pod = command_under(&[&IN_A_POD[..], &WITHOUT_IDS].concat(), &network, "gc");
        assert_eq!(in_a_pod["freed"], json!([]));
        assert!(in_a_pod["warnings"].to_string().contains("out of sight"));
        assert_eq!(rest_by(&network, old_kernel), [3, 4, 5, 6]);
    });
}

#[test]
#[ignore = "needs root and strace"]
fn a_kernel_that_answers_no_netlink_request_still_serves_and_says_what_it_cannot_prove() {
    on_private_host(|| {
        let mute = ["strace", "-fo/dev/null", "-einject=sendto:error=EOPNOTSUPP"];
        let network = Network::new(json!({"pools": "10.44.3.0/29"}));
        let _alive = start(&network, "alive", |call| call.wrapper(mute));
        drop(start(&network, "dead", |call| call.wrapper(mute)));
        assert_eq!(rest_by(&network, |call| call.wrapper(mute)), [4, 5, 6]);
        let warnings = command_under(&mute, &network, "check")["warnings"].to_string();
        assert!(warnings.contains("Linux 5.0"), "{warnings}");
        assert!(warnings.contains("whether 1 of the leases"), "{warnings}");
    });
}

#[test]
#[ignore = "needs root"]
fn lost_persistent_records_are_held_whatever_the_configuration_says_today() {
    on_private_host(|| {
        let ranges = json!({"ipRanges": [[{"subnet": "10.44.4.0/29"}]]});
        let with_range = |call: Call| call.key("runtimeConfig", ranges.clone());
        for today in [
            json!({"persistent": true}),
            json!({"persistent": true, "subnet": "10.44.5.0/29"}),
            json!({"persistent": true, "subnet": "10.44.4.0/29", "exclude": "10.44.4.0/29"}),
        ] {
            let mut network = Network::new(json!({"persistent": true}));
            network.config["capabilities"] = json!({"ipRanges": true});
            with_range(network.call("ADD", "machine")).run().ok();
            let file = fs::File::options()
                .write(true)
                .open(&network.block_files()[0]);
            file.unwrap().set_len(512).unwrap();
            network.set_ipam(today);
            network.cli(&["gc"]).ok();
            network.set_ipam(json!({"persistent": true}));
            assert!(rest_by(&network, with_range).is_empty());
        }
    });
}
