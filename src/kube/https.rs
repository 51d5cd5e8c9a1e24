//! The transport to a real API server.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::ControlFlow;
use std::time::Instant;

use futures_util::StreamExt;
use http::header::DATE;
use kube::client::Body;
use kube::core::Status;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use super::clock::Clock;
use super::connect::{self, Connection};
use super::error::{ApiError, Result, causes};
use super::transport::{Answer, Rejection, Request, Transport};
use crate::config::Access;

pub struct Https {
    access: Access,
    connection: RefCell<Option<Result<Connection>>>,
    runtime: OnceCell<Runtime>,
    clock: Cell<Clock>,
}

impl Https {
    pub fn new(access: &Access) -> Https {
        Https {
            access: access.clone(),
            connection: RefCell::new(None),
            runtime: OnceCell::new(),
            clock: Cell::default(),
        }
    }

    /// Connecting may run a credential program, so even a failure to connect is remembered.
    /// Running out of time is not: a later request may be allowed more.
    fn client(&self, deadline: Instant) -> Result<kube::Client> {
        let mut connection = self.connection.borrow_mut();
        match &*connection {
            Some(Ok(known)) if !known.has_expired() => return Ok(known.client.clone()),
            Some(Err(error @ ApiError::Access(_))) => return Err(error.clone()),
            _ => {}
        }
        let opened = connect::open(&self.access, self.runtime()?, deadline);
        *connection = Some(opened.clone());
        Ok(opened?.client)
    }

    fn runtime(&self) -> Result<&Runtime> {
        if let Some(runtime) = self.runtime.get() {
            return Ok(runtime);
        }
        connect::use_built_in_resolver();
        let built = Builder::new_current_thread().enable_all().build();
        let runtime = built.map_err(|error| ApiError::Access(error.to_string()))?;
        Ok(self.runtime.get_or_init(|| runtime))
    }

    fn run<T>(
        &self,
        deadline: Instant,
        work: impl Future<Output = kube::Result<T>>,
    ) -> Result<Answer<T>> {
        let in_time = async { tokio::time::timeout_at(deadline.into(), work).await };
        match self.runtime()?.block_on(in_time) {
            Ok(Ok(body)) => Ok(Ok(body)),
            Ok(Err(kube::Error::Api(status))) => Ok(Err(Rejection {
                code: status.code,
                message: status.message,
            })),
            Ok(Err(error)) => Err(ApiError::NoAnswer(causes(&error))),
            Err(_) => Err(ApiError::out_of_time()),
        }
    }
}

impl Transport for Https {
    fn connect(&self, deadline: Instant) -> Result<()> {
        self.client(deadline).map(drop)
    }

    fn exchange(&self, request: Request, deadline: Instant) -> Result<Answer<String>> {
        let client = self.client(deadline)?;
        self.run(deadline, async {
            let (head, body) = client.send(request.map(Body::from)).await?.into_parts();
            let date = head.headers.get(DATE).and_then(|date| date.to_str().ok());
            if let Some(Ok(time)) = date.map(httpdate::parse_http_date) {
                self.clock.set(Clock::showing(time));
            }
            let text = String::from_utf8_lossy(&body.collect_bytes().await?).into_owned();
            if head.status.is_success() {
                return Ok(text);
            }
            let status: Value = serde_json::from_str(&text).unwrap_or_default();
            let status = Status::failure(status["message"].as_str().unwrap_or(&text), "");
            Err(kube::Error::Api(
                status.with_code(head.status.as_u16()).boxed(),
            ))
        })
    }

    fn clock(&self) -> Clock {
        self.clock.get()
    }

    fn watch(
        &self,
        request: Request,
        deadline: Instant,
        on_event: &mut dyn FnMut(Value) -> ControlFlow<()>,
    ) -> Result<Answer<()>> {
        let client = self.client(deadline)?;
        self.run(deadline, async {
            let mut events = std::pin::pin!(client.request_events::<Value>(request).await?);
            while let Some(event) = events.next().await {
                if on_event(json!(event?)).is_break() {
                    break;
                }
            }
            Ok(())
        })
    }
}

impl Drop for Https {
    fn drop(&mut self) {
        // Dropping the runtime would wait for a name lookup that hangs.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
