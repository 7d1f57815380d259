//! Idempotency keys: their stored form, and the memory of those that were seen lately.

mod requests;
mod seen;

pub(crate) use self::requests::{OnReuse, Refusals, Requests, Standing};
pub(crate) use self::seen::KeyLedger;
#[cfg(feature = "kafka")]
pub(crate) use self::seen::SeenKeys;
use super::chunk::RecordParts;
use super::error::Error;
use super::fingerprint::Digest;
use super::headers;
#[cfg(feature = "kafka")]
use super::time::Millis;

/// Users have these stored, so the names may not change. The second is only on Kafka, on a record
/// whose publisher chose its timestamp: it has the time of the publish, in decimal milliseconds.
pub(crate) const KEY_HEADER: &str = "partix.idempotency-key";
#[cfg(feature = "kafka")]
pub(crate) const TIME_HEADER: &str = "partix.idempotency-time";

pub(crate) const MOST_KEY_BYTES: usize = 255;

/// Which records a read gives, on a back end that stores repeats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shown {
    AllStored,
    /// A different request under a used key was acknowledged to its publisher, so it is among them.
    EachRequestOnce,
    FirstRequestOfEachKey,
}

impl<'a> RecordParts<'a> {
    pub(crate) fn idempotency_key(&self) -> Option<&'a [u8]> {
        headers::last(self.headers, KEY_HEADER)
    }

    /// The key by which it can be a repeat. A dead letter never is one.
    pub(crate) fn repeat_key(&self) -> Option<&'a [u8]> {
        let mut key = None;
        for (name, value) in headers::raw(self.headers) {
            if name == headers::LETTER_GROUP.as_bytes() {
                return None;
            }
            key = (name == KEY_HEADER.as_bytes()).then_some(value).or(key);
        }
        key
    }

    /// Whether its publisher gave it its idempotency key. One that came as a plain header may be a
    /// copy of an input's, which all that input's outputs have.
    fn names_a_request(&self) -> bool {
        headers::is_last_marked(self.headers, KEY_HEADER)
    }

    /// Compaction goes by record keys alone, so it would keep a late repeat in place of a newer value.
    /// An idempotency key that came as a plain header is let through, and means nothing there.
    pub(crate) fn check_for_compaction(&self, topic: &str) -> Result<(), Error> {
        if self.key.is_none() {
            return Err(Error::no_key(topic));
        }
        if !self.headers.is_empty() && self.names_a_request() && self.repeat_key().is_some() {
            let reason = format!(
                "topic {topic:?} is compacted, where a late repeat would replace a newer value; \
                 publish without one, or to a topic that is not compacted, with a transform from \
                 there to this one"
            );
            return Err(Error::invalid_record("idempotency key", reason));
        }
        Ok(())
    }

    /// What a repeat has in common with its first. Times and headers differ from try to try.
    pub(crate) fn content(&self) -> Digest {
        Digest::of(self.key, self.value)
    }

    /// The error for this record, if a different request has its idempotency key.
    pub(crate) fn key_reused(&self, topic: &str) -> Error {
        let key = self.idempotency_key().unwrap_or_default().to_vec();
        Error::KeyReused { topic: topic.into(), key }
    }

    /// What chooses its partition.
    #[inline(always)]
    pub(crate) fn routing_key(&self) -> Option<&'a [u8]> {
        if self.key.is_some() { self.key } else { headers::last(self.headers, KEY_HEADER) }
    }

    #[cfg(feature = "kafka")]
    pub(crate) fn publish_time(&self) -> Millis {
        let noted = || str::from_utf8(headers::last(self.headers, TIME_HEADER)?).ok()?.parse().ok();
        noted().or(self.timestamp).unwrap_or(0)
    }
}
