//! Both modes on a real Kubernetes, always with a kubelet's credentials.

#[path = "../support/cluster.rs"]
mod cluster;
#[path = "../support/controller.rs"]
mod controller;
#[path = "../support/drain.rs"]
mod drain;
#[path = "../../src/simulation/server/mod.rs"]
#[allow(dead_code)] // The simulation uses more of it.
mod server;
#[path = "../support/mod.rs"]
mod support;

mod access;
mod address_pools;
mod adopt;
mod agent;
mod around;
mod claims;
mod client;
mod contract;
mod dead_nodes;
mod from_anywhere;
mod front;
mod incidents;
mod laptop;
mod machines;
mod manifests;
mod namesakes;
mod namesakes_with_nodes;
mod neighbours;
mod node_defaults;
mod old_servers;
mod on_request;
mod orphans;
mod outage;
mod pod_cidr;
mod pool_status;
mod proxy;
mod races;
mod reachable;
mod readers;
mod real_whereabouts;
mod requests;
mod reservations;
mod restore;
mod rig;
mod routes;
mod saved;
mod selectors;
mod starting;
mod sticky;
mod sticky_changes;
mod sticky_policy;
mod sticky_vms;
mod sticky_with_nodes;
mod stored;
mod take_over;
mod tenants;
mod tight;
mod turmoil;
mod unknown_fields;
mod vouching;
mod whereabouts;
mod with_nodes;
mod workloads;
mod yielding;
