//! The Ansible role in `conf/kubespray`, run by real Ansible.

#[path = "../support/cluster.rs"]
mod cluster;
#[path = "../support/image.rs"]
mod image;
#[path = "../support/mod.rs"]
mod support;

mod ansible;
mod calico_node;
mod real_calico;
mod settings;
mod simulated_calico;
mod site;
mod with_nodes;
