//! Shutting a broker down. What it reports as lost is what it finds undone at the end, and never
//! merely that a deadline passed.

use std::collections::HashSet;
use std::time::Duration;

use actix::prelude::*;
use futures::future::{OptionFuture, join, join_all};
use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout, timeout_at};

use super::catch_up::Until;
use super::registry::Registration;
use super::{Broker, BrokerPhase, BrokerState};
use crate::actor::{ASKED_AT_ONCE, Answer, Deferred, Reply};
use crate::backend::Leftovers;
use crate::consumer::Closing;
use crate::message::lifecycle::{Shutdown, Stop};
use crate::model::error::Error;
use crate::model::report::{Backlog, ShutdownReport};
use crate::model::time::{from_now, later};

/// How long past the deadline it waits for the last publishes, and then for the consumers. Twice
/// this leaves time to close within the 200 ms that users are promised.
const GRACE: Duration = Duration::from_millis(95);

struct ShutdownFinished(Result<ShutdownReport, Error>);

notices!(ShutdownFinished);

impl BrokerState {
    async fn shut_down(&self, mut deadline: Instant) -> Result<ShutdownReport, Error> {
        let consumers = self.registry.borrow().consumers();
        let is_durable = self.capabilities.is_durable;
        let is_quiet = !is_durable && self.drain(&mut deadline).await;
        // Consumers that may be at work must all be told at once, to have the same time.
        let at_once = if is_quiet { ASKED_AT_ONCE } else { usize::MAX };
        let unsaved = stop_all(&consumers, at_once, deadline).await;
        let deadline = later(deadline, 2 * GRACE);
        let flushed = OptionFuture::from((!is_quiet).then(|| timeout_at(deadline, self.flush())));
        let (failure, _) = join(self.check_failed_groups(deadline), flushed).await;
        self.enter(BrokerPhase::Sealed);
        let outboxes = self.registry.borrow().outboxes();
        let closed = self.backend.borrow_mut().close(deadline);
        let Leftovers { backlog, publishes } = closed.await;

        failure?;
        // In memory, what they did not commit is now gone, and includes what they had in hand.
        let left = if is_durable { unsaved } else { backlog_of(&consumers, &backlog) };
        if !left.is_empty() {
            return Err(Error::Unfinished { left });
        }
        if publishes > 0 {
            let reason = "the shutdown's deadline passed with publishes not yet stored".into();
            return Err(Error::Unavailable { reason });
        }
        // The back end has nothing of theirs left and the broker refuses the rest, so this is short.
        let _ = timeout(GRACE, join_all(outboxes.iter().map(|outbox| outbox.drained()))).await;
        self.counters.untold_losses.check()?;
        Ok(ShutdownReport { backlog })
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
        let closing = Closing { deadline: *deadline };
        // Before any wait, since a batch that lingers may be what a publish is waiting for.
        self.registry.borrow().consumers().iter().for_each(|it| it.consumer.do_send(closing));
        let caught_up = timeout_at(*deadline, self.catch_up(Until::Quiet)).await;
        let is_quiet = caught_up == Ok(Ok(()));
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
    let answers: Vec<_> = stream::iter(consumers).map(stopping).buffered(at_once).collect().await;
    let unfinished = answers.into_iter().filter_map(|answer| match answer {
        Ok(Ok(Err(Error::Unfinished { left }))) => Some(left),
        _ => None,
    });
    unfinished.flatten().collect()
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
