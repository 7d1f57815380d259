//! Kafka's error codes, and which of them each of our errors is.

use crate::model::Name;
use crate::model::error::{Error, Measured, RefusedFor};

/// A response may repeat a reason for each partition.
const MOST_REASON_CHARS: usize = 400;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Code {
    UnknownServerError = -1,
    OffsetOutOfRange = 1,
    CorruptMessage = 2,
    UnknownTopicOrPartition = 3,
    NotLeader = 6,
    RequestTimedOut = 7,
    MessageTooLarge = 10,
    OffsetMetadataTooLarge = 12,
    CoordinatorNotAvailable = 15,
    InvalidTopic = 17,
    NotEnoughReplicas = 19,
    InvalidRequiredAcks = 21,
    IllegalGeneration = 22,
    InconsistentGroupProtocol = 23,
    InvalidGroupId = 24,
    UnknownMemberId = 25,
    InvalidSessionTimeout = 26,
    RebalanceInProgress = 27,
    InvalidTimestamp = 32,
    UnsupportedSaslMechanism = 33,
    IllegalSaslState = 34,
    UnsupportedVersion = 35,
    TopicAlreadyExists = 36,
    InvalidPartitions = 37,
    InvalidReplicationFactor = 38,
    InvalidReplicaAssignment = 39,
    InvalidConfig = 40,
    InvalidRequest = 42,
    PolicyViolation = 44,
    OutOfOrderSequence = 45,
    InvalidProducerEpoch = 47,
    InvalidTransactionState = 48,
    InvalidProducerIdMapping = 49,
    InvalidTransactionTimeout = 50,
    TransactionalIdNotAuthorized = 53,
    OperationNotAttempted = 55,
    SaslAuthenticationFailed = 58,
    NonEmptyGroup = 68,
    GroupIdNotFound = 69,
    FetchSessionNotFound = 70,
    FencedLeaderEpoch = 74,
    UnknownLeaderEpoch = 75,
    UnsupportedCompressionType = 76,
    MemberIdRequired = 79,
    GroupMaxSizeReached = 81,
    FencedInstanceId = 82,
    GroupSubscribedToTopic = 86,
    InvalidRecord = 87,
    UnstableOffsetCommit = 88,
    ProducerFenced = 90,
    UnknownTopicId = 100,
    TransactionalIdNotFound = 105,
    FencedMemberEpoch = 110,
    UnreleasedInstanceId = 111,
    UnsupportedAssignor = 112,
    StaleMemberEpoch = 113,
    MismatchedEndpointType = 114,
    UnsupportedEndpointType = 115,
    TransactionAbortable = 120,
    InvalidRegularExpression = 128,
}

/// A code, and the reason for clients that take one.
#[derive(Debug, Clone)]
pub(super) struct Refusal {
    pub code: Code,
    pub reason: Name,
}

impl Code {
    /// For a request about records.
    pub fn of(error: &Error) -> Self {
        match error {
            Error::UnknownTopic { .. } | Error::UnknownPartition { .. } => {
                Self::UnknownTopicOrPartition
            }
            Error::OffsetOutOfRange { .. } => Self::OffsetOutOfRange,
            Error::Invalid { input: "timestamp", .. } => Self::InvalidTimestamp,
            Error::OutOfBounds {
                measured: Measured::Argument | Measured::IdempotencyKey, ..
            }
            | Error::Invalid { .. }
            | Error::KeyReused { .. } => Self::InvalidRecord,
            Error::OutOfBounds { .. } | Error::TooLarge { .. } => Self::MessageTooLarge,
            Error::Refused { cause: RefusedFor::Sequence, .. } => Self::OutOfOrderSequence,
            Error::Refused { cause: RefusedFor::Epoch, .. } => Self::InvalidProducerEpoch,
            Error::Refused { cause: RefusedFor::Transaction, .. } => Self::InvalidTransactionState,
            // No client tries again after this one, and waiting would not help.
            Error::Full { of, .. } if of.lasts() => Self::PolicyViolation,
            // Every client takes this to mean that nothing was stored, and tries again.
            Error::Full { .. } | Error::Busy { .. } | Error::Unavailable { .. } => {
                Self::NotEnoughReplicas
            }
            Error::OutcomeUnknown { .. } | Error::Timeout => Self::RequestTimedOut,
            Error::Closed => Self::NotLeader,
            _ => Self::UnknownServerError,
        }
    }

    /// For a request about a group.
    pub fn in_group(error: &Error) -> Self {
        match error {
            Error::GroupRunning { .. } => Self::UnknownMemberId,
            Error::OutOfBounds { .. } | Error::Busy { .. } => Self::GroupMaxSizeReached,
            Error::Unavailable { .. } | Error::Closed => Self::CoordinatorNotAvailable,
            _ => Self::of(error),
        }
    }

    pub fn because(self, reason: impl ToString) -> Refusal {
        Refusal { code: self, reason: reason.to_string().chars().take(MOST_REASON_CHARS).collect() }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Code::of(&error).because(error)
    }
}

/// 0 is success.
pub(super) fn number<T>(result: &Result<T, Code>) -> i16 {
    result.as_ref().map_or_else(|code| *code as i16, |_| 0)
}

pub(super) fn number_and_text<T>(result: &Result<T, Refusal>) -> (i16, Option<Name>) {
    result.as_ref().map_or_else(|it| (it.code as i16, Some(it.reason.clone())), |_| (0, None))
}
