//! Transactions, and what tools ask about them.

use super::{TopicErrors, TopicPartitions};
use crate::model::Name;

structs! {
    AddPartitionsToTxnRequest {
        transaction: Name,
        producer: i64,
        epoch: i16,
        topics: Vec<TopicPartitions>,
    }
    AddPartitionsToTxnResponse {
        throttle_ms: i32,
        topics: Vec<TopicErrors>,
    }

    AddOffsetsToTxnRequest {
        transaction: Name,
        producer: i64,
        epoch: i16,
        group: Name,
    }
    AddOffsetsToTxnResponse {
        throttle_ms: i32,
        error: i16,
    }

    EndTxnRequest {
        transaction: Name,
        producer: i64,
        epoch: i16,
        commits: bool,
    }
    EndTxnResponse {
        throttle_ms: i32,
        error: i16,
    }

    TxnOffsetCommitRequest {
        transaction: Name,
        group: Name,
        producer: i64,
        epoch: i16,
        generation: i32 [3..] = -1,
        member: Name [3..],
        instance: Option<Name> [3..],
        topics: Vec<PendingCommitTopic>,
    }
    PendingCommitTopic {
        name: Name,
        partitions: Vec<PendingCommitPartition>,
    }
    PendingCommitPartition {
        partition: u32,
        offset: i64,
        leader_epoch: i32 [2..] = -1,
        note: Name,
    }
    TxnOffsetCommitResponse {
        throttle_ms: i32,
        topics: Vec<TopicErrors>,
    }

    DescribeProducersRequest {
        topics: Vec<TopicPartitions>,
    }
    DescribeProducersResponse {
        throttle_ms: i32,
        topics: Vec<TopicProducers>,
    }
    TopicProducers {
        name: Name,
        partitions: Vec<PartitionProducers>,
    }
    PartitionProducers {
        partition: u32,
        error: i16,
        error_text: Option<Name>,
        producers: Vec<ActiveProducer>,
    }
    ActiveProducer {
        producer: i64,
        epoch: i32,
        last_sequence: i32 = -1,
        last_timestamp: i64 = -1,
        coordinator_epoch: i32,
        /// Where its open transaction begins.
        first_offset: i64 = -1,
    }

    DescribeTransactionsRequest {
        transactions: Vec<Name>,
    }
    DescribeTransactionsResponse {
        throttle_ms: i32,
        transactions: Vec<DescribedTransaction>,
    }
    DescribedTransaction {
        error: i16,
        transaction: Name,
        state: Name,
        timeout_ms: i32,
        start_time: i64,
        producer: i64,
        epoch: i16,
        topics: Vec<TopicPartitions>,
    }

    ListTransactionsRequest {
        states: Vec<Name>,
        producers: Vec<i64>,
        /// Only those that began longer ago than this.
        least_age_ms: i64 [1..] = -1,
        pattern: Option<Name> [2..],
    }
    ListTransactionsResponse {
        throttle_ms: i32,
        error: i16,
        unknown_states: Vec<Name>,
        transactions: Vec<ListedTransaction>,
    }
    ListedTransaction {
        transaction: Name,
        producer: i64,
        state: Name,
    }
}
