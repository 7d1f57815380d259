//! The answer to `WhenCommitted`. The commit says whether the record was handled, and the dead
//! letters are read only if it may not have been.

use actix::prelude::*;
use tokio::time::{Instant, timeout_at};

use super::Broker;
use super::registry::Registration;
use crate::actor::{Deferred, Reply};
use crate::backend::GroupRequest;
use crate::dead_letter::{DeadLetterTarget, DeadLetters, Lookup};
use crate::message::group::WhenCommitted;
use crate::model::error::Error;
use crate::model::outcome::{Doubt, LetterTag, NotHandled};
use crate::model::position::MessageId;
use crate::model::time::from_now;

impl Handler<WhenCommitted> for Broker {
    type Result = Deferred<()>;

    fn handle(&mut self, request: WhenCommitted, ctx: &mut Context<Self>) -> Deferred<()> {
        let WhenCommitted { topic, group, id, within } = request;
        let (state, broker, deadline) = (self.state.clone(), ctx.address(), from_now(within));
        let (passed, has_passed) = Reply::channel();
        state.to_group(topic.clone(), group.clone(), GroupRequest::AwaitCommit(id, passed));
        Deferred::wait(async move {
            let passed = timeout_at(deadline, has_passed).await.unwrap_or(Err(Error::Timeout));
            let Some(Doubt { offset, why, letter_topic }) = passed? else { return Ok(()) };
            let lookup = match why {
                None | Some(NotHandled::DeadLetter | NotHandled::KeyReused) => {
                    let members = state.registry.borrow().consumers_of(&topic, Some(&group));
                    let default = DeadLetterTarget::new(&topic, &group, None);
                    let target = choose_target(members, default, letter_topic);
                    let would_have_it = Some(target.tag()) == letter_topic;
                    let letters = DeadLetters::new(Broker::client(&broker), target);
                    match look_up(&letters, MessageId::new(id.partition(), offset), deadline).await
                    {
                        Ok(Lookup::Absent) if !would_have_it => Ok(Lookup::Unsure),
                        lookup => lookup,
                    }
                }
                Some(_) => Ok(Lookup::Unsure),
            };
            let lookup = match lookup {
                // Asking again may tell more.
                Err(error) if why.is_none() && error.is_transient() => return Err(error),
                lookup => lookup,
            };
            let Some((why, reason)) = explain(why, lookup.unwrap_or(Lookup::Unsure)) else {
                return Ok(());
            };
            Err(Error::NotHandled { topic: topic.into(), group: group.into(), id, why, reason })
        })
    }
}

/// The one that the commit names, if this process knows it, or else that of the newest member.
fn choose_target(
    members: Vec<Registration>,
    default: DeadLetterTarget,
    named: Option<LetterTag>,
) -> DeadLetterTarget {
    let mut known = members.iter().map(|member| &member.target).chain([&default]);
    let newest = members.last().map(|member| &member.target);
    known.find(|it| Some(it.tag()) == named).or(newest).unwrap_or(&default).clone()
}

async fn look_up(
    letters: &DeadLetters,
    origin: MessageId,
    deadline: Instant,
) -> Result<Lookup, Error> {
    match timeout_at(deadline, letters.look_up(origin, deadline)).await {
        Ok(Ok(Lookup::Unsure)) if Instant::now() >= deadline => Err(Error::Timeout),
        lookup => lookup.unwrap_or(Err(Error::Timeout)),
    }
}

/// `None` if the record was handled after all.
fn explain(noted: Option<NotHandled>, lookup: Lookup) -> Option<(NotHandled, Option<String>)> {
    match (noted, lookup) {
        (Some(why), Lookup::Found { error, .. }) => Some((why, Some(error))),
        (Some(why), _) => Some((why, None)),
        (None, Lookup::Found { error, is_waiting: true }) => {
            Some((NotHandled::DeadLetter, Some(error)))
        }
        (None, Lookup::Found { error, .. }) => Some((NotHandled::Unknown, Some(error))),
        (None, Lookup::Unsure) => Some((NotHandled::Unknown, None)),
        (None, Lookup::Absent) => None,
    }
}
