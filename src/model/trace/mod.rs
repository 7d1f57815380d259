//! W3C trace context: the `traceparent` and `tracestate` headers, and which trace the running code
//! belongs to.

#[cfg(feature = "opentelemetry")]
mod otel;
mod state;

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::ops::Range;

pub(crate) use self::state::TraceState;
use super::chunk::{RecordParts, Run};
use super::headers;

pub(crate) const TRACE_HEADER: &str = "traceparent";
pub(crate) const STATE_HEADER: &str = "tracestate";

const LENGTH: usize = 55;
const TRACE_ID: Range<usize> = 3..35;
const SPAN_ID: Range<usize> = 36..52;

thread_local! {
    static CURRENT_PARENT: Cell<Option<TraceParent>> = const { Cell::new(None) };
    /// Kept apart, since a value with a destructor is slower to reach, and every publish looks.
    static CURRENT_STATE: RefCell<Option<TraceState>> = const { RefCell::new(None) };
}

/// A place in a trace. A state never travels without the parent that it came with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Trace {
    pub parent: TraceParent,
    pub state: Option<TraceState>,
}

impl Trace {
    pub fn of(record: &RecordParts<'_>) -> Option<Self> {
        let parent = TraceParent::of(record)?;
        Some(Self { parent, state: TraceState::parse(headers::last(record.headers, STATE_HEADER)) })
    }

    /// The first record's, if all of them belong to its trace.
    pub fn shared_by(runs: &[Run]) -> Option<Self> {
        TraceParent::shared_by(runs)?;
        Self::of(&runs.iter().flat_map(Run::parts).next()?)
    }

    /// What a publish that is made now belongs to.
    #[inline]
    pub fn current() -> Option<Self> {
        #[cfg(feature = "opentelemetry")]
        if let Some(trace) = Self::of_current_span() {
            return Some(trace);
        }
        let parent = CURRENT_PARENT.get()?;
        Some(Self { parent, state: CURRENT_STATE.with_borrow(Clone::clone) })
    }

    /// What its headers take among the record's packed ones, as far as it may have inherited them.
    pub fn bytes_in(record: &RecordParts<'_>) -> usize {
        let packed = |name: &str, value_bytes: usize| name.len() + value_bytes + 8;
        let state = headers::last(record.headers, STATE_HEADER);
        let state = state.map_or(0, |it| packed(STATE_HEADER, it.len().min(state::MOST_BYTES)));
        TraceParent::of(record).map_or(0, |_| packed(TRACE_HEADER, LENGTH) + state)
    }

    /// The headers that a record with these `packed` ones gets. With a `traceparent` of its own it
    /// is in another trace, and gets none.
    pub fn headers_for<'a>(
        &'a self,
        packed: &[u8],
    ) -> impl Iterator<Item = (&'static str, &'a [u8])> + use<'a> {
        let lacks = |name| headers::last(packed, name).is_none();
        let parent = lacks(TRACE_HEADER).then_some((TRACE_HEADER, &self.parent.0[..]));
        let state = self.state.as_ref().filter(|_| parent.is_some() && lacks(STATE_HEADER));
        parent.into_iter().chain(state.map(|it| (STATE_HEADER, it.as_str().as_bytes())))
    }

    /// `record` with the headers that it [gets](Self::headers_for).
    pub fn added_to<'a>(&self, record: RecordParts<'a>, room: &'a mut Vec<u8>) -> RecordParts<'a> {
        room.clear();
        room.extend_from_slice(record.headers);
        for (name, value) in self.headers_for(record.headers) {
            headers::push(room, name, Some(value));
        }
        RecordParts { headers: room, ..record }
    }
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

    pub fn is_in_trace_of(&self, other: &Self) -> bool {
        self.0[TRACE_ID] == other.0[TRACE_ID]
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

/// Makes a trace, or none, this thread's current one until it is dropped.
pub(crate) struct InTrace {
    outer_parent: Option<TraceParent>,
    outer_state: Option<TraceState>,
    _on_this_thread: PhantomData<*const ()>,
}

impl InTrace {
    pub fn enter(trace: Option<&Trace>) -> Self {
        Self {
            outer_parent: CURRENT_PARENT.replace(trace.map(|it| it.parent)),
            outer_state: CURRENT_STATE.replace(trace.and_then(|it| it.state.clone())),
            _on_this_thread: PhantomData,
        }
    }
}

impl Drop for InTrace {
    fn drop(&mut self) {
        CURRENT_PARENT.set(self.outer_parent);
        CURRENT_STATE.set(self.outer_state.take());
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
