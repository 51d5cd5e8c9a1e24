//! A blocking client in which every request ends by a deadline.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use kube::core::WatchEvent;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::clock::Clock;
use super::error::{ApiError, Result};
use super::https::Https;
use super::meta::{List, Table};
use super::transport::{Answer, Rejection, Request, Transport};
use crate::config::Access;
use crate::host;

/// Where no deadline ends a run of lost races, this many do.
const MOST_RACES: u32 = 200;
/// How many characters of a server's error are passed on.
const LONGEST_MESSAGE: usize = 1000;
/// Objects in one answer to a paged list.
const PAGE: u32 = 1000;
const JSON: &str = "application/json";
const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

/// A handle on one connection to the API server, with a limit on the time that its requests take.
pub struct Api {
    transport: Rc<dyn Transport>,
    has_sent_write: Rc<Cell<bool>>,
    limit: Limit,
}

#[derive(Clone, Copy)]
enum Limit {
    EachRequest(Duration),
    AllRequests(Instant),
}

impl Api {
    /// Connects on first use, so that a call that needs no answer pays nothing.
    pub fn new(access: &Access, for_each_request: Duration) -> Api {
        Api {
            transport: transport_to(access),
            has_sent_write: Rc::default(),
            limit: Limit::EachRequest(for_each_request),
        }
    }

    /// The same connection, for requests that may take this long together.
    pub fn within(&self, time: Duration) -> Api {
        self.until(host::instant() + time)
    }

    pub fn until(&self, deadline: Instant) -> Api {
        self.with_limit(Limit::AllRequests(deadline))
    }

    pub fn for_each_request(&self, time: Duration) -> Api {
        self.with_limit(Limit::EachRequest(time))
    }

    fn with_limit(&self, limit: Limit) -> Api {
        Api {
            transport: self.transport.clone(),
            has_sent_write: self.has_sent_write.clone(),
            limit,
        }
    }

    /// Whether a write has been sent over this connection and not refused. One that got no answer
    /// may have been made.
    pub fn may_have_written(&self) -> bool {
        self.has_sent_write.get()
    }

    /// The API server's, once it has answered on this connection.
    pub fn clock(&self) -> Clock {
        self.transport.clock()
    }

    /// Waits for a random while that grows with `attempt`, before trying a lost race again.
    pub fn back_off(&self, attempt: u32) -> Result<()> {
        rare_path!("a lost race is tried again");
        let wait = Duration::from_millis(fastrand::u64(..20 << attempt.min(5)));
        if attempt < MOST_RACES && pause(wait, self.deadline()) {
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

    /// The same of one resource, by the path of its `collection`.
    pub fn serves_resource(&self, collection: &str) -> Result<bool> {
        let (version, name) = collection.rsplit_once('/').unwrap_or_default();
        let served: Value = match self.call(Method::GET, version, None) {
            Err(error) if error.is(404) => return Ok(false),
            served => served?,
        };
        let mut resources = served["resources"].as_array().into_iter().flatten();
        Ok(resources.any(|resource| resource["name"] == name))
    }

    pub fn list<T: DeserializeOwned>(
        &self,
        collection: &str,
        query: &[(&str, &str)],
    ) -> Result<List<T>> {
        self.call(Method::GET, &with_query(collection, query), None)
    }

    /// The names in a collection of custom resources, as the API server has them cached. It is the table
    /// that `kubectl get` prints, which costs a small part of what the objects would.
    pub fn cached_names(&self, collection: &str, labels: &str) -> Result<List<String>> {
        let query = [
            ("labelSelector", labels),
            ("resourceVersion", "0"),
            ("includeObject", "None"),
        ];
        let path = with_query(collection, &query);
        let table: Table = self.call_for(TABLE, Method::GET, &path, None)?;
        Ok(table.names())
    }

    /// Shows `each` every object of a consistent list, which is fetched a page at a time so that it
    /// is never in memory whole. Returns the list's version.
    pub fn for_each<T: DeserializeOwned>(
        &self,
        collection: &str,
        query: &[(&str, &str)],
        each: impl FnMut(T),
    ) -> Result<String> {
        self.in_pages(PAGE, collection, query, each)
    }

    pub(super) fn in_pages<T: DeserializeOwned>(
        &self,
        size: u32,
        collection: &str,
        query: &[(&str, &str)],
        mut each: impl FnMut(T),
    ) -> Result<String> {
        let (limit, mut next_page) = (size.to_string(), String::new());
        loop {
            let paging = [("limit", limit.as_str()), ("continue", &next_page)];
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

    /// The same of the object's `status`.
    pub fn patch_status(&self, collection: &str, name: &str, patch: Value) -> Result<()> {
        let path = member(collection, name) + "/status";
        self.call::<IgnoredAny>(Method::PATCH, &path, Some(patch))
            .map(drop)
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
    pub fn watch<T: DeserializeOwned>(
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
        let mut outcome = Ok(());
        let mut on_event = |event| match serde_json::from_value(event) {
            Ok(WatchEvent::Error(status)) => {
                outcome = Err(failure(
                    &Method::GET,
                    collection,
                    status.code,
                    &status.message,
                ));
                ControlFlow::Break(())
            }
            Ok(event) => changed(event),
            Err(error) => {
                outcome = Err(unexpected(collection, &error));
                ControlFlow::Break(())
            }
        };
        let mut was_ready = false;
        loop {
            let request = request(JSON, Method::GET, &path, None)?;
            let answer = (self.transport).watch(request, self.deadline(), &mut on_event)?;
            let Err(Rejection { code, message }) = answer else {
                return outcome;
            };
            if code != 403 || was_ready {
                return Err(failure(&Method::GET, collection, code, &message));
            }
            // If it is ready, it may have become so only since, and is asked once more.
            was_ready = self.is_ready(self.deadline())?;
            if !was_ready {
                return Err(starting(&message));
            }
        }
    }

    fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T> {
        self.call_for(JSON, method, path, body)
    }

    fn call_for<T: DeserializeOwned>(
        &self,
        accepted: &str,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T> {
        let deadline = self.deadline();
        let mut was_ready = false;
        loop {
            let request = request(accepted, method.clone(), path, body.as_ref())?;
            let Rejection { code, message } = match self.send(request, deadline)? {
                Ok(text) => {
                    return serde_json::from_str(&text).map_err(|error| unexpected(path, &error));
                }
                Err(rejection) => rejection,
            };
            let mut error = failure(&method, path, code, &message);
            if error.is(403) && !was_ready {
                was_ready = self.is_ready(deadline)?;
                if was_ready {
                    // It may have become so only since, and is asked once more.
                    continue;
                }
                error = starting(&message);
            } else if code != 429 {
                return Err(error);
            }
            // Nothing was done. A restarted server says 429 until its cache has filled.
            if !pause(Duration::from_millis(fastrand::u64(500..1500)), deadline) {
                return Err(error);
            }
        }
    }

    /// A server that is starting has yet to read anybody's rights, and answers 403 as if there were
    /// none. Callers do without what they may not read, so they must not be told that.
    fn is_ready(&self, deadline: Instant) -> Result<bool> {
        let answer = self.send(request(JSON, Method::GET, "/readyz", None)?, deadline)?;
        Ok(!answer.is_err_and(|refusal| refusal.code == 403 || refusal.code >= 500))
    }

    fn send(&self, request: Request, deadline: Instant) -> Result<Answer<String>> {
        let is_write = request.method() != Method::GET;
        self.transport.connect(deadline)?;
        let answer = self.transport.exchange(request, deadline);
        let is_refused = matches!(&answer, Ok(Err(rejection)) if rejection.code < 500);
        if is_write && !is_refused {
            self.has_sent_write.set(true);
        }
        answer
    }

    fn deadline(&self) -> Instant {
        match self.limit {
            Limit::EachRequest(time) => host::instant() + time,
            Limit::AllRequests(deadline) => deadline,
        }
    }
}

fn transport_to(access: &Access) -> Rc<dyn Transport> {
    #[cfg(test)]
    if let Some(stand_in) = super::transport::STAND_IN.with_borrow(Clone::clone) {
        return stand_in;
    }
    Rc::new(Https::new(access))
}

/// False, and at once, if it would take all the time that is left.
fn pause(length: Duration, deadline: Instant) -> bool {
    let is_possible = length < host::time_until(deadline);
    if is_possible {
        host::sleep(length);
    }
    is_possible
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

fn request(accepted: &str, method: Method, path: &str, body: Option<&Value>) -> Result<Request> {
    let kind = match method {
        Method::PATCH => "application/merge-patch+json",
        _ => JSON,
    };
    http::Request::builder()
        .method(method)
        .uri(path)
        .header(http::header::ACCEPT, accepted)
        .header(http::header::CONTENT_TYPE, kind)
        .body(
            body.map(|body| body.to_string().into_bytes())
                .unwrap_or_default(),
        )
        .map_err(|error| ApiError::Access(error.to_string()))
}

fn failure(method: &Method, path: &str, code: u16, message: &str) -> ApiError {
    // The API server writes no web page, so not even a 404 or a 409 in one says anything of its objects.
    if message
        .trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n'])
        .starts_with('<')
    {
        let reason = StatusCode::from_u16(code).map_or(code.to_string(), |code| code.to_string());
        return ApiError::NoAnswer(format!("a proxy answered in its place, with {reason}"));
    }
    let message = one_line(message);
    if code >= 500 || code == 429 {
        return ApiError::NoAnswer(format!("{code} {message}"));
    }
    let request = format!("{method} {}", path.split('?').next().unwrap_or(path));
    ApiError::refused(request, code, &message)
}

fn starting(refusal: &str) -> ApiError {
    let refusal = one_line(refusal);
    ApiError::NoAnswer(format!("it is not ready yet, and says {refusal}"))
}

fn one_line(text: &str) -> String {
    let spaced = text.split_whitespace().flat_map(|word| [" ", word]).skip(1);
    spaced.flat_map(str::chars).take(LONGEST_MESSAGE).collect()
}

fn unexpected(path: &str, error: &serde_json::Error) -> ApiError {
    ApiError::NoAnswer(format!("{path} gave something unexpected: {error}"))
}
