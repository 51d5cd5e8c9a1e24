//! A blocking client in which every call ends by a deadline.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::error::Error;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use http::Method;
use kube::core::WatchEvent;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use super::connect::{self, Connection};
use crate::config::Access;

/// Objects in one answer to a paged list.
const PAGE: &str = "1000";

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("cannot use the Kubernetes API: {0}")]
    Access(String),
    #[error("the Kubernetes API server gave no answer: {0}")]
    NoAnswer(String),
    #[error("the Kubernetes API server refused {request} with {code}: {message}")]
    Refused {
        request: String,
        code: u16,
        message: String,
    },
    /// The server answers, but what it holds must be left alone for now.
    #[error("{0}")]
    NotReady(String),
    /// Something that the cluster's administrator has to install or grant.
    #[error("{problem}; {remedy}")]
    Setup {
        problem: String,
        remedy: &'static str,
        missing: bool,
    },
}

impl ApiError {
    pub fn is(&self, status: u16) -> bool {
        matches!(self, ApiError::Refused { code, .. } if *code == status)
    }
}

pub(super) type Result<T> = std::result::Result<T, ApiError>;

/// The fields of an object that this release has no use for. An update replaces the whole object,
/// so it must write them back: they may be a later release's, or an administrator's.
pub type OtherFields = serde_json::Map<String, Value>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meta {
    pub name: String,
    #[serde(skip_serializing)]
    pub creation_timestamp: Option<String>,
    /// Of a list that has another page.
    #[serde(skip_serializing, rename = "continue")]
    pub next_page: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing)]
    pub deletion_timestamp: Option<String>,
    #[serde(flatten)]
    pub other: OtherFields,
    /// The API server keeps these two through an update, so they need not take up memory here.
    #[serde(skip_serializing)]
    pub managed_fields: IgnoredAny,
    #[serde(skip_serializing)]
    pub generation: IgnoredAny,
}

#[derive(Deserialize)]
pub struct List<T> {
    #[serde(default)]
    pub metadata: Meta,
    #[serde(default = "Vec::new")]
    pub items: Vec<T>,
}

/// Connects on first use, so that a call that needs no answer pays nothing.
pub struct Api {
    access: Access,
    deadline: Cell<Instant>,
    connection: RefCell<Option<Result<Connection>>>,
    runtime: OnceCell<Runtime>,
    has_sent_write: Cell<bool>,
}

impl Api {
    pub fn new(access: &Access) -> Api {
        Api {
            access: access.clone(),
            deadline: Cell::new(Instant::now()),
            connection: RefCell::new(None),
            runtime: OnceCell::new(),
            has_sent_write: Cell::new(false),
        }
    }

    /// Sets the deadline for the calls that follow, taken together.
    pub fn allow(&self, time: Duration) {
        self.deadline.set(Instant::now() + time);
    }

    /// Whether a write has been sent and not refused. One that got no answer may have been made.
    pub fn may_have_written(&self) -> bool {
        self.has_sent_write.get()
    }

    fn time_left(&self) -> Duration {
        self.deadline
            .get()
            .saturating_duration_since(Instant::now())
    }

    /// Waits for a random while that grows with `attempt`, before trying a lost race again.
    pub fn back_off(&self, attempt: u32) -> Result<()> {
        let wait = Duration::from_millis(fastrand::u64(..20 << attempt.min(5)));
        if self.pause(wait) {
            return Ok(());
        }
        Err(ApiError::NoAnswer(
            "time ran out while racing other nodes".into(),
        ))
    }

    /// `None` if there is no such object.
    pub fn get<T: DeserializeOwned>(&self, collection: &str, name: &str) -> Result<Option<T>> {
        match self.call(Method::GET, &member(collection, name), None) {
            Err(error) if error.is(404) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Whether any resource of this API group is installed. Anyone may ask that.
    pub fn serves(&self, group: &str) -> Result<bool> {
        Ok(self.get::<IgnoredAny>("/apis", group)?.is_some())
    }

    pub fn list<T: DeserializeOwned>(
        &self,
        collection: &str,
        query: &[(&str, &str)],
    ) -> Result<List<T>> {
        self.call(Method::GET, &with_query(collection, query), None)
    }

    /// Shows `each` every object of a consistent list, which is fetched a page at a time so that it
    /// is never in memory whole. Returns the list's version.
    pub fn for_each<T: DeserializeOwned>(
        &self,
        collection: &str,
        query: &[(&str, &str)],
        mut each: impl FnMut(T),
    ) -> Result<String> {
        let mut next_page = String::new();
        loop {
            let paging = [("limit", PAGE), ("continue", &next_page)];
            let page = self.list(collection, &[query, &paging].concat())?;
            page.items.into_iter().for_each(&mut each);
            next_page = page.metadata.next_page;
            if next_page.is_empty() {
                return Ok(page.metadata.resource_version);
            }
        }
    }

    /// The same, gathered.
    pub fn all<T: DeserializeOwned>(&self, collection: &str) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.for_each(collection, &[], |item| all.push(item))?;
        Ok(all)
    }

    pub fn create<T: DeserializeOwned>(
        &self,
        collection: &str,
        object: &impl Serialize,
    ) -> Result<T> {
        self.call(Method::POST, collection, Some(json!(object)))
    }

    /// Fails with 409 unless the object's `resourceVersion` is still the current one.
    pub fn replace<T: DeserializeOwned>(
        &self,
        collection: &str,
        name: &str,
        object: &impl Serialize,
    ) -> Result<T> {
        self.call(Method::PUT, &member(collection, name), Some(json!(object)))
    }

    /// A JSON merge patch.
    pub fn patch<T: DeserializeOwned>(
        &self,
        collection: &str,
        name: &str,
        patch: Value,
    ) -> Result<T> {
        self.call(Method::PATCH, &member(collection, name), Some(patch))
    }

    /// Deletes only that incarnation at that version, else fails with 409. Already gone is fine.
    pub fn delete(&self, collection: &str, name: &str, uid: &str, version: &str) -> Result<()> {
        let options = json!({ "preconditions": { "uid": uid, "resourceVersion": version } });
        match self.call::<Value>(Method::DELETE, &member(collection, name), Some(options)) {
            Err(error) if !error.is(404) => Err(error),
            _ => Ok(()),
        }
    }

    /// Deletes whatever has that name, if anything has.
    pub fn delete_any(&self, collection: &str, name: &str) -> Result<()> {
        match self.call::<Value>(Method::DELETE, &member(collection, name), None) {
            Err(error) if !error.is(404) => Err(error),
            _ => Ok(()),
        }
    }

    /// Shows `changed` each event after `version`, until it has seen enough or the server ends the
    /// watch after `length`.
    pub fn watch<T: Clone + DeserializeOwned>(
        &self,
        collection: &str,
        selector: &str,
        version: &str,
        length: Duration,
        mut changed: impl FnMut(WatchEvent<T>) -> ControlFlow<()>,
    ) -> Result<()> {
        let seconds = length.as_secs().to_string();
        let path = with_query(
            collection,
            &[
                ("watch", "1"),
                ("allowWatchBookmarks", "true"),
                ("fieldSelector", selector),
                ("resourceVersion", version),
                ("timeoutSeconds", &seconds),
            ],
        );
        let (client, request) = (self.client()?, request(Method::GET, &path, None)?);
        let outcome = self.run(async {
            let mut events = std::pin::pin!(client.request_events(request).await?);
            while let Some(event) = events.next().await {
                let flow = match event? {
                    WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
                    event => changed(event),
                };
                if flow.is_break() {
                    break;
                }
            }
            Ok(())
        });
        outcome?.map_err(|error| failure(&Method::GET, collection, error))
    }

    fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T> {
        serde_json::from_str(&self.exchange(method, path, body)?).map_err(|error| {
            ApiError::NoAnswer(format!("{path} gave something unexpected: {error}"))
        })
    }

    fn exchange(&self, method: Method, path: &str, body: Option<Value>) -> Result<String> {
        loop {
            let request = request(method.clone(), path, body.clone())?;
            let answer = self.run(self.client()?.request_text(request));
            let is_refused =
                matches!(&answer, Ok(Err(kube::Error::Api(status))) if status.code < 500);
            if method != Method::GET && !is_refused {
                self.has_sent_write.set(true);
            }
            let answer = answer?;
            // Nothing was done. A restarted server says this until its cache has filled.
            let is_busy = matches!(&answer, Err(kube::Error::Api(status)) if status.code == 429);
            if !(is_busy && self.pause(Duration::from_millis(fastrand::u64(500..1500)))) {
                return answer.map_err(|error| failure(&method, path, error));
            }
        }
    }

    /// Unless that would take all the time that is left.
    fn pause(&self, length: Duration) -> bool {
        let possible = length < self.time_left();
        if possible {
            std::thread::sleep(length);
        }
        possible
    }

    /// Connecting may run a credential program, so even a failure to connect is remembered.
    /// Running out of time is not: a later request may be allowed more.
    fn client(&self) -> Result<kube::Client> {
        let mut connection = self.connection.borrow_mut();
        match &*connection {
            Some(Ok(known)) if !known.has_expired() => return Ok(known.client.clone()),
            Some(Err(error @ ApiError::Access(_))) => return Err(error.clone()),
            _ => {}
        }
        let opened = connect::open(&self.access, self.runtime()?, self.deadline.get());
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

    fn run<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let deadline = self.deadline.get().into();
        self.runtime()?
            .block_on(async { tokio::time::timeout_at(deadline, work).await })
            .map_err(|_| ApiError::NoAnswer("time ran out".into()))
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        // Dropping the runtime would wait for a name lookup that hangs.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Text as a value in a field selector.
pub fn selector_value(text: &str) -> String {
    (text.replace('\\', r"\\").replace(',', r"\,")).replace('=', r"\=")
}

fn member(collection: &str, name: &str) -> String {
    const UNSAFE: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    format!("{collection}/{}", utf8_percent_encode(name, UNSAFE))
}

fn with_query(path: &str, query: &[(&str, &str)]) -> String {
    let pair = |(key, value): &(&str, &str)| {
        format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
    };
    format!(
        "{path}?{}",
        query.iter().map(pair).collect::<Vec<_>>().join("&")
    )
}

fn request(method: Method, path: &str, body: Option<Value>) -> Result<http::Request<Vec<u8>>> {
    let kind = match method {
        Method::PATCH => "application/merge-patch+json",
        _ => "application/json",
    };
    http::Request::builder()
        .method(method)
        .uri(path)
        .header(http::header::CONTENT_TYPE, kind)
        .body(
            body.map(|body| body.to_string().into_bytes())
                .unwrap_or_default(),
        )
        .map_err(|error| ApiError::Access(error.to_string()))
}

fn failure(method: &Method, path: &str, error: kube::Error) -> ApiError {
    match error {
        kube::Error::Api(status) if status.code >= 500 || status.code == 429 => {
            ApiError::NoAnswer(format!("{} {}", status.code, status.message))
        }
        kube::Error::Api(status) => ApiError::Refused {
            request: format!("{method} {}", path.split('?').next().unwrap_or(path)),
            code: status.code,
            message: status.message.trim().to_owned(),
        },
        error => ApiError::NoAnswer(causes(&error)),
    }
}

/// An error with each of its causes once.
pub(super) fn causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| (*cause).source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
