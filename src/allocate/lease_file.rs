//! Decides what to do where our record of an address and host-local's file for it differ.

use std::time::Duration;

use super::lease::{Attachment, Boots, Holder, Lease, Moment, Record};
use super::verdict::{Cause, User, Verdict};

/// How long after its ADD a pod may have nothing yet that shows its address to be in use. A
/// kubelet gives up on a sandbox after four minutes.
pub const SETTLING_TIME: Duration = Duration::from_secs(600);

/// One of host-local's lease files.
#[derive(Clone, Debug)]
pub struct LeaseFile {
    /// `None` if a crash left the file empty or unreadable.
    pub holder: Option<Attachment>,
    /// By the wall clock, which may have been stepped, so age alone proves nothing.
    pub age: Duration,
}

impl LeaseFile {
    /// The lease that the file stands for.
    pub fn lease(&self, now: Moment, persistent: bool) -> Lease {
        let since = now.earlier_by(self.age);
        Lease::bare(self.holder.clone().into(), since, persistent)
    }

    /// Whether we wrote it for `record`, a lease that a reboot has ended.
    pub fn is_left_from(&self, record: &Record, boots: &Boots) -> bool {
        matches!(record, Record::Leased(_))
            && record.lease(boots).is_none()
            && (self.holder.is_none() || self.holder.as_ref() == record.attachment())
    }

    fn is_old(&self, now: Moment) -> bool {
        self.age > SETTLING_TIME.min(now.uptime())
    }
}

#[derive(Debug, PartialEq)]
pub enum FileAction {
    Nothing,
    /// Make the file's holder the lease's, with what is known of its netns.
    Adopt(User),
    /// The two name different holders, and neither may be dropped yet.
    Conflict,
    WriteFile,
    /// The file is all that is left of a lease that a reboot ended.
    RemoveFile,
    /// End the lease, be it in the record or only in the file, for this reason.
    Free(&'static str),
}

/// `mirrored`: we write a file for each of our leases, as in host-local mode. `judge` gives the
/// verdict on a lease or, given none, on the address; it is asked only if that matters.
pub fn file_action<E>(
    record: &Record,
    file: Option<&LeaseFile>,
    mirrored: bool,
    persistent: bool,
    now: Moment,
    boots: &Boots,
    judge: impl Fn(Option<&Lease>) -> Result<Verdict, E>,
) -> Result<FileAction, E> {
    const LEAKED: &str = "host-local leaked it";
    let adopt = |verdict| match verdict {
        Verdict::InUse(user) => FileAction::Adopt(user),
        _ => FileAction::Adopt(User::default()),
    };
    let Some(lease) = record.lease(boots) else {
        let Some(file) = file else {
            return Ok(FileAction::Nothing);
        };
        let was_unproven = matches!(record, Record::Leased(lease) if lease.is_unproven());
        return Ok(match judge(None)? {
            verdict @ Verdict::InUse(_) => adopt(verdict),
            // The boot that is over had only taken the file in. Its pod may be another host's.
            verdict @ Verdict::Unknown(Cause::SharedFolder) if was_unproven => adopt(verdict),
            _ if file.is_left_from(record, boots) => FileAction::RemoveFile,
            Verdict::Gone if file.is_old(now) && !persistent => FileAction::Free(LEAKED),
            verdict => adopt(verdict),
        });
    };
    let may_end = !lease.is_persistent();
    let is_dead = || Ok(may_end && judge(Some(lease))? == Verdict::Gone);
    let named = file.and_then(|file| file.holder.as_ref());
    if named.is_some() && named != lease.attachment() {
        // host-local has seen our file, if we write one, so it must have served our holder's DEL.
        let is_replaced = mirrored || !matches!(lease.holder, Holder::Attachment(_));
        if is_replaced || is_dead()? {
            return Ok(adopt(judge(None)?));
        }
        return Ok(FileAction::Conflict);
    }
    let is_given_up = file.is_none_or(|file| file.is_old(now));
    if lease.is_unproven() && may_end && is_given_up {
        match judge(None)? {
            Verdict::Gone => return Ok(FileAction::Free(LEAKED)),
            Verdict::Unknown(Cause::SharedFolder) if file.is_none() => {
                return Ok(FileAction::Free("host-local freed it"));
            }
            _ => {}
        }
    }
    let agrees = file.is_some() && named == lease.attachment();
    Ok(if agrees || !mirrored {
        FileAction::Nothing
    } else if is_dead()? {
        FileAction::Free("its netns is gone")
    } else {
        FileAction::WriteFile
    })
}

#[cfg(test)]
mod tests {
    use super::super::examples::{NOW, attachment};
    use super::super::lease::Boot;
    use super::*;

    fn record(word: &str) -> Record {
        let adopted = Lease::bare(Holder::Attachment(attachment("a")), NOW, false);
        let mut ours = adopted.clone();
        ours.prefix = Some(24);
        match word {
            "adopted" => ours = adopted,
            "ended" => ours.since.boot = Boot(1),
            "adopted, ended" => (ours.prefix, ours.since.boot) = (None, Boot(1)),
            "pinned" => ours.persistent = true,
            "unused" => return Record::Unused,
            _ => {}
        }
        Record::Leased(ours)
    }

    fn file(word: &str) -> Option<LeaseFile> {
        let (name, age) = match word.strip_prefix("old ") {
            Some(name) => (name, SETTLING_TIME * 2),
            None => (word, Duration::ZERO),
        };
        let holder = Some(attachment(name)).filter(|_| name != "empty");
        Some(LeaseFile { holder, age }).filter(|_| name != "none")
    }

    #[test]
    fn records_and_files_are_brought_to_agree_without_freeing_what_may_be_in_use() {
        let (used, gone) = (&Verdict::InUse(User::default()), &Verdict::Gone);
        let unknown = &Verdict::Unknown(Cause::NoNetns);
        let shared = &Verdict::Unknown(Cause::SharedFolder);
        for (ours, theirs, mirrored, verdict, expected) in [
            ("unused", "none", true, gone, "Nothing"),
            ("unused", "a", true, gone, "Adopt"),
            ("unused", "a", false, gone, "Adopt"),
            ("unused", "old a", true, gone, "Free"),
            ("unused", "old a", true, unknown, "Adopt"),
            ("unused", "old a", true, used, "Adopt"),
            ("ended", "a", true, unknown, "RemoveFile"),
            ("ended", "a", true, used, "Adopt"),
            ("ended", "b", true, gone, "Adopt"),
            ("leased", "old a", true, gone, "Nothing"),
            ("leased", "b", true, used, "Adopt"),
            ("leased", "b", false, used, "Conflict"),
            ("leased", "b", false, gone, "Adopt"),
            ("leased", "none", true, unknown, "WriteFile"),
            ("leased", "empty", true, used, "WriteFile"),
            ("leased", "none", true, gone, "Free"),
            ("leased", "none", false, gone, "Nothing"),
            ("pinned", "none", true, gone, "WriteFile"),
            ("adopted", "a", true, gone, "Nothing"),
            ("adopted", "old a", true, gone, "Free"),
            ("adopted", "none", false, gone, "Free"),
            ("adopted", "none", true, used, "WriteFile"),
            ("unused", "old a", true, shared, "Adopt"),
            ("adopted", "old a", true, shared, "Nothing"),
            ("adopted", "none", true, shared, "Free"),
            ("ended", "a", true, shared, "RemoveFile"),
            ("adopted, ended", "a", true, shared, "Adopt"),
        ] {
            let judge = |_: Option<&Lease>| Ok::<_, ()>(verdict.clone());
            let (file, boots) = (file(theirs), NOW.boot.into());
            let action = file_action(
                &record(ours),
                file.as_ref(),
                mirrored,
                false,
                NOW,
                &boots,
                judge,
            );
            let action = format!("{:?}", action.unwrap());
            let case = format!("{ours}, file {theirs}, {mirrored}, {verdict:?}: {action}");
            assert!(action.starts_with(expected), "{case}");
        }
    }
}
