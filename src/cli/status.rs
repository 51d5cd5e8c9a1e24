//! How a command ends.

/// Errors end here as text for a person, so their types no longer matter.
pub(super) type Error = Box<dyn std::error::Error>;

pub(super) type Result<T> = std::result::Result<T, Error>;

/// A command's exit status.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Fine = 0,
    /// Findings, or a failure that has been reported.
    Trouble = 1,
    Usage = 2,
}

impl Status {
    pub(super) fn fine_if(fine: bool) -> Status {
        if fine { Status::Fine } else { Status::Trouble }
    }
}
