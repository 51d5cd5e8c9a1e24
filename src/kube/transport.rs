//! What carries a request to an API server, and its answer back.

use std::ops::ControlFlow;
use std::time::Instant;

use serde_json::Value;

use super::clock::Clock;
use super::error::Result;

pub type Request = http::Request<Vec<u8>>;

/// An answer with an error's HTTP status.
pub struct Rejection {
    pub code: u16,
    pub message: String,
}

/// What the server said. An error around this means that it said nothing.
pub type Answer<T> = std::result::Result<T, Rejection>;

/// It repeats no request: callers decide what is safe to repeat.
pub trait Transport {
    /// Gets ready to send. If this fails, no request has left the host.
    fn connect(&self, deadline: Instant) -> Result<()>;

    /// The body of the answer.
    fn exchange(&self, request: Request, deadline: Instant) -> Result<Answer<String>>;

    /// As the last answer showed it.
    fn clock(&self) -> Clock;

    /// Shows `on_event` each event, until it has seen enough or the server ends the watch.
    fn watch(
        &self,
        request: Request,
        deadline: Instant,
        on_event: &mut dyn FnMut(Value) -> ControlFlow<()>,
    ) -> Result<Answer<()>>;
}

#[cfg(test)]
thread_local! {
    /// The seam for the simulation: a thread of a test that sets it reaches no other API server.
    pub static STAND_IN: std::cell::RefCell<Option<std::rc::Rc<dyn Transport>>> = Default::default();
}
