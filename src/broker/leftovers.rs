//! What is left for the groups of a broker whose back end outlives it. Other programs use that back
//! end too, so only the groups that this broker has read or moved are asked about.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::BrokerState;
use crate::actor::{ASKED_AT_ONCE, Answer, Reply};
use crate::backend::{GroupRequest, Request, TopicRequest};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::{Backlog, GroupInfo};

/// Those beyond it are asked about only if they have a running consumer.
const MOST_GROUPS: usize = 10_000;

/// By topic and group.
#[derive(Default)]
pub(super) struct UsedGroups(BTreeSet<(Name, Name)>);

impl UsedGroups {
    pub fn note(&mut self, request: &Request) {
        use GroupRequest::{AwaitCommit, Committed, Describe, FindOrder, SwapOrder};
        match request {
            Request::Topic(
                _,
                TopicRequest::Group(_, Describe { .. } | FindOrder(_) | SwapOrder { .. }),
            ) => {}
            Request::Topic(_, TopicRequest::Group(_, Committed(..) | AwaitCommit(..))) => {}
            Request::Topic(topic, TopicRequest::Group(group, _)) if self.0.len() < MOST_GROUPS => {
                self.0.insert((topic.clone(), group.clone()));
            }
            Request::DeleteTopic(topic, _) => self.0.retain(|(used, _)| used != topic),
            Request::Topic(topic, TopicRequest::DeleteGroup(group, _)) => {
                self.0.remove(&(topic.clone(), group.clone()));
            }
            _ => {}
        }
    }
}

pub(super) struct FoundBacklog {
    pub backlog: Vec<Backlog>,
    /// The topics and groups that the back end did not answer for.
    pub unknown: BTreeSet<(Name, Name)>,
}

impl BrokerState {
    pub(super) fn describe_group(&self, topic: Name, group: Name) -> Answer<GroupInfo> {
        let (reply, described) = Reply::channel();
        let describe = GroupRequest::Describe { must_exist: true, reply };
        let request = Request::Topic(topic, TopicRequest::Group(group, describe));
        self.backend.borrow_mut().submit(request);
        described
    }

    /// Asks about the `running` groups first, and then about the others that were used.
    pub(super) async fn find_backlog(
        &self,
        running: BTreeSet<(Name, Name)>,
        deadline: Instant,
    ) -> FoundBacklog {
        let others = Vec::from_iter(self.used_groups.borrow().0.difference(&running).cloned());
        let groups = Vec::from_iter(running.into_iter().chain(others));
        let mut found =
            FoundBacklog { backlog: Vec::new(), unknown: groups.iter().cloned().collect() };
        let describe = async |(topic, group): (Name, Name)| {
            let described = self.describe_group(topic.clone(), group.clone()).await;
            ((topic, group), described)
        };
        let mut answers = stream::iter(groups).map(describe).buffer_unordered(ASKED_AT_ONCE);
        while let Ok(Some((names, described))) = timeout_at(deadline, answers.next()).await {
            match described {
                Ok(group) => found.backlog.extend(group.backlog()),
                Err(error) if error.is_transient() => continue,
                // It is gone, or the request that named it was refused too.
                Err(_) => {}
            }
            found.unknown.remove(&names);
        }
        found.backlog.sort_by_cached_key(|it| (it.topic.clone(), it.group.clone(), it.partition));
        found
    }
}

impl FoundBacklog {
    pub fn check_complete(&self) -> Result<(), Error> {
        let Some((topic, group)) = self.unknown.first() else { return Ok(()) };
        let reason = format!(
            "the broker has stopped, but Kafka did not say in time what is left of topic \
             {topic:?} for group {group:?}"
        );
        Err(Error::Unavailable { reason })
    }
}
