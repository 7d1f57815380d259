//! Shutting a broker down. What it reports as lost is what it finds undone at the end, and never
//! merely that a deadline passed.

use std::collections::HashSet;
use std::time::Duration;

use actix::prelude::*;
use futures::future::{OptionFuture, join, join_all, join3};
use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout, timeout_at};

use super::catch_up::Until;
use super::handover::Timetable;
use super::registry::Registration;
use super::{Broker, BrokerPhase, BrokerState};
use crate::actor::{ASKED_AT_ONCE, Answer, Deferred, Reply};
use crate::backend::Leftovers;
use crate::consumer::Closing;
use crate::message::lifecycle::{Shutdown, Stop};
use crate::model::error::Error;
use crate::model::report::{Backlog, ShutdownReport};
use crate::model::time::{from_now, later, to_millis, wall_clock};

/// How long past the deadline it waits for the last publishes, and then for the consumers. Twice
/// this leaves time to close within the 200 ms that users are promised.
const GRACE: Duration = Duration::from_millis(95);

struct ShutdownFinished(Result<ShutdownReport, Error>);

notices!(ShutdownFinished);

impl BrokerState {
    async fn shut_down(&self, deadline: Instant) -> Result<ShutdownReport, Error> {
        let consumers = self.registry.borrow().consumers();
        let Leftovers { backlog, publishes } = match self.capabilities.is_durable {
            true => self.hand_over(&consumers, deadline).await?,
            false => self.use_up(&consumers, deadline).await?,
        };
        if publishes > 0 {
            let reason = "the shutdown's deadline passed with publishes not yet stored".into();
            return Err(Error::Unavailable { reason });
        }
        // The back end has nothing of theirs left and the broker refuses the rest, so this is short.
        let outboxes = self.registry.borrow().outboxes();
        let _ = timeout(GRACE, join_all(outboxes.iter().map(|outbox| outbox.drained()))).await;
        self.counters.untold_losses.check()?;
        let lost = consumers.iter().filter(|_| !self.capabilities.is_durable);
        Ok(ShutdownReport { backlog, timers: lost.map(Registration::timers_left).sum() })
    }

    /// For records that go with the process: the consumers get all the time there is.
    async fn use_up(
        &self,
        consumers: &[Registration],
        mut deadline: Instant,
    ) -> Result<Leftovers, Error> {
        let is_quiet = self.drain(&mut deadline).await;
        // Consumers that may be at work must all be told at once, to have the same time.
        let at_once = if is_quiet { ASKED_AT_ONCE } else { usize::MAX };
        stop_all(consumers, at_once, deadline).await;
        let deadline = later(deadline, 2 * GRACE);
        let flushed = OptionFuture::from((!is_quiet).then(|| timeout_at(deadline, self.flush())));
        let (failure, _) = join(self.check_failed_groups(deadline), flushed).await;
        let leftovers = self.close(deadline).await;

        failure?;
        // What they did not commit is now gone, and includes what they had in hand.
        check_finished(backlog_of(consumers, &leftovers.backlog))?;
        Ok(leftovers)
    }

    /// For records that stay. Handlers may publish until their consumers have stopped.
    async fn hand_over(
        &self,
        consumers: &[Registration],
        deadline: Instant,
    ) -> Result<Leftovers, Error> {
        let times = Timetable::until(deadline);
        let owed = self.catch_up_to_hand_over(consumers, times).await;
        let unsaved = stop_all(consumers, usize::MAX, times.stopped).await;
        let deadline = later(deadline, 2 * GRACE);
        let groups = consumers.iter().map(|it| (it.target.origin.clone(), it.target.group.clone()));
        let (failure, found, _) = join3(
            self.check_failed_groups(deadline),
            self.find_backlog(groups.collect(), deadline),
            timeout_at(deadline, self.flush()),
        )
        .await;
        let publishes = self.close(deadline).await.publishes;

        failure?;
        let mut left = backlog_of(consumers, &found.backlog);
        left.retain(|it| owed.includes(it));
        // A call that was cancelled counts even if Kafka has not answered, or it was not owed.
        let listed: HashSet<_> = left.iter().map(place).collect();
        let unlisted = Vec::from_iter(unsaved.iter().filter(|it| !listed.contains(&place(it))));
        left.extend(unlisted.into_iter().cloned());
        check_finished(left)?;
        // Publishes that are in doubt are the worse news.
        if publishes == 0 {
            found.check_complete()?;
        }
        Ok(Leftovers { backlog: found.backlog, publishes })
    }

    async fn close(&self, deadline: Instant) -> Leftovers {
        self.enter(BrokerPhase::Sealed);
        let closed = self.backend.borrow_mut().close(deadline);
        closed.await
    }

    /// Comes before any wait, since a batch that lingers may be what a publish is waiting for.
    pub(super) fn announce_closing(&self, deadline: Instant) {
        self.redrives.stop_following();
        let closing = Closing { deadline, began: to_millis(wall_clock()) };
        self.registry.borrow().addresses().iter().for_each(|it| it.do_send(closing));
    }

    pub(super) fn when_shut_down(&self) -> Answer<ShutdownReport> {
        let (reply, answer) = Reply::channel();
        self.answer_when_shut_down(reply);
        answer
    }

    fn answer_when_shut_down(&self, reply: Reply<ShutdownReport>) {
        match self.shutdown_result.get() {
            Some(result) => reply.send(result.clone()),
            None => self.shutdowns.borrow_mut().push((), reply),
        }
    }

    /// Lets the consumers handle what would be lost with the memory, and then takes no more
    /// publishes. `true` if all that falls due in time is handled.
    async fn drain(&self, deadline: &mut Instant) -> bool {
        self.announce_closing(*deadline);
        let caught_up = timeout_at(*deadline, self.catch_up(Until::Quiet)).await;
        let is_quiet = matches!(caught_up, Ok(Ok(_)));
        if !is_quiet {
            // If the thread was held past the deadline, the grace still has to be given.
            *deadline = Instant::now().max(*deadline);
            let _ = timeout_at(later(*deadline, GRACE), self.flush()).await;
        }
        self.enter(BrokerPhase::Sealed);
        is_quiet
    }
}

/// Stops the consumers, and returns the work that they could not commit.
async fn stop_all(consumers: &[Registration], at_once: usize, deadline: Instant) -> Vec<Backlog> {
    let give_up = later(deadline.max(Instant::now()), GRACE);
    let stopping = async |Registration { consumer, .. }: &Registration| {
        let stop = Stop::within(deadline - Instant::now());
        // A consumer's thread may be blocked, so its answer is not waited for without end. actix
        // then discards the message, so it is sent again.
        let answer = timeout_at(give_up, consumer.send(stop)).await;
        answer.inspect_err(|_| consumer.do_send(Stop::within(Duration::ZERO)))
    };
    let consumers = consumers.iter().filter(|it| it.is_first());
    let answers: Vec<_> = stream::iter(consumers).map(stopping).buffered(at_once).collect().await;
    let unfinished = answers.into_iter().filter_map(|answer| match answer {
        Ok(Ok(Err(Error::Unfinished { left }))) => Some(left),
        _ => None,
    });
    unfinished.flatten().collect()
}

fn check_finished(left: Vec<Backlog>) -> Result<(), Error> {
    if left.is_empty() { Ok(()) } else { Err(Error::Unfinished { left }) }
}

fn place(left: &Backlog) -> (&str, &str, u32) {
    (&left.topic, &left.group, left.partition)
}

/// The part of `backlog` that belongs to the groups of these consumers.
fn backlog_of(consumers: &[Registration], backlog: &[Backlog]) -> Vec<Backlog> {
    let groups: HashSet<_> =
        consumers.iter().map(|it| (&*it.target.origin, &*it.target.group)).collect();
    backlog.iter().filter(|left| groups.contains(&(&*left.topic, &*left.group))).cloned().collect()
}

impl Handler<Shutdown> for Broker {
    type Result = Deferred<ShutdownReport>;

    fn handle(&mut self, shutdown: Shutdown, ctx: &mut Context<Self>) -> Self::Result {
        let state = self.state.clone();
        if state.phase.get() == BrokerPhase::Open {
            tracing::info!(within = ?shutdown.within, "shutting down");
            state.enter(BrokerPhase::Draining);
            let (state, broker, deadline) =
                (state.clone(), ctx.address(), from_now(shutdown.within));
            actix::spawn(async move {
                broker.do_send(ShutdownFinished(state.shut_down(deadline).await))
            });
        }
        Deferred::new(move |reply| state.answer_when_shut_down(reply))
    }
}

impl Handler<ShutdownFinished> for Broker {
    type Result = ();

    fn handle(&mut self, ShutdownFinished(result): ShutdownFinished, ctx: &mut Context<Self>) {
        match &result {
            Ok(report) => {
                tracing::info!(partitions_with_backlog = report.backlog.len(), "shut down")
            }
            Err(error) => tracing::error!(%error, "shut down"),
        }
        self.state.shutdowns.borrow_mut().answer_all(&result);
        let _ = self.state.shutdown_result.set(result);
        ctx.stop();
    }
}
