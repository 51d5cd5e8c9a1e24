//! A claim goes when its machine is off, and only then.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::cluster::eventually;
use crate::controller::{Controller, events_of, report, taint};
use crate::restore::Snapshot;
use crate::rig::{CLAIMS, Node, Space, alone, claim_object, fill, path_of, shared};
use crate::sticky::nodes;
use crate::support::Reply;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// The kubelet's last heartbeat, by its own clock.
fn renew_lease(node: &Node, at: SystemTime) {
    let spec = json!({"renewTime": humantime::format_rfc3339_micros(at).to_string()});
    let path = format!("{LEASES}/{}", node.name);
    node.cluster
        .request_as("admin", "DELETE", &path, &Value::Null);
    (node.cluster).request(
        "POST",
        LEASES,
        &json!({"metadata": {"name": node.name}, "spec": spec}),
    );
}

fn report_machine_id(node: &Node, id: &str) {
    let status = json!({"status": {"nodeInfo": {"machineID": id}}});
    (node.cluster).request("PATCH", &format!("{}/status", node.path()), &status);
}

fn release(node: &Node, flags: &[&str]) -> Reply {
    node.cli_as_admin(&[&["release", "--node", &node.name], flags].concat())
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn controllers_free_all_that_a_node_has_once_it_is_declared_off() {
    let cluster = alone();
    let space = Space::new(&cluster, "declared");
    let [dead, other] = nodes(space, "10.52.0.0/29");
    space.stateful_set("db", 1);
    let kept = space.member("db-0", &dead).run_on(&dead);
    let running = space.pod("web", &dead.name, None).run_on(&dead);
    assert_eq!(fill(&dead).len(), 3);
    let claims = space.claims();
    let controllers = [(); 2].map(|()| Controller::start(&cluster, &[]));

    report(&cluster, &dead.name, "Unknown", 1);
    // A clock that was ahead keeps no dead node alive.
    renew_lease(&dead, SystemTime::now() + Duration::from_secs(7200));
    assert!(!other.ask("new", &running).success());
    taint(&cluster, &dead.name);
    eventually("only the binding is left", || {
        let left = space.claims();
        (left.len() == 1 && left[0]["metadata"]["labels"].is_null()).then_some(())
    });
    other.ask("new", &running).ok();
    assert_eq!(space.member("db-0", &other).add(&other).ip(), kept);
    for claim in &claims {
        let reason = if claim["spec"]["node"] == *dead.name {
            "Freed"
        } else {
            "Released"
        };
        eventually("the claim has its Event", || {
            (events_of(&cluster, claim) == [reason]).then_some(())
        });
    }
    for controller in &controllers {
        assert!(
            !controller.log().contains("refused"),
            "{}",
            controller.log()
        );
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_taint_means_nothing_on_a_node_that_is_ready_or_whose_kubelet_runs() {
    let cluster = alone();
    let space = Space::new(&cluster, "left-over");
    let [node] = nodes(space, "10.52.0.0/29");
    space.stateful_set("db", 1);
    space.member("db-0", &node).add(&node).ok();
    node.add("web").ok();
    let claims = space.claims();
    report(&cluster, &node.name, "True", 0);
    taint(&cluster, &node.name);
    node.cli_as_admin(&["gc", "--nodes"]).ok();
    assert_eq!(space.claims(), claims);

    // As when its runtime restarts. A Lease from a clock that is a little ahead stays fresh on a slow machine.
    report(&cluster, &node.name, "False", 0);
    renew_lease(&node, SystemTime::now() + Duration::from_secs(14));
    node.cli_as_admin(&["gc", "--nodes"]).ok();
    assert_eq!(space.claims(), claims);

    renew_lease(&node, SystemTime::now() - Duration::from_secs(60));
    node.cli_as_admin(&["gc", "--nodes"]).ok();
    assert!(space.only_claim()["metadata"]["labels"].is_null());
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_claim_stays_past_the_grace_for_as_long_as_an_unfinished_pod_has_an_address_in_it() {
    let cluster = alone();
    let space = Space::new(&cluster, "podded");
    space.make_namespace();
    let ipam = json!({"pools": "10.52.0.0/16"});
    let [replaced, misnamed, attached] = ["a", "b", "c"].map(|name| space.node(name, ipam.clone()));
    let pod = space.pod("web", &replaced.name, None);
    let address = pod.run_on(&replaced);
    report(&cluster, &replaced.name, "True", 0);
    report_machine_id(&replaced, "another");
    // Its claims are in a name that is not its Node's.
    let elsewhere = space.pod("other", &replaced.name, None);
    elsewhere.run_on(&misnamed);
    cluster.delete(&misnamed.path());
    let secondary = space.pod("third", &attached.name, None);
    let status = json!([{"name": "podded/net", "ips": [attached.add("third").ip()]}]).to_string();
    let annotations = json!({"k8s.v1.cni.cncf.io/network-status": status});
    cluster.request(
        "PATCH",
        &secondary.path(),
        &json!({"metadata": {"annotations": annotations}}),
    );
    cluster.delete(&attached.path());

    for grace in ["1h", "0s"] {
        let swept = replaced.cli_as_admin(&["gc", "--nodes", "--grace", grace]);
        assert_eq!(
            swept.ok().stdout.contains("an unfinished Pod"),
            grace == "0s",
            "{swept:?}"
        );
        assert_eq!(space.claims().len(), 3);
    }
    let controller = Controller::start(&cluster, &["--grace=0s"]);
    pod.report(&cluster, "Succeeded", &[address.parse().unwrap()]);
    cluster.force_delete(&elsewhere.path());
    eventually("two claims go", || {
        (space.claims().len() == 1).then_some(())
    });
    assert_eq!(space.only_claim()["spec"]["node"], *attached.name);
    assert!(controller.log().contains("of podded-c is kept"));
    cluster.force_delete(&secondary.path());
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn an_earlier_machines_claim_goes_once_the_pod_in_it_has_a_guard() {
    let cluster = alone();
    let space = Space::new(&cluster, "guarded-pod");
    space.make_namespace();
    let node = space.node("a", json!({"pools": "10.52.0.0/16"}));
    let pod = space.pod("web", &node.name, None);
    let address = pod.run_on(&node);
    report(&cluster, &node.name, "True", 0);
    report_machine_id(&node, "another");
    let sweep = || {
        for grace in ["1h", "0s"] {
            node.cli_as_admin(&["gc", "--nodes", "--grace", grace]).ok();
        }
    };
    sweep();
    assert_eq!(space.claims().len(), 1);

    let mut guard = claim_object(space.name, &node.name, &format!("{address}/32"));
    guard["metadata"]["labels"] = json!({"block-ipam.io/guard": "true"});
    guard["spec"]["machineID"] = "another".into();
    cluster.request("POST", CLAIMS, &guard);
    sweep();
    assert_eq!(space.only_claim()["spec"]["cidr"], guard["spec"]["cidr"]);
    cluster.force_delete(&pod.path());
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn release_refuses_a_node_that_still_reports_and_force_spares_what_is_known_to_run() {
    let cluster = shared();
    let space = Space::new(&cluster, "reporting");
    let [node] = nodes(space, "10.53.0.0/29");
    let pod = space.pod("web", &node.name, None);
    pod.run_on(&node);
    node.add("unlisted").ok();
    let is_refused = |flags: &[&str], words: &str| {
        let reply = release(&node, flags);
        let said = format!("{}{}", reply.stdout, reply.stderr);
        assert!(
            reply.status == Some(1) && said.contains(words),
            "{reply:#?}"
        );
    };
    report(&cluster, &node.name, "False", 0);
    is_refused(&[], "still reports");
    // Its clock is behind, but Kubernetes would have found it silent.
    report(&cluster, &node.name, "False", 120);
    renew_lease(&node, SystemTime::now() - Duration::from_secs(7200));
    is_refused(&[], "still reports");
    renew_lease(&node, SystemTime::now() + Duration::from_secs(14));
    is_refused(&["--force"], "its kubelet is running");
    assert_eq!(space.claims().len(), 2);

    cluster.delete(&format!("{LEASES}/{}", node.name));
    report(&cluster, &node.name, "True", 0);
    is_refused(&["--force"], "an unfinished Pod");
    assert_eq!(space.claims().len(), 1);
    report(&cluster, &node.name, "False", 120);
    release(&node, &[]).ok();
    assert_eq!(space.claims(), [] as [Value; 0]);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn after_a_node_is_reimaged_our_messages_lead_to_freeing_only_the_old_machines_claims() {
    let cluster = shared();
    let space = Space::new(&cluster, "reimaged");
    let [node] = nodes(space, "10.53.1.0/28");
    let member = space.member("db-0", &node);
    let kept = member.run_on(&node);
    node.add("old").ok();
    fs::remove_dir_all(node.network.data_dir()).unwrap();
    node.set_machine_id("new");
    report_machine_id(&node, "new");
    report(&cluster, &node.name, "True", 0);
    space.pod("web", &node.name, None).run_on(&node);
    space.member("db-1", &node).run_on(&node);
    let of_the_new_machine = || {
        let claims = space.claims().into_iter();
        Vec::from_iter(claims.filter(|it| it["spec"]["machineID"] == "new"))
    };
    let new = of_the_new_machine();

    assert!(
        member
            .add(&node)
            .refused(11)
            .contains("release --node reimaged-0")
    );
    assert!(
        release(&node, &[])
            .stderr
            .contains("add --force, which frees only its claims")
    );
    assert!(
        release(&node, &["--force"])
            .ok()
            .stdout
            .contains("freed 2 claims")
    );
    assert_eq!(release(&node, &["--force"]).status, Some(1));
    assert_eq!((of_the_new_machine(), space.claims().len()), (new, 3));
    assert_eq!(member.add(&node).ip(), kept);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn the_controller_marks_unmarks_and_frees_and_follows_the_cluster_back_to_a_snapshot() {
    let cluster = alone();
    let space = Space::new(&cluster, "watched");
    let [node] = nodes(space, "10.52.0.0/16");
    let set = space.stateful_set("db", 2);
    node.add("web").ok();
    let block = space.only_claim();
    let members = ["db-0", "db-1"].map(|name| space.member(name, &node));
    members.iter().for_each(|member| drop(member.run_on(&node)));
    let snapshot = Snapshot::take(&cluster);
    let controller = Controller::start(&cluster, &[]);
    let await_ages = |count: usize| {
        eventually("kubectl shows the marks", || {
            let table = cluster.kubectl(&[
                "get",
                "blockclaims",
                "--field-selector=spec.addressSpace=watched",
            ]);
            assert!(!table.contains("<invalid>"), "{table}");
            let column = table.find("ORPHANED").unwrap();
            let ages = table
                .lines()
                .filter(|line| line.as_bytes()[column].is_ascii_digit());
            (ages.count() == count).then_some(())
        });
    };
    await_ages(0);
    cluster.delete(&node.path());
    await_ages(3);
    node.register();
    await_ages(0);
    eventually("the claim has its Events", || {
        (events_of(&cluster, &block) == ["NodeReturned", "Orphaned"]).then_some(())
    });
    members[1].end_on(&node);
    cluster.request("PATCH", &set, &json!({"spec": {"replicas": 1}}));
    eventually("the member's address is free", || {
        (space.claims().len() == 2).then_some(())
    });

    snapshot.restore();
    cluster.delete(&node.path());
    await_ages(3);
    let old = json!({"status": {"orphanedSince": "2020-01-01T00:00:00Z"}});
    cluster.request("PATCH", &path_of(&block), &old);
    eventually("the block is free", || {
        (space.claims().len() == 2).then_some(())
    });
    assert!(controller.get("/healthz").is_some());
    members
        .iter()
        .for_each(|member| cluster.force_delete(&member.path()));
}
