//! Kubespray's own role for Calico, from bare nodes, with images made of Calico's programs.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::{Value, json};

use crate::bare_site::BareSite;
use crate::calico_node::cni_image;
use crate::image::Image;
use crate::mirror::{Mirror, add_iptables, with_programs};
use crate::support::page::examples;

/// The least that VXLAN needs of calico-node's services.
const NODE: &str = "calico-node -startup; export NODENAME=$(cat /var/lib/calico/nodename)
    calico-node -allocate-tunnel-addrs & calico-node -complete-startup &
    FELIX_FELIXHOSTNAME=$NODENAME FELIX_DATASTORETYPE=kubernetes FELIX_XDPENABLED=false exec calico-felix";

/// Kubespray's manifests give the rights that one release needs, so no newer one will do.
fn program(name: &str) -> PathBuf {
    let folder = env::var_os("KUBESPRAY_CALICO").expect("KUBESPRAY_CALICO names Calico's programs");
    Path::new(&folder).join(name)
}

fn add_calico(mirror: &mut Mirror, definitions: &Path) {
    let files = fs::read_dir(program("crds")).unwrap().flatten();
    let texts = Vec::from_iter(files.map(|file| fs::read_to_string(file.path()).unwrap()));
    fs::write(definitions, texts.join("\n---\n")).unwrap();
    mirror.add_file("calico_crds", definitions);
    let checksums = json!({"no_arch": {"3.31.5": mirror.vars["calico_crds_checksum"]}});
    (mirror.vars).insert("calico_crds_checksums".into(), checksums);
    mirror.add_file("calicoctl", &program("calicoctl"));

    let plugins = cni_image(&program("install"), &program("calico"));
    mirror.add_image("cni", &plugins, json!({}));
    let node = with_programs(&["ip", "ipset"]);
    add_iptables(&node);
    for name in ["calico-node", "calico-felix"] {
        node.copy(&program(name), &format!("/bin/{name}"));
    }
    mirror.add_image("node", &node, json!({"Cmd": ["sh", "-ec", NODE]}));
    let controllers = Image::busybox();
    for name in ["kube-controllers", "check-status"] {
        controllers.copy(&program(name), &format!("/usr/bin/{name}"));
    }
    fs::create_dir(controllers.path("/status")).unwrap();
    std::os::unix::fs::chown(controllers.path("/status"), Some(999), None).unwrap();
    let config = json!({"Cmd": ["/usr/bin/kube-controllers"], "User": "999"});
    mirror.add_image("kube-controllers", &controllers, config);
}

#[test]
#[ignore = "needs root, Ansible, nodes, KUBESPRAY, KUBESPRAY_CALICO and CRICTL"]
fn kubespray_builds_a_cluster_with_its_own_calico_and_block_ipam_in_calico_ipams_place() {
    let (mut site, hosts) = (BareSite::up(2), ["n1", "n2"]);
    let definitions = site.scratch("crds.yaml");
    add_calico(&mut site.mirror, &definitions);
    let of_the_page: Value = serde_saphyr::from_str(&examples("kubespray")[2].text).unwrap();
    site.vars["kube_network_plugin"] = of_the_page["kube_network_plugin"].clone();
    site.vars["calico_iptables_backend"] = "NFT".into();
    site.kubespray("cluster.yml", &[]).changed();
    site.fetch_kubeconfig();
    site.start_pods("a", &hosts, false);
    site.assert_sound(&hosts);
    for host in hosts {
        let version = site.sh(
            host,
            "/opt/cni/bin/calico-ipam -v; ip link show vxlan.calico",
        );
        assert!(version.starts_with("block-ipam "), "{version}");
    }
    let definitions = site.kubectl(&["get", "crd", "--output=name"]);
    assert!(!definitions.contains("block-ipam"), "{definitions}");
}
