//! Groups' committed offsets, which each topic keeps.

use tokio::time::Instant;

use super::groups::GroupSurvey;
use super::transactions::NewerCodes;
use super::{Call, bounds_in, without_repeats};
use crate::backend::{ClientCommit, ClientCommits, ClientGroupRequest, CommitStatus};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::transaction::Transaction;
use crate::serve::kafka::code::{Code, Refusal, number};
use crate::serve::kafka::coordinator::Caller;
use crate::serve::kafka::service::Service;
use crate::serve::kafka::transactions::{Identity, Place};
use crate::wire::messages::*;

/// Kafka's default limit on a commit's metadata.
const MOST_NOTE_BYTES: usize = 4096;

/// As for a produce, a stale epoch is never `PRODUCER_FENCED`.
const NEWER_CODES: NewerCodes = NewerCodes { fenced: i16::MAX, abortable: 4 };

pub(in crate::serve::kafka) async fn commit(
    call: &mut Call<'_>,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let OffsetCommitRequest { group, generation, member, instance, topics, .. } = request;
    let committer =
        Committer { call, group, caller: Caller { member, instance, generation }, producer: None };
    OffsetCommitResponse { throttle_ms: 0, topics: committer.commit(topics).await }
}

pub(in crate::serve::kafka) async fn commit_in_transaction(
    call: &mut Call<'_>,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let TxnOffsetCommitRequest {
        transaction,
        group,
        producer,
        epoch,
        generation,
        member,
        instance,
        topics,
    } = request;
    let producer = Some((transaction, Identity { id: producer, epoch }));
    let committer =
        Committer { call, group, caller: Caller { member, instance, generation }, producer };
    let partition = |PendingCommitPartition { partition, offset, leader_epoch, note }| {
        CommitPartition { partition, offset, leader_epoch, note }
    };
    let topic = |PendingCommitTopic { name, partitions }| CommitTopic {
        name,
        partitions: partitions.into_iter().map(partition).collect(),
    };
    let topics = committer.commit(topics.into_iter().map(topic).collect()).await;
    TxnOffsetCommitResponse { throttle_ms: 0, topics }
}

struct Committer<'a> {
    call: &'a Call<'a>,
    group: Name,
    caller: Caller,
    /// With its transactional id, if it commits in a transaction.
    producer: Option<(Name, Identity)>,
}

impl Committer<'_> {
    async fn commit(&self, topics: Vec<CommitTopic>) -> Vec<TopicErrors> {
        let mut results = Vec::new();
        for CommitTopic { name, partitions } in topics {
            let topic = self.call.service.describe(&name).await;
            let exists = |it: &CommitPartition| bounds_in(&topic, it.partition).map(drop);
            let fits = |it: &CommitPartition| it.note.len() <= MOST_NOTE_BYTES;
            let commits = partitions.iter().filter(|it| exists(it).is_ok() && fits(it)).map(|it| {
                let CommitPartition { partition, offset, leader_epoch, note } = it.clone();
                (partition, ClientCommit { offset, leader_epoch, note })
            });
            let saved = match partitions.iter().any(|it| exists(it).is_ok()) {
                true => self.save(&name, commits.collect()).await,
                false => Ok(()),
            };
            let result = |it: &CommitPartition| {
                let size = fits(it).then_some(()).ok_or(Code::OffsetMetadataTooLarge);
                PartitionError {
                    partition: it.partition,
                    error: number(&exists(it).and(saved).and(size)),
                }
            };
            results.push(TopicErrors { name, partitions: partitions.iter().map(result).collect() });
        }
        results
    }

    async fn save(&self, topic: &Name, by_partition: Vec<(u32, ClientCommit)>) -> Result<(), Code> {
        let (service, Self { group, caller, .. }) = (self.call.service, self);
        service.limits.check_group_name(group).map_err(|_| Code::InvalidGroupId)?;
        let transaction =
            self.transaction(topic).map_err(|it| NEWER_CODES.refuse(self.call, it))?;
        let saved = {
            // Sent under the lock, so that it cannot arrive after a commit of the partition's next owner.
            let mut coordinator = service.coordinator();
            // A commit from outside makes its group, unless nothing of it is taken.
            if by_partition.is_empty() && caller.generation < 0 && !coordinator.has_members(group) {
                return Ok(());
            }
            let partitions = by_partition.iter().map(|(partition, _)| *partition);
            let checked = match transaction {
                Some(_) => coordinator.check_commit_in_transaction(group, caller, Instant::now()),
                None if !self.knows_newer_groups()
                    && coordinator.has_newer_member(group, &caller.member) =>
                {
                    Err(Code::UnsupportedVersion)
                }
                None => coordinator.check_commit(group, caller, Instant::now()),
            };
            let checked = checked
                .and_then(|()| coordinator.check_ownership(group, caller, topic, partitions));
            checked.map_err(|code| self.fit(code))?;
            if by_partition.is_empty() {
                return Ok(());
            }
            let commits =
                ClientCommits { by_partition, transaction, pool: service.commit_room.clone() };
            service.ask_group(topic, group, |reply| ClientGroupRequest::Commit { commits, reply })
        };
        saved.await.map_err(|error| {
            tracing::warn!(topic = topic.as_str(), group = group.as_str(), %error, "a Kafka client's commit failed");
            Code::in_group(&error)
        })
    }

    /// Only a plain commit from version 9 on knows the codes of the newer groups.
    fn knows_newer_groups(&self) -> bool {
        self.producer.is_none() && self.call.header.version >= 9
    }

    fn fit(&self, code: Code) -> Code {
        match code {
            Code::StaleMemberEpoch | Code::GroupIdNotFound if !self.knows_newer_groups() => {
                Code::IllegalGeneration
            }
            code => code,
        }
    }

    /// The producer's open transaction, whose end `topic` will then be told of.
    fn transaction(&self, topic: &Name) -> Result<Option<Transaction>, Refusal> {
        let Some((name, identity)) = &self.producer else { return Ok(None) };
        let (mut coordinator, group) = (self.call.service.transactions.coordinator(), &self.group);
        let transaction = coordinator.verify(name, *identity, Place::Group(group))?;
        coordinator.add(name, *identity, &[Place::Offsets { group, topic }], Instant::now())?;
        Ok(Some(transaction))
    }
}

pub(in crate::serve::kafka) async fn fetch(
    call: &mut Call<'_>,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    let OffsetFetchRequest { group, topics, mut groups, must_be_stable } = request;
    let is_batched = call.header.version >= 8;
    if !is_batched {
        groups.push(WantedCommits { group, topics, ..Default::default() });
    }
    let of_all_topics = groups.iter().filter(|it| it.topics.is_none()).map(|it| it.group.clone());
    let survey = GroupSurvey::of(call.service, &Vec::from_iter(of_all_topics)).await;
    let mut found = Vec::new();
    for WantedCommits { group, topics, member, member_epoch } in
        without_repeats(groups, |it| it.group.clone())
    {
        let checked =
            call.service.coordinator().check_offset_fetch(&group, member.as_deref(), member_epoch);
        if checked.is_err() {
            found.push(CommittedGroup { group, topics: Vec::new(), error: number(&checked) });
            continue;
        }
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
            let partitions =
                committed(call.service, (&name, &group), partitions, must_be_stable).await;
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
    must_be_stable: bool,
) -> Vec<CommittedPartition> {
    let commits = match service.ask_group(topic, group, ClientGroupRequest::Commits).await {
        Err(Error::UnknownTopic { .. }) => Ok(Vec::new()),
        commits => commits.map_err(|error| Code::in_group(&error)),
    };
    let (error, commits) = (number(&commits), commits.unwrap_or_default());
    let all = || (0..).zip(&commits).filter(|it| it.1.last.is_some()).map(|it| it.0).collect();
    let none = |partition, error| CommittedPartition {
        partition,
        offset: -1,
        error,
        ..Default::default()
    };
    let committed =
        |partition: u32| match commits.get(partition as usize).cloned().unwrap_or_default() {
            CommitStatus { is_pending: true, .. } if must_be_stable => {
                none(partition, Code::UnstableOffsetCommit as i16)
            }
            CommitStatus { last: Some(ClientCommit { offset, leader_epoch, note }), .. } => {
                CommittedPartition { partition, offset, leader_epoch, note, error }
            }
            CommitStatus { last: None, .. } => none(partition, error),
        };
    without_repeats(wanted.unwrap_or_else(all), |&it| it).into_iter().map(committed).collect()
}

pub(in crate::serve::kafka) async fn delete(
    call: &mut Call<'_>,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let (service, group) = (call.service, &request.group);
    let is_remembered = service.coordinator().remembers(group, Instant::now());
    if !is_remembered
        && GroupSurvey::of(service, std::slice::from_ref(group)).await.places_of(group).is_empty()
    {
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
