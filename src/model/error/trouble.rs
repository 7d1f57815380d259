//! Sorting errors by what a consumer should do when its handler passes one up.

use std::error::Error as StdError;
use std::fmt;

use super::{Error, Measured, RefusedFor};

/// What an error is about. Any but `Record` is also the error's source: a wrapper such as
/// `anyhow::Error` hides the type of the error that it holds, but still passes on that one's source.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trouble {
    /// Another record might do well.
    Record,
    /// The same request may succeed later.
    Passing,
    /// Any record would fail alike, until somebody mends the set-up.
    SetUp,
    /// The same, and the program must be started again afterwards.
    Lasting,
}

impl Trouble {
    /// Looks through however `error` is wrapped. One that is not partix's is about the record.
    pub fn within(error: &(dyn StdError + 'static)) -> Self {
        let causes = std::iter::successors(Some(error), |&cause| cause.source());
        causes.take(32).find_map(|cause| cause.downcast_ref().copied()).unwrap_or(Self::Record)
    }
}

impl Error {
    pub(crate) fn trouble(&self) -> Trouble {
        match self {
            Self::Full { .. }
            | Self::Busy { .. }
            | Self::Unavailable { .. }
            | Self::OutcomeUnknown { .. }
            | Self::Closed
            | Self::Timeout => Trouble::Passing,

            Self::OutOfBounds { measured: Measured::Size | Measured::IdempotencyKey, .. }
            | Self::Invalid { is_of_record: true, .. }
            | Self::Refused { cause: RefusedFor::Size | RefusedFor::Content, .. }
            | Self::TooLarge { .. }
            | Self::Codec { .. }
            | Self::KeyReused { .. }
            | Self::NotHandled { .. }
            | Self::UnknownTopic { can_exist: false, .. }
            | Self::UnknownPartition { .. }
            | Self::OffsetOutOfRange { .. }
            | Self::Truncated { .. }
            | Self::Moved { .. } => Trouble::Record,

            Self::TableFailed { .. } | Self::Refused { cause: RefusedFor::Right, .. } => {
                Trouble::Lasting
            }

            Self::OutOfBounds { .. }
            | Self::Invalid { .. }
            | Self::Refused { .. }
            | Self::UnknownTopic { .. }
            | Self::TopicDiffers { .. }
            | Self::UnknownGroup { .. }
            | Self::GroupRunning { .. }
            | Self::StatefulRewind { .. }
            | Self::NoConsumer { .. }
            | Self::Handler { .. }
            | Self::Protocol { .. }
            | Self::Unfinished { .. }
            | Self::Panicked { .. } => Trouble::SetUp,
        }
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self.trouble() {
            Trouble::Record => None,
            Trouble::Passing => Some(&Trouble::Passing),
            Trouble::SetUp => Some(&Trouble::SetUp),
            Trouble::Lasting => Some(&Trouble::Lasting),
        }
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Record => "the record is at fault",
            Self::Passing => "this may pass",
            Self::SetUp => "this will not pass by itself",
            Self::Lasting => "this will not pass",
        })
    }
}

impl StdError for Trouble {}
