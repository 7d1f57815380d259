//! Publishing.

use bytes::Bytes;

use crate::model::Name;

structs! {
    ProduceRequest {
        transaction: Option<Name>,
        /// With 0, no response is wanted.
        acks: i16,
        timeout_ms: i32,
        topics: Vec<ProduceTopic>,
    }
    ProduceTopic {
        name: Name,
        partitions: Vec<ProducePartition>,
    }
    ProducePartition {
        partition: u32,
        records: Bytes,
    }
    ProduceResponse {
        topics: Vec<ProducedTopic>,
        throttle_ms: i32,
    }
    ProducedTopic {
        name: Name,
        partitions: Vec<ProducedPartition>,
    }
    ProducedPartition {
        partition: u32,
        error: i16,
        first_offset: i64 = -1,
        append_time: i64 = -1,
        earliest: i64 [5..] = -1,
        bad_records: Vec<BadRecord> [8..],
        error_text: Option<Name> [8..],
    }
    BadRecord {
        place: i32,
        error_text: Option<Name>,
    }

    InitProducerIdRequest {
        transaction: Option<Name>,
        transaction_timeout_ms: i32,
        producer: i64 [3..] = -1,
        epoch: i16 [3..] = -1,
    }
    InitProducerIdResponse {
        throttle_ms: i32,
        error: i16,
        producer: i64 = -1,
        epoch: i16 = -1,
    }
}
