//! W3C trace context: the `traceparent` header, and which one the running code belongs to.

#[cfg(feature = "opentelemetry")]
mod otel;

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

use super::chunk::{RecordParts, Run};
use super::headers;

pub(crate) const TRACE_HEADER: &str = "traceparent";

const LENGTH: usize = 55;
const TRACE_ID: Range<usize> = 3..35;
const SPAN_ID: Range<usize> = 36..52;

/// What the header takes among a record's packed headers.
pub(crate) const TRACE_HEADER_BYTES: usize = TRACE_HEADER.len() + LENGTH + 8;

thread_local! {
    static CURRENT: Cell<Option<TraceParent>> = const { Cell::new(None) };
}

/// A `traceparent` that is well formed. It has only hex digits and dashes, so it is safe to log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TraceParent([u8; LENGTH]);

impl TraceParent {
    /// A later version may have more fields. It is read as version 00, as the standard asks.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (known, rest) = text.split_first_chunk::<LENGTH>()?;
        let fits = |(at, byte): (usize, &u8)| match at {
            2 | 35 | 52 => *byte == b'-',
            _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
        };
        let is_set = |id: Range<usize>| known[id].iter().any(|&digit| digit != b'0');
        let ends_well = match &known[..2] {
            b"00" => rest.is_empty(),
            b"ff" => false,
            _ => matches!(rest.first(), None | Some(b'-')),
        };
        let is_valid =
            known.iter().enumerate().all(fits) && is_set(TRACE_ID) && is_set(SPAN_ID) && ends_well;
        let mut parent = Self(*known);
        parent.0[..2].copy_from_slice(b"00");
        is_valid.then_some(parent)
    }

    pub fn of(record: &RecordParts<'_>) -> Option<Self> {
        Self::parse(headers::last(record.headers, TRACE_HEADER)?)
    }

    /// The first record's, if all of them belong to its trace.
    pub fn shared_by(runs: &[Run]) -> Option<Self> {
        let mut parents = runs.iter().flat_map(Run::parts).map(|record| Self::of(&record));
        let first = parents.next()??;
        parents.all(|other| other.is_some_and(|it| it.is_in_trace_of(&first))).then_some(first)
    }

    /// What a publish that is made now belongs to.
    #[inline]
    pub fn current() -> Option<Self> {
        #[cfg(feature = "opentelemetry")]
        if let Some(parent) = Self::of_current_span() {
            return Some(parent);
        }
        CURRENT.get()
    }

    pub fn is_in_trace_of(&self, other: &Self) -> bool {
        self.0[TRACE_ID] == other.0[TRACE_ID]
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }

    /// `record` with this header, unless it has one of its own.
    pub fn added_to<'a>(&self, record: RecordParts<'a>, room: &'a mut Vec<u8>) -> RecordParts<'a> {
        if headers::last(record.headers, TRACE_HEADER).is_some() {
            return record;
        }
        room.clear();
        room.extend_from_slice(record.headers);
        headers::push(room, TRACE_HEADER, Some(&self.0));
        RecordParts { headers: room, ..record }
    }
}

/// Makes a trace, or none, this thread's current one until it is dropped.
pub(crate) struct InTrace(Option<TraceParent>, PhantomData<*const ()>);

impl InTrace {
    pub fn enter(parent: Option<TraceParent>) -> Self {
        Self(CURRENT.replace(parent), PhantomData)
    }
}

impl Drop for InTrace {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "00-0123456789abcdef0123456789abcdef-00000000000000a1-01";

    fn parsed(text: &str) -> Option<String> {
        TraceParent::parse(text.as_bytes()).map(|it| it.as_str().to_owned())
    }

    #[test]
    fn a_later_version_is_read_for_the_fields_that_we_know() {
        let later = format!("7c{}", &GOOD[2..]);
        for text in [GOOD, &later, &format!("{later}-more\n")] {
            assert_eq!(parsed(text).as_deref(), Some(GOOD));
        }
        assert_eq!(parsed(&format!("{later}more")), None);
    }

    #[test]
    fn anything_malformed_is_no_trace() {
        let with = |from: &str, to: &str| GOOD.replacen(from, to, 1);
        let malformed = [
            String::new(),
            GOOD[1..].into(),
            format!("{GOOD}-01"),
            format!("{GOOD}\n"),
            GOOD.to_uppercase(),
            with("00", "ff"),
            with("-", "_"),
            with("a1", "00"),
            with("a1", "\nx"),
            with("a1", "é"),
            with(&GOOD[TRACE_ID], &"0".repeat(32)),
        ];
        for text in malformed {
            assert_eq!(parsed(&text), None, "{text:?}");
        }
    }
}
