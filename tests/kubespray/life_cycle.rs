//! A cluster after its first day: nodes come and go, releases change, and it is reset.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::ansible::CONF;
use crate::cluster::{Cluster, text};
use crate::site::{NODES, Site, Way};
use crate::support::{EXE, previous_release};
use crate::with_nodes::{CLAIMS, dual_stack, within};

const RULES_AND_ROUTES: &str = "(iptables-save; ip6tables-save) | grep BLOCK-IPAM || true
    ip route show proto 177; ip -6 route show proto 177";

#[track_caller]
pub fn assert_nothing_is_left(site: &Cluster, node: &str) {
    let files = "find /etc/systemd/system /etc/default /usr/local/bin -name 'block-ipam*'
        systemctl list-units --no-legend --state=active,activating 'block-ipam*'";
    assert_eq!(site.sh(node, &format!("{files}\n{RULES_AND_ROUTES}")), "");
}

fn nodes_with_claims(site: &Site) -> Vec<String> {
    let claims = site.items(CLAIMS);
    let mut nodes = Vec::from_iter(claims.iter().map(|it| it["spec"]["node"].to_string()));
    nodes.sort();
    nodes.dedup();
    nodes
}

#[test]
#[ignore = "needs root, Ansible, nodes, the git history and time"]
fn the_previous_release_is_upgraded_node_by_node_to_the_agent_and_a_reset_leaves_nothing() {
    let mut site = Site::up(Way::Playbook, "", dual_stack("cni"));
    site.vars["block_ipam_file"] = text(previous_release()).into();
    site.play(&site.previous_playbook()).changed();
    let old = site.start_pods("old");
    // The role must leave units alone that it did not install.
    let by_hand = format!(
        "cp '{}'/* /etc/systemd/system",
        text(&site.scratch("conf/systemd"))
    );
    site.sh("n1", &by_hand.replace('*', "block-ipam-metrics.*"));

    site.vars["block_ipam_file"] = EXE.into();
    site.vars["block_ipam_agent"] = false.into();
    site.ansible(&["--limit", "n1"]).changed();
    site.sh("n1", "test -e /etc/systemd/system/block-ipam-metrics.timer");
    site.sh("n1", "! ls /etc/systemd/system | grep ipam-gc-nodes");
    site.await_controller();
    let mixed = site.start_pods("mixed");
    site.ping("n1-mixed", &[&old[1][..], &mixed[1]].concat());

    site.vars
        .as_object_mut()
        .unwrap()
        .remove("block_ipam_agent");
    site.vars["block_ipam_metrics_address"] = "[::]:9177".into();
    site.vars["block_ipam_controller_metrics_address"] = "[::]:9178".into();
    site.vars["block_ipam_metrics_dir"] = "/var/lib/node exporter".into();
    site.ansible(&[]).changed();
    site.ping("n1-old", &site.start_pods("new")[1]);
    let both =
        "systemctl start block-ipam-metrics.service; cat '/var/lib/node exporter/block-ipam.prom'
        curl -s http://127.0.0.1:9177/metrics";
    let used = r#"used_addresses{network="k8s-pod-network",pool="10.70.0.0/16"} 3"#;
    assert_eq!(site.sh("n2", both).matches(used).count(), 2);
    site.sh(
        "n2",
        "! ls /etc/systemd/system | grep -e ipam-routes -e ipam-gc.timer",
    );
    site.sh("n1", "curl -sf http://127.0.0.1:9178/readyz");
    site.ansible(&[]).changed_nothing();

    // What Kubespray's reset does to our files, when our roles are not on its path.
    for node in NODES {
        assert!(site.sh(node, RULES_AND_ROUTES).contains("via 10.99.0.1"));
        site.sh(node, "rm -r /opt/cni /etc/cni /var/lib/cni");
    }
    site.run(&["poweroff", "n2"]);
    site.run(&["boot", "n2"]);
    assert_eq!(site.sh("n2", RULES_AND_ROUTES), "");
    let reset = format!("{CONF}/block-ipam-reset.yml");
    site.play(Path::new(&reset)).changed();
    for node in NODES {
        assert_nothing_is_left(&site, node);
    }
    site.play(Path::new(&reset)).changed_nothing();
}

#[test]
#[ignore = "needs root, Ansible, nodes, KUBESPRAY and the git history"]
fn real_kubespray_scales_past_its_node_prefix_upgrades_removes_a_node_and_resets() {
    // The pool is one podCIDR of the default /24.
    let vars = json!({
        "kube_network_plugin": "custom_cni", "kube_pods_subnet": "10.70.0.0/24",
        "skip_confirmation": true, "reset_confirmation": true, "drain_grace_period": 1,
    });
    let mut site = Site::up(Way::Kubespray, "", vars);
    site.vars["block_ipam_file"] = text(previous_release()).into();
    site.nodes = &["n1"];
    site.ansible(&[]).refused("and this role needs");
    site.sh("n1", "test ! -e /opt/cni/bin/block-ipam");

    // It differs from the executable, so that there is something to upgrade.
    let earlier = site.scratch("earlier-build");
    fs::write(&earlier, [fs::read(EXE).unwrap(), vec![0]].concat()).unwrap();
    site.vars["block_ipam_file"] = text(&earlier).into();
    site.ansible(&[]).changed();
    site.nodes = &NODES;
    let scale = site.kubespray("scale.yml", &["--tags=network", "--limit=n2"]);
    scale.changed();
    let old = site.start_pods("old");
    assert!(within(&old[1][0], "10.70.0.0/24"));
    site.ping("n1-old", &old[1]);

    site.vars["block_ipam_file"] = EXE.into();
    let upgrade = site.kubespray("upgrade-cluster.yml", &["--tags=network"]);
    upgrade.changed();
    for node in NODES {
        site.sh(node, &format!("cmp '{EXE}' /opt/cni/bin/block-ipam"));
    }
    site.ping(
        "n1-old",
        &[&old[1][..], &site.start_pods("new")[1]].concat(),
    );

    // The test nodes' operating system needs no setting up, and they have no resolver to restore.
    let skip = "--skip-tags=bootstrap_os,resolvconf";
    assert_eq!(nodes_with_claims(&site), [r#""n1""#, r#""n2""#]);
    let removal = site.kubespray("remove-node.yml", &[skip, "--extra-vars=node=n2"]);
    removal.changed();
    assert_eq!(nodes_with_claims(&site), [r#""n1""#]);
    assert_nothing_is_left(&site, "n2");

    site.nodes = &["n1"];
    site.kubespray("reset.yml", &[skip]).changed();
    assert_nothing_is_left(&site, "n1");
    site.sh("n1", "test ! -e /opt/cni && test ! -e /var/lib/cni");
}

#[test]
#[ignore = "needs root, Ansible, nodes and KUBESPRAY"]
fn real_kubespray_makes_a_new_control_plane_node_ready_before_its_network_play() {
    let mut site = Site::up(Way::Kubespray, "", dual_stack("custom_cni"));
    site.nodes = &["n1"];
    site.ansible(&[]).changed();

    site.control_plane = &NODES;
    site.sh("n2", "rm /opt/cni/bin/ptp");
    let early = ["--tags=block_ipam", "--skip-tags=network"];
    site.kubespray("cluster.yml", &early).changed();
    site.ping("n1-a", &site.start_pods("a")[1]);
    let again = site.kubespray("cluster.yml", &early).log();
    assert!(
        again.contains("See what the node has") && !again.contains("Install the executable"),
        "{again}"
    );
}
