//! The Ansible role in `conf/kubespray`, run by real Ansible.

#[path = "../support/calico.rs"]
mod calico;
#[path = "../support/cluster.rs"]
mod cluster;
#[path = "../support/image.rs"]
mod image;
#[path = "../support/mod.rs"]
mod support;

mod ansible;
mod bare_site;
mod calico_node;
mod from_bare_nodes;
mod kubesprays_calico;
mod life_cycle;
mod mirror;
mod multus;
mod real_calico;
mod settings;
mod simulated_calico;
mod site;
mod stand_ins;
mod with_nodes;
