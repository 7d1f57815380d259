//! Looking up, creating and deleting topics.

use super::TopicPartitions;
use crate::model::Name;

/// In place of a set of rights that was not asked for.
pub(crate) const UNKNOWN_RIGHTS: i32 = i32::MIN;

structs! {
    MetadataRequest {
        /// `None` is all of them.
        topics: Option<Vec<WantedTopic>>,
        may_create: bool [4..] = true,
        wants_cluster_rights: bool [8..=10],
        wants_topic_rights: bool [8..],
    }
    WantedTopic {
        id: u128 [10..],
        name: Name,
    }
    MetadataResponse {
        throttle_ms: i32 [3..],
        brokers: Vec<BrokerMetadata>,
        cluster_id: Option<Name> [2..],
        controller: i32 [1..] = -1,
        topics: Vec<TopicMetadata>,
        cluster_rights: i32 [8..=10] = UNKNOWN_RIGHTS,
    }
    BrokerMetadata {
        node: i32,
        host: Name,
        port: i32,
        rack: Option<Name> [1..],
    }
    TopicMetadata {
        error: i16,
        /// `None` only for an id that no topic has.
        name: Option<Name>,
        id: u128 [10..],
        is_internal: bool [1..],
        partitions: Vec<PartitionMetadata>,
        /// A bit for each operation that the user may do.
        rights: i32 [8..] = UNKNOWN_RIGHTS,
    }
    PartitionMetadata {
        error: i16,
        partition: u32,
        leader: i32,
        leader_epoch: i32 [7..] = -1,
        replicas: Vec<i32>,
        in_sync: Vec<i32>,
        offline: Vec<i32> [5..],
    }

    CreateTopicsRequest {
        topics: Vec<NewTopic>,
        timeout_ms: i32,
        is_dry_run: bool,
    }
    NewTopic {
        name: Name,
        partitions: u32,
        replication: i16,
        placements: Vec<Placement>,
        settings: Vec<NewSetting>,
    }
    Placement {
        partition: u32,
        brokers: Vec<i32>,
    }
    NewSetting {
        name: Name,
        value: Option<Name>,
    }
    CreateTopicsResponse {
        throttle_ms: i32,
        topics: Vec<CreatedTopic>,
    }
    CreatedTopic {
        name: Name,
        id: u128 [7..],
        error: i16,
        error_text: Option<Name>,
        partitions: i32 [5..] = -1,
        replication: i16 [5..] = -1,
        settings: Option<Vec<CreatedSetting>> [5..],
    }
    CreatedSetting {
        name: Name,
        value: Option<Name>,
        is_read_only: bool,
        source: i8,
        is_secret: bool,
    }

    DeleteTopicsRequest {
        topics_or_ids: Vec<TopicOrId> [6..],
        topics: Vec<Name> [..=5],
        timeout_ms: i32,
    }
    TopicOrId {
        name: Option<Name>,
        id: u128,
    }
    DeleteTopicsResponse {
        throttle_ms: i32,
        topics: Vec<DeletedTopic>,
    }
    DeletedTopic {
        name: Option<Name>,
        id: u128 [6..],
        error: i16,
        error_text: Option<Name> [5..],
    }

    CreatePartitionsRequest {
        topics: Vec<TopicToGrow>,
        timeout_ms: i32,
        is_dry_run: bool,
    }
    TopicToGrow {
        name: Name,
        partitions: i32,
        placements: Option<Vec<NewPlacement>>,
    }
    NewPlacement {
        brokers: Vec<i32>,
    }
    CreatePartitionsResponse {
        throttle_ms: i32,
        topics: Vec<GrownTopic>,
    }
    GrownTopic {
        name: Name,
        error: i16,
        error_text: Option<Name>,
    }

    IncrementalAlterConfigsRequest {
        resources: Vec<ResourceToAlter>,
        is_dry_run: bool,
    }
    ResourceToAlter {
        kind: i8,
        name: Name,
        changes: Vec<SettingChange>,
    }
    SettingChange {
        name: Name,
        /// 0 sets it, 1 resets it, and 2 and 3 add to a list and take from it.
        operation: i8,
        value: Option<Name>,
    }
    IncrementalAlterConfigsResponse {
        throttle_ms: i32,
        resources: Vec<AlteredResource>,
    }
    AlteredResource {
        error: i16,
        error_text: Option<Name>,
        kind: i8,
        name: Name,
    }

    DescribeLogDirsRequest {
        topics: Option<Vec<TopicPartitions>>,
    }
    DescribeLogDirsResponse {
        throttle_ms: i32,
        error: i16 [3..],
        folders: Vec<LogFolder>,
    }
    LogFolder {
        error: i16,
        path: Name,
        topics: Vec<TopicOnDisk>,
        total_bytes: i64 [4..] = -1,
        usable_bytes: i64 [4..] = -1,
    }
    TopicOnDisk {
        name: Name,
        partitions: Vec<PartitionOnDisk>,
    }
    PartitionOnDisk {
        partition: u32,
        bytes: i64,
        lag: i64,
        /// Whether it is a copy on its way to this folder.
        is_future: bool,
    }

    DescribeConfigsRequest {
        resources: Vec<WantedSettings>,
        wants_synonyms: bool,
        wants_documentation: bool [3..],
    }
    WantedSettings {
        /// 2 is a topic.
        kind: i8 = 2,
        name: Name,
        settings: Option<Vec<Name>>,
    }
    DescribeConfigsResponse {
        throttle_ms: i32,
        resources: Vec<ResourceSettings>,
    }
    ResourceSettings {
        error: i16,
        error_text: Option<Name>,
        kind: i8,
        name: Name,
        settings: Vec<DescribedSetting>,
    }
    DescribedSetting {
        name: Name,
        value: Option<Name>,
        is_read_only: bool,
        source: i8,
        is_secret: bool,
        synonyms: Vec<SettingSynonym>,
        value_type: i8 [3..],
        documentation: Option<Name> [3..],
    }
    SettingSynonym {
        name: Name,
        value: Option<Name>,
        source: i8,
    }
}
