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
use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::{BackendSurvey, GroupInfo};
use crate::model::state::GroupTag;

const RESET: &str = "ResetState";

impl Handler<ResetState> for Broker {
    type Result = Deferred<()>;

    fn handle(&mut self, request: ResetState, ctx: &mut Context<Self>) -> Deferred<()> {
        Deferred::task(reset(ctx.address(), request))
    }
}

/// Each step leaves what a repeat needs to find the rest. The commits lead to the further inputs and to
/// the letters, and keep the group listed. The topic of the timers shows that the state is this group's.
async fn reset(broker: Addr<Broker>, request: ResetState) -> Result<(), Error> {
    let ResetState { topic, group, state, dead_letter_topic, letter_topics, surveyed } = request;
    let timers = GroupTag::of(&topic, &group).timers_topic(&state);
    if let Err(Error::UnknownTopic { .. }) =
        broker.send(DescribeTopic::new(timers.as_str())).await?
    {
        let reason = format!("group {group:?} of topic {topic:?} keeps no state in {state:?}");
        return Err(Error::invalid("state topic", reason));
    }
    let candidates = match surveyed {
        Some(topics) => topics,
        None => possible_inputs(&broker, &group).await?,
    };
    let mut inputs = further_inputs(&broker, &topic, &group, candidates).await?;
    check_first_input(&broker, &topic, &group).await?;
    inputs.push(topic.into());

    for input in &inputs {
        let purge = PurgeDeadLetters {
            dead_letter_topic: letter_topics.get(&**input).or(dead_letter_topic.as_ref()).cloned(),
            ..PurgeDeadLetters::new(input, &group)
        };
        unless_gone(broker.send(purge).await?)?;
    }
    unless_gone(broker.send(DeleteTopic::new(state.as_str())).await?)?;
    for input in &inputs {
        unless_gone(broker.send(DeleteGroup::new(input, &group)).await?)?;
    }
    broker.send(DeleteTopic::new(timers.as_str())).await?
}

fn unless_gone<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::UnknownGroup { .. } | Error::UnknownTopic { .. }) => Ok(None),
        result => result.map(Some),
    }
}

/// The topics that have a group of this name, or may have.
async fn possible_inputs(broker: &Addr<Broker>, group: &str) -> Result<Vec<String>, Error> {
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
    Ok(candidates)
}

/// The `candidates` that the group reads beside `first`. It fails if the group runs in any.
async fn further_inputs(
    broker: &Addr<Broker>,
    first: &str,
    group: &str,
    candidates: Vec<String>,
) -> Result<Vec<String>, Error> {
    let mut inputs = Vec::new();
    for topic in candidates.into_iter().filter(|topic| topic != first) {
        let found = unless_gone(broker.send(DescribeGroup::new(&topic, group)).await?)?;
        if let Some(found) = found.filter(|it| it.built_on() == first) {
            check_no_members(&found)?;
            inputs.push(topic);
        }
    }
    Ok(inputs)
}

async fn check_first_input(broker: &Addr<Broker>, topic: &Name, group: &Name) -> Result<(), Error> {
    let found = unless_gone(broker.send(DescribeGroup::new(&**topic, group)).await?)?;
    let Some(found) = found else { return Ok(()) };
    check_no_members(&found)?;
    let Some(cursor) = found.partitions.first() else { return Ok(()) };
    let checked = Broker::client(broker).check_can_commit(topic, group, cursor).await;
    checked.map_err(|error| error.in_step_of(RESET))
}

/// During a rebalance Kafka lists the members of all topics, with no owners.
fn check_no_members(
    GroupInfo { topic, group, members, partitions, .. }: &GroupInfo,
) -> Result<(), Error> {
    if members.is_empty() {
        Ok(())
    } else if partitions.iter().any(|it| it.owner.is_some()) {
        Err(Error::group_running(topic, group, RESET))
    } else {
        Err(Error::group_running_somewhere(topic, group, RESET))
    }
}
