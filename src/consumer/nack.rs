//! How a handler says that it failed.

use std::fmt;

use crate::model::BoxError;
use crate::model::error::{Error, Transient};

/// A handler's failure, and what should follow from it.
///
/// `?` turns any error into [`Nack::retry`], except that a [transient](Error::is_transient) error
/// from partix, such as [`Error::Full`], becomes [`Nack::unavailable`]: back-pressure must not
/// dead-letter good records. That holds however the error is wrapped, in `anyhow::Error` too.
#[derive(Debug)]
pub struct Nack(
    // Boxed, so that a handler's result fits in a register.
    Box<(NackKind, BoxError)>,
);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NackKind {
    Retry,
    Reject,
    Unavailable,
    /// The call never began, so nothing has failed.
    NotStarted,
    /// Its dead letter is refused for good, so there is no way past the record.
    EndsConsumer,
}

impl Nack {
    /// This attempt failed. The record is tried again, in place, until its attempts are spent.
    pub fn retry(error: impl Into<BoxError>) -> Self {
        Self(Box::new((NackKind::Retry, error.into())))
    }

    /// This record can never succeed, so it is given up on at once.
    pub fn reject(error: impl Into<BoxError>) -> Self {
        Self(Box::new((NackKind::Reject, error.into())))
    }

    /// Something the handler needs is down. The consumer backs off and tries again for as long as
    /// it takes, and spends no attempt.
    pub fn unavailable(error: impl Into<BoxError>) -> Self {
        Self(Box::new((NackKind::Unavailable, error.into())))
    }

    pub(super) fn not_started() -> Self {
        Self(Box::new((NackKind::NotStarted, "the call was withdrawn".into())))
    }

    pub(super) fn ending(refusal: Error) -> Self {
        Self(Box::new((NackKind::EndsConsumer, refusal.into())))
    }

    pub(super) fn ends_consumer(&self) -> Option<&Error> {
        self.0.1.downcast_ref().filter(|_| self.kind() == NackKind::EndsConsumer)
    }

    pub(super) fn kind(&self) -> NackKind {
        self.0.0
    }
}

impl<E: Into<BoxError>> From<E> for Nack {
    fn from(error: E) -> Self {
        let error = error.into();
        let outermost: &(dyn std::error::Error + 'static) = &*error;
        let is_transient = std::iter::successors(Some(outermost), |cause| cause.source())
            .take(32)
            .any(|cause| cause.is::<Transient>());
        if is_transient { Self::unavailable(error) } else { Self::retry(error) }
    }
}

impl fmt::Display for Nack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.1.fmt(f)
    }
}
