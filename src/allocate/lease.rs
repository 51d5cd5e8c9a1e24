use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::address::Address;

/// A digest of the kernel's boot ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boot(pub u64);

/// A time that no clock step can move: microseconds of `CLOCK_BOOTTIME` in one boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub boot: Boot,
    pub micros: u64,
}

impl Moment {
    /// How long before `now` this was, if it was in the same boot.
    pub fn age(self, now: Moment) -> Option<Duration> {
        let micros = now.micros.checked_sub(self.micros)?;
        (self.boot == now.boot).then(|| Duration::from_micros(micros))
    }

    pub fn is_within(self, limit: Duration, now: Moment) -> bool {
        self.age(now).is_some_and(|age| age < limit)
    }
}

/// One interface of one container: with the network, the key of a lease.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attachment {
    pub container: String,
    /// Empty in a lease adopted from an old host-local, which did not record it.
    pub ifname: String,
}

impl Attachment {
    /// Whether a lease recorded for `self` belongs to `caller`.
    pub fn covers(&self, caller: &Attachment) -> bool {
        self.container == caller.container
            && (self.ifname.is_empty() || self.ifname == caller.ifname)
    }
}

impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "container {} interface {:?}",
            self.container, self.ifname
        )
    }
}

/// A mounted network namespace, as ADD saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Netns {
    pub path: PathBuf,
    pub inode: u64,
    /// The mount namespace in which `path` meant this.
    pub seen_from: u64,
}

/// Information for people, never a key. Unknown fields are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    Attachment(Attachment),
    /// No record says whose it is, but it was seen in use. Held until the survey shows otherwise.
    Found,
    /// Its record was lost and nothing could vouch for it. Held until a reboot or `release`.
    SetAside,
}

/// Whoever a file names, if it names anyone.
impl From<Option<Attachment>> for Holder {
    fn from(attachment: Option<Attachment>) -> Holder {
        attachment.map_or(Holder::Found, Holder::Attachment)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub holder: Holder,
    pub since: Moment,
    pub persistent: bool,
    /// The prefix length and gateway that ADD returned, for when the pool is no longer configured.
    pub prefix: Option<u8>,
    pub gateway: Option<Address>,
    pub netns: Option<Netns>,
    pub pod: Pod,
}

impl Lease {
    pub fn bare(holder: Holder, since: Moment, persistent: bool) -> Lease {
        Lease {
            holder,
            since,
            persistent,
            prefix: None,
            gateway: None,
            netns: None,
            pod: Pod::default(),
        }
    }

    pub fn attachment(&self) -> Option<&Attachment> {
        match &self.holder {
            Holder::Attachment(attachment) => Some(attachment),
            Holder::Found | Holder::SetAside => None,
        }
    }
}

impl fmt::Display for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.holder {
            Holder::Attachment(attachment) if self.pod.name.is_empty() => attachment.fmt(f),
            Holder::Attachment(attachment) => {
                write!(
                    f,
                    "pod {}/{} ({attachment})",
                    self.pod.namespace, self.pod.name
                )
            }
            Holder::Found => f.write_str("an unknown holder that was found using it"),
            Holder::SetAside => f.write_str("an unknown holder whose record was lost"),
        }
    }
}

/// What is known of one address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Unused,
    Released { at: Moment, by: Option<Attachment> },
    Leased(Lease),
}

impl Record {
    /// The lease, unless a reboot has ended it. In a `persistent` network none does.
    pub fn lease(&self, boot: Boot, persistent: bool) -> Option<&Lease> {
        match self {
            Record::Leased(lease) if persistent || lease.persistent || lease.since.boot == boot => {
                Some(lease)
            }
            _ => None,
        }
    }

    /// Who holds the address, or last did.
    pub fn attachment(&self) -> Option<&Attachment> {
        match self {
            Record::Unused => None,
            Record::Released { by, .. } => by.as_ref(),
            Record::Leased(lease) => lease.attachment(),
        }
    }
}
