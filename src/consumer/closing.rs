//! Catching up for a broker that is shutting down. It cuts lingers short, and does not wait for a
//! partition that is parked: one whose next record is not due.

use std::pin::pin;

use actix::prelude::*;
use futures::future::{Either, select};

use super::{Closing, Consumer, WorkerId};
use crate::actor::Deferred;
use crate::backend::TopicRequest;
use crate::model::error::Error;

/// As `CaughtUp`, once it has been told of the [`Closing`]. The reply is the parked partitions.
pub(crate) struct CatchUpOrPark;

/// Waits for these ends on all partitions but the parked ones. `None` if those have changed.
struct AwaitUnparked(Vec<u64>);

replies!(CatchUpOrPark => Vec<u32>, AwaitUnparked => Option<Vec<u32>>);

notices!(Closing);

impl Handler<Closing> for Consumer {
    type Result = ();

    fn handle(&mut self, closing: Closing, _: &mut Context<Self>) {
        self.shared.closing.set(Some(closing));
        self.wake_workers();
    }
}

impl Handler<CatchUpOrPark> for Consumer {
    type Result = Deferred<Vec<u32>>;

    fn handle(&mut self, _: CatchUpOrPark, ctx: &mut Context<Self>) -> Self::Result {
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
