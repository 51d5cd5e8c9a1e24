//! What a later release or an administrator has written into our objects survives our updates.

use serde_json::{Value, json};

use crate::cluster::{Cluster, eventually};
use crate::rig::{REQUESTS, Space, alone, install_manifests, path_of, waits_for_others};
use crate::sticky;

/// Makes the definitions those of a release that has more fields.
fn widen_schemas(cluster: &Cluster) {
    for plural in ["blockclaims", "addressrequests"] {
        let path = format!(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.block-ipam.io"
        );
        let mut versions = cluster.get(&path)["spec"]["versions"].take();
        let fields = &mut versions[0]["schema"]["openAPIV3Schema"]["properties"];
        let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        fields["later"] = anything.clone();
        fields["spec"]["properties"]["later"] = anything.clone();
        fields["status"]["type"] = json!("object");
        fields["status"]["properties"]["later"] = anything;
        cluster.request("PATCH", &path, &json!({"spec": {"versions": versions}}));
    }
}

/// Adds fields to the object at `path`, has `update` change it, and looks for them afterwards.
#[track_caller]
fn assert_survive(cluster: &Cluster, path: &str, update: impl FnOnce()) {
    let later = json!({"list": [1, "two"], "large": u64::from(u32::MAX) + 1});
    let owner = json!({"apiVersion": "example.org/v1", "kind": "Team", "name": "red", "uid": "1"});
    let added = json!({
        "metadata": {"finalizers": ["example.org/keep"], "ownerReferences": [owner]},
        "later": later, "spec": {"later": later}, "status": {"later": later},
    });
    let fields = |object: &Value| {
        let pointers = [
            "/metadata/finalizers",
            "/metadata/ownerReferences",
            "/later",
            "/spec/later",
            "/status/later",
        ];
        pointers.map(|pointer| object.pointer(pointer).cloned())
    };
    let before = eventually("the new schema is in force", || {
        Some(cluster.request("PATCH", path, &added)).filter(|now| fields(now) == fields(&added))
    });
    update();
    let after = cluster.get(path);
    assert_ne!(
        after["metadata"]["generation"],
        before["metadata"]["generation"]
    );
    assert_eq!(fields(&after), fields(&added));
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn every_update_of_a_claim_or_a_request_keeps_the_fields_that_it_does_not_know() {
    let _quiet = alone();
    let cluster = Cluster::up(0, &[]);
    install_manifests(&cluster);
    widen_schemas(&cluster);

    let space = Space::new(&cluster, "later");
    let ipam = json!({"pools": "10.2.0.0/29", "blockSize": 29});
    let [a, mut b] = ["a", "b"].map(|name| space.node(name, ipam.clone()));
    (0..5).for_each(|pod| _ = a.add(&format!("pod{pod}")).ok());
    assert!(waits_for_others(&b.add("late")));
    let request = format!(
        "{REQUESTS}/{}",
        space.requests()[0]["metadata"]["name"].as_str().unwrap()
    );
    cluster.request(
        "PATCH",
        &request,
        &json!({"spec": {"expires": "2999-01-01T00:00:00Z"}}),
    );
    assert_survive(&cluster, &request, || {
        b.pass_seconds(61);
        assert!(waits_for_others(&b.add("late")));
    });

    let claim = path_of(&space.only_claim());
    assert_survive(&cluster, &claim, || {
        a.cli(&["gc"]).ok();
        assert_eq!(space.only_claim()["status"]["used"], 5);
    });
    assert_survive(&cluster, &claim, || {
        cluster.delete(&a.path());
        a.cli_as_admin(&["gc", "--nodes"]).ok();
    });
    assert_survive(&cluster, &claim, || {
        a.register();
        a.cli(&["gc"]).ok();
        assert!(space.only_claim()["status"]["orphanedSince"].is_null());
    });

    let space = Space::new(&cluster, "later-sticky");
    let [a, b] = sticky::nodes(space, "10.5.0.0/29");
    let member = space.member("db-0", &a);
    member.add(&a).ok();
    let claim = path_of(&space.only_claim());
    assert_survive(&cluster, &claim, || member.del(&a));
    assert_survive(&cluster, &claim, || {
        _ = space.member("db-0", &b).add(&b).ok()
    });
}
