//! Creating and deleting topics.

use std::collections::HashSet;

use super::metadata::{all_topics, topic_id};
use super::{Call, settings};
use crate::actor::room::Room;
use crate::backend::Request;
use crate::message::topic::{CreateTopic, DeleteTopic};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::check_kafka_name;
use crate::model::report::TopicInfo;
use crate::serve::kafka::code::{Code, Refusal, number_and_text};
use crate::serve::kafka::service::Service;
use crate::wire::messages::*;

pub(in crate::serve::kafka) async fn create(
    call: &mut Call<'_>,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let (service, mut response) = (call.service, CreateTopicsResponse::default());
    for topic in request.topics {
        let partitions = match topic.partitions as i32 {
            -1 if topic.placements.is_empty() => service.settings.auto_create.unwrap_or(1),
            -1 => topic.placements.len() as u32,
            count => count.max(0) as u32,
        };
        let created = async {
            let spec = settings::apply(
                CreateTopic::new(&topic.name, partitions),
                &topic.settings,
                &service.limits,
            )?;
            create_one(service, spec, request.is_dry_run).await
        };
        let created = created.await;
        let ((error, error_text), name) = (number_and_text(&created), topic.name);
        let mut answer = CreatedTopic {
            name,
            error,
            error_text,
            settings: Some(Vec::new()),
            ..Default::default()
        };
        if let Ok(info) = created {
            (answer.partitions, answer.replication) = (partitions as i32, 1);
            answer.id = info.as_ref().map_or(0, topic_id);
            answer.settings =
                Some(info.iter().flat_map(|it| settings::of_new(it, &service.limits)).collect());
        }
        response.topics.push(answer);
    }
    response
}

/// Describes the new topic, unless it `is_dry_run`.
pub(super) async fn create_one(
    service: &Service,
    spec: CreateTopic,
    is_dry_run: bool,
) -> Result<Option<TopicInfo>, Refusal> {
    let (name, limits) = (spec.topic.clone(), &service.limits);
    let is_legal = check_kafka_name(&name).and_then(|()| limits.check_topic_name(&name));
    is_legal.map_err(|error| Code::InvalidTopic.because(error))?;
    let exists = || Code::TopicAlreadyExists.because(format_args!("topic {name:?} already exists"));
    if service.describe(&name).await.is_ok() {
        return Err(exists());
    }
    limits
        .check_partitions(spec.partitions)
        .map_err(|error| Code::InvalidPartitions.because(error))?;
    let over_limit = |error| Code::PolicyViolation.because(error);
    let room = room_for(service, spec.partitions as usize).await.map_err(over_limit)?;
    if is_dry_run {
        return Ok(None);
    }
    match service.broker.send(spec.or_any_existing()).await.map_err(Error::from)? {
        Ok(true) => _ = service.created_topics.lock().insert(name.clone(), room),
        Ok(false) => return Err(exists()),
        Err(error @ Error::OutOfBounds { .. }) => return Err(over_limit(error)),
        Err(error) => return Err(error.into()),
    }
    Ok(Some(service.describe(&name).await?))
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
    let names =
        std::collections::HashMap::<_, _>::from_iter(all.iter().map(|it| (topic_id(it), &it.name)));
    for TopicOrId { name, id } in wanted {
        let name = name.or_else(|| names.get(&id).map(Name::new));
        let deleted = match &name {
            Some(name) => delete_one(service, name).await.map_err(Refusal::from),
            None => Err(Code::UnknownTopicId.because("no topic has this id")),
        };
        let (error, error_text) = number_and_text(&deleted);
        response.topics.push(DeletedTopic { name, id, error, error_text });
    }
    response
}

async fn delete_one(service: &Service, name: &Name) -> Result<(), Error> {
    service.broker.send(DeleteTopic::new(name.as_str())).await??;
    service.created_topics.lock().remove(name);
    Ok(())
}

pub(in crate::serve::kafka) async fn refuse_partitions(
    _: &mut Call<'_>,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let reason = Name::new_static("a partix topic's partition count never changes");
    let error = Code::InvalidPartitions as i16;
    let refused =
        |TopicToGrow { name, .. }| GrownTopic { name, error, error_text: Some(reason.clone()) };
    CreatePartitionsResponse {
        throttle_ms: 0,
        topics: request.topics.into_iter().map(refused).collect(),
    }
}
