//! Why a request to the API failed.

use std::error::Error;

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
        reason: Reason,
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

/// The refusals that matter to us, and that the API server tells from others only in words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    /// The resource cannot be selected by a field that the request names.
    FieldNotSelectable,
    /// Our admission policy does not see the pod on this node, as it may not yet or any longer.
    NotOwnPod,
    Other,
}

impl ApiError {
    pub fn refused(request: String, code: u16, message: &str) -> ApiError {
        let reason = match code {
            400 if message.contains("field label") => Reason::FieldNotSelectable,
            422 if message.contains("its own pod") => Reason::NotOwnPod,
            _ => Reason::Other,
        };
        ApiError::Refused {
            request,
            code,
            message: message.to_owned(),
            reason,
        }
    }

    pub fn out_of_time() -> ApiError {
        ApiError::NoAnswer("time ran out".into())
    }

    pub fn is_for(&self, wanted: Reason) -> bool {
        matches!(self, ApiError::Refused { reason, .. } if *reason == wanted)
    }

    pub fn is(&self, status: u16) -> bool {
        matches!(self, ApiError::Refused { code, .. } if *code == status)
    }
}

pub type Result<T> = std::result::Result<T, ApiError>;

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
