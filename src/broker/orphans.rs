//! Keeps a deleted topic's dead letters from the handlers of a later topic of the same name.
//!
//! They are purged when the name is taken again. On a remote back end another program may take it
//! unseen, so there they are purged with the topic.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use super::BrokerState;
use crate::actor::Reply;
use crate::backend::{BackendClient, Request};
use crate::consumer::IsRunning;
use crate::dead_letter::{DeadLetterTarget, DeadLetters};
use crate::lease::Event;
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::error::Error;

/// How long a deletion waits to hear from a consumer, whose thread may be blocked.
const CONSUMER_ANSWER_TIME: Duration = Duration::from_secs(5);

impl BrokerState {
    pub(super) fn create_topic(
        self: Rc<Self>,
        spec: CreateTopic,
        reply: Reply<bool>,
        client: BackendClient,
    ) {
        let (topic, (created, is_new)) = (spec.topic.clone(), Reply::channel());
        self.submit(Request::CreateTopic(spec, created));
        reply.later(async move {
            let create = async {
                let is_new = is_new.await?;
                if is_new {
                    self.purge_orphans(&topic, BTreeSet::new(), &client).await;
                }
                Ok(is_new)
            };
            self.topic_locks.in_order(&topic, create).await
        });
    }

    pub(super) fn delete_topic(
        self: Rc<Self>,
        topic: Name,
        reply: Reply<()>,
        client: BackendClient,
    ) {
        let (deleted, is_deleted) = Reply::channel();
        self.submit(Request::DeleteTopic(topic.clone(), deleted));
        reply.later(async move {
            let delete = async {
                is_deleted.await?;
                self.end_letters_from(&topic).await;
                if self.capabilities.is_remote {
                    let found = default_targets(&topic, &client).await;
                    let found = found.map_err(|error| warn(&topic, error)).unwrap_or_default();
                    self.purge_orphans(&topic, found, &client).await;
                }
                Ok(())
            };
            self.topic_locks.in_order(&topic, delete).await
        });
    }

    /// Stops the deleted topic's consumers from storing more letters, and notes where theirs are.
    async fn end_letters_from(&self, topic: &Name) {
        let consumers = self.registry.borrow().consumers_of(topic, None);
        for registration in &consumers {
            registration.letters.origin_deleted.raise();
            // One that was starting may have joined the next topic, which will not end it.
            registration.consumer.do_send(Event::Closed(Err(Error::unknown_topic(topic))));
        }
        // One that has answered has seen its fence, and sent any letter that it was about to.
        let answers = join_all(consumers.iter().map(|it| it.consumer.send(IsRunning)));
        let _ = timeout(CONSUMER_ANSWER_TIME, answers).await;

        self.registry.borrow_mut().failed.forget_topic(topic);
        let known = &mut self.registry.borrow_mut().known_targets;
        known.forget_stored_in(topic);
        consumers
            .iter()
            .filter(|it| it.has_stored_letters())
            .for_each(|it| known.insert(&it.target));
    }

    /// Purges the letters from `origin` in `targets`, and wherever this broker has stored some.
    async fn purge_orphans(
        &self,
        origin: &Name,
        mut targets: BTreeSet<DeadLetterTarget>,
        client: &BackendClient,
    ) {
        targets.extend(self.registry.borrow_mut().known_targets.take_from(origin));
        for target in targets {
            let purged = DeadLetters::new(client.clone(), target).purge_all_sent().await;
            purged.unwrap_or_else(|error| warn(origin, error));
        }
    }
}

fn warn(topic: &str, error: Error) {
    tracing::warn!(topic, %error, "a deleted topic's dead letters may be left; purge them");
}

/// Finds the letters that other processes stored, by the names of their topics.
async fn default_targets(
    origin: &str,
    client: &BackendClient,
) -> Result<BTreeSet<DeadLetterTarget>, Error> {
    let topics = client.ask(Request::ListTopics).await?;
    Ok(topics.iter().filter_map(|it| DeadLetterTarget::from_default_topic(origin, it)).collect())
}
