//! What a topic's Kafka settings ask of the records that come, and how those are handed to clients.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::backend::BatchForm;
use crate::model::chunk::{Chunk, RecordParts};
use crate::model::error::Error;
use crate::model::limits::{Limits, within_size};
use crate::model::pending::{ClientBatch, PendingBatch};
use crate::model::time::{Millis, to_millis, wall_clock};
use crate::model::topic_settings::{
    BATCH_BYTES, COMPRESSION, DECOMPRESSED_BYTES, Maker, TIMESTAMP_AFTER, TIMESTAMP_BEFORE,
    TopicSettings,
};

/// A batch's header, and the least that a record takes beside its fields.
const BATCH_OVERHEAD: usize = 68;

/// In the order of their numbers in a batch.
const CODECS: [&str; 5] = ["uncompressed", "gzip", "snappy", "lz4", "zstd"];

/// Beyond these, a partition's oldest records keep their times and no longer say that the log gave them.
const MOST_SWITCHES: usize = 64;

/// Each is listed in the response.
const MOST_BAD_RECORDS: usize = 10_000;

pub(super) struct RecordRules {
    broker_limits: Limits,
    /// For clients' records. partix's own have met the broker's before they come here.
    client_limits: Limits,
    batch_bytes: usize,
    decompressed_bytes: Option<usize>,
    /// How far a timestamp may be from the broker's time.
    most_before: Option<u64>,
    most_after: Option<u64>,
    uses_append_time: bool,
    /// Whether the broker's limits leave anything to be done for partix's own records.
    concerns_partix: bool,
    codec: i16,
    /// For each partition that has had append times, the offsets at which they began and ended.
    switches: BTreeMap<u32, Vec<u64>>,
}

impl RecordRules {
    pub fn new(limits: &Limits) -> Self {
        Self {
            broker_limits: limits.clone(),
            client_limits: limits.clone(),
            batch_bytes: usize::MAX,
            decompressed_bytes: None,
            most_before: None,
            most_after: None,
            uses_append_time: false,
            concerns_partix: false,
            codec: 0,
            switches: BTreeMap::new(),
        }
    }

    /// They hold for the records from `ends` on.
    pub fn follow(&mut self, settings: &TopicSettings, ends: &[u64]) {
        if self.uses_append_time != settings.uses_append_time() {
            self.uses_append_time = !self.uses_append_time;
            (0..).zip(ends).for_each(|(partition, &end)| self.switch_at(partition, end));
        }
        let size = |name| settings.limit(name).map_or(usize::MAX, |bytes| bytes as usize);
        self.batch_bytes = size(BATCH_BYTES);
        self.decompressed_bytes =
            settings.given(DECOMPRESSED_BYTES).map(|_| size(DECOMPRESSED_BYTES));
        [self.most_before, self.most_after] = [TIMESTAMP_BEFORE, TIMESTAMP_AFTER]
            .map(|name| settings.limit(name).filter(|_| !self.uses_append_time));
        let codec = CODECS.iter().position(|&name| name == settings.value(COMPRESSION));
        self.codec = codec.unwrap_or(0) as i16;

        let limits = &self.broker_limits;
        // An app that has lowered its limit on values means it for clients' topics too.
        let is_as_on_kafka = settings.maker == Maker::KafkaClient
            && limits.value_bytes >= Limits::default().value_bytes;
        let is_raised =
            settings.given(BATCH_BYTES).is_some() && self.batch_bytes > limits.record_bytes();
        self.client_limits = if is_as_on_kafka || is_raised {
            limits.with_fields_of_any_size()
        } else {
            limits.clone()
        };
        self.concerns_partix = self.uses_append_time
            || self.most_before.or(self.most_after).is_some()
            || self.batch_bytes < limits.record_bytes();
    }

    pub fn concerns_partix(&self) -> bool {
        self.concerns_partix
    }

    pub fn check(&self, batch: &PendingBatch) -> Result<(), Error> {
        match &batch.from_client {
            Some(sent) => self.check_sent(sent, &batch.chunk)?,
            None if !self.concerns_partix => return Ok(()),
            // On Kafka, partix cuts its batches to fit.
            None => {
                let largest = batch.chunk.iter().map(field_bytes).max().unwrap_or(0);
                self.check_batch_size(largest + BATCH_OVERHEAD)?;
            }
        }
        self.check_timestamps(&batch.chunk)
    }

    /// The places of those with a bad timestamp, or with no key where the topic `needs_keys`.
    pub fn bad_records(&self, records: &Chunk, needs_keys: bool) -> Vec<u32> {
        let allowed = self.timestamps_allowed(to_millis(wall_clock()));
        let is_bad = |(_, record): &(u32, RecordParts<'_>)| {
            (needs_keys && record.key.is_none())
                || record.timestamp.is_some_and(|time| !allowed.contains(&time))
        };
        (0..).zip(records.iter()).filter(is_bad).map(|bad| bad.0).take(MOST_BAD_RECORDS).collect()
    }

    /// Gives the records the present time, if the topic keeps no other, and returns that.
    pub fn stamp(&self, records: &mut Chunk) -> Option<Millis> {
        let now = self.uses_append_time.then(|| to_millis(wall_clock()))?;
        records.restamp(now);
        Some(now)
    }

    pub fn batch_form(&self, partition: u32) -> BatchForm {
        let switches = self.switches.get(&partition).cloned().unwrap_or_default();
        BatchForm { codec: self.codec, switches }
    }

    fn switch_at(&mut self, partition: u32, end: u64) {
        let switches = self.switches.entry(partition).or_default();
        if switches.pop_if(|last| *last == end).is_none() {
            switches.push(end);
        }
        if switches.len() > MOST_SWITCHES {
            switches.drain(..2);
        }
    }

    fn check_sent(&self, sent: &ClientBatch, records: &Chunk) -> Result<(), Error> {
        self.check_batch_size(sent.wire_bytes)?;
        records.iter().try_for_each(|record| self.client_limits.check_record(&record))?;
        match self.decompressed_bytes.filter(|_| sent.is_compressed) {
            Some(most) if records.iter().any(|record| field_bytes(record) > most) => {
                let reason = format!("it is larger than {DECOMPRESSED_BYTES}, which is {most}");
                Err(Error::invalid_record("record", reason))
            }
            _ => Ok(()),
        }
    }

    fn check_batch_size(&self, bytes: usize) -> Result<(), Error> {
        within_size("the size that the topic's max.message.bytes limits", bytes, self.batch_bytes)
    }

    fn timestamps_allowed(&self, now: Millis) -> RangeInclusive<Millis> {
        let earliest = now.saturating_sub_unsigned(self.most_before.unwrap_or(u64::MAX));
        earliest..=now.saturating_add_unsigned(self.most_after.unwrap_or(u64::MAX))
    }

    fn check_timestamps(&self, records: &Chunk) -> Result<(), Error> {
        if self.most_before.or(self.most_after).is_none() {
            return Ok(());
        }
        let now = to_millis(wall_clock());
        let allowed = self.timestamps_allowed(now);
        let Some(time) = records.timestamps().find(|time| !allowed.contains(time)) else {
            return Ok(());
        };
        let (side, setting) =
            if time < now { ("before", TIMESTAMP_BEFORE) } else { ("after", TIMESTAMP_AFTER) };
        let reason = format!(
            "{time} is further {side} the broker's time, {now}, than the topic's {setting} allows; \
             timestamps are in milliseconds"
        );
        Err(Error::invalid_record("timestamp", reason))
    }
}

fn field_bytes(record: RecordParts<'_>) -> usize {
    let length = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
    length(record.key) + length(record.value) + record.headers.len()
}
