//! Making the topics of a stateful group, and refusing those in which state would go wrong.

use crate::backend::{BackendClient, Request, TopicRequest};
use crate::consumer::journal::StateTopics;
use crate::consumer::settings::ConsumerSettings;
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::TopicInfo;
use crate::model::state::{StateStamp, owner_of_timers, stamp_of_topics};

/// `spec` is for the state topic, unless that exists.
pub(crate) async fn set_up(
    client: &BackendClient,
    settings: &ConsumerSettings,
    topics: &StateTopics,
    spec: CreateTopic,
) -> Result<(), Error> {
    let input = client.ask_topic(settings.topic(), TopicRequest::Describe).await?;
    check_count(&input, &topics.state, spec.partitions as usize)?;
    if settings.inputs.contains(&topics.state) {
        return Err(Error::invalid("state topic", "it is a topic that the group reads"));
    }
    check_no_other_group(client, topics).await?;
    let timers = CreateTopic { topic: topics.timers.clone(), ..spec.clone() };
    client.ask(|reply| Request::CreateTopic(spec, reply)).await?;
    // An unfit one must not be bound to this group.
    check_topic(&input, &client.ask_topic(&topics.state, TopicRequest::Describe).await?)?;
    let is_new = client.ask(|reply| Request::CreateTopic(timers, reply)).await?;
    // Another group may have started at the same moment.
    if is_new && let Err(error) = check_no_other_group(client, topics).await {
        let _ = client.ask(|reply| Request::DeleteTopic(topics.timers.clone(), reply)).await;
        return Err(error);
    }
    check_topic(&input, &client.ask_topic(&topics.timers, TopicRequest::Describe).await?)
}

/// Fails unless the topics of the state and of the timers are fit for this input. The stamp is that of no state.
pub(super) fn stamp_of(
    input: &TopicInfo,
    other_inputs: &[Name],
    [state, timers]: [&TopicInfo; 2],
) -> Result<StateStamp, Error> {
    check_topic(input, state)?;
    check_topic(input, timers)?;
    let others = other_inputs.iter().map(Name::as_str);
    let topics = stamp_of_topics([state.incarnation, timers.incarnation], others);
    Ok(StateStamp { topics, partitions: input.partitions.len() as u32, checksum: 0 })
}

fn check_topic(input: &TopicInfo, topic: &TopicInfo) -> Result<(), Error> {
    check_count(input, &topic.name, topic.partitions.len())?;
    if topic.is_compacted != Some(false) && topic.max_age.is_none() && !topic.drop_oldest {
        return Ok(());
    }
    let reason = format!(
        "topic {:?} could lose keys; it must be compacted, with neither max_age nor drop_oldest",
        topic.name
    );
    Err(Error::invalid("state topic", reason))
}

fn check_count(input: &TopicInfo, topic: &str, partitions: usize) -> Result<(), Error> {
    if input.partitions.len() == partitions {
        return Ok(());
    }
    let reason = format!(
        "topic {topic:?} has {partitions} partitions and the input {:?} has {}, so a key's state would not \
         be where its records are",
        input.name,
        input.partitions.len()
    );
    Err(Error::invalid("state topic", reason))
}

async fn check_no_other_group(client: &BackendClient, topics: &StateTopics) -> Result<(), Error> {
    let all = client.ask(Request::ListTopics).await?;
    let is_of_this_state = |topic| owner_of_timers(topic).is_some_and(|it| it.0 == topics.state);
    let Some(other) = all.iter().find(|it| is_of_this_state(it) && **it != topics.timers) else {
        return Ok(());
    };
    let reason = format!(
        "topic {:?} holds the state of another group, whose timers are in {other:?}; give each group a state \
         topic of its own",
        topics.state
    );
    Err(Error::invalid("state topic", reason))
}
