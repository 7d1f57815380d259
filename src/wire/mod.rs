//! Kafka's wire protocol, with no sockets: its messages, and the batches that records travel in.
// The client and the listener each use a part of it.
#![cfg_attr(
    not(all(feature = "kafka", feature = "kafka-server")),
    allow(dead_code, unused_imports)
)]

pub(crate) mod batch;
pub(crate) mod batch_writer;
mod compression;
#[macro_use]
mod field;
pub(crate) mod messages;

use std::fmt;
use std::ops::RangeInclusive;

use bytes::Bytes;

pub(crate) use self::compression::TOO_LARGE;
pub(crate) use self::field::{Field, Reader, Writer};

/// What is wrong with some bytes, or with a value that cannot be sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Malformed(pub &'static str);

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

pub(crate) trait Request: Field {
    type Response: Field;

    const NAME: &str;
    const KEY: i16;
    /// Those that partix sends. The listener has a table of those that it serves.
    const VERSIONS: RangeInclusive<i16>;
    /// The first version with compact lengths and tagged fields.
    const FLEXIBLE_FROM: i16;

    /// The whole frame, length included.
    fn to_frame(&self, version: i16, correlation: i32, client: &str) -> Result<Vec<u8>, Malformed> {
        // The client's name is never compact.
        let mut header = Writer::new(version, false);
        0i32.write(&mut header)?;
        Self::KEY.write(&mut header)?;
        version.write(&mut header)?;
        correlation.write(&mut header)?;
        header.text(Some(client))?;
        let mut writer = header.continued(version >= Self::FLEXIBLE_FROM);
        writer.end_struct();
        self.write(&mut writer)?;
        writer.into_frame()
    }

    /// `frame` is what follows the length.
    fn response(frame: Bytes, version: i16, correlation: i32) -> Result<Self::Response, Malformed> {
        let mut reader = Reader::new(frame, version, version >= Self::FLEXIBLE_FROM);
        if i32::read(&mut reader)? != correlation {
            return Err(Malformed("it answers another request"));
        }
        reader.end_struct()?;
        Self::Response::read(&mut reader)
    }

    /// `rest` is what follows a [`RequestHeader`].
    fn from_frame(rest: Bytes, version: i16) -> Result<Self, Malformed> {
        let mut reader = Reader::untrusted(rest, version, version >= Self::FLEXIBLE_FROM);
        reader.end_struct()?;
        Self::read(&mut reader)
    }

    /// The whole frame, length included.
    fn response_frame(
        response: &Self::Response,
        version: i16,
        correlation: i32,
    ) -> Result<Vec<u8>, Malformed> {
        let mut writer = Writer::new(version, version >= Self::FLEXIBLE_FROM);
        0i32.write(&mut writer)?;
        correlation.write(&mut writer)?;
        // A client must be able to read this one before it knows our versions.
        if Self::KEY != messages::ApiVersionsRequest::KEY {
            writer.end_struct();
        }
        response.write(&mut writer)?;
        writer.into_frame()
    }
}

/// Reads what a consumer has put in a field of bytes, which begins with a version of its own.
pub(crate) fn read_versioned<T: Field>(bytes: Bytes) -> Option<T> {
    let version = i16::from_be_bytes(*bytes.first_chunk()?);
    T::read(&mut Reader::untrusted(bytes, version, false)).ok()
}

structs! {
    /// How every request begins. It is never flexible, though tagged fields may follow it.
    RequestHeader {
        key: i16,
        version: i16,
        correlation: i32,
        client: crate::model::Name,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::messages::*;
    use super::*;

    fn delete(topic: &str) -> DeleteTopicsRequest {
        DeleteTopicsRequest { topics: vec![topic.into()], timeout_ms: 9, ..Default::default() }
    }

    #[test]
    fn a_request_has_plain_lengths_in_an_old_version_and_compact_ones_in_a_new() {
        let old = b"\0\0\0\x16\0\x14\0\x03\0\0\0\x07\0\x01c\0\0\0\x01\0\x01t\0\0\0\x09";
        let new = b"\0\0\0\x14\0\x14\0\x04\0\0\0\x07\0\x01c\0\x02\x02t\0\0\0\x09\0";
        assert_eq!(delete("t").to_frame(3, 7, "c").unwrap(), old);
        assert_eq!(delete("t").to_frame(4, 7, "c").unwrap(), new);
    }

    #[test]
    fn tagged_fields_are_stepped_over_and_a_stray_answer_is_refused() {
        let frame = Bytes::from_static(b"\0\0\0\x07\0\0\0\0\0\x02\x02t\0\x03\x01\x09\x02ab\0");
        let response = DeleteTopicsRequest::response(frame.clone(), 4, 7).unwrap();
        assert_eq!((response.topics[0].name.as_deref(), response.topics[0].error), (Some("t"), 3));
        assert!(DeleteTopicsRequest::response(frame, 4, 8).is_err());
    }

    #[test]
    fn a_count_beyond_the_frame_or_a_text_beyond_its_length_field_is_an_error() {
        let frame = Bytes::from_static(b"\0\0\0\0\0\0\0\0\x7f\xff\xff\xff");
        assert!(DeleteTopicsRequest::response(frame, 1, 0).is_err());
        assert!(delete(&"t".repeat(40_000)).to_frame(1, 0, "c").is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_response_that_is_cut_short_or_damaged_never_panics(
            version in FetchRequest::VERSIONS,
            place: proptest::sample::Index,
            damage: u8,
        ) {
            let partition = FetchedPartition { records: Some("abc".into()), ..Default::default() };
            let topic = FetchedTopic { partitions: vec![partition], ..Default::default() };
            let response = FetchResponse { topics: vec![topic], ..Default::default() };
            let mut writer = Writer::new(version, version >= FetchRequest::FLEXIBLE_FROM);
            0i32.write(&mut writer).unwrap();
            writer.end_struct();
            response.write(&mut writer).unwrap();
            let mut frame = writer.into_bytes();
            let read = |frame: &[u8]| FetchRequest::response(frame.to_vec().into(), version, 0);

            prop_assert_eq!(read(&frame), Ok(response));
            prop_assert!(read(&frame[..place.index(frame.len())]).is_err());
            *place.get_mut(&mut frame) = damage;
            let _ = read(&frame);
        }
    }
}
