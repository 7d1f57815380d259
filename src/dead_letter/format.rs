//! The stored form of a dead letter. Users keep these in Kafka, so it may only ever be added to.

use std::str::FromStr;

use crate::model::chunk::RecordParts;
use crate::model::headers;
use crate::model::pending::PendingRecord;
use crate::model::position::MessageId;
use crate::model::record::Record;
use crate::model::time::Millis;
use crate::model::trace::Trace;

const TOPIC: &str = "partix.topic";
const GROUP: &str = headers::LETTER_GROUP;
const PARTITION: &str = "partix.partition";
const OFFSET: &str = "partix.offset";
const ATTEMPTS: &str = "partix.attempts";
const ERROR: &str = "partix.error";
/// Only on a letter that is cut. It has the size of the original's value.
const CUT: &str = "partix.cut";
/// Only where letters can outlive their topic unnoticed. It has that topic's incarnation, in hex.
const TOPIC_ID: &str = "partix.topic-id";

/// Only on a stateful group's letters: the time that its handler was told, in decimal milliseconds.
const TIME: &str = "partix.time";
/// Only on the letter of a timer. It has the timer's name.
const TIMER: &str = "partix.timer";

/// Only on a letter that was stored anew to let a later one go first. It has the offset that it had before.
const MOVED: &str = "partix.moved";

const HEADERS: [&str; 10] =
    [TOPIC, GROUP, PARTITION, OFFSET, ATTEMPTS, ERROR, CUT, TIMER, TIME, TOPIC_ID];

/// A letter that is cut keeps this much of its value, to show what it was.
const CUT_VALUE_BYTES: usize = 1024;
const POINTER_ERROR_CHARS: usize = 100;

/// The error header is cut to this many characters.
const ERROR_CHARS: usize = 1024;

/// A bound on what the headers add to a record, beyond the two names.
pub(super) const ADDED_BYTES: usize = 4 * ERROR_CHARS + 640;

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
    /// Whether the record did not fit the dead-letter topic, so that this is only a part of it.
    /// The whole is at `origin`, where a redrive reads it.
    pub is_cut: bool,
    /// Set if it is no record but a [timer](crate::Keyed::set_timer) of its key, with this name. The offset
    /// in `origin` is then where the group stood.
    pub timer: Option<&'a str>,
    pub(crate) time: Option<Millis>,
    pub(crate) incarnation: Option<u64>,
}

/// How much of its record a letter holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    Whole,
    StartOfValue,
    /// Only our own headers, and the trace.
    Pointer,
    /// The same without the `tracestate`, which may be most of it.
    SmallestPointer,
}

impl Extent {
    pub fn smaller(self) -> Option<Self> {
        match self {
            Self::Whole => Some(Self::StartOfValue),
            Self::StartOfValue => Some(Self::Pointer),
            Self::Pointer => Some(Self::SmallestPointer),
            Self::SmallestPointer => None,
        }
    }
}

impl<'a> DeadLetter<'a> {
    /// Reads the headers of a record from a dead-letter topic; `None` if it is not a dead letter.
    pub fn of(record: &'a Record) -> Option<Self> {
        fn number<N: FromStr>(text: Option<&str>) -> Option<N> {
            text?.parse().ok()
        }
        // One pass, since a search reads many letters. Of two headers with one name, the last counts.
        let mut ours = [None; HEADERS.len()];
        for (name, value) in headers::raw(record.parts().headers) {
            if let Some(place) = HEADERS.iter().position(|it| it.as_bytes() == name) {
                ours[place] = Some(value);
            }
        }
        let [topic, group, partition, offset, attempts, error, cut, timer, time, topic_id] = ours;
        let text = |value: Option<&'a [u8]>| std::str::from_utf8(value?).ok();
        Some(Self {
            topic: text(topic)?,
            group: text(group)?,
            origin: MessageId::new(number(text(partition))?, number(text(offset))?),
            attempts: number(text(attempts))?,
            error: text(error)?,
            is_cut: cut.is_some(),
            timer: text(timer),
            time: number(text(time)),
            incarnation: text(topic_id).and_then(|id| u64::from_str_radix(id, 16).ok()),
        })
    }

    /// `record` with these headers after its own. Those of an earlier failure are replaced.
    pub(super) fn attach_to(&self, record: &Record, extent: Extent) -> PendingRecord {
        let (whole, size) = (record.parts(), record.value().len());
        let mut trace_headers = Vec::new();
        let (kept, error_chars) = match extent {
            Extent::Whole => (whole, ERROR_CHARS),
            Extent::StartOfValue => {
                let value = whole.value.map(|value| &value[..size.min(CUT_VALUE_BYTES)]);
                (RecordParts { value, ..whole }, ERROR_CHARS)
            }
            Extent::Pointer | Extent::SmallestPointer => {
                let empty = RecordParts { value: Some(&[]), ..Default::default() };
                let traced = Trace::of(&whole).map(|mut trace| {
                    trace.state.take_if(|_| extent == Extent::SmallestPointer);
                    trace.added_to(empty, &mut trace_headers)
                });
                (traced.unwrap_or(empty), POINTER_ERROR_CHARS)
            }
        };
        let added = [
            (TOPIC, Some(self.topic.to_owned())),
            (GROUP, Some(self.group.to_owned())),
            (PARTITION, Some(self.origin.partition().to_string())),
            (OFFSET, Some(self.origin.offset().to_string())),
            (ATTEMPTS, Some(self.attempts.to_string())),
            (ERROR, Some(self.error.chars().take(error_chars).collect())),
            (CUT, (extent != Extent::Whole).then(|| size.to_string())),
            (TIMER, self.timer.map(str::to_owned)),
            (TIME, self.time.map(|time| time.to_string())),
            (TOPIC_ID, self.incarnation.map(|id| format!("{id:x}"))),
            (MOVED, None),
        ];
        let own = headers::iter(kept.headers);
        let own = own.filter(|(name, _)| added.iter().all(|(ours, _)| ours != name));
        let ours = added
            .iter()
            .filter_map(|(name, value)| Some((*name, Some(value.as_ref()?.as_bytes()))));
        let mut packed = Vec::new();
        own.chain(ours).for_each(|(name, value)| headers::push(&mut packed, name, value));
        // A fresh timestamp gives it the dead-letter topic's whole retention.
        PendingRecord::new(RecordParts { headers: &packed, timestamp: None, ..kept }, None)
    }

    /// Whether the cut letter `record` was made from `original`, and not from another at its offset.
    pub(super) fn is_cut_from(&self, record: &Record, original: &Record) -> bool {
        original.id() == self.origin
            && record.header(CUT) == Some(original.value().len().to_string().as_bytes())
            && original.value().starts_with(record.value())
    }
}

/// The headers with which `letter` is stored anew.
pub(super) fn headers_to_move(letter: &Record) -> Vec<u8> {
    let mut packed = Vec::new();
    headers::push_all_but(&mut packed, letter.parts().headers, MOVED);
    headers::push(&mut packed, MOVED, Some(letter.offset().to_string().as_bytes()));
    packed
}

/// The offset of the letter that this one is a copy of.
pub(super) fn moved_from(letter: &Record) -> Option<u64> {
    str::from_utf8(letter.header(MOVED)?).ok()?.parse().ok()
}
