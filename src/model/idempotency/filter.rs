//! Finding the repeats in a log that stores them. It goes by the records' own times, so it finds the
//! same ones whenever they are read.

use std::sync::{Arc, Weak};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::seen::{KeyLedger, SeenKeys};
use crate::model::chunk::RecordParts;
use crate::model::error::Error;
use crate::model::fingerprint::{Digest, Fingerprint};
use crate::model::time::{Millis, to_millis};

/// A search for expired keys looks at all of them, so it must free this fraction of the limit.
const LEAST_FREED_DIVISOR: usize = 1024;

/// What a stored record is, beside those before it in its partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Also a record with no idempotency key.
    New,
    Repeat,
    /// A record with another key or value has its idempotency key, and stands.
    DifferentRequest,
}

/// One reader's memory of one partition's keys.
pub(crate) struct RepeatFilter {
    ledger: Arc<KeyLedger>,
    keys: Arc<Mutex<ReadKeys>>,
}

struct ReadKeys {
    seen: SeenKeys<Digest>,
    /// The end of the last window that was freed to make room. A reader that is further behind than
    /// the one that needed the room may yet meet a record from before then, and cannot judge it.
    freed_until: Option<Millis>,
}

impl RepeatFilter {
    pub fn new(ledger: Arc<KeyLedger>) -> Self {
        let keys = ReadKeys { seen: SeenKeys::new(ledger.clone()), freed_until: None };
        let keys = Arc::new(Mutex::new(keys));
        ledger.readers.add(&keys);
        Self { ledger, keys }
    }

    /// As [`Self::learn`], and a repeat is counted.
    pub fn judge(
        &mut self,
        topic: &str,
        partition: u32,
        record: &RecordParts<'_>,
    ) -> Result<Verdict, Error> {
        let verdict = self.learn(topic, partition, record)?;
        if verdict == Verdict::Repeat {
            self.ledger.count_repeats(1);
        }
        Ok(verdict)
    }

    /// Takes the partition's next record. It fails if there is no room to remember all that a true
    /// verdict needs. Waiting would free nothing, since only later records make keys expire.
    pub fn learn(
        &mut self,
        topic: &str,
        partition: u32,
        record: &RecordParts<'_>,
    ) -> Result<Verdict, Error> {
        let Some(key) = record.repeat_key().map(Fingerprint::of) else { return Ok(Verdict::New) };
        let (time, content) = (record.publish_time(), record.content());
        let mut verdict = self.keys.lock().learn(key, time, content);
        if verdict.is_none() && self.make_room(time) {
            verdict = self.keys.lock().learn(key, time, content);
        }
        verdict.ok_or_else(|| {
            let reason = format!(
                "{} idempotency keys are too few to tell the repeats in partition {partition} of \
                 topic {topic:?}; raise Limits::idempotency_keys, or shorten \
                 Limits::idempotency_window",
                self.ledger.most_keys
            );
            Error::invalid("limit", reason)
        })
    }

    /// Frees what has expired by `time` in all of the broker's readers, since that of a quiet
    /// partition gets no record that would make it do so.
    #[cold]
    fn make_room(&self, time: Millis) -> bool {
        let now = not_ahead_of_the_clock(time);
        self.ledger.readers.all().iter().for_each(|reader| reader.lock().free_expired(now));
        self.ledger.has_room_for(1 + self.ledger.most_keys / LEAST_FREED_DIVISOR)
    }
}

impl ReadKeys {
    /// `None` for want of room, and then the record has left no trace.
    fn learn(&mut self, key: Fingerprint, time: Millis, content: Digest) -> Option<Verdict> {
        if self.seen.next_sweep().is_some_and(|due| due <= time) {
            self.seen.sweep_if_due(not_ahead_of_the_clock(time));
        }
        match self.seen.find(key, time) {
            Some(first) if first == content => {
                self.seen.renew(key, time);
                Some(Verdict::Repeat)
            }
            Some(_) => Some(Verdict::DifferentRequest),
            None if Some(time) <= self.freed_until || !self.seen.ledger.has_room_for(1) => None,
            None => {
                self.seen.insert(key, time, content);
                self.seen.report();
                Some(Verdict::New)
            }
        }
    }

    fn free_expired(&mut self, now: Millis) {
        let window = self.seen.ledger.window;
        self.seen.retain(|last, _| {
            let window_end = last.saturating_add(window);
            if window_end < now {
                self.freed_until = self.freed_until.max(Some(window_end));
            }
            window_end >= now
        });
    }
}

/// One publisher's clock may be far ahead, which must not make the others' keys expire.
fn not_ahead_of_the_clock(time: Millis) -> Millis {
    time.min(to_millis(SystemTime::now()))
}

/// The filters that share a ledger.
#[derive(Debug, Default)]
pub(super) struct Readers(Mutex<Vec<Weak<Mutex<ReadKeys>>>>);

impl Readers {
    fn add(&self, reader: &Arc<Mutex<ReadKeys>>) {
        let mut readers = self.0.lock();
        if readers.len() == readers.capacity() {
            readers.retain(|reader| reader.strong_count() > 0);
            // As many again can be added before the next search for those that have ended.
            let live = readers.len();
            readers.reserve(live);
        }
        readers.push(Arc::downgrade(reader));
    }

    fn all(&self) -> Vec<Arc<Mutex<ReadKeys>>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{DifferentRequest, New, Repeat};
    use super::*;
    use crate::model::headers;
    use crate::model::idempotency::KEY_HEADER;

    const WINDOW: Millis = 8_000;

    /// `None` if it has no room.
    fn judge(filter: &mut RepeatFilter, key: &str, value: &str, time: Millis) -> Option<Verdict> {
        let mut packed = Vec::new();
        headers::push(&mut packed, KEY_HEADER, Some(key.as_bytes()));
        let value = Some(value.as_bytes());
        let record = RecordParts { key: None, value, headers: &packed, timestamp: Some(time) };
        let names_the_limit = |error: &Error| {
            assert!(error.to_string().contains("raise Limits::idempotency_keys"), "{error}");
        };
        filter.judge("t", 0, &record).inspect_err(names_the_limit).ok()
    }

    #[test]
    fn a_different_request_is_no_repeat_and_leaves_the_first_as_it_was() {
        let mut filter = RepeatFilter::new(KeyLedger::with_limits(WINDOW, 10));
        let sent = [("ada", 0), ("eve", 1), ("ada", 2), ("eve", WINDOW), ("eve", WINDOW + 3)];
        assert_eq!(
            sent.map(|(value, time)| judge(&mut filter, "req", value, time)),
            [New, DifferentRequest, Repeat, DifferentRequest, New].map(Some)
        );
        assert_eq!(filter.ledger.repeats(), 1);
    }

    #[test]
    fn a_filter_that_is_out_of_room_forgets_nothing_and_nor_does_a_clock_far_ahead() {
        let mut filter = RepeatFilter::new(KeyLedger::with_limits(WINDOW, 3));
        let now = to_millis(SystemTime::now());
        let sent = [("a", now), ("skewed", Millis::MAX), ("b", now), ("c", now), ("a", now)];
        assert_eq!(
            sent.map(|(key, time)| judge(&mut filter, key, "v", time)),
            [Some(New), Some(New), Some(New), None, Some(Repeat)]
        );
    }

    #[test]
    fn a_quiet_partitions_expired_keys_make_room_and_its_reader_knows_what_it_cannot_judge() {
        let ledger = KeyLedger::with_limits(WINDOW, 3);
        let [mut quiet, mut busy] = [(); 2].map(|()| RepeatFilter::new(ledger.clone()));
        assert_eq!(["x", "y", "z"].map(|key| judge(&mut quiet, key, "v", 0)), [Some(New); 3]);
        assert_eq!(
            ["a", "b", "a"].map(|key| judge(&mut busy, key, "v", 2 * WINDOW)),
            [New, New, Repeat].map(Some)
        );
        assert_eq!(judge(&mut quiet, "x", "v", WINDOW), None);
        assert_eq!(judge(&mut quiet, "x", "v", WINDOW + 1), Some(New));
    }
}
