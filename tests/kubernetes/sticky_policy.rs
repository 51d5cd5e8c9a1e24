//! What the admission policy lets a node do to sticky addresses and to requests.

use serde_json::{Value, json};

use crate::rig::{CLAIMS, REQUESTS, Space, claim_object, path_of, shared};
use crate::sticky::nodes;

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_node_cannot_take_free_or_move_a_sticky_address_that_is_not_its_own() {
    let cluster = shared();
    let space = Space::new(&cluster, "guard");
    let [a, b] = nodes(space, "10.5.0.0/16");
    let pod = space.member("db-0", &a);
    pod.add(&a).ok();
    space.member("own-0", &b).add(&b).ok();
    let claim = || {
        let mut claims = space.claims().into_iter();
        (claims.find(|it| it["spec"]["node"] == "StatefulSet/guard/db-0/eth0")).unwrap()
    };
    let (of_a, of_b) = ("guard-0/block-ipam-holder", "guard-1/block-ipam-holder");
    let refusal = |node: &str, method, path: &str, body: &Value| {
        let path = format!("{path}?dryRun=All");
        let (code, answer) = cluster.request_as(node, method, &path, body);
        assert!(code >= 400, "{body} was let through");
        answer["message"].as_str().unwrap().to_owned()
    };
    let assert_refused = |node: &str, pointer: &str, value: Value, why: &str| {
        let mut changed = claim();
        let (section, key) = pointer.split_once('.').unwrap();
        changed[section][key] = value;
        let message = refusal(node, "PUT", &path_of(&changed), &changed);
        assert!(message.contains(why), "{pointer}: {message}");
    };
    let assert_b_cannot_delete = || {
        let message = refusal(&b.name, "DELETE", &path_of(&claim()), &Value::Null);
        assert!(message.contains("only itself"), "{message}");
    };

    assert_b_cannot_delete();
    assert_refused(&b.name, "metadata.labels", json!({}), "only itself");
    assert_refused(
        &b.name,
        "metadata.labels",
        json!({of_b: "db-0"}),
        "only itself",
    );
    assert_refused(
        &b.name,
        "metadata.labels",
        json!({of_a: "db-0", of_b: "db-0"}),
        "one holder",
    );
    assert_refused(
        &b.name,
        "spec.addresses",
        json!(["10.99.0.66"]),
        "only itself",
    );
    assert_refused(
        &a.name,
        "metadata.labels",
        json!({of_b: "db-0"}),
        "only itself",
    );
    assert_refused(
        &a.name,
        "status.orphanedSince",
        json!("2020-01-01T00:00:00Z"),
        "expire",
    );

    pod.del(&a);
    assert_b_cannot_delete();
    assert_refused(
        &b.name,
        "metadata.labels",
        json!({of_b: "db-0"}),
        "its own pod",
    );
    assert_refused(
        &b.name,
        "metadata.labels",
        json!({of_b: "own-0"}),
        "its own pod",
    );
    assert_refused(
        &b.name,
        "spec.addresses",
        json!(["10.99.0.66"]),
        "only itself",
    );

    for (workload, pod) in [
        ("StatefulSet/guard/db-1/eth0", "db-1"),
        ("StatefulSet/guard/db-1/eth0", "own-0"),
        ("VirtualMachine/guard/vm/eth0", "own-0"),
        (
            "VirtualMachine/guard/vm/eth0",
            &space.launcher("vm-two", "aaaaa", &b).name,
        ),
    ] {
        let mut new = claim_object("guard", workload, "10.5.9.9/32");
        new["metadata"]["labels"] = json!({of_b: pod});
        new["status"] = claim()["status"].clone();
        let message = refusal(&b.name, "POST", CLAIMS, &new);
        assert!(
            message.contains("its own pod"),
            "{workload} {pod}: {message}"
        );
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_node_cannot_pass_a_mirror_pod_off_as_a_member_or_a_launcher() {
    let cluster = shared();
    let space = Space::new(&cluster, "mirror");
    let [node] = nodes(space, "10.5.0.0/16");
    let uid = cluster.get(&node.path())["metadata"]["uid"].clone();
    for (name, expected) in [
        ("db-0", 403),
        ("virt-launcher-vm-aaaaa", 403),
        ("virt-launcher-vm-mirror-0", 403),
        ("proxy-mirror-0", 201),
    ] {
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": uid, "controller": true});
        let annotations = json!({"kubernetes.io/config.mirror": "hash"});
        let pod = json!({
            "metadata": {"name": name, "annotations": annotations, "ownerReferences": [owner]},
            "spec": {"nodeName": node.name, "containers": [{"name": "main", "image": "none"}]},
        });
        let pods = "/api/v1/namespaces/mirror/pods";
        let (code, answer) = cluster.request_as(&node.name, "POST", pods, &pod);
        assert_eq!(code, expected, "{name}: {answer}");
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_node_may_make_and_withdraw_only_its_own_requests() {
    let cluster = shared();
    let space = Space::new(&cluster, "pleas");
    space.plant("other", "10.5.0.0/26");
    let [a, b] = nodes(space, "10.5.0.0/26");
    a.add("late").refused(11);
    let [mut request] = space.requests().try_into().unwrap();
    let path = format!(
        "{REQUESTS}/{}",
        request["metadata"]["name"].as_str().unwrap()
    );
    let status =
        |method, path: &str, body: &Value| cluster.request_as(&b.name, method, path, body).0;
    assert_eq!(status("DELETE", &path, &Value::Null), 403);
    let mut forged = request.clone();
    forged["metadata"] = json!({"name": "forged"});
    assert_eq!(status("POST", REQUESTS, &forged), 403);
    request["spec"]["node"] = json!(b.name);
    assert_eq!(status("PUT", &path, &request), 403);
}
