//! One record as its publisher has made it.

use std::fmt;
use std::time::SystemTime;

use smallvec::SmallVec;

use crate::model::chunk::RecordParts;
use crate::model::headers;
use crate::model::idempotency::KEY_HEADER;
use crate::model::time::{Millis, to_millis};
use crate::model::trace::{STATE_HEADER, TRACE_HEADER, Trace};

/// How the names of the headers for an idempotency key and for its time begin.
const IDEMPOTENCY_PREFIX: &str = "partix.idempotency-";

const FIRST_HEADER_ROOM: usize = 128;

/// All that a publisher can say about a record besides its value.
#[derive(Clone, Default)]
pub(crate) struct RecordOptions {
    key: Option<SmallVec<[u8; 16]>>,
    pub partition: Option<u32>,
    rare: Option<Box<RareOptions>>,
}

/// Kept apart, since a record is moved several times on its way, and most have none of these.
#[derive(Clone, Default)]
struct RareOptions {
    headers: Vec<u8>,
    timestamp: Option<Millis>,
    is_trace_inherited: bool,
    is_state_inherited: bool,
    /// Whether the first idempotency key among the headers was set as one.
    has_own_idempotency_key: bool,
}

impl RareOptions {
    /// Takes out the headers of this name, and leaves room for one with this value.
    fn make_way_for(&mut self, name: &str, value: &[u8]) {
        let room = self.headers.len() + name.len() + value.len() + 8;
        let before = std::mem::replace(&mut self.headers, Vec::with_capacity(room));
        headers::push_all_but(&mut self.headers, &before, name);
    }
}

impl RecordOptions {
    /// Through `&mut self` the options would go through memory, which costs an eighth of an enqueue.
    #[inline(always)]
    pub fn with_key(self, key: &[u8]) -> Self {
        Self { key: Some(owned_key(key)), ..self }
    }

    pub fn add_header(&mut self, name: &str, value: &[u8]) {
        let rare = self.rare.get_or_insert_default();
        // An inherited state belongs to the inherited parent, and goes with it.
        if matches!(name, TRACE_HEADER | STATE_HEADER)
            && std::mem::take(&mut rare.is_state_inherited)
        {
            rare.make_way_for(STATE_HEADER, value);
        }
        if name == TRACE_HEADER && std::mem::take(&mut rare.is_trace_inherited) {
            rare.make_way_for(name, value);
        }
        // Or else it would grow several times for its first header alone.
        rare.headers.reserve(if rare.headers.is_empty() { FIRST_HEADER_ROOM } else { 0 });
        headers::push(&mut rare.headers, name, Some(value));
    }

    /// It takes the place of any that was set before. The mark tells it from a copied header.
    pub fn set_idempotency_key(&mut self, key: &[u8]) {
        let rare = self.rare.get_or_insert_default();
        rare.make_way_for(KEY_HEADER, key);
        headers::push_marked(&mut rare.headers, KEY_HEADER, Some(key));
        rare.has_own_idempotency_key = true;
    }

    /// Takes out the idempotency headers that came as plain headers. A key that was set as one stays.
    pub fn drop_copied_idempotency_headers(&mut self) {
        let Some(rare) = &mut self.rare else { return };
        let names = headers::raw(&rare.headers).map(|(name, _)| name);
        let count = names.filter(|name| name.starts_with(IDEMPOTENCY_PREFIX.as_bytes())).count();
        if count == usize::from(rare.has_own_idempotency_key) {
            return;
        }
        let mut is_own_key_next = rare.has_own_idempotency_key;
        for (name, value) in headers::iter(&std::mem::take(&mut rare.headers)) {
            if name == KEY_HEADER && std::mem::take(&mut is_own_key_next) {
                headers::push_marked(&mut rare.headers, name, value);
            } else if !name.starts_with(IDEMPOTENCY_PREFIX) {
                headers::push(&mut rare.headers, name, value);
            }
        }
    }

    /// Joins the trace of the running code, unless it has or gets a `traceparent` of its own.
    #[inline]
    pub fn inherit_trace(&mut self) {
        if let Some(trace) = Trace::current() {
            self.inherit(&trace);
        }
    }

    fn inherit(&mut self, trace: &Trace) {
        let rare = self.rare.get_or_insert_default();
        for (name, value) in trace.headers_for(&rare.headers) {
            headers::push(&mut rare.headers, name, Some(value));
            rare.is_trace_inherited = true;
            rare.is_state_inherited = name == STATE_HEADER;
        }
    }

    pub fn set_timestamp(&mut self, time: SystemTime) {
        self.rare.get_or_insert_default().timestamp = Some(to_millis(time));
    }

    /// `record`, with whatever is set here taking precedence.
    #[inline]
    pub fn over<'a>(&'a self, mut record: RecordParts<'a>) -> RecordParts<'a> {
        record.key = self.key.as_deref().or(record.key);
        if let Some(RareOptions { headers, timestamp, .. }) = self.rare.as_deref() {
            record.headers = if headers.is_empty() { record.headers } else { headers };
            record.timestamp = timestamp.or(record.timestamp);
        }
        record
    }
}

/// A key of the usual size is put together in registers. If it were copied, the next move of its
/// record would stall the processor until that copy is in the cache.
#[inline(always)]
fn owned_key(key: &[u8]) -> SmallVec<[u8; 16]> {
    let (Some(head), Some(tail), ..=16) = (key.first_chunk(), key.last_chunk(), key.len()) else {
        return SmallVec::from_slice(key);
    };
    let [head, tail] = [head, tail].map(|word| u128::from(u64::from_le_bytes(*word)));
    SmallVec::from_buf_and_len((head | tail << (8 * (key.len() - 8))).to_le_bytes(), key.len())
}

/// One record, owned.
#[derive(Clone)]
pub(crate) struct PendingRecord {
    pub(super) value: Option<Vec<u8>>,
    pub options: RecordOptions,
}

impl PendingRecord {
    #[inline]
    pub fn new(parts: RecordParts<'_>, partition: Option<u32>) -> Self {
        let RecordParts { headers, timestamp, .. } = parts;
        let rare = (!headers.is_empty() || timestamp.is_some()).then(|| {
            Box::new(RareOptions { headers: headers.to_vec(), timestamp, ..RareOptions::default() })
        });
        let options = RecordOptions { key: parts.key.map(owned_key), partition, rare };
        Self { value: parts.value.map(<[u8]>::to_vec), options }
    }

    #[inline]
    pub fn with_key(self, key: &[u8]) -> Self {
        Self { options: self.options.with_key(key), ..self }
    }

    #[inline]
    pub fn parts(&self) -> RecordParts<'_> {
        self.options.over(RecordParts { value: self.value.as_deref(), ..RecordParts::default() })
    }
}

impl fmt::Debug for PendingRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingRecord")
            .field("bytes", &self.parts().stored_size())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_of_any_length_is_kept_as_it_is() {
        let bytes = Vec::from_iter(1..=20);
        (0..=20).for_each(|length| assert_eq!(owned_key(&bytes[..length])[..], bytes[..length]));
    }
}
