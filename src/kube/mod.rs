//! The Kubernetes API: the client, and the objects of others that we read.

mod ambient;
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

pub use ambient::ambient_access;
pub use api::{Api, ApiError, List, Meta, OtherFields, selector_value};
pub use attachment::NetworkAttachment;
pub use node::{Node, report_exhaustion};
pub use pod::PodObject;
