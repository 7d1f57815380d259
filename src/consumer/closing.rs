//! Catching up for a broker that is shutting down. It cuts lingers short, and does not wait for a
//! partition that is parked: one whose next record is not due.

use std::pin::pin;

use actix::prelude::*;
use futures::future::{Either, select};

use super::{Closing, Consumer, WorkerId};
use crate::actor::Deferred;
use crate::backend::TopicRequest;
use crate::model::error::Error;

/// As `CaughtUp`, for a broker that is closing. The reply is the parked partitions.
pub(crate) struct CatchUpBefore(pub Closing);

/// Waits for these ends on all partitions but the parked ones. `None` if those have changed.
struct AwaitUnparked(Vec<u64>);

replies!(CatchUpBefore => Vec<u32>, AwaitUnparked => Option<Vec<u32>>);

impl Handler<CatchUpBefore> for Consumer {
    type Result = Deferred<Vec<u32>>;

    fn handle(&mut self, message: CatchUpBefore, ctx: &mut Context<Self>) -> Self::Result {
        if self.shared.closing.replace(Some(message.0)).is_none() {
            self.wake_workers();
        }
        let (ends, consumer) = (self.ends(TopicRequest::Flush), ctx.address());
        let caught_up = async move {
            let ends = ends.await?;
            loop {
                if let Some(parked) = consumer.send(AwaitUnparked(ends.clone())).await?? {
                    return Ok(parked);
                }
            }
        };
        Self::explaining_interruption(caught_up, ctx)
    }
}

impl Handler<AwaitUnparked> for Consumer {
    type Result = Deferred<Option<Vec<u32>>>;

    fn handle(
        &mut self,
        AwaitUnparked(mut ends): AwaitUnparked,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let Some(source) = self.running_source() else {
            return Deferred::ready(Err(Error::Closed));
        };
        let mut parked = Vec::new();
        for (id, slot) in &self.workers {
            if let WorkerId::Partition(partition) = *id
                && let Some(end) = ends.get_mut(partition as usize)
                && slot.worker.progress.get().parked_up_to >= Some(*end)
            {
                *end = 0;
                parked.push(partition);
            }
        }
        let (caught_up, mut parking) = (source.caught_up(ends), self.shared.parking.subscribe());
        Deferred::wait(async move {
            match select(pin!(parking.changed()), caught_up).await {
                Either::Left(_) => Ok(None),
                Either::Right((result, _)) => result.map(|()| Some(parked)),
            }
        })
    }
}
