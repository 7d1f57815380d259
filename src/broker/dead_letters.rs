//! The broker's part in a redrive or a purge: it finds the consumers concerned. The work itself is
//! in [`crate::dead_letter`].

use actix::prelude::*;
use futures::future::join_all;

use super::Broker;
use super::registry::Registration;
use crate::actor::Deferred;
use crate::consumer::{AwaitRedrive, IsRunning, StartRedrive};
use crate::dead_letter::{DeadLetterTarget, DeadLetters};
use crate::message::consumer::{PurgeDeadLetters, Redrive};
use crate::model::Name;
use crate::model::error::Error;

impl Handler<Redrive> for Broker {
    type Result = Deferred<u64>;

    fn handle(&mut self, redrive: Redrive, _: &mut Context<Self>) -> Deferred<u64> {
        let Redrive { topic, group } = redrive;
        // The oldest is asked first, so that a second redrive meets the first.
        let members = self.state.registry.borrow().consumers_of(&topic, Some(&group));
        let mut others = Vec::from_iter(members.into_iter().rev().map(|it| it.consumer));
        let Some(oldest) = others.pop() else {
            return Deferred::ready(Err(Error::NoConsumer {
                topic: topic.into(),
                group: group.into(),
            }));
        };
        self.state.note_work_in(&topic);
        Deferred::new(move |reply| oldest.do_send(StartRedrive { reply, others }))
    }
}

impl Handler<PurgeDeadLetters> for Broker {
    type Result = Deferred<u64>;

    fn handle(&mut self, purge: PurgeDeadLetters, ctx: &mut Context<Self>) -> Deferred<u64> {
        let PurgeDeadLetters { topic, group, dead_letter_topic } = purge;
        let members = self.state.registry.borrow().consumers_of(&topic, Some(&group));
        let (checked, client) =
            (self.state.limits.check_group_name(&group), Broker::client(&ctx.address()));
        Deferred::task(async move {
            checked?;
            let chosen = match dead_letter_topic {
                Some(named) => Some(named),
                None => dead_letter_topic_of(&members).await,
            };
            let target = DeadLetterTarget::new(&topic, &group, chosen);
            target.check()?;
            let letters = DeadLetters::new(client, target);
            letters.check_origin().await?;
            join_all(members.iter().map(|it| it.consumer.send(AwaitRedrive { cancel: true })))
                .await;
            letters.purge().await
        })
    }
}

/// That of the oldest member that is running, or else of the oldest.
async fn dead_letter_topic_of(members: &[Registration]) -> Option<Name> {
    for member in members {
        if member.consumer.send(IsRunning).await == Ok(Ok(true)) {
            return Some(member.target.topic.clone());
        }
    }
    members.first().map(|member| member.target.topic.clone())
}
