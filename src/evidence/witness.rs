//! A sign that an address is in use, and the ways in which looking for one can fail.

use std::collections::BTreeMap;
use std::io;

use nix::errno::Errno;

use crate::address::Address;
use crate::allocate::{Attachment, Cause, NetnsRef};
use crate::host::has_left;

/// A failure to look that may pass, so the call should be repeated.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot tell which addresses are in use, so none is freed or given out: {0}")]
pub struct Interrupted(pub(super) String);

/// An answer, or the lasting cause for which there is none.
pub(super) type Sight<T> = Result<Result<T, Cause>, Interrupted>;

/// One sign that an address is in use.
#[derive(Clone, Debug)]
pub(super) struct Witness {
    pub(super) address: Address,
    pub(super) netns: NetnsRef,
    /// The network and the attachment, if the sign names them.
    pub(super) attached: Option<(String, Attachment)>,
}

/// What this network's own records say of an address whose witnesses are being weighed.
#[derive(Clone, Copy)]
pub enum OwnRecord<'a> {
    Free,
    /// It is held for nobody in particular, or its record is lost.
    Nameless,
    Of(&'a Attachment),
}

impl<'a> OwnRecord<'a> {
    pub fn held_by(holder: Option<&'a Attachment>) -> OwnRecord<'a> {
        holder.map_or(OwnRecord::Nameless, OwnRecord::Of)
    }
}

/// One sentence for each cause for which leases could not be judged.
pub fn explain_unjudged(causes: impl IntoIterator<Item = Cause>) -> Vec<String> {
    let mut counts = BTreeMap::<Cause, usize>::new();
    for cause in causes {
        *counts.entry(cause).or_default() += 1;
    }
    let sentence =
        |(cause, count)| format!("cannot tell whether {count} of the leases are dead: {cause}");
    counts.into_iter().map(sentence).collect()
}

pub(super) fn is_still_there(netns: &NetnsRef) -> bool {
    let known = netns.path.as_deref().zip(netns.inode);
    known.is_some_and(|(path, inode)| !has_left(path, inode))
}

/// Tells what this kernel or these rights will never allow from a failure that may pass.
pub(super) fn sort_out<T>(result: io::Result<T>, cause: fn(String) -> Cause) -> Sight<T> {
    use Errno::{
        EACCES, EAFNOSUPPORT, EINVAL, ENOENT, ENOPROTOOPT, ENOSYS, EOPNOTSUPP, EPERM,
        EPROTONOSUPPORT,
    };
    let error = match result {
        Ok(answer) => return Ok(Ok(answer)),
        Err(error) => error,
    };
    match error.raw_os_error().map(Errno::from_raw) {
        Some(
            EPERM | EACCES | EINVAL | ENOENT | ENOSYS | EOPNOTSUPP | ENOPROTOOPT | EAFNOSUPPORT
            | EPROTONOSUPPORT,
        ) => Ok(Err(cause(error.to_string()))),
        _ => Err(Interrupted(error.to_string())),
    }
}
