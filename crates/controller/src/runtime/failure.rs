//! Why a request to the API server came to nothing.

use std::{error::Error, time::Duration};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{operation}: {message}")]
pub struct Failure {
    pub cause: Cause,
    pub operation: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// What the plan was made from has changed. This is routine.
    Stale,
    /// The request will fail until a person changes something.
    Refused,
    /// The API server, or a webhook, did not answer properly.
    Unavailable,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stale => "stale",
            Self::Refused => "refused",
            Self::Unavailable => "unavailable",
        }
    }
}

impl Failure {
    pub fn new(cause: Cause, operation: &str, message: impl Into<String>) -> Self {
        Self { cause, operation: operation.to_owned(), message: message.into() }
    }

    pub fn log(&self) {
        match self.cause {
            Cause::Stale => tracing::debug!(error = self.to_string(), "will plan again"),
            _ => tracing::warn!(error = self.to_string(), "will try again"),
        }
    }
}

/// Gives a request its time limit, and names it if it fails.
pub async fn read<T>(operation: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    let (cause, message) = match tokio::time::timeout(TIMEOUT, request).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(kube::Error::Api(status))) => match status.code {
            404 | 409 | 410 => (Cause::Stale, status.message),
            400 | 403 | 413 | 422 => (Cause::Refused, status.message),
            _ => (Cause::Unavailable, status.message),
        },
        Ok(Err(error)) => (Cause::Unavailable, root_cause(&error)),
        Err(_) => (Cause::Unavailable, format!("no answer in {TIMEOUT:?}")),
    };
    Err(Failure::new(cause, operation, message))
}

/// The outer layers of a client error only say which library passed it on.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
