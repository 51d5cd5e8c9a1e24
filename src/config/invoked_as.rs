//! The name that the executable stands under.

/// The name that the plugin was called by, from `ipam.type`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InvokedAs {
    Own,
    HostLocal,
    CalicoIpam,
    Whereabouts,
}
