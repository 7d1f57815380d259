//! Where things are: all on this one node.

use super::cluster::ALL_CLUSTER_RIGHTS;
use super::settings::logged;
use super::{Call, LEADER_EPOCH, topics, without_repeats};
use crate::backend::Request;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::check_kafka_name;
use crate::model::report::TopicInfo;
use crate::serve::kafka::code::{Code, number_and_text};
use crate::serve::kafka::service::{NODE, Service};
use crate::wire::messages::*;

const NULL_NAME_FROM: i16 = 12;

/// A bit for each operation on a topic, since there are no access rules.
const ALL_TOPIC_RIGHTS: i32 = 0b1101_1111_1000;

pub(in crate::serve::kafka) fn topic_id(topic: &TopicInfo) -> u128 {
    id_of_incarnation(topic.incarnation)
}

/// Kafka keeps the lowest ids for itself.
pub(super) fn id_of_incarnation(incarnation: u64) -> u128 {
    1 << 64 | u128::from(incarnation)
}

pub(in crate::serve::kafka) async fn all_topics(service: &Service) -> Vec<TopicInfo> {
    let mut all = Vec::new();
    for name in service.client.ask(Request::ListTopics).await.unwrap_or_default() {
        all.extend(service.describe(&name.into()).await);
    }
    all
}

pub(in crate::serve::kafka) async fn metadata(
    call: &mut Call<'_>,
    request: MetadataRequest,
) -> MetadataResponse {
    let Call { service, peer, .. } = *call;
    let wanted = request.topics.filter(|topics| call.header.version > 0 || !topics.is_empty());
    let is_by_id = |topic: &WantedTopic| topic.name.is_empty() && topic.id != 0;
    let all = match &wanted {
        Some(wanted) if !wanted.iter().any(is_by_id) => Vec::new(),
        _ => all_topics(service).await,
    };
    let mut topics = Vec::from_iter(all.iter().filter(|_| wanted.is_none()).map(described));
    let key =
        |topic: &WantedTopic| (topic.name.clone(), if is_by_id(topic) { topic.id } else { 0 });
    for topic in without_repeats(wanted.unwrap_or_default(), key) {
        let found = match is_by_id(&topic) {
            true => {
                all.iter().find(|it| topic_id(it) == topic.id).cloned().ok_or(Code::UnknownTopicId)
            }
            false => find_or_create(service, &topic.name, request.may_create).await,
        };
        let (name, id) = (
            (!is_by_id(&topic) || call.header.version < NULL_NAME_FROM).then_some(topic.name),
            topic.id,
        );
        let missing = |code| TopicMetadata { error: code as i16, name, id, ..Default::default() };
        topics.push(found.map_or_else(missing, |found| described(&found)));
    }
    if request.wants_topic_rights {
        topics.iter_mut().for_each(|it| it.rights = ALL_TOPIC_RIGHTS);
    }
    MetadataResponse {
        brokers: vec![BrokerMetadata {
            node: NODE,
            host: peer.host.clone(),
            port: peer.port,
            rack: None,
        }],
        cluster_id: Some(service.cluster_id.clone()),
        controller: NODE,
        topics,
        cluster_rights: match request.wants_cluster_rights {
            true => ALL_CLUSTER_RIGHTS,
            false => UNKNOWN_RIGHTS,
        },
        ..Default::default()
    }
}

async fn find_or_create(
    service: &Service,
    name: &Name,
    may_create: bool,
) -> Result<TopicInfo, Code> {
    let found = service.describe(name).await;
    let Err(Error::UnknownTopic { .. }) = found else { return found.map_err(|it| Code::of(&it)) };
    check_kafka_name(name).map_err(|_| Code::InvalidTopic)?;
    if !may_create || service.settings.auto_create.is_none() {
        return Err(Code::UnknownTopicOrPartition);
    }
    let partitions = topics::BROKERS_CHOICE as u32;
    let topic = NewTopic { name: name.clone(), partitions, replication: 1, ..Default::default() };
    match topics::create_one(service, &topic, false).await {
        Err(refusal) if refusal.code != Code::TopicAlreadyExists => Err(refusal.code),
        _ => service.describe(name).await.map_err(|it| Code::of(&it)),
    }
}

fn described(topic: &TopicInfo) -> TopicMetadata {
    let partition = |partition| PartitionMetadata {
        partition,
        leader: NODE,
        leader_epoch: LEADER_EPOCH,
        replicas: vec![NODE],
        in_sync: vec![NODE],
        ..Default::default()
    };
    TopicMetadata {
        name: Some(topic.name.as_str().into()),
        id: topic_id(topic),
        partitions: (0..topic.partitions.len() as u32).map(partition).collect(),
        ..Default::default()
    }
}

pub(in crate::serve::kafka) async fn find_coordinator(
    call: &mut Call<'_>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let found = match request.key_type {
        0 | 1 => Ok((NODE, call.peer.host.clone(), call.peer.port)),
        // librdkafka would retry an invalid request until its timeout.
        2 => Err(Code::UnsupportedVersion.because("partix's Kafka listener has no share groups")),
        _ => Err(Code::InvalidRequest.because("the kind of coordinator is unknown")),
    };
    let found = logged("no coordinator is found", &call.header.client, found);
    let (error, error_text) = number_and_text(&found);
    let (node, host, port) = found.unwrap_or((-1, Name::default(), -1));
    let coordinator = |key| FoundCoordinator {
        key,
        node,
        host: host.clone(),
        port,
        error,
        error_text: error_text.clone(),
    };
    let coordinators =
        without_repeats(request.keys, Name::clone).into_iter().map(coordinator).collect();
    FindCoordinatorResponse { throttle_ms: 0, error, error_text, node, host, port, coordinators }
}
