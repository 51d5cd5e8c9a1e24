//! The role under a script that does what Calico's installer does.

use std::path::Path;

use serde_json::json;

use crate::ansible::FIXTURES;
use crate::calico_node;
use crate::cluster::text;
use crate::site::{NODES, Site, Way};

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

#[test]
#[ignore = "needs root, Ansible, nodes and time"]
fn the_link_outlasts_an_upgrade_of_calico_and_uninstalling_gives_the_place_back() {
    let site = Site::up(Way::Playbook, "", json!({"kube_network_plugin": "calico"}));
    start_calico(&site);
    calico_node::await_rollout(&site);

    site.ansible(&[]).changed();
    for node in NODES {
        assert!(calico_node::is_linked(&site, node));
        site.sh(
            node,
            "journalctl --identifier block-ipam-calico | grep 'took the place of calico-ipam'",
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
