//! Kafka's error codes as partix's errors: which may pass, and which right is missing.

use std::time::Duration;

use rdkafka::error::KafkaError;
pub(crate) use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::RDKafkaRespErr;
use tokio::time::{Instant, sleep, timeout_at};

use crate::model::error::{Error, RefusedFor};
use crate::model::time::{Backoff, from_now};

/// How long one call to the cluster may take.
pub(crate) const CALL_TIME: Duration = Duration::from_secs(10);

/// Kafka announces nothing when a change has spread or a leader is elected, so we look again.
pub(crate) const LOOK_AGAIN: Backoff =
    Backoff { first: Duration::from_millis(20), cap: Duration::from_millis(500) };

/// An operation in Kafka's access rules, with its number there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Right {
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Describe = 8,
    DescribeConfigs = 10,
    AlterConfigs = 11,
}

/// What partix is trying to do, and the right that it takes on its topic and its group.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Action<'a> {
    verb: &'static str,
    pub right: Right,
    pub topic: &'a str,
    pub group: &'a str,
}

impl<'a> Action<'a> {
    pub fn new(verb: &'static str, right: Right) -> Self {
        Self { verb, right, topic: "", group: "" }
    }

    pub fn read(topic: &'a str) -> Self {
        Self::new("read", Right::Read).topic(topic)
    }

    pub fn publish(topic: &'a str) -> Self {
        Self::new("publish to", Right::Write).topic(topic)
    }

    pub fn look_up(topic: &'a str) -> Self {
        Self::new("look up", Right::Describe).topic(topic)
    }

    pub fn commit(topic: &'a str, group: &'a str) -> Self {
        Self::new("commit in", Right::Read).topic(topic).group(group)
    }

    pub fn topic(self, topic: &'a str) -> Self {
        Self { topic, ..self }
    }

    pub fn group(self, group: &'a str) -> Self {
        Self { group, ..self }
    }

    /// `error` is a code in a broker's response.
    pub fn check(&self, error: i16) -> Result<(), Error> {
        if error == 0 { Ok(()) } else { Err(self.explain(code(error), None)) }
    }

    pub fn explain(&self, code: Code, detail: Option<&str>) -> Error {
        let lacks = |right, kind, name| {
            let reason = format!("this user lacks the {right:?} right on {kind} {name:?}");
            self.refused(RefusedFor::Right, &reason)
        };
        let cause = match detail.filter(|detail| !detail.is_empty()) {
            Some(detail) => format!("{code}: {}", detail.escape_debug()),
            None => code.to_string(),
        };
        match code {
            Code::TopicAuthorizationFailed => lacks(self.right, "topic", self.topic),
            Code::GroupAuthorizationFailed => lacks(self.right, "group", self.group),
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                self.refused(RefusedFor::Size, &cause)
            }
            Code::InvalidRecord | Code::InvalidTimestamp => {
                self.refused(RefusedFor::Content, &cause)
            }
            // No Kafka broker answers a publish so, and librdkafka drops the broker's words.
            Code::PolicyViolation if self.right == Right::Write => {
                let meaning = "from partix's own listener, this means that the topic or the \
                               broker's memory is full; the listener's log says what to do";
                self.refused(RefusedFor::Other, &format!("{cause}; {meaning}"))
            }
            _ if is_final(code) => self.refused(RefusedFor::Other, &cause),
            _ => self.unavailable(&cause),
        }
    }

    pub fn refused(&self, cause: RefusedFor, reason: &str) -> Error {
        Error::Refused { reason: self.failed(reason), cause }
    }

    pub fn unavailable(&self, reason: &str) -> Error {
        Error::Unavailable { reason: self.failed(reason) }
    }

    /// For a response that leaves out what was asked about, as a throttled one does.
    pub fn unanswered(&self) -> Error {
        self.unavailable("the broker left it out of its answer")
    }

    pub fn late(&self) -> Error {
        self.unavailable(&format!("there was no answer within {CALL_TIME:?}"))
    }

    fn failed(&self, reason: &str) -> String {
        let Self { verb, topic, group, .. } = self;
        let object = match (topic.is_empty(), group.is_empty()) {
            (false, false) => format!(" topic {topic:?} for group {group:?}"),
            (false, true) => format!(" topic {topic:?}"),
            (true, false) => format!(" group {group:?}"),
            (true, true) => String::new(),
        };
        format!("cannot {verb}{object} on Kafka: {reason}")
    }
}

pub(crate) fn code(error: i16) -> Code {
    RDKafkaRespErr::try_from(i32::from(error)).map_or(Code::Unknown, Code::from)
}

pub(crate) fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Unknown)
}

/// Whether the cluster has said no, and will again. A failed login is not among these, since
/// librdkafka reports a connection that breaks during one in the same way.
pub(crate) fn is_final(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | ClusterAuthorizationFailed
            | InconsistentGroupProtocol
            | InvalidGroupId
            | InvalidSessionTimeout
            | GroupMaxSizeReached
            | FencedInstanceId
            | OffsetMetadataTooLarge
            | InvalidTopic
            | InvalidPartitions
            | InvalidReplicationFactor
            | InvalidConfig
            | InvalidRequest
            | InvalidRecord
            | InvalidTimestamp
            | MessageSizeTooLarge
            | MessageBatchTooLarge
            | PolicyViolation
            | TopicDeletionDisabled
            | UnsupportedVersion
            | UnsupportedCompressionType
            | Fatal
    )
}

/// Tries until it works or fails for good, or [`CALL_TIME`] is over.
pub(crate) async fn retry<T, F>(mut attempt: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let (deadline, mut last, mut failures) = (from_now(CALL_TIME), None, 0);
    while Instant::now() < deadline {
        match timeout_at(deadline, attempt()).await {
            Ok(Err(error)) if error.is_transient() => last = Some(error),
            Ok(result) => return result,
            Err(_) => break,
        }
        failures += 1;
        sleep(LOOK_AGAIN.delay(failures, fastrand::f64())).await;
    }
    let late =
        || Error::Unavailable { reason: format!("Kafka did not answer within {CALL_TIME:?}") };
    Err(last.unwrap_or_else(late))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_right_is_named_with_its_resource_and_is_not_transient() {
        let commit = Action::commit("orders", "billing");
        for (error, lack) in [(29, "Read right on topic \"orders\""), (30, "on group \"billing\"")]
        {
            let error = commit.check(error).unwrap_err();
            assert!(!error.is_transient() && error.to_string().contains(lack), "{error}");
        }
        assert!(commit.check(16).unwrap_err().is_transient());
        assert!(commit.check(i16::MAX).unwrap_err().is_transient());
    }
}
