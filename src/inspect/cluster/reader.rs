//! Reads long lists, and says how far it has got.

use crate::kube::{Api, ApiError, Result};

/// Is told what is being read, and how many have been so far.
pub type ShowProgress<'a> = &'a dyn Fn(&str, usize);

pub(super) struct Reader<'a> {
    pub(super) api: &'a Api,
    pub(super) progress: ShowProgress<'a>,
    pub(super) warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(api: &'a Api, progress: ShowProgress<'a>) -> Reader<'a> {
        Reader {
            api,
            progress,
            warnings: Vec::new(),
        }
    }

    /// To be called for each object of a list.
    pub(super) fn ticker(&self, what: &'static str) -> impl FnMut() + use<'a> {
        let (progress, mut count) = (self.progress, 0);
        progress(what, count);
        move || {
            count += 1;
            if count % 500 == 0 {
                progress(what, count);
            }
        }
    }

    /// What the credentials may not read is left out with a warning.
    pub(super) fn optional<T: Default>(&mut self, what: &str, result: Result<T>) -> Result<T> {
        match result {
            Err(error) if error.is(403) || matches!(error, ApiError::Setup { .. }) => {
                self.warnings.push(format!("{what} are left out: {error}"));
                Ok(T::default())
            }
            result => result,
        }
    }
}
