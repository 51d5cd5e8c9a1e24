//! The two flags of calico-ipam, for when the executable stands in for it.

use super::output::print;
use super::status::{Result, Status};

/// `None` unless the arguments are one of them. They are in Go's style, which
/// takes one dash or two.
pub fn answer() -> Option<Result<Status>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [flag] = &arguments[..] else {
        return None;
    };
    let answer = match flag.to_str()? {
        "-v" | "--v" => concat!("block-ipam ", env!("CARGO_PKG_VERSION"), "\n"),
        "-upgrade" | "--upgrade" => {
            "block-ipam: -upgrade does nothing. To import host-local's leases into Calico, run \
             Calico's own calico-ipam -upgrade.\n"
        }
        _ => return None,
    };
    Some(print(answer).map(|()| Status::Fine))
}
