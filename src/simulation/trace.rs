//! What happened in a history, and the part of it that explains a failure.

use std::time::Duration;

use crate::address::AddressSet;

/// Enough to read at a glance.
const LINES_SHOWN: usize = 50;

#[derive(PartialEq)]
pub enum Subject {
    /// A read, a warning, or the start of a call.
    Detail,
    /// Something that befell a node or the cluster.
    Incident,
    Addresses(AddressSet),
}

#[derive(Default, PartialEq)]
pub struct Trace(Vec<(Duration, Subject, String)>);

impl Trace {
    pub fn add(&mut self, time: Duration, subject: Subject, text: String) {
        self.0.push((time, subject, text));
    }

    /// The last incidents, and the last lines about these addresses.
    pub fn about(&self, addresses: &AddressSet) -> String {
        self.show(LINES_SHOWN, |subject| match subject {
            Subject::Detail => false,
            Subject::Incident => true,
            Subject::Addresses(some) => !some.intersect(addresses).is_empty(),
        })
    }

    pub fn whole(&self) -> String {
        self.show(usize::MAX, |_| true)
    }

    fn show(&self, most: usize, wanted: impl Fn(&Subject) -> bool) -> String {
        let lines = Vec::from_iter(self.0.iter().filter(|(_, subject, _)| wanted(subject)));
        let last = lines[lines.len().saturating_sub(most)..].iter();
        last.map(|(time, _, text)| format!("{:11.4}  {text}\n", time.as_secs_f64()))
            .collect()
    }
}
