//! Which topics make up a stateful group. The name of the timers' topic ties them to it.

use std::collections::HashMap;
use std::sync::Arc;

use actix_web::http::StatusCode;

use crate::message::topic::DescribeTopic;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::{GroupInfo, TopicInfo};
use crate::model::state::{GroupTag, owner_of_timers, stamp_of_topics};
use crate::serve::web::Web;
use crate::serve::web::refusal::Refusal;
use crate::serve::web::watch::{Stored, WatchedGroup};

#[derive(Debug, Clone)]
pub(in crate::serve::web) struct KeyedTopics {
    pub state: Name,
    pub timers: Name,
    /// That of the timers' topic, which a reset deletes last.
    pub incarnation: u64,
    state_incarnation: Option<u64>,
}

impl KeyedTopics {
    pub fn by_group(topics: &[TopicInfo]) -> HashMap<GroupTag, Vec<Self>> {
        let logs: HashMap<_, _> = topics.iter().map(|it| (&*it.name, it.incarnation)).collect();
        let mut all = HashMap::<_, Vec<_>>::new();
        for timers in topics {
            let Some((state, tag)) = owner_of_timers(&timers.name) else { continue };
            all.entry(tag).or_default().push(Self {
                state: state.into(),
                timers: Name::new(&timers.name),
                incarnation: timers.incarnation,
                state_incarnation: logs.get(state).copied(),
            });
        }
        all
    }

    /// A start with another state topic leaves its topics behind, even if it is refused. The group's
    /// commits tell which are in use, until a reset has deleted the state's topic.
    pub fn in_use<'a>(candidates: &'a [Self], inputs: &[&GroupInfo]) -> Option<&'a Self> {
        let stamp = inputs.iter().find_map(|it| it.state_stamp);
        let others = || inputs.iter().filter(|it| it.first_input.is_some()).map(|it| &*it.topic);
        let is_other = |it: &Self| {
            let logs = [it.state_incarnation.unwrap_or(0), it.incarnation];
            Some(stamp_of_topics(logs, others())) != stamp
        };
        candidates.iter().min_by_key(|it| (is_other(it), it.state_incarnation.is_some(), &it.state))
    }
}

pub(super) struct KeyedGroup {
    pub name: String,
    pub first_input: String,
    pub topics: KeyedTopics,
    /// The survey that it was found in.
    pub stored: Arc<Stored>,
}

impl KeyedGroup {
    /// `topic` is any of its inputs.
    pub async fn find(web: &Web, topic: &str, name: &str) -> Result<Self, Refusal> {
        web.broker.send(DescribeTopic::new(topic)).await??;
        let stored = web.shared.surveyor.up_to_date(&web.broker).await?;
        let asked = stored.group(topic, name);
        let first_input = asked.map_or(topic, |it| it.info.built_on()).to_owned();
        let topics = match asked {
            Some(group) => group.keyed.as_ref(),
            None => stored.state_left_by(topic, name),
        };
        match (topics.cloned(), &stored.trouble) {
            (Some(topics), _) => Ok(Self { name: name.into(), first_input, topics, stored }),
            (None, Some(trouble)) => Err(trouble.clone().into()),
            (None, None) if asked.is_some() => {
                let reason = format!("group {name:?} of topic {topic:?} keeps no state");
                Err(Refusal::new(StatusCode::NOT_FOUND, reason))
            }
            (None, None) => Err(Error::unknown_group(topic, name).into()),
        }
    }

    /// The first comes first. There is none if a reset has failed at its last step.
    pub fn inputs(&self) -> Vec<&WatchedGroup> {
        self.stored.inputs_of(&self.first_input, &self.name)
    }
}
