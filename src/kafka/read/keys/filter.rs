//! Finding the repeats in a log that stores them. It goes by the records' own times, so it finds the
//! same ones whenever they are read.

use std::sync::Arc;
use std::time::SystemTime;

use crate::model::chunk::RecordParts;
use crate::model::fingerprint::{Digest, Fingerprint};
use crate::model::idempotency::{KeyLedger, SeenKeys};
use crate::model::time::{Millis, to_millis};

/// What a stored record is, beside those before it in its partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Also a record with no idempotency key.
    New,
    /// Of the record at this offset, whose outcome it shares. That may be a different request.
    Repeat(u64),
    /// A record with another key or value has its idempotency key, and stands.
    DifferentRequest,
}

/// The keys of one window of one partition.
pub(super) struct RepeatFilter {
    /// The request that stands is under its key, and any other under its key and content. Each has
    /// its content and its offset.
    seen: SeenKeys<(Digest, u64)>,
    /// Until it has, a new key costs one look-up.
    has_different_requests: bool,
    latest: Millis,
}

impl RepeatFilter {
    pub fn new(ledger: Arc<KeyLedger>) -> Self {
        Self { seen: SeenKeys::new(ledger), has_different_requests: false, latest: Millis::MIN }
    }

    pub fn keys(&self) -> usize {
        self.seen.len()
    }

    /// No record from after this time can be a repeat of any that it has learnt.
    pub fn matters_until(&self) -> Millis {
        self.latest.saturating_add(self.seen.ledger.window)
    }

    /// Takes the partition's next record. `None` is for want of room, and the record has then left
    /// no trace.
    pub fn learn(&mut self, offset: u64, record: &RecordParts<'_>) -> Option<Verdict> {
        let Some(key) = record.repeat_key().map(Fingerprint::of) else { return Some(Verdict::New) };
        let (time, content) = (record.publish_time(), record.content());
        self.latest = self.latest.max(time);
        if self.seen.next_sweep().is_some_and(|due| due <= time) {
            self.seen.sweep_if_due(not_ahead_of_the_clock(time));
        }
        let standing = self.seen.find(key, time);
        if let Some((_, first)) = standing.filter(|it| it.0 == content) {
            self.seen.renew(key, time);
            return Some(Verdict::Repeat(first));
        }
        let as_different = key.with(content);
        if self.has_different_requests
            && let Some((_, first)) = self.seen.find(as_different, time)
        {
            self.seen.renew(as_different, time);
            return Some(Verdict::Repeat(first));
        }
        if !self.seen.ledger.has_room_for(1) {
            return None;
        }
        let (entry, verdict) = match standing {
            Some(_) => (as_different, Verdict::DifferentRequest),
            None => (key, Verdict::New),
        };
        self.has_different_requests |= standing.is_some();
        self.seen.insert(entry, time, (content, offset));
        self.seen.report();
        Some(verdict)
    }

    /// Does now what the next sweep would.
    pub fn free_expired(&mut self, time: Millis) {
        let window_start = not_ahead_of_the_clock(time).saturating_sub(self.seen.ledger.window);
        self.seen.retain(|last, _| last >= window_start);
    }
}

/// One publisher's clock may be far ahead, which must not make the others' keys expire.
fn not_ahead_of_the_clock(time: Millis) -> Millis {
    time.min(to_millis(SystemTime::now()))
}

#[cfg(test)]
mod tests {
    use super::Verdict::{DifferentRequest, New, Repeat};
    use super::*;
    use crate::model::headers;
    use crate::model::idempotency::KEY_HEADER;

    const WINDOW: Millis = 8_000;

    fn learn(filter: &mut RepeatFilter, key: &str, value: &str, time: Millis) -> Option<Verdict> {
        let mut packed = Vec::new();
        headers::push(&mut packed, KEY_HEADER, Some(key.as_bytes()));
        let value = Some(value.as_bytes());
        filter.learn(0, &RecordParts { key: None, value, headers: &packed, timestamp: Some(time) })
    }

    #[test]
    fn a_different_request_leaves_the_first_as_it_was_and_has_repeats_of_its_own() {
        let mut filter = RepeatFilter::new(KeyLedger::with_limits(WINDOW, 10));
        let sent = [("ada", 0), ("eve", 1), ("ada", 2), ("eve", WINDOW), ("bo", WINDOW + 3)];
        assert_eq!(
            sent.map(|(value, time)| learn(&mut filter, "req", value, time)),
            [New, DifferentRequest, Repeat(0), Repeat(0), New].map(Some)
        );
    }

    #[test]
    fn a_filter_that_is_out_of_room_forgets_nothing_and_nor_does_a_clock_far_ahead() {
        let mut filter = RepeatFilter::new(KeyLedger::with_limits(WINDOW, 3));
        let now = to_millis(SystemTime::now());
        let sent = [("a", now), ("skewed", Millis::MAX), ("b", now), ("c", now), ("a", now)];
        assert_eq!(
            sent.map(|(key, time)| learn(&mut filter, key, "v", time)),
            [Some(New), Some(New), Some(New), None, Some(Repeat(0))]
        );
    }
}
