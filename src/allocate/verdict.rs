//! What the judge in `evidence` says of an address.

use serde::{Deserialize, Serialize};

use super::lease::{Attachment, NetnsRef};

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    InUse(User),
    /// Provably unused.
    Gone,
    /// Frees nothing, and is never stored as "nothing there".
    Unknown(Cause),
}

impl Verdict {
    pub fn is_in_use(&self) -> bool {
        matches!(self, Verdict::InUse(_))
    }
}

/// As much as is known of whoever uses an address.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct User {
    pub netns: NetnsRef,
    pub attachment: Option<Attachment>,
}

/// Why there is no proof either way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Cause {
    #[error("their ADD named no network namespace, so only DEL, `release` or a reboot ends them")]
    NoNetns,
    #[error("they were taken too recently, and their pods may still be starting")]
    TooRecent,
    #[error(
        "this is not the network namespace in which the plugin is called; a pod needs \
         hostNetwork, and a unit must not have PrivateNetwork="
    )]
    OtherNetns,
    #[error(
        "this is not known to be the PID namespace in which the plugin is called, so processes \
         may be hidden; a pod needs hostPID"
    )]
    OtherPidNamespace,
    #[error("they were taken under another hostname and boot, and that host may still be running")]
    OtherHost,
    #[error("other hosts may share the state's folder, and their pods cannot be seen from here")]
    SharedFolder,
    #[error("they were taken in a mount namespace that is out of sight")]
    OtherMountNamespace,
    #[error("other network namespaces cannot be entered, which takes CAP_SYS_ADMIN: {0}")]
    NoSurvey(String),
    #[error(
        "the kernel does not answer for network namespaces by ID, which takes Linux 5.0, \
         netlink sockets and CAP_NET_ADMIN: {0}"
    )]
    NoIds(String),
}

/// The namespaces from which a process sees the host.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vantage {
    pub pid_namespace: u64,
    /// Stored at a fixed width, since the kernel numbers its namespaces ever higher.
    #[serde(with = "postcard::fixint::le")]
    pub netns: u64,
}

impl Vantage {
    /// The kernel gives its first PID namespace, which contains all others, this inode.
    const OUTERMOST: u64 = 0xEFFF_FFFC;

    pub fn sees_every_process(self) -> bool {
        self.pid_namespace == Vantage::OUTERMOST
    }

    /// What keeps a process here from seeing all that the runtime sees, if anything does.
    /// `runtime` is where the runtime has called from in this boot.
    pub fn blind_spot(self, runtime: Option<Vantage>) -> Option<Cause> {
        if runtime.is_some_and(|runtime| runtime.netns != self.netns) {
            return Some(Cause::OtherNetns);
        }
        if runtime == Some(self) || self.sees_every_process() {
            return None;
        }
        Some(Cause::OtherPidNamespace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_runtimes_namespaces_or_the_outermost_see_everything() {
        let at = |pid_namespace, netns| Vantage {
            pid_namespace,
            netns,
        };
        let outermost = Vantage::OUTERMOST;
        for (here, runtime, blind_spot) in [
            (at(5, 1), Some(at(5, 1)), None),
            (at(outermost, 1), Some(at(5, 1)), None),
            (at(outermost, 1), None, None),
            (at(6, 1), Some(at(5, 1)), Some(Cause::OtherPidNamespace)),
            (at(6, 1), None, Some(Cause::OtherPidNamespace)),
            (at(outermost, 2), Some(at(5, 1)), Some(Cause::OtherNetns)),
        ] {
            assert_eq!(here.blind_spot(runtime), blind_spot, "{here:?} {runtime:?}");
        }
    }
}
