//! The requests that partix sends or serves, and their responses. Fields are in the order of the schemas in
//! Kafka's client jar, under shorter names. An `error` is one of Kafka's error codes, or 0.

mod cluster;
mod consumer_groups;
mod groups;
mod login;
mod membership;
mod producing;
mod records;
mod topics;
mod transactions;

use std::ops::RangeInclusive;

pub(crate) use self::cluster::*;
pub(crate) use self::consumer_groups::*;
pub(crate) use self::groups::*;
pub(crate) use self::login::*;
pub(crate) use self::membership::*;
pub(crate) use self::producing::*;
pub(crate) use self::records::*;
pub(crate) use self::topics::*;
pub(crate) use self::transactions::*;
use super::Request;

const NEVER: i16 = i16::MAX;

macro_rules! requests {
    ($($key:literal: $request:ident => $response:ident, $versions:expr, $flexible_from:expr;)*) => {$(
        impl Request for $request {
            type Response = $response;

            const NAME: &str = stringify!($request);
            const KEY: i16 = $key;
            const VERSIONS: RangeInclusive<i16> = $versions;
            const FLEXIBLE_FROM: i16 = $flexible_from;
        }
    )*};
}

// The key, the types, the versions, and the first flexible one.
requests! {
    0: ProduceRequest => ProduceResponse, 3..=11, 9;
    1: FetchRequest => FetchResponse, 4..=13, 12;
    2: ListOffsetsRequest => ListOffsetsResponse, 1..=7, 6;
    3: MetadataRequest => MetadataResponse, 4..=12, 9;
    8: OffsetCommitRequest => OffsetCommitResponse, 2..=8, 8;
    9: OffsetFetchRequest => OffsetFetchResponse, 2..=7, 6;
    10: FindCoordinatorRequest => FindCoordinatorResponse, 0..=3, 3;
    11: JoinGroupRequest => JoinGroupResponse, 0..=9, 6;
    12: HeartbeatRequest => HeartbeatResponse, 0..=4, 4;
    13: LeaveGroupRequest => LeaveGroupResponse, 0..=5, 4;
    14: SyncGroupRequest => SyncGroupResponse, 0..=5, 4;
    15: DescribeGroupsRequest => DescribeGroupsResponse, 0..=5, 5;
    16: ListGroupsRequest => ListGroupsResponse, 0..=4, 3;
    17: SaslHandshakeRequest => SaslHandshakeResponse, 1..=1, NEVER;
    18: ApiVersionsRequest => ApiVersionsResponse, 0..=0, 3;
    19: CreateTopicsRequest => CreateTopicsResponse, 2..=7, 5;
    20: DeleteTopicsRequest => DeleteTopicsResponse, 1..=5, 4;
    21: DeleteRecordsRequest => DeleteRecordsResponse, 0..=2, 2;
    22: InitProducerIdRequest => InitProducerIdResponse, 0..=4, 2;
    23: OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse, 2..=4, 4;
    24: AddPartitionsToTxnRequest => AddPartitionsToTxnResponse, 0..=3, 3;
    25: AddOffsetsToTxnRequest => AddOffsetsToTxnResponse, 0..=4, 3;
    26: EndTxnRequest => EndTxnResponse, 0..=4, 3;
    28: TxnOffsetCommitRequest => TxnOffsetCommitResponse, 0..=4, 3;
    32: DescribeConfigsRequest => DescribeConfigsResponse, 1..=4, 4;
    33: AlterConfigsRequest => AlterConfigsResponse, 0..=2, 2;
    35: DescribeLogDirsRequest => DescribeLogDirsResponse, 1..=4, 2;
    36: SaslAuthenticateRequest => SaslAuthenticateResponse, 0..=1, 2;
    37: CreatePartitionsRequest => CreatePartitionsResponse, 0..=3, 2;
    42: DeleteGroupsRequest => DeleteGroupsResponse, 0..=2, 2;
    44: IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse, 0..=1, 1;
    47: OffsetDeleteRequest => OffsetDeleteResponse, 0..=0, NEVER;
    60: DescribeClusterRequest => DescribeClusterResponse, 0..=2, 0;
    61: DescribeProducersRequest => DescribeProducersResponse, 0..=0, 0;
    65: DescribeTransactionsRequest => DescribeTransactionsResponse, 0..=0, 0;
    66: ListTransactionsRequest => ListTransactionsResponse, 0..=2, 0;
    68: ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse, 0..=1, 0;
    69: ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse, 0..=1, 0;
}
