//! Record batches, in the format that Kafka has had since 0.11.

use bytes::{Buf, TryGetError};

use super::Malformed;
use super::compression::decompress;
use super::field::read_varint;
use crate::model::chunk::RecordParts;
use crate::model::headers;

const CODEC_BITS: i16 = 0b111;
pub(super) const HAS_APPEND_TIME: i16 = 1 << 3;
pub(super) const IS_TRANSACTIONAL: i16 = 1 << 4;
pub(super) const IS_MARKER: i16 = 1 << 5;

/// Before them come the offset, the length, the epoch, the format and the checksum.
pub(super) const ATTRIBUTES_AT: usize = 21;

/// After the length come the epoch, the format, the checksum and the attributes.
const LAST_STEP_AT: usize = 11;

const CUT_SHORT: Malformed = Malformed("a record in it is cut short");
pub(crate) const OLD_FORMAT: Malformed = Malformed("it is in a format from before Kafka 0.11");
pub(crate) const WRONG_CHECKSUM: Malformed = Malformed("its checksum is wrong");

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        CUT_SHORT
    }
}

/// A batch whose checksum is right.
pub(crate) struct RecordBatch<'a> {
    pub first_offset: u64,
    /// The offset after it. Compaction may have removed its last records.
    pub end: u64,
    pub producer: i64,
    pub producer_epoch: i16,
    pub first_sequence: i32,
    attributes: i16,
    first_timestamp: i64,
    pub latest_timestamp: i64,
    pub count: u32,
    records: &'a [u8],
}

impl<'a> RecordBatch<'a> {
    /// Takes the first batch off `bytes`. `None` if it is not all there, as a fetch's last may be.
    pub fn take(bytes: &mut &'a [u8]) -> Result<Option<Self>, Malformed> {
        let (Ok(first_offset), Ok(length)) = (bytes.try_get_u64(), bytes.try_get_u32()) else {
            return Ok(None);
        };
        let Some(mut batch) = bytes.split_off(..length as usize) else { return Ok(None) };
        let _leader_epoch = batch.try_get_i32()?;
        match batch.try_get_u8()? {
            0 | 1 => return Err(OLD_FORMAT),
            2 => {}
            _ => return Err(Malformed("it is in an unknown format")),
        }
        if batch.try_get_u32()? != crc32c::crc32c(batch) {
            return Err(WRONG_CHECKSUM);
        }
        let attributes = batch.try_get_i16()?;
        let end = first_offset.checked_add(u64::from(batch.try_get_u32()?) + 1);
        let (first_timestamp, latest_timestamp) = (batch.try_get_i64()?, batch.try_get_i64()?);
        let (producer, producer_epoch, first_sequence) =
            (batch.try_get_i64()?, batch.try_get_i16()?, batch.try_get_i32()?);
        Ok(Some(Self {
            first_offset,
            end: end.ok_or(Malformed("its offsets are out of range"))?,
            producer,
            producer_epoch,
            first_sequence,
            attributes,
            first_timestamp,
            latest_timestamp,
            count: batch.try_get_u32()?,
            records: batch,
        }))
    }

    /// The offset after the last whole batch in `bytes`, by its header alone. A damaged header counts
    /// as a batch with no end, so that its reader goes on to find the damage.
    pub fn end_of_last(mut bytes: &[u8]) -> Option<u64> {
        let mut end = None;
        while let (Ok(first_offset), Ok(length)) = (bytes.try_get_u64(), bytes.try_get_u32())
            && let Some(batch) = bytes.split_off(..length as usize)
        {
            let last_step = batch.get(LAST_STEP_AT..).and_then(|mut rest| rest.try_get_u32().ok());
            let after = last_step.and_then(|step| first_offset.checked_add(u64::from(step) + 1));
            end = end.max(after.or(Some(u64::MAX)));
        }
        end
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & IS_TRANSACTIONAL != 0
    }

    /// By its header alone, for a batch that has been checked.
    #[cfg(feature = "kafka-server")]
    pub fn says_it_is_transactional(bytes: &[u8]) -> bool {
        let attributes = bytes.get(ATTRIBUTES_AT..).and_then(|mut rest| rest.try_get_i16().ok());
        attributes.is_some_and(|it| it & IS_TRANSACTIONAL != 0)
    }

    /// Whether it only marks the end of a transaction.
    pub fn is_marker(&self) -> bool {
        self.attributes & IS_MARKER != 0
    }

    #[cfg(feature = "kafka-server")]
    pub fn is_compressed(&self) -> bool {
        self.attributes & CODEC_BITS != 0
    }

    #[cfg(feature = "kafka-server")]
    pub fn is_zstd(&self) -> bool {
        self.attributes & CODEC_BITS == 4
    }

    /// The size of its records as they came, which may be compressed.
    pub fn packed_bytes(&self) -> usize {
        self.records.len()
    }

    /// Gives `each` the records in order, with their offsets, and returns their size uncompressed.
    pub fn read(
        &self,
        most_bytes: usize,
        mut each: impl FnMut(u64, RecordParts<'_>),
    ) -> Result<usize, Malformed> {
        if self.count == 0 {
            return Ok(0);
        }
        let plain = decompress(self.attributes & CODEC_BITS, self.records, most_bytes)?;
        let (mut records, mut packed_headers) = (&*plain, Vec::new());
        for _ in 0..self.count {
            let mut record = take_sized(&mut records)?.ok_or(CUT_SHORT)?;
            let (_attributes, time_step) = (record.try_get_u8()?, take_signed(&mut record)?);
            let offset = self.first_offset.checked_add_signed(take_signed(&mut record)?);
            let offset = offset.filter(|offset| (self.first_offset..self.end).contains(offset));
            let (key, value) = (take_sized(&mut record)?, take_sized(&mut record)?);
            packed_headers.clear();
            for _ in 0..take_signed(&mut record)? {
                let name = String::from_utf8_lossy(take_sized(&mut record)?.unwrap_or_default());
                headers::push(&mut packed_headers, &name, take_sized(&mut record)?);
            }
            let timestamp = match self.attributes & HAS_APPEND_TIME {
                0 => self.first_timestamp.saturating_add(time_step),
                _ => self.latest_timestamp,
            };
            let timestamp = Some(timestamp).filter(|&millis| millis >= 0);
            each(
                offset.ok_or(Malformed("a record's offset lies outside it"))?,
                RecordParts { key, value, headers: &packed_headers, timestamp },
            );
        }
        records
            .is_empty()
            .then_some(plain.len())
            .ok_or(Malformed("it has more records than it says"))
    }
}

/// The sign is in the lowest bit.
fn take_signed(bytes: &mut &[u8]) -> Result<i64, Malformed> {
    read_varint(bytes).map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
}

fn take_sized<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Malformed> {
    let Ok(length) = usize::try_from(take_signed(bytes)?) else { return Ok(None) };
    bytes.split_off(..length).map(Some).ok_or(CUT_SHORT)
}

/// A batch of one record with the value "v", and a header of this name.
#[cfg(test)]
pub(crate) fn sample(
    offset: u64,
    producer: Option<i64>,
    is_marker: bool,
    header: &[u8],
) -> Vec<u8> {
    let record = [b"\0\0\0\x01\x02v\x02", &[2 * header.len() as u8][..], header, b"\x01"].concat();
    let attributes = producer.map_or(0, |_| IS_TRANSACTIONAL) | (i16::from(is_marker) * IS_MARKER);
    let checked = [
        &attributes.to_be_bytes()[..],
        &[0; 20],
        &producer.unwrap_or(-1).to_be_bytes(),
        &[0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2 * record.len() as u8],
        &record,
    ]
    .concat();
    let (length, checksum) = (checked.len() as u32 + 9, crc32c::crc32c(&checked));
    let (length, checksum) = (length.to_be_bytes(), checksum.to_be_bytes());
    [&offset.to_be_bytes()[..], &length, b"\0\0\0\0\x02", &checksum, &checked].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_name_that_is_not_text_is_mended_and_one_with_a_nul_is_whole() {
        for (name, expected) in [(&b"a\xffb"[..], "a\u{fffd}b"), (b"a\0b", "a\0b")] {
            let (bytes, mut read) = (sample(5, None, false, name), Vec::new());
            let batch = RecordBatch::take(&mut &bytes[..]).unwrap().unwrap();
            let each = |offset, parts: RecordParts| {
                read.extend(headers::iter(parts.headers).map(|it| (offset, it.0.to_owned())));
            };
            batch.read(100, each).unwrap();
            assert_eq!(read, [(5, expected.to_owned())]);
        }
    }

    #[test]
    fn a_batch_that_is_cut_off_is_left_and_any_damage_to_a_record_is_caught() {
        let whole = sample(0, None, false, b"h");
        for length in 0..whole.len() {
            assert!(matches!(RecordBatch::take(&mut &whole[..length]), Ok(None)), "{length}");
        }
        for place in 16..whole.len() {
            let mut damaged = whole.clone();
            damaged[place] ^= 1;
            assert!(RecordBatch::take(&mut &damaged[..]).is_err(), "{place}");
        }
    }
}
