//! Groups whose consumer has failed. Until another member takes over, the broker has not done their
//! work, however quiet it is.

use std::collections::BTreeMap;

use tokio::time::{Instant, timeout_at};

use super::BrokerState;
use super::registry::Registration;
use crate::actor::Reply;
use crate::backend::{GroupRequest, Request, TopicRequest};
use crate::consumer::EndedConsumer;
use crate::model::Name;
use crate::model::error::Error;

/// By topic and group.
#[derive(Default)]
pub(super) struct FailedGroups(BTreeMap<(Name, Name), FailedMember>);

#[derive(Clone)]
struct FailedMember {
    name: String,
    end_number: u64,
    error: Error,
}

impl FailedGroups {
    /// The member that was the last to begin its end speaks for the group. One that was told to
    /// stop had taken over until then.
    pub fn note_end(&mut self, ended: &EndedConsumer) {
        let EndedConsumer { info, end_number, failure, .. } = ended;
        let key = (Name::new(&info.topic), Name::new(&info.group));
        if self.0.get(&key).is_some_and(|known| known.end_number > *end_number) {
            return;
        }
        match failure.clone() {
            Some(error) => {
                let member =
                    FailedMember { name: info.name.clone(), end_number: *end_number, error };
                self.0.insert(key, member);
            }
            None => _ = self.0.remove(&key),
        }
    }

    pub fn forget_group(&mut self, topic: &Name, group: &Name) {
        self.0.remove(&(topic.clone(), group.clone()));
    }

    pub fn forget_topic(&mut self, topic: &Name) {
        let theirs = self.0.range((topic.clone(), Name::default())..).map(|(key, _)| key);
        let keys = Vec::from_iter(theirs.take_while(|key| key.0 == *topic).cloned());
        keys.iter().for_each(|key| _ = self.0.remove(key));
    }
}

impl BrokerState {
    /// Fails with the error of a consumer that has left work, unless another member is seen to do it
    /// by the deadline. The members in this process are those at the time of the call.
    pub(super) fn check_failed_groups(
        &self,
        deadline: Instant,
    ) -> impl Future<Output = Result<(), Error>> {
        let registry = &mut *self.registry.borrow_mut();
        let mut failed = registry.failed_groups().0.clone();
        failed.retain(|(topic, group), _| {
            registry.consumers_of(topic, Some(group)).iter().all(Registration::has_ended)
        });
        async move {
            for ((topic, group), member) in failed {
                let is_looked_after = self.is_looked_after(topic, group, &member.name);
                if timeout_at(deadline, is_looked_after).await != Ok(true) {
                    return Err(member.error);
                }
            }
            Ok(())
        }
    }

    /// Whether the group has a member in another process, or nothing left to do.
    async fn is_looked_after(&self, topic: Name, group: Name, failed_member: &str) -> bool {
        let (reply, described) = Reply::channel();
        let describe = GroupRequest::Describe { must_exist: true, reply };
        self.backend
            .borrow_mut()
            .submit(Request::Topic(topic, TopicRequest::Group(group, describe)));
        match described.await {
            Ok(group) => {
                // A static member stays in its Kafka group after its end.
                group.members.iter().any(|name| name != failed_member)
                    || group.partitions.iter().all(|it| it.committed >= it.end)
            }
            Err(error) => matches!(error, Error::UnknownTopic { .. } | Error::UnknownGroup { .. }),
        }
    }
}
