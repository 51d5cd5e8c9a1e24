//! The role under a script that does what Calico's installer does.

use std::path::Path;

use serde_json::json;

use crate::ansible::{CONF, FIXTURES};
use crate::calico_node;
use crate::cluster::text;
use crate::site::{NODES, Site, Way};
use crate::support::EXE;

fn start_calico(site: &Site) {
    let fixtures = Path::new(FIXTURES);
    calico_node::import_image(
        site,
        &fixtures.join("install-cni"),
        &fixtures.join("calico"),
    );
    crate::calico::define_resources(site);
    let admin = site.admin_kubeconfig();
    for node in NODES {
        let kubeconfig = "/etc/cni/net.d/calico-kubeconfig";
        site.run(&["exec", node, "cp", text(&admin), kubeconfig]);
    }
    calico_node::apply(site, &json!({"type": "calico-ipam", "assign_ipv4": "true"}));
}

/// The deprecated patch, with a word of the operator's own beside ours, and a link on each node.
fn install_the_old_way(site: &Site) {
    let patch = std::fs::read_to_string(format!("{CONF}/../calico/keep-block-ipam.yaml")).unwrap();
    let patch = patch.replace("value: calico-ipam", "value: calico-ipam,tuning");
    site.kubectl(&[
        "--namespace=kube-system",
        "patch",
        "ds/calico-node",
        "--patch",
        &patch,
    ]);
    calico_node::await_rollout(site);
    for node in NODES {
        site.run(&["plugin", node, EXE]);
        site.sh(node, "ln -sf block-ipam /opt/cni/bin/calico-ipam");
    }
}

#[test]
#[ignore = "needs root, Ansible and nodes"]
fn the_installer_stops_skipping_calico_ipam_only_once_every_node_has_the_units() {
    let site = Site::up(Way::Playbook, "", json!({"kube_network_plugin": "calico"}));
    start_calico(&site);
    install_the_old_way(&site);

    site.ansible(&["--limit", "n1"]).changed();
    assert_eq!(calico_node::skips(&site).unwrap(), "calico-ipam,tuning");

    site.ansible(&[]).changed();
    assert_eq!(calico_node::skips(&site).unwrap(), "tuning");
    calico_node::await_rollout(&site);
    for node in NODES {
        assert!(calico_node::is_linked(&site, node));
        // So the installer did replace the link, and the units made it again.
        site.sh(
            node,
            "journalctl --identifier block-ipam-calico | grep \"'calico-ipam' -> 'block-ipam'\"",
        );
    }

    // An upgrade of Calico: its installer brings other executables.
    let newer = std::fs::read_to_string(format!("{FIXTURES}/calico")).unwrap() + "# newer\n";
    let calico = site.scratch("calico");
    std::fs::copy(format!("{FIXTURES}/calico"), &calico).unwrap();
    std::fs::write(&calico, &newer).unwrap();
    calico_node::import_image(&site, &Path::new(FIXTURES).join("install-cni"), &calico);
    calico_node::restart(&site);
    calico_node::await_links(&site);
    assert_eq!(site.sh("n2", "cat /opt/cni/bin/calico"), newer);

    site.ansible_with(json!({"block_ipam_state": "absent"}))
        .changed();
    for node in NODES {
        assert_eq!(
            site.sh(node, "/opt/cni/bin/calico-ipam"),
            "Calico's calico-ipam\n"
        );
        let left = "find /opt/cni /etc/systemd/system -name 'block-ipam*'
                    systemctl list-units --all --no-legend 'block-ipam*'";
        assert_eq!(site.sh(node, left), "");
    }
}
