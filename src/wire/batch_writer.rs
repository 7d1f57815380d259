//! Writing records as one batch.

use std::ops::Range;

use bytes::BufMut;

use super::batch::{ATTRIBUTES_AT, HAS_APPEND_TIME, IS_MARKER, IS_TRANSACTIONAL};
use super::compression::compress;
use super::field::write_varint;
use crate::model::chunk::RecordParts;
use crate::model::headers;

pub(crate) const HEADER_BYTES: usize = 61;

/// The parts of the header that the length and the checksum do not cover.
const UNCOUNTED_BYTES: usize = 12;
const UNCHECKED_BYTES: usize = ATTRIBUTES_AT;

pub(crate) struct BatchWriter {
    bytes: Vec<u8>,
    first_offset: u64,
    count: u32,
    /// The first and the latest.
    timestamps: Option<(i64, i64)>,
    attributes: i16,
    producer: i64,
    epoch: i16,
}

impl BatchWriter {
    /// Its records' offsets must be within an `i32` of `first_offset`.
    pub fn new(first_offset: u64, expected_bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + expected_bytes);
        bytes.resize(HEADER_BYTES, 0);
        Self {
            bytes,
            first_offset,
            count: 0,
            timestamps: None,
            attributes: 0,
            producer: -1,
            epoch: -1,
        }
    }

    pub fn in_transaction(self, producer: i64, epoch: i16) -> Self {
        Self { attributes: self.attributes | IS_TRANSACTIONAL, producer, epoch, ..self }
    }

    /// For records that all have one timestamp, which the log gave them.
    pub fn with_append_time(self) -> Self {
        Self { attributes: self.attributes | HAS_APPEND_TIME, ..self }
    }

    /// As [`Self::finish`]. `codec` is the number in the batch's attributes, where 0 is none.
    pub fn finish_compressed(mut self, end: u64, codec: i16) -> Vec<u8> {
        if let Some(packed) = compress(codec, &self.bytes[HEADER_BYTES..]) {
            self.bytes.truncate(HEADER_BYTES);
            self.bytes.extend(packed);
            self.attributes |= codec;
        }
        self.finish(end)
    }

    /// Makes it the batch that ends its transaction.
    pub fn finish_as_marker(mut self, commits: bool, timestamp: i64) -> Vec<u8> {
        // Each begins with a version. The key goes on with the outcome, and the value with the
        // coordinator's epoch.
        let (key, value) = ([0, 0, 0, u8::from(commits)], [0; 6]);
        let (key, value, timestamp) = (Some(&key[..]), Some(&value[..]), Some(timestamp));
        let offset = self.first_offset;
        self.try_push(offset, RecordParts { key, value, headers: &[], timestamp }, usize::MAX);
        self.attributes |= IS_MARKER;
        self.finish(offset + 1)
    }

    /// The offsets that it can hold.
    pub fn reach(&self) -> Range<u64> {
        self.first_offset..self.first_offset + i32::MAX as u64
    }

    /// Adds the record, unless that would make the batch larger than `most_bytes`.
    pub fn try_push(&mut self, offset: u64, record: RecordParts<'_>, most_bytes: usize) -> bool {
        let timestamp = record.timestamp.unwrap_or(0);
        let (first, latest) = self.timestamps.unwrap_or((timestamp, timestamp));
        let steps = [timestamp - first, (offset - self.first_offset) as i64];
        let all_headers = headers::iter(record.headers);
        let header_size = |(count, bytes), (name, value): (&str, _)| {
            (count + 1, bytes + sized_length(Some(name.as_bytes())) + sized_length(value))
        };
        let (header_count, header_bytes) = all_headers.clone().fold((0, 0), header_size);
        let numbers =
            signed_length(steps[0]) + signed_length(steps[1]) + signed_length(header_count);
        let length =
            1 + numbers + sized_length(record.key) + sized_length(record.value) + header_bytes;
        if self.bytes.len() + signed_length(length as i64) + length > most_bytes {
            return false;
        }
        let bytes = &mut self.bytes;
        put_signed(bytes, length as i64);
        bytes.push(0);
        steps.into_iter().for_each(|step| put_signed(bytes, step));
        put_sized(bytes, record.key);
        put_sized(bytes, record.value);
        put_signed(bytes, header_count);
        for (name, value) in all_headers {
            put_sized(bytes, Some(name.as_bytes()));
            put_sized(bytes, value);
        }
        (self.count, self.timestamps) = (self.count + 1, Some((first, latest.max(timestamp))));
        true
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// `end` is where the reader goes on. With no records, the batch only takes it over a hole.
    pub fn finish(mut self, end: u64) -> Vec<u8> {
        let (first, latest) = self.timestamps.unwrap_or((-1, -1));
        let (length, last_step) = (self.bytes.len() - UNCOUNTED_BYTES, end - 1 - self.first_offset);
        let (mut unchecked, checked) = self.bytes.split_at_mut(UNCHECKED_BYTES);
        let mut header = &mut *checked;
        let (leader_epoch, format, no_sequence) = (0, 2, -1);
        header.put_i16(self.attributes);
        header.put_u32(last_step as u32);
        header.put_i64(first);
        header.put_i64(latest);
        header.put_i64(self.producer);
        header.put_i16(self.epoch);
        header.put_i32(no_sequence);
        header.put_u32(self.count);
        unchecked.put_u64(self.first_offset);
        unchecked.put_u32(length as u32);
        unchecked.put_i32(leader_epoch);
        unchecked.put_u8(format);
        unchecked.put_u32(crc32c::crc32c(checked));
        self.bytes
    }
}

/// The sign goes in the lowest bit.
fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

fn signed_length(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

fn sized_length(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| signed_length(bytes.len() as i64) + bytes.len())
}

fn put_signed(bytes: &mut Vec<u8>, number: i64) {
    write_varint(bytes, zigzag(number));
}

fn put_sized(bytes: &mut Vec<u8>, field: Option<&[u8]>) {
    put_signed(bytes, field.map_or(-1, |field| field.len() as i64));
    bytes.extend_from_slice(field.unwrap_or_default());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::wire::batch::RecordBatch;

    fn field() -> impl Strategy<Value = Option<Vec<u8>>> {
        prop::option::of(prop::collection::vec(any::<u8>(), 0..200))
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn what_is_written_reads_back_with_its_holes(
            records in prop::collection::vec(
                (1..300u64, field(), field(), 0..i64::MAX, prop::collection::vec((0..3usize, field()), 0..4)),
                0..8,
            ),
        ) {
            let (mut writer, mut offset, mut written) = (BatchWriter::new(7, 0), 7, Vec::new());
            for (step, key, value, timestamp, named) in &records {
                let mut packed = Vec::new();
                for (name, value) in named {
                    headers::push(&mut packed, ["", "a", "é"][*name], value.as_deref());
                }
                let (key, value) = (key.as_deref(), value.as_deref());
                let record = RecordParts { key, value, headers: &packed, timestamp: Some(*timestamp) };
                prop_assert!(!writer.try_push(offset, record, writer.bytes.len() + 6));
                prop_assert!(writer.try_push(offset, record, usize::MAX));
                written.push(format!("{offset} {record:?}"));
                offset += step;
            }
            let (bytes, mut read) = (writer.finish(offset + 1), Vec::new());
            let batch = RecordBatch::take(&mut &bytes[..]).unwrap().unwrap();
            batch.read(0, |offset, record| read.push(format!("{offset} {record:?}"))).unwrap();
            prop_assert_eq!((read, batch.end), (written, offset + 1));
        }
    }
}
