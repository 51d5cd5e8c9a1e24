//! An API server that is starting has yet to read anybody's rights, and answers 403.

use std::thread;

use serde_json::json;

use crate::cluster::{Cluster, eventually};
use crate::controller::Controller;
use crate::rig::{Space, alone, install_manifests};

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_403_is_a_missing_right_only_if_the_server_says_that_it_is_ready() {
    let _quiet = alone();
    let cluster = Cluster::up(0, &[]);
    install_manifests(&cluster);
    let node = Space::new(&cluster, "starting").node("a", json!({"pools": "10.50.0.0/16"}));
    let take_away = |binding: &str, path: &str| {
        cluster.delete(&format!(
            "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{binding}"
        ));
        eventually("the right is gone", || {
            let (code, _) = cluster.request_as(&node.name, "GET", path, &json!(null));
            (code == 403).then_some(())
        });
    };
    take_away("block-ipam-node", crate::rig::CLAIMS);
    let message = node.add("first").refused(7);
    assert!(message.contains("block-ipam manifests"), "{message}");

    // Now it answers a node as one that is starting does.
    cluster.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/system:discovery");
    take_away("system:public-info-viewer", "/readyz");
    let message = node.add("first").refused(11);
    assert!(
        message.contains("not ready yet") && !message.contains("manifests"),
        "{message}"
    );
    cluster.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/block-ipam-gc");
    let controller = Controller::launch(&cluster, &[]);
    let complaint = eventually("the controller complains", || {
        let log = controller.log();
        let (_, rest) = log.split_once("cannot watch the pods")?;
        Some(rest.split_once('\n')?.0.to_owned())
    });
    assert!(complaint.contains("not ready yet"), "{complaint}");
    drop(controller);

    install_manifests(&cluster);
    cluster.run(&["api", "stop"]);
    thread::scope(|scope| {
        scope.spawn(|| cluster.run(&["api", "start"]));
        eventually("an ADD is served after a real start", || {
            let reply = node.add("first");
            assert!(reply.success() || reply.code() == Some(11), "{reply:?}");
            reply.success().then_some(())
        });
    });
}
