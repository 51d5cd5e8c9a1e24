//! Calico's resources, with schemas that take anything.

use crate::cluster::Cluster;

const KINDS: [(&str, &str); 7] = [
    ("BlockAffinity", "blockaffinities"),
    ("ClusterInformation", "clusterinformations"),
    ("IPAMBlock", "ipamblocks"),
    ("IPAMConfig", "ipamconfigs"),
    ("IPAMHandle", "ipamhandles"),
    ("IPPool", "ippools"),
    ("IPReservation", "ipreservations"),
];

pub fn define_resources(cluster: &Cluster) {
    let schemas = KINDS.map(|(kind, plural)| {
        include_str!("open-schema.yaml")
            .replace("__KIND__", kind)
            .replace("__PLURAL__", plural)
    });
    cluster.apply(&schemas.concat());
    await_resources(cluster);
}

pub fn await_resources(cluster: &Cluster) {
    cluster.kubectl(&[
        "wait",
        "--for=condition=Established",
        "crd",
        "--all",
        "--timeout=3m",
    ]);
}
