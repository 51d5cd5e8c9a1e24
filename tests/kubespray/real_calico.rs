//! The role under Calico's real installer, main plugin and Felix.

use std::env;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::calico_node;
use crate::cluster::text;
use crate::site::{NODES, Site, Way};
use crate::support::{EXE, previous_release};

const CALICO: &str = "/apis/crd.projectcalico.org/v1";

fn program(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("CALICO_BIN").expect("CALICO_BIN names Calico's programs")).join(name)
}

fn start_calico(site: &Site, ipam: &Value, pools: &[&str], vxlan: &str) {
    calico_node::import_image(site, &program("install"), &program("calico"));
    site.kubectl(&["create", "-f", text(&program("crds"))]);
    crate::calico::await_resources(site);
    for (index, cidr) in pools.iter().enumerate() {
        let pool = json!({
            "apiVersion": "crd.projectcalico.org/v1", "kind": "IPPool",
            "metadata": {"name": format!("pool-{index}")},
            "spec": {"cidr": cidr, "vxlanMode": vxlan, "ipipMode": "Never"},
        });
        site.request("POST", &format!("{CALICO}/ippools"), &pool);
    }
    calico_node::apply(site, ipam);
    for (node, host) in NODES.into_iter().zip(11..) {
        let annotations = json!({
            "projectcalico.org/IPv4Address": format!("10.99.0.{host}/24"),
            "projectcalico.org/IPv6Address": format!("fd99::{host}/64"),
        });
        site.request(
            "PATCH",
            &format!("/api/v1/nodes/{node}"),
            &json!({"metadata": {"annotations": annotations}}),
        );
        let datastore = format!(
            "export DATASTORE_TYPE=kubernetes KUBECONFIG={}",
            text(&site.admin_kubeconfig())
        );
        // It gives up if the kubelet updates the Node just then; calico-node would be restarted.
        let tunnel = format!(
            "{datastore}; mkdir -p /var/lib/calico /run/calico
             allocate() {{ NODENAME={node} {} -allocate-tunnel-addrs -allocate-tunnel-addrs-run-once; }}
             allocate || allocate",
            text(&program("calico-node"))
        );
        site.sh(node, &tunnel);
        let felix = format!(
            "{datastore}; FELIX_DATASTORETYPE=kubernetes FELIX_FELIXHOSTNAME={node} \
             FELIX_USAGEREPORTINGENABLED=false FELIX_METADATAADDR=None FELIX_XDPENABLED=false \
             FELIX_LOGFILEPATH=none FELIX_LOGSEVERITYSYS=none exec {}",
            text(&program("calico-felix"))
        );
        site.run(&["daemon", node, "felix", "sh", "-c", &felix]);
    }
    calico_node::await_rollout(site);
}

fn holds(site: &Site, node: &str, addresses: &[String]) -> bool {
    let leases = site.leases(node);
    addresses
        .iter()
        .all(|address| leases.iter().any(|lease| lease.0 == *address))
}

fn assert_all_differ(pods: &[[Vec<String>; 2]]) {
    let mut addresses: Vec<_> = pods.iter().flatten().flatten().collect();
    addresses.sort();
    assert!(
        addresses.windows(2).all(|pair| pair[0] != pair[1]),
        "{pods:?}"
    );
}

#[test]
#[ignore = "needs root, Ansible, nodes and CALICO_BIN"]
fn it_replaces_calico_ipam_survives_restarts_and_hands_back_with_nodes() {
    let vars = json!({
        "kube_network_plugin": "calico", "ipv6_stack": true,
        "kube_pods_subnet": "10.74.0.0/16", "kube_pods_subnet_ipv6": "fd74::/112",
    });
    let mut site = Site::up(Way::Playbook, "", vars);
    let ipam = json!({"type": "calico-ipam", "assign_ipv4": "true", "assign_ipv6": "true"});
    start_calico(&site, &ipam, &["10.74.0.0/16", "fd74::/112"], "Always");
    let before = site.start_pods("before");
    let (untouched, crds) = (site.footprint(), site.crds());
    site.ansible(&["--check"]).changed();
    assert_eq!(site.footprint(), untouched);

    site.ansible(&[]).changed();
    assert_eq!(site.crds(), crds);
    assert!(NODES.iter().all(|node| calico_node::is_linked(&site, node)));
    assert_eq!(calico_node::skips(&site), None);
    calico_node::apply(&site, &ipam);
    calico_node::restart(&site);
    calico_node::await_links(&site);
    let during = site.start_pods("during");
    assert!(holds(&site, "n1", &during[0]) && holds(&site, "n2", &during[1]));
    site.ping("n1-during", &[&before[1][..], &during[1]].concat());
    site.ansible(&[]).changed_nothing();

    site.vars["block_ipam_state"] = "absent".into();
    site.ansible(&[]).changed();
    assert_eq!(site.footprint(), untouched);
    let after = site.start_pods("after");
    site.ping("n1-after", &during[1]);
    assert_all_differ(&[before, during, after]);
    let blocks = site.get(&format!("{CALICO}/ipamblocks")).to_string();
    assert!(
        blocks.contains("n2-during") && !blocks.contains("block-ipam."),
        "{blocks}"
    );
}

#[test]
#[ignore = "needs root, Ansible, nodes, CALICO_BIN and the git history"]
fn it_upgrades_what_the_previous_role_installed_with_nodes() {
    let vars = json!({"kube_network_plugin": "calico", "kube_pods_subnet": "10.76.0.0/16"});
    let mut site = Site::up(Way::Playbook, "", vars);
    let ipam = json!({"type": "calico-ipam", "assign_ipv4": "true"});
    start_calico(&site, &ipam, &["10.76.0.0/16"], "Always");
    site.vars["block_ipam_file"] = text(previous_release()).into();
    site.play(&site.previous_playbook()).changed();
    let before = site.start_pods("before");
    let untouched = site.footprint();
    site.vars["block_ipam_file"] = EXE.into();
    site.ansible(&["--check"]).changed();
    assert_eq!(site.footprint(), untouched);

    site.ansible(&[]).changed();
    calico_node::await_links(&site);
    let after = site.start_pods("after");
    for (index, node) in NODES.into_iter().enumerate() {
        assert!(holds(&site, node, &before[index]) && holds(&site, node, &after[index]));
    }
    site.ping("n1-after", &before[1]);
    site.ansible(&[]).changed_nothing();
}

#[test]
#[ignore = "needs root, Ansible, nodes and CALICO_BIN"]
fn it_follows_calico_ipam_host_local_and_gives_way_to_host_local_with_nodes() {
    let vars = json!({
        "kube_network_plugin": "calico", "calico_ipam_host_local": true, "ipv6_stack": true,
        "calico_network_backend": "bird", "calico_vxlan_mode": "Never", "calico_vxlan_mode_ipv6": "Never",
        "kube_pods_subnet": "10.75.0.0/16", "kube_pods_subnet_ipv6": "fd75::/112",
    });
    let mut site = Site::up(Way::Playbook, "10.75.0.0/16,fd75::/112", vars);
    let ipam = json!({"type": "host-local", "subnet": "usePodCidr"});
    start_calico(&site, &ipam, &["10.75.0.0/16", "fd75::/112"], "Never");
    site.run(&["routes"]); // In BIRD's place.

    site.ansible(&[]).changed();
    calico_node::restart(&site);
    let ours = site.start_pods("ours");
    assert_eq!(ours[1].len(), 2);
    assert!(holds(&site, "n2", &ours[1]));
    site.ping("n1-ours", &ours[1]);
    site.ansible(&[]).changed_nothing();

    site.vars["block_ipam_state"] = "absent".into();
    site.ansible(&[]).changed();
    let config = site.get("/api/v1/namespaces/kube-system/configmaps/calico-config");
    assert!(
        !config["data"].to_string().contains("block-ipam"),
        "{config}"
    );
    assert_all_differ(&[ours, site.start_pods("after")]);
}
