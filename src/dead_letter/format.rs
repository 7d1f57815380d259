//! The stored form of a dead letter. Users keep these in Kafka, so it may only ever be added to.

use std::str::FromStr;

use crate::model::chunk::RecordParts;
use crate::model::headers;
use crate::model::pending::PendingRecord;
use crate::model::position::MessageId;
use crate::model::record::Record;

const TOPIC: &str = "partix.topic";
const GROUP: &str = "partix.group";
const PARTITION: &str = "partix.partition";
const OFFSET: &str = "partix.offset";
const ATTEMPTS: &str = "partix.attempts";
const ERROR: &str = "partix.error";

/// The error header is cut to this many characters.
const ERROR_CHARS: usize = 1024;

/// A bound on what the headers add to a record, beyond the two names.
pub(super) const ADDED_BYTES: usize = 4 * ERROR_CHARS + 256;

/// Where a dead letter came from and why, as its headers tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter<'a> {
    /// The topic it was read from.
    pub topic: &'a str,
    /// The group that gave up on it.
    pub group: &'a str,
    /// Its partition and offset in that topic.
    pub origin: MessageId,
    /// How often the handler was called for it.
    pub attempts: u32,
    /// The last failure, cut to 1,024 characters.
    pub error: &'a str,
}

impl<'a> DeadLetter<'a> {
    /// Reads the headers of a record from a dead-letter topic; `None` if it is not a dead letter.
    pub fn of(record: &'a Record) -> Option<Self> {
        fn number<N: FromStr>(text: Option<&str>) -> Option<N> {
            text?.parse().ok()
        }
        let text = |name| std::str::from_utf8(record.header(name)?).ok();
        Some(Self {
            topic: text(TOPIC)?,
            group: text(GROUP)?,
            origin: MessageId::new(number(text(PARTITION))?, number(text(OFFSET))?),
            attempts: number(text(ATTEMPTS))?,
            error: text(ERROR)?,
        })
    }

    /// `record` with these headers after its own. Those of an earlier failure are replaced.
    pub(super) fn attach_to(&self, record: &Record) -> PendingRecord {
        let added = [
            (TOPIC, self.topic.to_owned()),
            (GROUP, self.group.to_owned()),
            (PARTITION, self.origin.partition().to_string()),
            (OFFSET, self.origin.offset().to_string()),
            (ATTEMPTS, self.attempts.to_string()),
            (ERROR, self.error.chars().take(ERROR_CHARS).collect()),
        ];
        let own = headers::iter(record.parts().headers);
        let own = own.filter(|(name, _)| added.iter().all(|(ours, _)| ours != name));
        let mut packed = Vec::new();
        own.chain(added.iter().map(|(name, value)| (*name, Some(value.as_bytes()))))
            .for_each(|(name, value)| headers::push(&mut packed, name, value));
        // A fresh timestamp gives it the dead-letter topic's whole retention.
        PendingRecord::new(
            RecordParts { headers: &packed, timestamp: None, ..record.parts() },
            None,
        )
    }
}
