//! Starting a stateful group again from nothing.

use std::collections::HashSet;

use actix::prelude::*;

use super::Broker;
use crate::actor::Deferred;
use crate::backend::Request;
use crate::message::dead_letter::PurgeDeadLetters;
use crate::message::group::{DeleteGroup, DescribeGroup};
use crate::message::state::ResetState;
use crate::message::topic::{DeleteTopic, DescribeTopic};
use crate::model::error::Error;
use crate::model::report::BackendSurvey;
use crate::model::state::GroupTag;

impl Handler<ResetState> for Broker {
    type Result = Deferred<()>;

    fn handle(&mut self, request: ResetState, ctx: &mut Context<Self>) -> Deferred<()> {
        Deferred::task(reset(ctx.address(), request))
    }
}

/// The topic of the timers shows that the state is this group's, so it goes last.
async fn reset(broker: Addr<Broker>, request: ResetState) -> Result<(), Error> {
    let ResetState { topic, group, state, dead_letter_topic, letter_topics } = request;
    let timers = GroupTag::of(&topic, &group).timers_topic(&state);
    if let Err(Error::UnknownTopic { .. }) =
        broker.send(DescribeTopic::new(timers.as_str())).await?
    {
        let reason = format!("group {group:?} of topic {topic:?} keeps no state in {state:?}");
        return Err(Error::invalid("state topic", reason));
    }
    let unless_gone = |result| match result {
        Err(Error::UnknownGroup { .. } | Error::UnknownTopic { .. }) => Ok(()),
        result => result,
    };
    let inputs = inputs_of(&broker, &topic, &group).await?;
    // Kafka may refuse this for members on any topic, and then nothing must have gone.
    unless_gone(broker.send(DeleteGroup::new(&*topic, &group)).await?)?;
    for input in inputs {
        let purge = PurgeDeadLetters {
            dead_letter_topic: letter_topics.get(&*input).or(dead_letter_topic.as_ref()).cloned(),
            ..PurgeDeadLetters::new(&input, &group)
        };
        // Only its commits show that a topic is a further input, so they go after its letters.
        unless_gone(broker.send(purge).await?.map(drop))?;
        unless_gone(broker.send(DeleteGroup::new(&input, &group)).await?)?;
    }
    unless_gone(broker.send(DeleteTopic::new(state.as_str())).await?)?;
    broker.send(DeleteTopic::new(timers.as_str())).await?
}

/// `first`, and then the topics that the group reads beside it. It fails if the group runs in
/// any, so that a reset is refused before its first step.
async fn inputs_of(broker: &Addr<Broker>, first: &str, group: &str) -> Result<Vec<String>, Error> {
    let client = Broker::client(broker);
    let BackendSurvey { topics, groups, trouble, .. } = client.ask(Request::Survey).await?;
    let mut candidates =
        Vec::from_iter(groups.into_iter().filter(|it| it.group == group).map(|it| it.topic));
    // On a shared cluster the trouble is most often with somebody else's topic.
    if let Some(trouble) = trouble {
        if candidates.is_empty() {
            return Err(trouble);
        }
        let surveyed = HashSet::<_>::from_iter(topics.into_iter().map(|it| it.name));
        let all = client.ask(Request::ListTopics).await?;
        candidates.extend(all.into_iter().filter(|topic| !surveyed.contains(topic)));
    }
    candidates.retain(|topic| topic != first);
    let mut inputs = vec![first.into()];
    for topic in candidates.into_iter().chain([first.into()]) {
        match broker.send(DescribeGroup::new(&topic, group)).await? {
            Ok(found) if topic != first && found.built_on() != first => {}
            Ok(found) if !found.members.is_empty() => {
                return Err(Error::group_running(&topic, group, "ResetState"));
            }
            Ok(_) => inputs.extend((topic != first).then_some(topic)),
            Err(Error::UnknownGroup { .. } | Error::UnknownTopic { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(inputs)
}
