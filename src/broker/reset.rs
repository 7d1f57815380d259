//! Starting a stateful group again from nothing.

use actix::prelude::*;

use super::Broker;
use crate::actor::Deferred;
use crate::message::dead_letter::PurgeDeadLetters;
use crate::message::group::DeleteGroup;
use crate::message::state::ResetState;
use crate::message::topic::{DeleteTopic, DescribeTopic};
use crate::model::error::Error;
use crate::model::state::GroupTag;

impl Handler<ResetState> for Broker {
    type Result = Deferred<()>;

    fn handle(&mut self, request: ResetState, ctx: &mut Context<Self>) -> Deferred<()> {
        Deferred::task(reset(ctx.address(), request))
    }
}

/// The topic of the timers shows that the state is this group's, so it goes last.
async fn reset(broker: Addr<Broker>, request: ResetState) -> Result<(), Error> {
    let ResetState { topic, group, state, dead_letter_topic } = request;
    let timers = GroupTag::of(&topic, &group).timers_topic(&state);
    if let Err(Error::UnknownTopic { .. }) =
        broker.send(DescribeTopic::new(timers.as_str())).await?
    {
        let reason = format!("group {group:?} of topic {topic:?} keeps no state in {state:?}");
        return Err(Error::invalid("state topic", reason));
    }
    let unless_gone = |result| match result {
        Err(Error::UnknownGroup { .. } | Error::UnknownTopic { .. }) => Ok(()),
        result => result,
    };
    unless_gone(broker.send(DeleteGroup::new(topic.as_str(), &group)).await?)?;
    let purge =
        PurgeDeadLetters { dead_letter_topic, ..PurgeDeadLetters::new(topic.as_str(), &group) };
    unless_gone(broker.send(purge).await?.map(drop))?;
    unless_gone(broker.send(DeleteTopic::new(state.as_str())).await?)?;
    broker.send(DeleteTopic::new(timers.as_str())).await?
}
