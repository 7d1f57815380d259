//! Waiting until a consumer's partitions are committed up to some ends, and have fired the timers that are due.

use std::pin::pin;
use std::time::Duration;

use actix::prelude::*;
use futures::future::{Either, select};
use tokio::time::timeout;

use super::shared::Parked;
use super::{Closing, Consumer};
use crate::actor::Deferred;
use crate::backend::TopicRequest;
use crate::message::lifecycle::CaughtUp;
use crate::model::error::Error;
use crate::model::time::{Millis, to_millis, wall_clock};

/// A partition may leave before its worker has begun, which no worker then tells of.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// As `CaughtUp`, once it has been told of the [`Closing`]. It cuts lingers short, and does not wait for a
/// partition that is parked: one whose next record is not due by the deadline.
pub(crate) struct CatchUpOrPark;

/// One try at a wait. It is `false` if what it depends on has changed.
#[derive(Clone)]
struct Await {
    ends: Vec<Vec<u64>>,
    time: Millis,
    skips_parked: bool,
}

/// Asks whether these partitions have fired their timers up to this time.
struct HaveFired(Vec<u32>, Millis, bool);

replies!(CatchUpOrPark => (), Await => bool, HaveFired => bool);
notices!(Closing);

impl Consumer {
    fn catch_up(&self, skips_parked: bool, ctx: &Context<Self>) -> Deferred<()> {
        let (ends, consumer) = (self.ends(TopicRequest::Flush), ctx.address());
        let caught_up = async move {
            let wait = Await { ends: ends.await?, time: to_millis(wall_clock()), skips_parked };
            while !consumer.send(wait.clone()).await?? {}
            Ok(())
        };
        Self::explaining_interruption(caught_up, ctx)
    }

    /// `ends` has those of each input that count.
    fn is_parked(&self, partition: u32, ends: &[Vec<u64>]) -> bool {
        let Some(slot) = self.workers.get(&partition) else { return false };
        let has_read = |(input, ends): (usize, &Vec<u64>)| {
            ends.get(partition as usize).is_none_or(|&end| slot.worker.position(input) >= end)
        };
        match slot.worker.progress.get().parked {
            None => false,
            Some(Parked::ForGood) => true,
            Some(Parked::UntilMoreComes { .. }) => ends.iter().enumerate().all(has_read),
        }
    }
}

impl Handler<Closing> for Consumer {
    type Result = ();

    fn handle(&mut self, closing: Closing, _: &mut Context<Self>) {
        self.shared.closing.set(Some(closing));
        self.wake_workers();
    }
}

impl Handler<CaughtUp> for Consumer {
    type Result = Deferred<()>;

    fn handle(&mut self, _: CaughtUp, ctx: &mut Context<Self>) -> Deferred<()> {
        self.catch_up(false, ctx)
    }
}

impl Handler<CatchUpOrPark> for Consumer {
    type Result = Deferred<()>;

    fn handle(&mut self, _: CatchUpOrPark, ctx: &mut Context<Self>) -> Deferred<()> {
        self.catch_up(true, ctx)
    }
}

impl Handler<Await> for Consumer {
    type Result = Deferred<bool>;

    fn handle(
        &mut self,
        Await { mut ends, time, skips_parked }: Await,
        ctx: &mut Context<Self>,
    ) -> Self::Result {
        let Some(source) = self.running_source() else {
            return Deferred::ready(Err(Error::Closed));
        };
        for &partition in self.workers.keys() {
            if skips_parked && self.is_parked(partition, &ends) {
                ends.iter_mut()
                    .filter_map(|it| it.get_mut(partition as usize))
                    .for_each(|end| *end = 0);
            }
        }
        let (committed, has_timers) =
            (source.caught_up(ends), self.shared.settings.state.is_some());
        let (mut parking, mut firing) =
            (self.shared.parking.subscribe(), self.shared.firing.subscribe());
        let consumer = ctx.address();
        let done = async move {
            let partitions = committed.await?;
            firing.mark_unchanged();
            if !has_timers || consumer.send(HaveFired(partitions, time, skips_parked)).await?? {
                return Ok(true);
            }
            let _ = timeout(LOOK_AGAIN, firing.changed()).await;
            Ok(false)
        };
        Deferred::wait(async move {
            if !skips_parked {
                return done.await;
            }
            match select(pin!(parking.changed()), pin!(done)).await {
                Either::Left(_) => Ok(false),
                Either::Right((result, _)) => result,
            }
        })
    }
}

impl Handler<HaveFired> for Consumer {
    type Result = Result<bool, Error>;

    fn handle(
        &mut self,
        HaveFired(partitions, time, skips_parked): HaveFired,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let time = self.shared.closing.get().map_or(time, |closing| time.min(closing.began));
        let has_fired = |partition: &u32| {
            let settled =
                self.workers.get(partition).and_then(|it| it.worker.progress.get().settled_before);
            settled > Some(time) || (skips_parked && self.is_parked(*partition, &[]))
        };
        Ok(partitions.iter().all(has_fired))
    }
}
