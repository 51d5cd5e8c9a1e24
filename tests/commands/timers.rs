//! The shipped units, under a real systemd on a node with a real pod.

use std::path::Path;

use serde_json::json;

use crate::ROOT;
use crate::cluster::{Cluster, eventually};
use crate::metrics::samples;

#[test]
#[ignore = "needs root and a cluster's programs"]
fn with_nodes_the_services_see_and_free_a_dead_lease_and_spare_a_live_one() {
    let cluster = Cluster::up(1, &[("CLUSTER_SYSTEMD", "1")]);
    let ipam = json!({"type": "block-ipam", "pools": "10.49.8.0/24", "ledger": "file"});
    let plugin = json!({"type": "ptp", "ipam": ipam});
    cluster.install(
        "n1",
        &json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [plugin]}),
    );
    cluster.create_pod("n1", "web");
    assert_eq!(cluster.pod_addresses("web"), ["10.49.8.2"]);
    let lost = json!({"cniVersion": "1.0.0", "name": "pods", "ipam": ipam});
    cluster.sh(
        "n1",
        &format!(
            "ip netns add lost
             echo '{lost}' | CNI_COMMAND=ADD CNI_CONTAINERID=lost CNI_IFNAME=eth0 CNI_PATH=/opt/cni/bin \
                 CNI_NETNS=/run/netns/lost /opt/cni/bin/block-ipam
             ip netns delete lost
             mkdir -p /run/systemd/system"
        ),
    );
    for unit in ["gc.service", "gc.timer", "metrics.service", "metrics.timer"] {
        let name = format!("block-ipam-{unit}");
        let text =
            std::fs::read_to_string(Path::new(ROOT).join("conf/systemd").join(&name)).unwrap();
        let copy = cluster.write(&name, &text);
        cluster.sh(
            "n1",
            &format!("cp '{}' /run/systemd/system", copy.display()),
        );
    }
    let verified = "systemctl daemon-reload; systemd-analyze verify --man=no /run/systemd/system/block-ipam-* 2>&1";
    assert_eq!(cluster.sh("n1", verified), "");

    let leases = |before: &str| {
        let file = "/var/lib/prometheus/node-exporter/block-ipam.prom";
        let text = cluster.sh("n1", &format!("{before}; cat {file} 2>/dev/null || true"));
        let count = |state| {
            Some(
                samples(&text)
                    .get(&*format!("leases{{network=\"pods\",state=\"{state}\"}}"))?
                    .to_string(),
            )
        };
        Some([count("leased")?, count("dead")?])
    };
    cluster.sh(
        "n1",
        "systemctl start block-ipam-gc.timer block-ipam-metrics.timer",
    );
    // Stopped before it can fire, so that the dead lease is there to be seen.
    cluster.sh("n1", "systemctl stop block-ipam-gc.timer");
    assert_eq!(
        eventually("the timer writes metrics", || leases("true")),
        ["1", "1"]
    );
    let collected = leases("systemctl start block-ipam-gc; systemctl restart block-ipam-metrics");
    assert_eq!(collected.unwrap(), ["1", "0"]);
}
