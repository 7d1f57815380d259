//! Redrive and purge, which users ask of the broker and a consumer takes part in.

use actix::prelude::*;

use super::{Broker, Core};
use crate::actor::Deferred;
use crate::backend::{GroupRequest, Request, TopicRequest};
use crate::consumer::{AwaitRedrive, StartRedrive};
use crate::message::consumer::{PurgeDeadLetters, Redrive};
use crate::model::dead_letter::DeadLetterTarget;
use crate::model::error::Error;

impl Handler<Redrive> for Broker {
    type Result = Deferred<u64>;

    fn handle(
        &mut self,
        Redrive { topic, group }: Redrive,
        _: &mut Context<Self>,
    ) -> Deferred<u64> {
        let Some(registration) = self.core.registry.borrow().consumer_of(&topic, &group).cloned()
        else {
            return Deferred::ready(Err(Error::NoConsumer {
                topic: topic.into(),
                group: group.into(),
            }));
        };
        self.core.note_activity();
        Deferred::new(move |reply| registration.consumer.do_send(StartRedrive(reply)))
    }
}

impl Handler<PurgeDeadLetters> for Broker {
    type Result = Deferred<u64>;

    fn handle(&mut self, purge: PurgeDeadLetters, _: &mut Context<Self>) -> Deferred<u64> {
        let core = self.core.clone();
        Deferred::task(async move { core.purge(purge).await })
    }
}

impl Core {
    async fn purge(&self, purge: PurgeDeadLetters) -> Result<u64, Error> {
        let PurgeDeadLetters { topic, group, dead_letter_topic } = purge;
        self.limits.check_group_name(&group)?;
        let registration = self.registry.borrow().consumer_of(&topic, &group).cloned();
        let chosen = dead_letter_topic.or(registration.as_ref().map(|it| it.target.topic.clone()));
        let target = DeadLetterTarget::new(&topic, &group, chosen);
        if target.topic == topic {
            return Err(Error::invalid(
                "dead-letter topic",
                "it is the topic that the group reads",
            ));
        }
        self.ask(|reply| Request::Topic(topic.clone(), TopicRequest::Describe(reply))).await?;
        if let Some(registration) = registration {
            let _ = registration.consumer.send(AwaitRedrive { cancel: true }).await;
        }

        let on_letters =
            |request| Request::group(target.topic.clone(), target.cursor.clone(), request);
        // The first letter registers the cursor. A commit with none would leave a stray group there.
        let must_exist = target.cursor != group;
        let describe = |reply| on_letters(GroupRequest::Describe { must_exist, reply });
        let letters = match self.ask(describe).await {
            Err(Error::UnknownTopic { .. } | Error::UnknownGroup { .. }) => return Ok(0),
            letters => letters?,
        };
        // Committing the ends that were counted spares a letter that arrives meanwhile.
        for cursor in letters.partitions.iter().filter(|cursor| cursor.lag > 0) {
            let (partition, offset) = (cursor.partition, cursor.end);
            self.ask(|reply| {
                on_letters(GroupRequest::Commit { partition, offset, from: None, reply })
            })
            .await?;
        }
        tracing::info!(
            topic = topic.as_str(),
            group = group.as_str(),
            letters = letters.lag(),
            "dead letters purged"
        );
        Ok(letters.lag())
    }
}
