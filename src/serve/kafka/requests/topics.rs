//! Creating and deleting topics.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::metadata::{all_topics, topic_id};
use super::settings::{self, logged, repeated};
use super::{Call, without_repeats};
use crate::actor::room::Room;
use crate::backend::Request;
use crate::message::topic::{CreateTopic, DeleteTopic};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::check_kafka_name;
use crate::model::topic_settings::{Maker, TopicSettings};
use crate::serve::kafka::code::{Code, Refusal, number_and_text};
use crate::serve::kafka::service::{NODE, Service};
use crate::wire::messages::*;

/// The answer for each has all its settings, and so is a hundred times its request.
const MOST_NEW_TOPICS: usize = 10_000;

/// In place of a partition count or a replication factor.
pub(super) const BROKERS_CHOICE: i32 = -1;

pub(in crate::serve::kafka) async fn create(
    call: &mut Call<'_>,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let mut response = CreateTopicsResponse::default();
    let is_too_many = request.topics.len() > MOST_NEW_TOPICS;
    let twice = repeated(request.topics.iter().map(|it| it.name.clone()));
    for topic in without_repeats(request.topics, |it| it.name.clone()) {
        let created = if is_too_many {
            let reason = format!("a request may create at most {MOST_NEW_TOPICS} topics");
            Err(Code::PolicyViolation.because(reason))
        } else if twice.contains(&topic.name) {
            Err(named_twice())
        } else {
            create_one(call.service, &topic, request.is_dry_run).await
        };
        response.topics.push(created.unwrap_or_else(|refusal| CreatedTopic {
            name: topic.name,
            error: refusal.code as i16,
            error_text: Some(refusal.reason),
            settings: Some(Vec::new()),
            ..Default::default()
        }));
    }
    response
}

fn named_twice() -> Refusal {
    Code::InvalidRequest.because("the request names this topic twice")
}

pub(super) async fn create_one(
    service: &Service,
    topic: &NewTopic,
    is_dry_run: bool,
) -> Result<CreatedTopic, Refusal> {
    match try_to_create(service, topic, is_dry_run).await {
        // Many programs create their topics at every start.
        Err(refusal) if refusal.code == Code::TopicAlreadyExists => Err(refusal),
        created => logged("a topic is not created", &topic.name, created),
    }
}

/// It checks in Kafka's order, so that a request with two faults gets the same code.
async fn try_to_create(
    service: &Service,
    topic: &NewTopic,
    is_dry_run: bool,
) -> Result<CreatedTopic, Refusal> {
    let (name, limits) = (&topic.name, &service.limits);
    let is_legal = check_kafka_name(name).and_then(|()| limits.check_topic_name(name));
    is_legal.map_err(|error| Code::InvalidTopic.because(error))?;
    let defaults = TopicSettings::defaults(Maker::KafkaClient, limits);
    let trial = CreateTopic::for_client(name, 1, Arc::new(defaults.clone())).dry_run();
    as_verdict(name, service.client.ask(|reply| Request::CreateTopic(trial, reply)).await)?;

    let in_force = Arc::new(settings::of_request(defaults, &topic.settings)?);
    let partitions = partition_count(service, topic)?;
    let room = room_for(service, partitions as usize).await;
    let room = room.map_err(|error| Code::PolicyViolation.because(error))?;
    let mut answer = CreatedTopic {
        name: name.clone(),
        partitions: partitions as i32,
        replication: 1,
        settings: Some(settings::of_new(&in_force, &topic.settings)),
        ..Default::default()
    };
    if !is_dry_run {
        let spec = CreateTopic::for_client(name, partitions, in_force);
        as_verdict(name, service.broker.send(spec).await.map_err(Error::from)?)?;
        service.created_topics.lock().insert(name.clone(), room);
        answer.id = topic_id(&service.describe(name).await?);
    }
    Ok(answer)
}

fn as_verdict(name: &str, is_new: Result<bool, Error>) -> Result<(), Refusal> {
    match is_new {
        Ok(true) => Ok(()),
        Ok(false) => {
            Err(Code::TopicAlreadyExists.because(format_args!("topic {name:?} already exists")))
        }
        Err(error @ Error::OutOfBounds { .. }) => Err(Code::PolicyViolation.because(error)),
        Err(error @ Error::Invalid { .. }) => Err(Code::InvalidTopic.because(error)),
        Err(error) => Err(error.into()),
    }
}

/// Refuses a topic that one node cannot hold as it is asked to.
fn partition_count(service: &Service, topic: &NewTopic) -> Result<u32, Refusal> {
    let (asked, copies) = (topic.partitions as i32, i32::from(topic.replication));
    let bad_copies = || {
        let reason = format!("the replication factor is {copies}, and there is 1 broker");
        Code::InvalidReplicationFactor.because(reason)
    };
    let count = match (asked, copies) {
        (BROKERS_CHOICE, BROKERS_CHOICE) if !topic.placements.is_empty() => {
            count_placed(&topic.placements)?
        }
        _ if !topic.placements.is_empty() => {
            let reason =
                "with placements, the partition count and the replication factor must be -1";
            return Err(Code::InvalidRequest.because(reason));
        }
        _ if copies < 1 && copies != BROKERS_CHOICE => return Err(bad_copies()),
        (BROKERS_CHOICE, _) => service.settings.auto_create.unwrap_or(1),
        (count, _) => count.max(0) as u32,
    };
    let is_allowed = service.limits.check_partitions(count);
    is_allowed.map_err(|error| Code::InvalidPartitions.because(error))?;
    if copies > 1 { Err(bad_copies()) } else { Ok(count) }
}

fn count_placed(placements: &[Placement]) -> Result<u32, Refusal> {
    let refused = |reason| Err(Code::InvalidReplicaAssignment.because(reason));
    if placements.iter().any(|it| it.brokers != [NODE]) {
        return refused(format!("each partition must be placed on broker {NODE} alone"));
    }
    let mut numbers = Vec::from_iter(placements.iter().map(|it| it.partition));
    numbers.sort_unstable();
    let count = numbers.len() as u32;
    if !numbers.into_iter().eq(0..count) {
        return refused("the placed partitions must count up from 0".into());
    }
    Ok(count)
}

async fn room_for(service: &Service, partitions: usize) -> Result<Room, Error> {
    if let Ok(room) = service.partition_room.try_take(partitions) {
        return Ok(room);
    }
    // The app may have deleted some without our knowing.
    let left = HashSet::<_>::from_iter(service.client.ask(Request::ListTopics).await?);
    service.created_topics.lock().retain(|name, _| left.contains(name.as_str()));
    service.partition_room.try_take(partitions)
}

pub(in crate::serve::kafka) async fn delete(
    call: &mut Call<'_>,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let (service, mut response) = (call.service, DeleteTopicsResponse::default());
    let mut wanted = request.topics_or_ids;
    wanted.extend(request.topics.into_iter().map(|name| TopicOrId { name: Some(name), id: 0 }));
    let all = match wanted.iter().any(|topic| topic.name.is_none()) {
        true => all_topics(service).await,
        false => Vec::new(),
    };
    let names = HashMap::<_, _>::from_iter(all.iter().map(|it| (topic_id(it), &it.name)));
    let key = |topic: &TopicOrId| (topic.name.clone(), topic.id);
    let twice = repeated(wanted.iter().map(key));
    for topic in without_repeats(wanted, key) {
        let name = topic.name.clone().or_else(|| names.get(&topic.id).map(Name::new));
        let deleted = match &name {
            _ if topic.name.is_some() == (topic.id != 0) => {
                Err(Code::InvalidRequest.because("a topic is given by either its name or its id"))
            }
            _ if twice.contains(&key(&topic)) => Err(named_twice()),
            Some(name) => delete_one(service, name).await.map_err(Refusal::from),
            None => Err(Code::UnknownTopicId.because("no topic has this id")),
        };
        let (error, error_text) = number_and_text(&deleted);
        let id = deleted.unwrap_or(topic.id);
        response.topics.push(DeletedTopic { name, id, error, error_text });
    }
    response
}

/// Gives the id that it had.
async fn delete_one(service: &Service, name: &Name) -> Result<u128, Error> {
    let id = topic_id(&service.describe(name).await?);
    service.broker.send(DeleteTopic::new(name.as_str())).await??;
    service.created_topics.lock().remove(name);
    Ok(id)
}

pub(in crate::serve::kafka) async fn refuse_partitions(
    call: &mut Call<'_>,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let mut response = CreatePartitionsResponse::default();
    let twice = repeated(request.topics.iter().map(|it| it.name.clone()));
    for TopicToGrow { name, partitions, .. } in
        without_repeats(request.topics, |it| it.name.clone())
    {
        let refusal = match call.service.describe(&name).await {
            _ if twice.contains(&name) => named_twice(),
            Ok(topic) => Code::InvalidPartitions.because(format_args!(
                "topic {name:?} has {} partitions and cannot have {partitions}: a partix topic's \
                 partition count never changes",
                topic.partitions.len()
            )),
            Err(error) => error.into(),
        };
        // Spring logs this refusal only at its debug level, and goes on.
        let refused = logged::<()>("partitions are not added", &name, Err(refusal));
        let (error, error_text) = number_and_text(&refused);
        response.topics.push(GrownTopic { name, error, error_text });
    }
    response
}
