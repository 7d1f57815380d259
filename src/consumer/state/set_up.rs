//! Making the topics of a stateful group, and refusing those in which state would go wrong. A start that
//! is refused deletes those that it made.

use crate::backend::{BackendClient, GroupRequest, Request, TopicRequest};
use crate::consumer::journal::StateTopics;
use crate::consumer::settings::ConsumerSettings;
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::{GroupInfo, TopicInfo};
use crate::model::state::{StateStamp, owner_of_timers, stamp_of_topics};

/// One start's work on the topics of its group's state.
pub(crate) struct SetUp<'a> {
    client: &'a BackendClient,
    settings: &'a ConsumerSettings,
    topics: &'a StateTopics,
    made: Vec<Name>,
    /// The group as it was before any was made, if that is known.
    group_before: Option<Presence>,
}

/// `None` if there is no such group.
type Presence = Option<GroupInfo>;

impl<'a> SetUp<'a> {
    pub fn new(
        client: &'a BackendClient,
        settings: &'a ConsumerSettings,
        topics: &'a StateTopics,
    ) -> Self {
        Self { client, settings, topics, made: Vec::new(), group_before: None }
    }

    pub fn has_made_any(&self) -> bool {
        !self.made.is_empty()
    }

    /// `spec` is for the state topic, unless that exists.
    pub async fn make_topics(&mut self, spec: CreateTopic) -> Result<(), Error> {
        let Self { client, settings, topics, .. } = *self;
        let input = self.describe(settings.topic()).await?;
        check_count(&input, &topics.state, spec.partitions as usize)?;
        if settings.inputs.contains(&topics.state) {
            return Err(Error::invalid("state topic", "it is a topic that the group reads"));
        }
        let all = client.ask(Request::ListTopics).await?;
        check_no_other_group(&all, topics)?;
        if ![&topics.state, &topics.timers].iter().all(|own| all.iter().any(|it| it == *own)) {
            self.group_before = self.find_group().await.ok();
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

    pub async fn undo(self) {
        if let Err(error) = self.delete_unused().await {
            let (topics, group) = (&self.made, self.settings.group.as_str());
            tracing::warn!(?topics, group, %error, "the topics of a refused start may be left");
        }
    }

    async fn delete_unused(&self) -> Result<(), Error> {
        let Self { client, topics, made, .. } = self;
        if made.is_empty() || self.may_be_in_use().await? {
            return Ok(());
        }
        let delete = |topic: Name| client.ask(|reply| Request::DeleteTopic(topic, reply));
        if made.contains(&topics.timers) {
            delete(topics.timers.clone()).await?;
        }
        // Another group may have taken the state topic, and keeps it.
        if made.contains(&topics.state)
            && check_no_other_group(&client.ask(Request::ListTopics).await?, topics).is_ok()
            && self.is_empty(&topics.state).await?
        {
            delete(topics.state.clone()).await?;
        }
        Ok(())
    }

    /// Whether a member in another process has come to the group since the topics were made.
    async fn may_be_in_use(&self) -> Result<bool, Error> {
        let Some(now) = self.find_group().await? else { return Ok(false) };
        let Some(Some(before)) = &self.group_before else { return Ok(true) };
        let has_new_member = now.members.iter().any(|member| !before.members.contains(member));
        let timers = &self.topics.timers;
        let has_timers = self.made.contains(timers) && !self.is_empty(timers).await?;
        Ok(has_new_member || has_timers || now.state_stamp != before.state_stamp)
    }

    /// Whether it is new.
    async fn make(&mut self, spec: CreateTopic) -> Result<bool, Error> {
        let topic = spec.topic.clone();
        let is_new = self.client.ask(|reply| Request::CreateTopic(spec, reply)).await?;
        self.made.extend(is_new.then_some(topic));
        Ok(is_new)
    }

    async fn find_group(&self) -> Result<Presence, Error> {
        let describe = |reply| GroupRequest::Describe { must_exist: true, reply };
        match self.client.ask_group(self.settings.topic(), &self.settings.group, describe).await {
            Err(Error::UnknownGroup { .. } | Error::UnknownTopic { .. }) => Ok(None),
            found => found.map(Some),
        }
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
