//! How a handler says that it failed.

use std::fmt;
use std::time::Duration;

use crate::model::BoxError;
use crate::model::error::{Error, Trouble};

/// A handler's failure, and what should follow from it.
///
/// `?` turns an error into [`Nack::retry`], unless it is one of partix's own that says nothing
/// against the record. Those never make a dead letter, however they are wrapped:
///
/// | The error | Then |
/// |---|---|
/// | is [transient](Error::is_transient), such as [`Error::Full`] | it is [`Nack::unavailable`] |
/// | is about the set-up, such as [`Error::UnknownTopic`] | the same, so the consumer goes on once that is mended |
/// | is [`Error::TableFailed`], or a right that Kafka refuses | the consumer ends, and the record stays uncommitted |
#[derive(Debug)]
pub struct Nack(
    // Boxed, so that a handler's result fits in a register.
    Box<Failure>,
);

#[derive(Debug)]
struct Failure {
    kind: NackKind,
    error: BoxError,
    wait: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NackKind {
    Retry,
    Reject,
    Unavailable,
    /// The call never began, so nothing has failed.
    NotStarted,
    /// The job has fired a timer, and goes on with what comes next.
    Again,
    /// There is no way past the record, although it is not at fault.
    EndsConsumer,
}

impl Nack {
    /// This attempt failed. The record is tried again, in place, until its attempts are spent.
    pub fn retry(error: impl Into<BoxError>) -> Self {
        Self::new(NackKind::Retry, error)
    }

    /// This record can never succeed, so it is given up on at once.
    pub fn reject(error: impl Into<BoxError>) -> Self {
        Self::new(NackKind::Reject, error)
    }

    /// Something the handler needs is down. The consumer backs off and tries again for as long as
    /// it takes, and spends no attempt.
    pub fn unavailable(error: impl Into<BoxError>) -> Self {
        Self::new(NackKind::Unavailable, error)
    }

    /// Waits this long before the next try, in place of the backoff. That is not a stall.
    ///
    /// After [`unavailable`](Self::unavailable) it holds back all of the consumer's new calls, as an
    /// HTTP 429 asks. After [`retry`](Self::retry) it holds back only the failed record and those that
    /// must follow it. A record that is given up on does not wait.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let throttled = partix::Nack::unavailable("too many requests").after(Duration::from_secs(60));
    /// ```
    #[must_use]
    pub fn after(mut self, wait: Duration) -> Self {
        // With no wait at all, an outage would spin the thread.
        self.0.wait = Some(wait.max(Duration::from_millis(1)));
        self
    }

    fn new(kind: NackKind, error: impl Into<BoxError>) -> Self {
        Self(Box::new(Failure { kind, error: error.into(), wait: None }))
    }

    /// How long its record is to wait.
    pub(super) fn asked_wait(&self) -> Option<Duration> {
        self.0.wait.filter(|_| self.kind() != NackKind::Reject)
    }

    /// How long all of the consumer's calls are to wait.
    pub(super) fn asked_hold(&self) -> Option<Duration> {
        self.0.wait.filter(|_| self.kind() == NackKind::Unavailable)
    }

    pub(super) fn not_started() -> Self {
        Self::new(NackKind::NotStarted, "the call was withdrawn")
    }

    pub(super) fn again() -> Self {
        Self::new(NackKind::Again, Error::Closed)
    }

    pub(super) fn ending(refusal: Error) -> Self {
        Self::new(NackKind::EndsConsumer, refusal)
    }

    /// `None` if the error is not partix's own, or is wrapped.
    pub(super) fn own_error(&self) -> Option<&Error> {
        self.0.error.downcast_ref()
    }

    pub(super) fn kind(&self) -> NackKind {
        self.0.kind
    }
}

impl<E: Into<BoxError>> From<E> for Nack {
    fn from(error: E) -> Self {
        let error = error.into();
        let kind = match Trouble::within(&*error) {
            Trouble::Record => NackKind::Retry,
            Trouble::Passing | Trouble::SetUp => NackKind::Unavailable,
            Trouble::Lasting => NackKind::EndsConsumer,
        };
        Self::new(kind, error)
    }
}

impl fmt::Display for Nack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.error.fmt(f)
    }
}
