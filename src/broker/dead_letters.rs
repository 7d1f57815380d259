//! The broker's part in listing and purging dead letters: it finds the consumers concerned. The work
//! itself is in [`crate::dead_letter`].

use std::sync::atomic::Ordering;

use actix::prelude::*;

use super::Broker;
use super::redrive::call_off;
use crate::actor::Deferred;
use crate::consumer::IsRunning;
use crate::dead_letter::{DeadLetterTarget, DeadLetters};
use crate::message::dead_letter::{DeadLetterPage, ListDeadLetters, PurgeDeadLetters};
use crate::model::Name;
use crate::model::error::Error;

impl Broker {
    /// The letters in `chosen`, or else where the group's consumers in this process put theirs.
    fn letters_of(
        &self,
        topic: &Name,
        group: &Name,
        mut chosen: Option<Name>,
        ctx: &Context<Self>,
    ) -> impl Future<Output = Result<DeadLetters, Error>> + use<> {
        let members = self.state.registry.borrow().consumers_of(topic, Some(group));
        let (checked, client) =
            (self.state.limits.check_group_name(group), Broker::client(&ctx.address()));
        let (topic, group) = (topic.clone(), group.clone());
        async move {
            checked?;
            for member in &members {
                if chosen.is_none() && member.consumer.send(IsRunning).await == Ok(Ok(true)) {
                    chosen = Some(member.target.topic.clone());
                }
            }
            let chosen = chosen.or(members.first().map(|oldest| oldest.target.topic.clone()));
            let target = DeadLetterTarget::new(&topic, &group, chosen);
            target.check()?;
            let letters = DeadLetters::new(client, target);
            letters.check_origin().await?;
            if members.is_empty() {
                letters.check_group().await?;
            }
            Ok(letters)
        }
    }
}

/// A name that no other pair of topic and group has.
pub(super) fn lock_name(topic: &str, group: &str) -> Name {
    DeadLetterTarget::new(topic, group, None).topic
}

impl Handler<ListDeadLetters> for Broker {
    type Result = Deferred<DeadLetterPage>;

    fn handle(&mut self, list: ListDeadLetters, ctx: &mut Context<Self>) -> Self::Result {
        let letters =
            self.letters_of(&list.topic, &list.group, list.dead_letter_topic.clone(), ctx);
        let state = self.state.clone();
        Deferred::wait(async move { letters.await?.list(list, &state.searched_letters).await })
    }
}

impl Handler<PurgeDeadLetters> for Broker {
    type Result = Deferred<u64>;

    fn handle(&mut self, purge: PurgeDeadLetters, ctx: &mut Context<Self>) -> Deferred<u64> {
        let PurgeDeadLetters { topic, group, dead_letter_topic, choice, has_stopped_redrive } =
            purge;
        let (state, letters) =
            (self.state.clone(), self.letters_of(&topic, &group, dead_letter_topic, ctx));
        let has_no_member = state.registry.borrow().consumers_of(&topic, Some(&group)).is_empty();
        Deferred::task(async move {
            let name = lock_name(&topic, &group);
            let purge = async {
                let letters = letters.await?;
                if !letters.may_take_any(&choice).await? {
                    return Ok(0);
                }
                if has_no_member {
                    letters.check_cursor_can_move().await?;
                }
                let has_stopped_ours = state.redrives.end(&name).await;
                let has_stopped_any = call_off(&letters).await || has_stopped_ours;
                has_stopped_redrive.store(has_stopped_any, Ordering::Relaxed);
                if choice.ids.is_some() {
                    letters.finish_moves(&choice, &state.searched_letters).await?;
                }
                letters.purge(choice).await
            };
            let purged = state.purge_locks.in_order(&name, purge).await;
            purged.map_err(|error| error.in_step_of("PurgeDeadLetters"))
        })
    }
}
