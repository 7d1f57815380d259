//! Groups, their members and their offsets.

use bytes::Bytes;

use super::UNKNOWN_RIGHTS;
use crate::model::Name;

structs! {
    FindCoordinatorRequest {
        group: Name [..=3],
        /// 0 is a group.
        key_type: i8 [1..],
        keys: Vec<Name> [4..],
    }
    FindCoordinatorResponse {
        throttle_ms: i32 [1..],
        error: i16 [..=3],
        error_text: Option<Name> [1..=3],
        node: i32 [..=3],
        host: Name [..=3],
        port: i32 [..=3],
        coordinators: Vec<FoundCoordinator> [4..],
    }
    FoundCoordinator {
        key: Name,
        node: i32,
        host: Name,
        port: i32,
        error: i16,
        error_text: Option<Name>,
    }

    OffsetFetchRequest {
        group: Name [..=7],
        /// `None` is all that the group has offsets in.
        topics: Option<Vec<TopicPartitions>> [..=7],
        groups: Vec<WantedCommits> [8..],
        /// Refuses while a transaction is about to move them.
        must_be_stable: bool [7..],
    }
    WantedCommits {
        group: Name,
        member: Option<Name> [9..],
        member_epoch: i32 [9..] = -1,
        topics: Option<Vec<TopicPartitions>>,
    }
    TopicPartitions {
        name: Name,
        partitions: Vec<u32>,
    }
    OffsetFetchResponse {
        throttle_ms: i32 [3..],
        topics: Vec<CommittedTopic> [..=7],
        error: i16 [2..=7],
        groups: Vec<CommittedGroup> [8..],
    }
    CommittedGroup {
        group: Name,
        topics: Vec<CommittedTopic>,
        error: i16,
    }
    CommittedTopic {
        name: Name,
        partitions: Vec<CommittedPartition>,
    }
    CommittedPartition {
        partition: u32,
        offset: i64,
        leader_epoch: i32 [5..] = -1,
        note: Name,
        error: i16,
    }

    OffsetCommitRequest {
        group: Name,
        generation: i32 = -1,
        member: Name,
        instance: Option<Name> [7..],
        retention_ms: i64 [..=4] = -1,
        topics: Vec<CommitTopic>,
    }
    CommitTopic {
        name: Name,
        partitions: Vec<CommitPartition>,
    }
    CommitPartition {
        partition: u32,
        offset: i64,
        leader_epoch: i32 [6..] = -1,
        note: Name,
    }
    OffsetCommitResponse {
        throttle_ms: i32 [3..],
        topics: Vec<TopicErrors>,
    }
    TopicErrors {
        name: Name,
        partitions: Vec<PartitionError>,
    }
    PartitionError {
        partition: u32,
        error: i16,
    }

    ListGroupsRequest {
        states: Vec<Name> [4..],
        kinds: Vec<Name> [5..],
    }
    ListGroupsResponse {
        throttle_ms: i32 [1..],
        error: i16,
        groups: Vec<ListedGroup>,
    }
    ListedGroup {
        group: Name,
        protocol_type: Name,
        state: Name [4..],
        kind: Name [5..],
    }

    DeleteGroupsRequest {
        groups: Vec<Name>,
    }
    DeleteGroupsResponse {
        throttle_ms: i32,
        groups: Vec<DeletedGroup>,
    }
    DeletedGroup {
        group: Name,
        error: i16,
    }

    OffsetDeleteRequest {
        group: Name,
        topics: Vec<TopicPartitions>,
    }
    OffsetDeleteResponse {
        error: i16,
        throttle_ms: i32,
        topics: Vec<TopicErrors>,
    }

    /// For groups whose members assign the partitions.
    DescribeGroupsRequest {
        groups: Vec<Name>,
        wants_rights: bool [3..],
    }
    DescribeGroupsResponse {
        throttle_ms: i32 [1..],
        groups: Vec<ClassicGroup>,
    }
    ClassicGroup {
        error: i16,
        error_text: Option<Name> [6..],
        group: Name,
        state: Name,
        protocol_type: Name,
        assignor: Name,
        members: Vec<ClassicMember>,
        rights: i32 [3..] = UNKNOWN_RIGHTS,
    }
    ClassicMember {
        member: Name,
        instance: Option<Name> [4..],
        client: Name,
        host: Name,
        subscription: Bytes,
        assignment: Bytes,
    }
    /// How a consumer's subscription begins. Its version is its own, and not the request's.
    ClassicSubscription {
        version: i16,
        topics: Vec<Name>,
        assignor_data: Option<Bytes> [1..],
        owned: Vec<TopicPartitions> [1..],
    }
    /// The same, as far as its rack.
    SubscriptionWithRack {
        version: i16,
        topics: Vec<Name>,
        assignor_data: Option<Bytes>,
        owned: Vec<TopicPartitions> [1..],
        generation: i32 [2..],
        rack: Option<Name> [3..],
    }
    /// How it begins in every version, whatever else its client gets wrong.
    SubscribedTopics {
        version: i16,
        topics: Vec<Name>,
    }
    /// How a consumer's assignment begins, in every version.
    ClassicAssignment {
        version: i16,
        topics: Vec<TopicPartitions>,
    }
}
