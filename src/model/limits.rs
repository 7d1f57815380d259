//! The bounds on what callers may ask of a broker.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::chunk::{MAX_CHUNK_BYTES, RecordParts};
use super::error::{Error, Measured};
use super::idempotency::MOST_KEY_BYTES;
use super::trace::Trace;

const MIB: usize = 1 << 20;

/// Each partition is an actor, so a count beyond any real use could exhaust memory at a stroke.
const MOST_PARTITIONS: u32 = 100_000;

/// The bytes of the default total for each idempotency key. A key takes about 60, and up to three
/// times that while its table grows.
const TOTAL_PER_KEY: usize = 512;

/// The bounds on what a broker accepts. Each method sets one of them.
///
/// ```
/// use partix::{Broker, Limits};
///
/// let limits = Limits::default().partitions(1_000).value_bytes(8 << 20);
/// let builder = Broker::builder().limits(limits);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Limits {
    partitions: u32,
    name_chars: usize,
    read_records: usize,
    pub(crate) value_bytes: usize,
    value_chars: Option<usize>,
    key_bytes: usize,
    header_bytes: usize,
    wait: Duration,
    pub(crate) topics: usize,
    pub(crate) groups: usize,
    pub(crate) topic_budget: usize,
    pub(crate) memory: Option<usize>,
    pub(crate) state_memory: usize,
    pub(crate) full_wait: Duration,
    pub(crate) idempotency_window: Duration,
    pub(crate) idempotency_keys: usize,
    is_key_limit_set: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            partitions: 100,
            name_chars: 100,
            read_records: 10_000,
            value_bytes: MIB,
            value_chars: None,
            key_bytes: 64 << 10,
            header_bytes: 64 << 10,
            wait: Duration::from_secs(60 * 60),
            topics: 10_000,
            groups: 10_000,
            topic_budget: 256 * MIB,
            memory: None,
            state_memory: 1024 * MIB,
            full_wait: Duration::from_secs(1),
            idempotency_window: Duration::from_secs(600),
            idempotency_keys: 3_500_000,
            is_key_limit_set: false,
        }
    }
}

impl Limits {
    /// The defaults, except that a value must have 1 to 10,000 characters.
    pub fn strict() -> Self {
        Self::default().value_chars(10_000)
    }

    /// The most partitions in a topic: 100 by default, and never more than 100,000.
    pub fn partitions(self, most: u32) -> Self {
        Self { partitions: most.min(MOST_PARTITIONS), ..self }
    }

    /// The most characters in a topic's name: 100 by default. A group's may have 255, or this.
    pub fn name_chars(self, most: usize) -> Self {
        Self { name_chars: most, ..self }
    }

    /// The largest `max` of a read: 10,000 by default.
    pub fn read_records(self, most: usize) -> Self {
        Self { read_records: most, ..self }
    }

    /// The most bytes in a value: 1 MiB by default. No record may exceed 1 GiB.
    pub fn value_bytes(self, most: usize) -> Self {
        Self { value_bytes: most, ..self }
    }

    /// Requires a value to have from 1 to `most` characters as well, which rules out tombstones.
    /// A byte that is not UTF-8 counts as one character.
    pub fn value_chars(self, most: usize) -> Self {
        Self { value_chars: Some(most), ..self }
    }

    /// The most bytes in a key: 64 KiB by default.
    pub fn key_bytes(self, most: usize) -> Self {
        Self { key_bytes: most, ..self }
    }

    /// The most bytes in a record's headers, counting 8 more for each: 64 KiB by default.
    pub fn header_bytes(self, most: usize) -> Self {
        Self { header_bytes: most, ..self }
    }

    /// The longest that a read may ask to wait for data: an hour by default.
    pub fn read_wait(self, longest: Duration) -> Self {
        Self { wait: longest, ..self }
    }

    /// The most topics in an embedded broker: 10,000 by default.
    pub fn topics(self, most: usize) -> Self {
        Self { topics: most, ..self }
    }

    /// The most groups on one embedded topic, and consumers in one group: 10,000 by default.
    pub fn groups(self, most: usize) -> Self {
        Self { groups: most, ..self }
    }

    /// The memory budget of a topic that sets none of its own: 256 MiB by default.
    pub fn topic_budget(self, bytes: usize) -> Self {
        Self { topic_budget: bytes, ..self }
    }

    /// The most memory that the records of all an embedded broker's topics may take together.
    ///
    /// To keep within it the broker evicts committed records, from the largest topic first, and
    /// then the oldest records of topics that [drop them](crate::CreateTopic::drop_oldest). If that
    /// is not enough, a publish waits and fails with [`Error::Full`], as for a full topic.
    /// Transforms that could otherwise never drain it may borrow up to half as much again.
    ///
    /// By default it is half of the memory that the process may use. On Linux it is less where the
    /// records would otherwise leave less than a quarter of that memory free.
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// The most memory that the [keyed state](crate::ConsumerBuilder::start_stateful) and timers of all a
    /// broker's consumers may take: 1 GiB by default. A consumer that goes beyond it ends with an error.
    pub fn state_memory(self, bytes: usize) -> Self {
        Self { state_memory: bytes, ..self }
    }

    /// How long a publish waits for room in a full topic: 1 s by default.
    pub fn full_wait(self, longest: Duration) -> Self {
        Self { full_wait: longest, ..self }
    }

    /// How long an [idempotency key](crate::Publish::idempotency_key) makes the next record with it a
    /// repeat: 10 minutes by default. On Kafka it is the setting of the process that reads.
    pub fn idempotency_window(self, window: Duration) -> Self {
        Self { idempotency_window: window, ..self }
    }

    /// The most idempotency keys that a broker remembers: 3.5 million by default, which take about
    /// 235 MB, or in an embedded broker one for each KiB that the process may use, if that is fewer.
    /// Beyond that, an embedded broker refuses a new key with [`Error::Busy`]. On Kafka all
    /// readers share them, and one fails if its partition's window does not fit.
    pub fn idempotency_keys(self, most: usize) -> Self {
        Self { idempotency_keys: most, is_key_limit_set: true, ..self }
    }

    /// Keys take memory outside the total, so a small process gets fewer by default.
    pub(crate) fn with_keys_scaled_to(&self, default_total: usize) -> Self {
        let most = if self.is_key_limit_set { usize::MAX } else { default_total / TOTAL_PER_KEY };
        Self { idempotency_keys: self.idempotency_keys.min(most), ..self.clone() }
    }

    /// Refuses limits that no broker could work under.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.idempotency_window.is_zero() {
            return Err(Error::invalid("idempotency window", "it must be longer than zero"));
        }
        within("the number of idempotency keys", self.idempotency_keys, 1..=usize::MAX)?;
        within("the memory total in bytes", self.memory.unwrap_or(1), 1..=usize::MAX)
    }

    pub(crate) fn check_partitions(&self, count: u32) -> Result<(), Error> {
        within("the partition count", count as usize, 1..=self.partitions as usize)
    }

    pub(crate) fn check_topic_name(&self, name: &str) -> Result<(), Error> {
        within("the length of the topic name", name.chars().count(), 1..=self.name_chars)?;
        printable("topic name", name)
    }

    /// The error for a name that no topic has.
    pub(crate) fn missing_topic(&self, name: &str) -> Error {
        match self.check_topic_name(name) {
            Ok(()) => Error::unknown_topic(name),
            Err(_) => Error::impossible_topic(name),
        }
    }

    pub(crate) fn check_group_name(&self, name: &str) -> Result<(), Error> {
        let most = self.name_chars.max(255);
        within("the length of the group name", name.chars().count(), 1..=most)?;
        printable("group name", name)
    }

    pub(crate) fn check_read(&self, max: usize, wait: Duration) -> Result<(), Error> {
        let millis = |time: Duration| usize::try_from(time.as_millis()).unwrap_or(usize::MAX);
        within("max", max, 1..=self.read_records)?;
        within("the wait in milliseconds", millis(wait), 0..=millis(self.wait))
    }

    /// The largest record, with room for the headers of a dead letter.
    pub(crate) fn record_bytes(&self) -> usize {
        let fields = [self.value_bytes, self.key_bytes, self.header_bytes];
        fields.into_iter().fold(16 << 10, usize::saturating_add).clamp(MIB, 1_000_000_000)
    }

    /// For a topic whose `max.message.bytes` bounds a record as a whole.
    pub(crate) fn with_fields_of_any_size(&self) -> Self {
        self.clone().value_bytes(usize::MAX).key_bytes(usize::MAX).header_bytes(usize::MAX)
    }

    pub(crate) fn accepts_any_value_up_to(&self, bytes: usize) -> bool {
        self.value_chars.is_none() && bytes <= self.value_bytes
    }

    #[inline(always)]
    pub(crate) fn check_record(&self, record: &RecordParts<'_>) -> Result<(), Error> {
        let size = record.stored_size();
        let is_plain = record.headers.is_empty() && record.timestamp.is_none();
        // No field is larger than the whole, and a MiB is far below the limit of a record.
        if is_plain && size <= self.key_bytes.min(MIB) && self.accepts_any_value_up_to(size) {
            return Ok(());
        }
        self.check_each_field(*record)
    }

    fn check_each_field(&self, record: RecordParts<'_>) -> Result<(), Error> {
        let value = record.value.unwrap_or_default();
        if let Some(most) = self.value_chars {
            measure(
                Measured::Size,
                "the value's length in characters",
                count_chars(value),
                1..=most,
            )?;
        }
        measure(Measured::Size, "the value's size in bytes", value.len(), 0..=self.value_bytes)?;
        within_size("the key's size in bytes", record.key.map_or(0, <[u8]>::len), self.key_bytes)?;
        if record.headers.len() > self.header_bytes {
            // A publish that fits must not fail because it was made inside a trace.
            let trace = Trace::bytes_in(&record);
            within_size(
                "the headers' size in bytes",
                record.headers.len() - trace,
                self.header_bytes,
            )?;
        }
        within_size("the record's size in bytes", record.stored_size(), MAX_CHUNK_BYTES)?;
        if let Some(key) = record.idempotency_key() {
            let input = "the idempotency key's size in bytes";
            measure(Measured::IdempotencyKey, input, key.len(), 1..=MOST_KEY_BYTES)?;
        }
        match record.timestamp {
            Some(..0) => Err(Error::invalid_record("timestamp", "it is before 1970")),
            _ => Ok(()),
        }
    }
}

#[inline]
pub(crate) fn within(
    input: &'static str,
    given: usize,
    range: RangeInclusive<usize>,
) -> Result<(), Error> {
    measure(Measured::Argument, input, given, range)
}

/// As [`within`], for the size of something that is published.
#[inline]
pub(crate) fn within_size(input: &'static str, given: usize, most: usize) -> Result<(), Error> {
    measure(Measured::Size, input, given, 0..=most)
}

#[inline]
fn measure(
    measured: Measured,
    input: &'static str,
    given: usize,
    range: RangeInclusive<usize>,
) -> Result<(), Error> {
    if range.contains(&given) {
        return Ok(());
    }
    let (min, max) = (*range.start() as u64, *range.end() as u64);
    Err(Error::OutOfBounds { input, given: given as u64, min, max, measured })
}

pub(crate) fn check_kafka_name(topic: &str) -> Result<(), Error> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if topic.bytes().all(is_legal) && topic.len() <= 249 && !matches!(topic, "" | "." | "..") {
        return Ok(());
    }
    let rule = "up to 249 ASCII letters, digits, '.', '_' and '-'";
    Err(Error::invalid("topic name", format!("Kafka does not allow {topic:?}; it takes {rule}")))
}

fn printable(input: &'static str, name: &str) -> Result<(), Error> {
    match name.chars().find(|c| c.is_control()) {
        Some(c) => Err(Error::invalid(input, format!("{name:?} has the control character {c:?}"))),
        None => Ok(()),
    }
}

fn count_chars(value: &[u8]) -> usize {
    value.utf8_chunks().map(|part| part.valid().chars().count() + part.invalid().len()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_default_limit_on_keys_shrinks_with_the_default_total() {
        let keys = |limits: Limits, total| limits.with_keys_scaled_to(total).idempotency_keys;
        assert_eq!(keys(Limits::default(), 256 * MIB), 524_288);
        assert_eq!(keys(Limits::default(), 2048 * MIB), 3_500_000);
        assert_eq!(keys(Limits::default().idempotency_keys(3_500_000), MIB), 3_500_000);
    }
}
