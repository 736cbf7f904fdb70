//! A failed call to the API server, and the kinds of failure that callers tell apart.

use std::time::Duration;

use kube::{client::AuthError, core::Status, runtime::watcher};

use super::DEADLINE;

const LONGEST_PAUSE_SECONDS: u32 = 60;

#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {object}: {cause}")]
pub struct Error {
    pub(super) verb: &'static str,
    pub(super) object: String,
    pub(super) cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("{}", without_secrets(.0))]
    Client(Box<kube::Error>),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Watcher(Box<watcher::Error>),
    #[error("an event cannot be read")]
    UnreadableEvent,
    #[error("no answer in {DEADLINE:?}")]
    Timeout,
    #[error("this replica no longer holds the Lease")]
    NotLeading,
}

/// kube's own text would quote all that a failed credential plugin has printed.
pub fn without_secrets(error: &(dyn std::error::Error + 'static)) -> String {
    let mut causes = std::iter::successors(Some(error), |it| it.source());
    match causes.find_map(|it| it.downcast_ref::<AuthError>()) {
        Some(AuthError::AuthExecRun { cmd, out }) => {
            format!("the credential plugin {cmd} failed with {}", out.status)
        }
        _ => error.to_string(),
    }
}

/// How long an overloaded API server has asked us to wait. A 429 that names a cause, as that of a
/// PodDisruptionBudget does, is about the object and not about load.
pub(super) fn pause(status: &Status) -> Option<Duration> {
    let details =
        status.details.as_ref().filter(|it| status.code == 429 && it.causes.is_empty())?;
    Some(Duration::from_secs(details.retry_after_seconds.min(LONGEST_PAUSE_SECONDS).into()))
}

/// The same for a call that was made with kube's client alone. Zero if no pause was asked for.
pub fn retry_after(error: &(dyn std::error::Error + 'static)) -> Duration {
    let Some(kube::Error::Api(status)) = error.downcast_ref() else { return Duration::ZERO };
    pause(status).unwrap_or_default()
}

impl From<kube::Error> for Cause {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Client(Box::new(other)),
        }
    }
}

impl Error {
    fn status(&self) -> Option<&Status> {
        if let Cause::Refused(status) = &self.cause { Some(status) } else { None }
    }

    /// The HTTP status, if the API server answered.
    pub fn code(&self) -> Option<u16> {
        Some(self.status()?.code)
    }

    /// Like [`Error::is_stale`], but also for a JSON patch, whose failed test is a bare 422.
    pub fn may_be_a_lost_race(&self) -> bool {
        self.is_stale() || self.code() == Some(422)
    }

    /// Whether the API server has judged the request itself, and would do so again.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code(), Some(400 | 403 | 413 | 422))
    }

    /// The API server's explanation, if it gave this as the cause.
    pub fn caused_by(&self, reason: &str) -> Option<&str> {
        let cause =
            self.status()?.details.as_ref()?.causes.iter().find(|it| it.reason == reason)?;
        Some(&cause.message)
    }

    /// Whether RBAC said no, as opposed to a policy or a quota.
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
            && self.why().contains(&format!("cannot {} resource", self.verb.replace("read", "get")))
    }

    /// The cause, without the name of the call.
    pub fn why(&self) -> String {
        self.cause.to_string()
    }

    pub fn is_duplicate(&self) -> bool {
        self.status().is_some_and(Status::is_already_exists)
    }

    /// For a failed creation, whose 404 can mean nothing else.
    pub fn is_namespace_gone(&self) -> bool {
        self.code() == Some(404) || self.caused_by("NamespaceTerminating").is_some()
    }

    /// How long an overloaded API server has asked us to wait.
    pub(super) fn pause(&self) -> Option<Duration> {
        pause(self.status()?)
    }

    /// Whether the API server was away, overloaded or broken, and may answer the same call later.
    pub fn is_transient(&self) -> bool {
        match &self.cause {
            Cause::Refused(status) => matches!(status.code, 401 | 408 | 429 | 500..),
            Cause::Client(error) => {
                matches!(**error, kube::Error::HyperError(_) | kube::Error::Service(_))
            }
            other => matches!(other, Cause::Timeout),
        }
    }

    /// Whether the object has changed or gone since we saw it, which is routine.
    pub fn is_stale(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }
}
