//! Groups' committed offsets, which each topic keeps.

use super::groups::GroupSurvey;
use super::{Call, bounds_in, without_repeats};
use crate::backend::{ClientCommit, ClientGroupRequest};
use crate::model::Name;
use crate::model::error::Error;
use crate::serve::kafka::code::{Code, number};
use crate::serve::kafka::coordinator::Caller;
use crate::serve::kafka::service::Service;
use crate::wire::messages::*;

/// Kafka's default limit on a commit's metadata.
const MOST_NOTE_BYTES: usize = 4096;

pub(in crate::serve::kafka) async fn commit(
    call: &mut Call<'_>,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let OffsetCommitRequest { group, generation, member, instance, topics, .. } = request;
    let (service, caller) = (call.service, Caller { member, instance, generation });
    let mut response = OffsetCommitResponse::default();
    for CommitTopic { name, partitions } in topics {
        let topic = service.describe(&name).await;
        let check = |it: &CommitPartition| match it.note.len() {
            ..=MOST_NOTE_BYTES => bounds_in(&topic, it.partition).map(drop),
            _ => Err(Code::OffsetMetadataTooLarge),
        };
        let commits = partitions.iter().filter(|it| check(it).is_ok()).map(|it| {
            let CommitPartition { partition, offset, leader_epoch, note } = it.clone();
            (partition, ClientCommit { offset, leader_epoch, note })
        });
        let saved = save(service, (&name, &group), &caller, commits.collect()).await;
        let result = |it: &CommitPartition| PartitionError {
            partition: it.partition,
            error: number(&check(it).and(saved)),
        };
        response
            .topics
            .push(TopicErrors { name, partitions: partitions.iter().map(result).collect() });
    }
    response
}

async fn save(
    service: &Service,
    (topic, group): (&Name, &Name),
    caller: &Caller,
    commits: Vec<(u32, ClientCommit)>,
) -> Result<(), Code> {
    service.limits.check_group_name(group).map_err(|_| Code::InvalidGroupId)?;
    if commits.is_empty() {
        return Ok(());
    }
    let saved = {
        // Sent under the lock, so that it cannot arrive after a commit of the partition's next owner.
        let mut coordinator = service.coordinator();
        coordinator.check_commit(group, caller, tokio::time::Instant::now())?;
        let pool = service.commit_room.clone();
        service.ask_group(topic, group, |reply| ClientGroupRequest::Commit { commits, pool, reply })
    };
    saved.await.map_err(|error| {
        tracing::warn!(topic = topic.as_str(), group = group.as_str(), %error, "a Kafka client's commit failed");
        Code::in_group(&error)
    })
}

pub(in crate::serve::kafka) async fn fetch(
    call: &mut Call<'_>,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    let OffsetFetchRequest { group, topics, mut groups, .. } = request;
    let is_batched = call.header.version >= 8;
    if !is_batched {
        groups.push(WantedCommits { group, topics, ..Default::default() });
    }
    let survey = match groups.iter().any(|it| it.topics.is_none()) {
        true => GroupSurvey::take(call.service).await,
        false => GroupSurvey::default(),
    };
    let mut found = Vec::new();
    for WantedCommits { group, topics, .. } in without_repeats(groups, |it| it.group.clone()) {
        let mut wanted = std::collections::BTreeMap::<Name, Option<Vec<u32>>>::new();
        match topics {
            // Clients may name a topic once for each of its partitions.
            Some(topics) => topics.into_iter().for_each(|it| {
                wanted.entry(it.name).or_default().get_or_insert_default().extend(it.partitions)
            }),
            None => wanted
                .extend(survey.places_of(&group).iter().map(|it| (Name::new(&it.topic), None))),
        }
        let mut topics = Vec::new();
        for (name, partitions) in wanted {
            let partitions = committed(call.service, (&name, &group), partitions).await;
            topics.extend((!partitions.is_empty()).then_some(CommittedTopic { name, partitions }));
        }
        found.push(CommittedGroup { group, topics, error: 0 });
    }
    let topics = found.pop_if(|_| !is_batched).map(|only| only.topics).unwrap_or_default();
    OffsetFetchResponse { topics, groups: found, ..Default::default() }
}

/// With no partitions `wanted`, all that have a commit.
async fn committed(
    service: &Service,
    (topic, group): (&Name, &Name),
    wanted: Option<Vec<u32>>,
) -> Vec<CommittedPartition> {
    let commits = match service.ask_group(topic, group, ClientGroupRequest::Commits).await {
        Err(Error::UnknownTopic { .. }) => Ok(Vec::new()),
        commits => commits.map_err(|error| Code::in_group(&error)),
    };
    let (error, commits) = (number(&commits), commits.unwrap_or_default());
    let all = || (0..).zip(&commits).filter(|it| it.1.is_some()).map(|it| it.0).collect();
    let committed = |partition: u32| match commits.get(partition as usize).cloned().flatten() {
        Some(ClientCommit { offset, leader_epoch, note }) => {
            CommittedPartition { partition, offset, leader_epoch, note, error }
        }
        None => CommittedPartition { partition, offset: -1, error, ..Default::default() },
    };
    without_repeats(wanted.unwrap_or_else(all), |&it| it).into_iter().map(committed).collect()
}

pub(in crate::serve::kafka) async fn delete(
    call: &mut Call<'_>,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let (service, group) = (call.service, &request.group);
    let is_running = service.coordinator().has_members(group);
    if !is_running && GroupSurvey::take(service).await.places_of(group).is_empty() {
        return OffsetDeleteResponse { error: Code::GroupIdNotFound as i16, ..Default::default() };
    }
    let mut response = OffsetDeleteResponse::default();
    for TopicPartitions { name, partitions } in request.topics {
        let topic = service.describe(&name).await;
        let forget = |reply| ClientGroupRequest::ForgetCommits(partitions.clone(), reply);
        let forgotten =
            service.ask_group(&name, group, forget).await.map_err(|error| match error {
                Error::GroupRunning { .. } => Code::GroupSubscribedToTopic,
                error => Code::in_group(&error),
            });
        let result = |partition| PartitionError {
            partition,
            error: number(&bounds_in(&topic, partition).and(forgotten)),
        };
        response
            .topics
            .push(TopicErrors { name, partitions: partitions.into_iter().map(result).collect() });
    }
    response
}
