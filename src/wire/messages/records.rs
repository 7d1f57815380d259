//! Reading a partition's records and offsets.

use bytes::Bytes;

use crate::model::Name;

/// The isolation level that ends a read at the first open transaction.
pub(crate) const READ_COMMITTED: i8 = 1;
pub(crate) const READ_UNCOMMITTED: i8 = 0;

/// In place of a time to look up.
pub(crate) const EARLIEST: i64 = -2;
pub(crate) const LATEST: i64 = -1;
pub(crate) const LATEST_TIMESTAMP: i64 = -3;

structs! {
    FetchRequest {
        replica: i32 [..=14] = -1,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32,
        isolation: i8,
        session: i32 [7..],
        session_epoch: i32 [7..] = -1,
        topics: Vec<FetchTopic>,
        forgotten: Vec<ForgottenTopic> [7..],
        rack: Name [11..],
    }
    FetchTopic {
        name: Name [..=12],
        id: u128 [13..],
        partitions: Vec<FetchPartition>,
    }
    FetchPartition {
        partition: u32,
        leader_epoch: i32 [9..] = -1,
        offset: i64,
        last_fetched_epoch: i32 [12..] = -1,
        earliest: i64 [5..] = -1,
        max_bytes: i32,
    }
    ForgottenTopic {
        name: Name [..=12],
        id: u128 [13..],
        partitions: Vec<u32>,
    }
    FetchResponse {
        throttle_ms: i32,
        error: i16 [7..],
        session: i32 [7..],
        topics: Vec<FetchedTopic>,
    }
    FetchedTopic {
        name: Name [..=12],
        id: u128 [13..],
        partitions: Vec<FetchedPartition>,
    }
    FetchedPartition {
        partition: u32,
        error: i16,
        end: i64,
        /// Where the first open transaction begins, or else the end.
        stable_end: i64,
        earliest: i64 [5..] = -1,
        aborted: Option<Vec<AbortedTransaction>>,
        preferred_replica: i32 [11..] = -1,
        records: Option<Bytes>,
    }
    AbortedTransaction {
        producer: i64,
        first_offset: i64,
    }

    ListOffsetsRequest {
        replica: i32 = -1,
        isolation: i8 [2..],
        topics: Vec<ListOffsetsTopic>,
    }
    ListOffsetsTopic {
        name: Name,
        partitions: Vec<ListOffsetsPartition>,
    }
    ListOffsetsPartition {
        partition: u32,
        leader_epoch: i32 [4..] = -1,
        timestamp: i64,
    }
    ListOffsetsResponse {
        throttle_ms: i32 [2..],
        topics: Vec<ListedTopic>,
    }
    ListedTopic {
        name: Name,
        partitions: Vec<ListedOffset>,
    }
    ListedOffset {
        partition: u32,
        error: i16,
        timestamp: i64,
        offset: i64,
        leader_epoch: i32 [4..] = -1,
    }

    DeleteRecordsRequest {
        topics: Vec<TopicToTrim>,
        timeout_ms: i32,
    }
    TopicToTrim {
        name: Name,
        partitions: Vec<PartitionToTrim>,
    }
    PartitionToTrim {
        partition: u32,
        /// Or [`LATEST`].
        below: i64,
    }
    DeleteRecordsResponse {
        throttle_ms: i32,
        topics: Vec<TrimmedTopic>,
    }
    TrimmedTopic {
        name: Name,
        partitions: Vec<TrimmedPartition>,
    }
    TrimmedPartition {
        partition: u32,
        earliest: i64,
        error: i16,
    }

    OffsetForLeaderEpochRequest {
        replica: i32 [3..] = -1,
        topics: Vec<EpochTopic>,
    }
    EpochTopic {
        name: Name,
        partitions: Vec<EpochPartition>,
    }
    EpochPartition {
        partition: u32,
        leader_epoch: i32,
        wanted_epoch: i32,
    }
    OffsetForLeaderEpochResponse {
        throttle_ms: i32,
        topics: Vec<EpochEnds>,
    }
    EpochEnds {
        name: Name,
        partitions: Vec<EpochEnd>,
    }
    EpochEnd {
        error: i16,
        partition: u32,
        epoch: i32,
        end: i64,
    }
}
