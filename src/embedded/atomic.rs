//! Storing a transform's outputs with its commit. Room is first reserved in every target, so that
//! nothing can fail later. The source topic then takes one decision: it commits and sends the
//! outputs on, or its lease is fenced and the room is given back.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::Addr;
use futures::future::join_all;

use super::actors::TopicSupervisor;
use super::state::{Reserved, TopicCommand};
use crate::actor::{Counters, Reply, ask};
use crate::backend::CommitWithOutputs;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::Limits;
use crate::model::pending::PendingBatch;

/// Room in one topic, with the records that it is for. Dropping it gives the room back.
pub(super) struct Reservation {
    topic: Addr<TopicSupervisor>,
    name: Name,
    counters: Arc<Counters>,
    reserved: Option<Reserved>,
}

impl Reservation {
    pub fn store(mut self) {
        if let Some(reserved) = self.reserved.take() {
            // The commit is made, so only the broker is left to tell if they are lost.
            let reply = Reply::Unheard(Some(self.counters.clone())).of_publish_to(&self.name);
            self.topic.do_send(TopicCommand::StoreReserved(reserved, reply));
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(reserved) = self.reserved.take() {
            self.topic.do_send(TopicCommand::Unreserve(reserved.bytes));
        }
    }
}

/// The answer is `false` if the lease is over.
pub(super) fn commit(
    request: CommitWithOutputs,
    topics: &BTreeMap<Name, Addr<TopicSupervisor>>,
    limits: &Limits,
    counters: Arc<Counters>,
    reply: Reply<bool>,
) {
    let find = |name: &Name| topics.get(name).cloned();
    let CommitWithOutputs { topic, group, partition, fence, commit } = request;
    let (source, place, may_wait) = (find(&topic), commit.place, commit.may_wait);
    let target =
        |(name, batch)| Ok((find(&name).ok_or_else(|| limits.missing_topic(&name))?, name, batch));
    let targets: Result<Vec<_>, Error> = commit.outputs.into_iter().map(target).collect();
    actix::spawn(async move {
        let Some(source) = source.filter(|_| !fence.is_raised()) else {
            return reply.send(Ok(false));
        };
        let outputs = match async { reserve_all(targets?, may_wait, &counters).await }.await {
            Ok(outputs) => outputs,
            Err(error) => return reply.fail(error),
        };
        // A redrive has no fence to raise when its worker ends, and the next may have begun.
        if reply.is_abandoned() {
            return;
        }
        let commit = |reply| TopicCommand::CommitWithOutputs {
            group,
            partition,
            place,
            fence,
            outputs,
            reply,
        };
        // With no answer it may have been saved, so a new lease must go on from wherever that is.
        reply.send(Ok(ask(&source, commit).await.unwrap_or(false)));
    });
}

async fn reserve_all(
    targets: Vec<(Addr<TopicSupervisor>, Name, PendingBatch)>,
    may_wait: bool,
    counters: &Arc<Counters>,
) -> Result<Vec<Reservation>, Error> {
    let reserve = async |(topic, name, batch): (Addr<TopicSupervisor>, _, _)| {
        let reserved =
            ask(&topic, |reply| TopicCommand::Reserve { batch, may_wait, reply }).await?;
        Ok(Reservation { topic, name, counters: counters.clone(), reserved: Some(reserved) })
    };
    // All are waited for, since one that was given up on would keep its room.
    join_all(targets.into_iter().map(reserve)).await.into_iter().collect()
}
