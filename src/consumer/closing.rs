//! Catching up for a broker that is shutting down. It cuts lingers short, and does not wait for a
//! partition that is parked: one whose next record is not due by the deadline.

use std::pin::pin;

use actix::prelude::*;
use futures::future::{Either, select};

use super::{Closing, Consumer};
use crate::actor::Deferred;
use crate::backend::TopicRequest;
use crate::model::error::Error;

/// As `CaughtUp`, once it has been told of the [`Closing`].
pub(crate) struct CatchUpOrPark;

/// Waits for these ends on all partitions but the parked ones. `false` if those have changed.
struct AwaitUnparked(Vec<u64>);

replies!(CatchUpOrPark => (), AwaitUnparked => bool);

notices!(Closing);

impl Handler<Closing> for Consumer {
    type Result = ();

    fn handle(&mut self, closing: Closing, _: &mut Context<Self>) {
        self.shared.closing.set(Some(closing));
        self.wake_workers();
    }
}

impl Handler<CatchUpOrPark> for Consumer {
    type Result = Deferred<()>;

    fn handle(&mut self, _: CatchUpOrPark, ctx: &mut Context<Self>) -> Self::Result {
        let (ends, consumer) = (self.ends(TopicRequest::Flush), ctx.address());
        let caught_up = async move {
            let ends = ends.await?;
            while !consumer.send(AwaitUnparked(ends.clone())).await?? {}
            Ok(())
        };
        Self::explaining_interruption(caught_up, ctx)
    }
}

impl Handler<AwaitUnparked> for Consumer {
    type Result = Deferred<bool>;

    fn handle(
        &mut self,
        AwaitUnparked(mut ends): AwaitUnparked,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let Some(source) = self.running_source() else {
            return Deferred::ready(Err(Error::Closed));
        };
        for (&partition, slot) in &self.workers {
            if let Some(end) = ends.get_mut(partition as usize)
                && slot.worker.progress.get().parked_up_to >= Some(*end)
            {
                *end = 0;
            }
        }
        let (caught_up, mut parking) = (source.caught_up(ends), self.shared.parking.subscribe());
        Deferred::wait(async move {
            match select(pin!(parking.changed()), caught_up).await {
                Either::Left(_) => Ok(false),
                Either::Right((result, _)) => result.map(|()| true),
            }
        })
    }
}
