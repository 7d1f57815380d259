//! Making the topics of a stateful group, and refusing those in which state would go wrong.

use crate::backend::{BackendClient, Request, TopicRequest};
use crate::consumer::journal::StateTopics;
use crate::consumer::settings::ConsumerSettings;
use crate::message::topic::CreateTopic;
use crate::model::error::Error;
use crate::model::report::TopicInfo;
use crate::model::state::{StateStamp, holds_timers_of};

/// `create_state` makes the state topic, with `partitions`, unless there is one.
pub(crate) async fn set_up(
    client: &BackendClient,
    settings: &ConsumerSettings,
    topics: &StateTopics,
    partitions: u32,
    create_state: impl Future<Output = Result<bool, Error>>,
) -> Result<(), Error> {
    let input = client.ask_topic(&settings.topic, TopicRequest::Describe).await?;
    check_count(&input, &topics.state, partitions as usize)?;
    if topics.state == settings.topic {
        return Err(Error::invalid("state topic", "it is the topic that the group reads"));
    }
    check_no_other_group(client, topics).await?;
    create_state.await?;
    let timers = CreateTopic::new(topics.timers.as_str(), partitions).compact();
    let is_new = client.ask(|reply| Request::CreateTopic(timers, reply)).await?;
    // Another group may have started at the same moment.
    if is_new && let Err(error) = check_no_other_group(client, topics).await {
        let _ = client.ask(|reply| Request::DeleteTopic(topics.timers.clone(), reply)).await;
        return Err(error);
    }
    let describe = |topic| client.ask_topic(topic, TopicRequest::Describe);
    stamp_of(&input, [&describe(&topics.state).await?, &describe(&topics.timers).await?]).map(drop)
}

/// Fails unless the topics of the state and of the timers are fit for this input.
pub(super) fn stamp_of(
    input: &TopicInfo,
    [state, timers]: [&TopicInfo; 2],
) -> Result<StateStamp, Error> {
    for topic in [state, timers] {
        check_count(input, &topic.name, topic.partitions.len())?;
        if topic.is_compacted == Some(false) || topic.max_age.is_some() || topic.drop_oldest {
            let reason = format!(
                "topic {:?} could lose keys; it must be compacted, with neither max_age nor drop_oldest",
                topic.name
            );
            return Err(Error::invalid("state topic", reason));
        }
    }
    let topics = state.incarnation ^ timers.incarnation.rotate_left(32);
    Ok(StateStamp { topics, partitions: input.partitions.len() as u32 })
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
    let Some(other) =
        all.iter().find(|it| holds_timers_of(it, &topics.state) && **it != topics.timers)
    else {
        return Ok(());
    };
    let reason = format!(
        "topic {:?} holds the state of another group, whose timers are in {other:?}; give each group a state \
         topic of its own",
        topics.state
    );
    Err(Error::invalid("state topic", reason))
}
