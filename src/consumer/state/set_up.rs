//! Making the topics of a stateful group, and refusing those in which state would go wrong.
//!
//! In memory a start that is refused deletes those that it made. On Kafka a member in another process may take
//! them up at any moment, unseen. So there the join is checked before they are made, and then they stay.

use crate::backend::{BackendClient, GroupRequest, Request, TopicRequest};
use crate::consumer::journal::StateTopics;
use crate::consumer::settings::ConsumerSettings;
use crate::lease::JoinRequest;
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::TopicInfo;
use crate::model::state::{StateStamp, owner_of_timers, stamp_of_topics};

/// One start's work on the topics of its group's state.
pub(crate) struct SetUp<'a> {
    client: &'a BackendClient,
    settings: &'a ConsumerSettings,
    topics: &'a StateTopics,
    made: Vec<Name>,
}

impl<'a> SetUp<'a> {
    pub fn new(
        client: &'a BackendClient,
        settings: &'a ConsumerSettings,
        topics: &'a StateTopics,
    ) -> Self {
        Self { client, settings, topics, made: Vec::new() }
    }

    pub fn has_made_any(&self) -> bool {
        !self.made.is_empty()
    }

    /// `spec` is for the state topic, unless that exists.
    pub async fn make_topics(
        &mut self,
        spec: CreateTopic,
        joining: &JoinRequest,
    ) -> Result<(), Error> {
        let Self { client, settings, topics, .. } = *self;
        let input = self.describe(settings.topic()).await?;
        check_count(&input, &topics.state, spec.partitions as usize)?;
        if settings.inputs.contains(&topics.state) {
            return Err(Error::invalid("state topic", "it is a topic that the group reads"));
        }
        let all = client.ask(Request::ListTopics).await?;
        check_no_other_group(&all, topics)?;
        if ![&topics.state, &topics.timers].iter().all(|own| all.iter().any(|it| it == *own)) {
            let check = |reply| GroupRequest::CheckJoin(joining.clone(), reply);
            client.ask_group(settings.topic(), &settings.group, check).await?;
        }
        let timers = CreateTopic { topic: topics.timers.clone(), ..spec.clone() };
        self.make(spec).await?;
        // An unfit one must not be bound to this group.
        check_topic(&input, &self.describe(&topics.state).await?)?;
        // Another group may have started at the same moment.
        if self.make(timers).await? {
            check_no_other_group(&client.ask(Request::ListTopics).await?, topics)?;
        }
        check_topic(&input, &self.describe(&topics.timers).await?)
    }

    pub async fn undo(self, is_durable: bool) {
        if let Err(error) = self.delete_unused(is_durable).await {
            let (topics, group) = (&self.made, self.settings.group.as_str());
            tracing::warn!(?topics, group, %error, "the topics of a refused start may be left");
        }
    }

    async fn delete_unused(&self, is_durable: bool) -> Result<(), Error> {
        let Self { client, topics, made, .. } = self;
        if made.is_empty() {
            return Ok(());
        }
        // Another group that has taken the state topic keeps it, and these timers would shut it out.
        let is_taken =
            check_no_other_group(&client.ask(Request::ListTopics).await?, topics).is_err();
        let unused = |topic: &&Name| if is_taken { **topic == topics.timers } else { !is_durable };
        for topic in made.iter().rev().filter(unused) {
            if self.is_empty(topic).await? {
                client.ask(|reply| Request::DeleteTopic(topic.clone(), reply)).await?;
            }
        }
        Ok(())
    }

    /// Whether it is new.
    async fn make(&mut self, spec: CreateTopic) -> Result<bool, Error> {
        let topic = spec.topic.clone();
        let is_new = self.client.ask(|reply| Request::CreateTopic(spec, reply)).await?;
        self.made.extend(is_new.then_some(topic));
        Ok(is_new)
    }

    async fn is_empty(&self, topic: &Name) -> Result<bool, Error> {
        Ok(self.describe(topic).await?.partitions.iter().all(|partition| partition.end == 0))
    }

    async fn describe(&self, topic: &Name) -> Result<TopicInfo, Error> {
        self.client.ask_topic(topic, TopicRequest::Describe).await
    }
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

fn check_no_other_group(all: &[String], topics: &StateTopics) -> Result<(), Error> {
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
