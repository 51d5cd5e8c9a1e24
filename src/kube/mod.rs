//! The Kubernetes API: the client, the node's own Node, and the copy kept of what was learnt.

mod api;
mod connect;
mod node;

pub use api::{Api, ApiError, List, Meta};
pub use node::{Node, report_exhaustion};
