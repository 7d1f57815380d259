//! The requests that are served, and in which versions. Nothing else is advertised.

use bytes::Bytes;

use super::code::Code;
use super::connection::{Cut, Footprint, Peer};
use super::login;
use super::requests::{
    Call, cluster, commits, consumer_groups, fetch, groups, membership, metadata, offsets, produce,
    producers, settings, topics, transactions,
};
use super::service::Service;
use crate::wire::messages::*;
use crate::wire::{Field, Malformed, Reader, Request, RequestHeader};

macro_rules! served {
    ($($request:ident $min:literal..=$max:literal => $answer:path;)*) => {
        pub(super) const SERVED: &[ServedVersions] =
            &[$(ServedVersions { key: $request::KEY, min: $min, max: $max },)*];

        /// `None` if the request is not one of these.
        async fn answer_served(
            call: &mut Call<'_>,
            rest: Bytes,
        ) -> Result<Option<Vec<u8>>, Malformed> {
            let RequestHeader { key, version, correlation, .. } = call.header;
            match (key, version) {
                $(($request::KEY, $min..=$max) => {
                    let response = $answer(call, $request::from_frame(rest, version)?).await;
                    $request::response_frame(&response, version, correlation).map(Some)
                })*
                _ => Ok(None),
            }
        }

        /// Decodes a request and encodes it again.
        #[cfg(test)]
        fn round_trip(key: i16, version: i16, rest: Bytes) -> Option<Result<Vec<u8>, Malformed>> {
            match key {
                $($request::KEY => Some(
                    $request::from_frame(rest, version).and_then(|it| it.to_frame(version, 0, "")),
                ),)*
                _ => None,
            }
        }
    };
}

// From Produce 12 on, and in the later versions of transactions' requests, clients would follow Kafka's
// newer flow of transactions.
served! {
    ProduceRequest 3..=11 => produce::produce;
    FetchRequest 4..=18 => fetch::fetch;
    ListOffsetsRequest 1..=7 => offsets::list;
    MetadataRequest 0..=12 => metadata::metadata;
    OffsetCommitRequest 2..=9 => commits::commit;
    OffsetFetchRequest 1..=9 => commits::fetch;
    FindCoordinatorRequest 0..=4 => metadata::find_coordinator;
    JoinGroupRequest 0..=9 => membership::join;
    HeartbeatRequest 0..=4 => membership::heartbeat;
    LeaveGroupRequest 0..=5 => membership::leave;
    SyncGroupRequest 0..=5 => membership::sync;
    DescribeGroupsRequest 0..=6 => groups::describe;
    ListGroupsRequest 0..=5 => groups::list;
    SaslHandshakeRequest 0..=1 => login::refuse_handshake;
    ApiVersionsRequest 0..=4 => api_versions;
    CreateTopicsRequest 2..=7 => topics::create;
    DeleteTopicsRequest 1..=6 => topics::delete;
    DeleteRecordsRequest 0..=2 => offsets::delete_records;
    InitProducerIdRequest 0..=4 => transactions::init_producer;
    OffsetForLeaderEpochRequest 2..=4 => offsets::end_of_epoch;
    AddPartitionsToTxnRequest 0..=3 => transactions::add_partitions;
    AddOffsetsToTxnRequest 0..=4 => transactions::add_group;
    EndTxnRequest 0..=4 => transactions::end;
    TxnOffsetCommitRequest 0..=4 => commits::commit_in_transaction;
    DescribeConfigsRequest 1..=4 => settings::describe;
    AlterConfigsRequest 0..=2 => settings::replace;
    DescribeLogDirsRequest 1..=4 => cluster::describe_log_dirs;
    SaslAuthenticateRequest 0..=2 => login::refuse_message;
    CreatePartitionsRequest 0..=3 => topics::refuse_partitions;
    DeleteGroupsRequest 0..=2 => groups::delete;
    IncrementalAlterConfigsRequest 0..=1 => settings::alter;
    OffsetDeleteRequest 0..=0 => commits::delete;
    DescribeClusterRequest 0..=2 => cluster::describe;
    DescribeProducersRequest 0..=0 => producers::describe;
    DescribeTransactionsRequest 0..=0 => producers::describe_transactions;
    ListTransactionsRequest 0..=2 => producers::list_transactions;
    ConsumerGroupHeartbeatRequest 0..=1 => consumer_groups::heartbeat;
    ConsumerGroupDescribeRequest 0..=1 => consumer_groups::describe;
}

/// Whether the request changes nothing while it waits, so that it can be dropped if its client goes.
pub(super) fn only_waits(frame: &[u8]) -> bool {
    let key = frame.first_chunk().map(|key| i16::from_be_bytes(*key));
    matches!(key, Some(FetchRequest::KEY | JoinGroupRequest::KEY | SyncGroupRequest::KEY))
}

/// Whether its response tells of whatever is stored, and so may be huge however small it is.
pub(super) fn is_survey(frame: &[u8]) -> bool {
    const SURVEYS: [i16; 12] = [
        ConsumerGroupDescribeRequest::KEY,
        DescribeConfigsRequest::KEY,
        DescribeLogDirsRequest::KEY,
        DescribeProducersRequest::KEY,
        DescribeTransactionsRequest::KEY,
        ListTransactionsRequest::KEY,
        MetadataRequest::KEY,
        OffsetFetchRequest::KEY,
        OffsetDeleteRequest::KEY,
        ListGroupsRequest::KEY,
        DescribeGroupsRequest::KEY,
        DeleteGroupsRequest::KEY,
    ];
    frame.first_chunk().is_some_and(|key| SURVEYS.contains(&i16::from_be_bytes(*key)))
}

/// The response's frame, unless the client wants none.
pub(super) async fn answer(
    service: &Service,
    peer: &Peer,
    frame: Bytes,
    footprint: Footprint<'_>,
) -> Result<Option<Vec<u8>>, Cut> {
    let mut reader = Reader::new(frame, 0, false);
    let header = RequestHeader::read(&mut reader);
    let header = header.map_err(|why| Cut::Because(format!("a request has no header: {why}")))?;
    let RequestHeader { key, version, correlation, .. } = header;
    let malformed = |why| Cut::Because(format!("request {key}, version {version}: {why}"));
    let mut call = Call { service, peer, header, footprint, unanswered: None };
    match answer_served(&mut call, reader.into_rest()).await.map_err(malformed)? {
        Some(response) => call.unanswered.map_or(Ok(Some(response)), |it| it.map(|()| None)),
        // A newer client begins with its own newest version, and learns ours from this.
        None if key == ApiVersionsRequest::KEY => {
            let response =
                ApiVersionsResponse { error: Code::UnsupportedVersion as i16, ..versions() };
            ApiVersionsRequest::response_frame(&response, 0, correlation)
                .map(Some)
                .map_err(malformed)
        }
        None => Err(malformed(Malformed("it is not served"))),
    }
}

async fn api_versions(_: &mut Call<'_>, _: ApiVersionsRequest) -> ApiVersionsResponse {
    versions()
}

pub(super) fn versions() -> ApiVersionsResponse {
    // librdkafka before 2.11 compresses only if it sees version 0, so Kafka 4 says the same.
    let advertised = |served: &ServedVersions| match served.key {
        ProduceRequest::KEY => ServedVersions { min: 0, ..*served },
        _ => served.clone(),
    };
    ApiVersionsResponse { requests: SERVED.iter().map(advertised).collect(), ..Default::default() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Mostly the small numbers that lengths and counts are made of, so that many decode.
    fn body() -> impl Strategy<Value = Vec<u8>> {
        let byte = prop_oneof![12 => Just(0), 4 => 1..4u8, 1 => Just(0xff), 1 => any::<u8>()];
        prop::collection::vec(byte, 0..120)
    }

    fn after_header(frame: &[u8]) -> Bytes {
        Bytes::copy_from_slice(&frame[14..])
    }

    proptest! {
        #![proptest_config(crate::seeded(4096))]

        #[test]
        fn whatever_decodes_encodes_to_the_same_request_and_no_part_of_that_decodes(
            served in prop::sample::select(SERVED),
            version: prop::sample::Index,
            body in body(),
            cut: prop::sample::Index,
        ) {
            let version = served.min + version.index((served.max - served.min + 1) as usize) as i16;
            let decode = |rest| round_trip(served.key, version, rest).unwrap();
            let Ok(frame) = decode(body.into()) else { return Ok(()) };
            let rest = after_header(&frame);
            prop_assert_eq!(decode(rest.clone()), Ok(frame));
            prop_assert!(rest.is_empty() || decode(rest.slice(..cut.index(rest.len()))).is_err());
        }
    }

    #[test]
    fn a_list_of_empty_items_cannot_take_many_times_its_size() {
        let groups = |count| {
            let request = DeleteGroupsRequest { groups: vec!["".into(); count] };
            DeleteGroupsRequest::from_frame(after_header(&request.to_frame(2, 0, "").unwrap()), 2)
        };
        assert_eq!(groups(2_000).map(|it| it.groups.len()), Ok(2_000));
        assert_eq!(groups(3_000), Err(Malformed("its lists have too many items")));
    }
}
