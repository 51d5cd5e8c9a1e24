//! Whether an address is in use. [`Judge`] is the one place that says so, from what these see:
//!
//! | Witness | Sees | When |
//! |---|---|---|
//! | `kernel` | addresses in each netns that has an ID; routes to pods | under the network's lock |
//! | `survey` | addresses in each netns that is mounted or has a process | with no lock |
//! | `results` | addresses in the results that the runtime and Multus cache, for live sandboxes | with no lock |
//!
//! A new witness is a file here that returns [`Witness`]es, and a call to it in `KernelView::take`
//! if it cannot block, or in `Survey::take` if it can. Only `other_networks` discards one.

mod judge;
mod kernel;
mod other_networks;
mod results;
mod sandbox;
mod survey;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io;

use nix::errno::Errno;

pub use judge::{Judge, Obstacle};
pub use sandbox::Sandbox;

use crate::address::Address;
use crate::allocate::{Attachment, Cause, NetnsRef};
use crate::host::{Netlink, has_left};
use survey::Survey;

/// A failure to look that may pass, so the call should be repeated.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot tell which addresses are in use, so none is freed or given out: {0}")]
pub struct Interrupted(String);

/// An answer, or the lasting cause for which there is none.
type Sight<T> = Result<Result<T, Cause>, Interrupted>;

/// One sign that an address is in use.
#[derive(Clone, Debug)]
struct Witness {
    address: Address,
    netns: NetnsRef,
    /// The network and the attachment, if the sign names them.
    attached: Option<(String, Attachment)>,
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

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    /// A CNI call, whose namespaces are the runtime's.
    Runtime,
    /// A command, which may be run from anywhere.
    Operator,
}

/// What one call has seen of the host. It outlasts each holding of the network's lock.
pub struct Evidence {
    caller: Caller,
    netlink: RefCell<Option<Netlink>>,
    survey: OnceCell<Sight<Survey>>,
    survey_wanted: Cell<bool>,
}

impl Evidence {
    pub fn new(caller: Caller) -> Evidence {
        Evidence {
            caller,
            netlink: RefCell::default(),
            survey: OnceCell::new(),
            survey_wanted: Cell::new(false),
        }
    }

    pub fn caller(&self) -> Caller {
        self.caller
    }

    /// Whether a judge has just stopped for lack of a survey, which it may not take under a lock.
    pub fn wants_survey(&self) -> bool {
        self.survey_wanted.take()
    }

    /// The caller must not hold the network's lock.
    pub fn take_survey(&self) {
        self.survey.get_or_init(Survey::take);
    }

    /// Puts a question to the kernel, once more if it fails in a way that may pass.
    fn ask<T>(&self, question: impl Fn(&Netlink) -> io::Result<T>) -> Sight<T> {
        let attempt = || {
            // After a failure a socket may have part of an answer left in it, so it is dropped.
            let netlink = self.netlink.take().map_or_else(Netlink::open, Ok)?;
            let answer = question(&netlink)?;
            self.netlink.replace(Some(netlink));
            Ok(answer)
        };
        sort_out(attempt(), Cause::NoIds).or_else(|_| sort_out(attempt(), Cause::NoIds))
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

fn is_still_there(netns: &NetnsRef) -> bool {
    let known = netns.path.as_deref().zip(netns.inode);
    known.is_some_and(|(path, inode)| !has_left(path, inode))
}

/// Tells what this kernel or these rights will never allow from a failure that may pass.
fn sort_out<T>(result: io::Result<T>, cause: fn(String) -> Cause) -> Sight<T> {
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
