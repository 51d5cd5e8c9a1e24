//! The Kubernetes API: the client, the node's own Node, and the copy kept of what was learnt.

mod api;
mod attachment;
mod bounded;
mod connect;
mod credential;
mod exec;
mod kubeconfig;
mod node;
mod pod;
mod program;
mod proxy;
mod transport;

pub use api::{Api, ApiError, List, Meta};
pub use attachment::NetworkAttachment;
pub use node::{Node, report_exhaustion};
pub use pod::PodObject;
