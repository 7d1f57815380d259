//! Waiting for a whole broker to catch up, and shutting it down.

use std::time::Duration;

use actix::prelude::*;
use futures::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::registry::Registration;
use super::{Broker, Core, Phase};
use crate::actor::{Deferred, Reply};
use crate::consumer::AwaitRedrive;
use crate::message::consumer::WhenEnded;
use crate::message::lifecycle::{CaughtUp, Shutdown, Stop};
use crate::model::error::Error;
use crate::model::report::{Backlog, ShutdownReport};
use crate::model::time::{from_now, later};

/// How long past the deadline it waits to hear from a consumer, whose thread may be blocked.
const GRACE: Duration = Duration::from_millis(100);

struct Finished(Result<ShutdownReport, Error>);

notices!(Finished);

impl Core {
    async fn flush(&self) {
        let outboxes = self.registry.borrow().outboxes();
        join_all(outboxes.iter().map(|outbox| outbox.drained())).await;
        let flushed = self.backend.borrow().flush();
        flushed.await;
    }

    /// A handler publishes before it is acknowledged. So if every consumer catches up, and nothing
    /// was published meanwhile, no chain of consumers has anything left. Returns the first failure
    /// of a consumer on the way.
    async fn settle(&self) -> Option<Error> {
        let mut failure = None;
        loop {
            let activity = self.activity.get();
            self.flush().await;
            let registrations = self.registry.borrow().consumers();
            join_all(
                registrations.iter().map(|it| it.consumer.send(AwaitRedrive { cancel: false })),
            )
            .await;
            let answers = join_all(registrations.iter().map(|it| it.consumer.send(CaughtUp))).await;
            // One that is leaving hands its partitions to others, who may have answered already.
            let leavers =
                registrations.iter().zip(answers).filter(|(_, answer)| answer != &Ok(Ok(())));
            for (registration, answer) in leavers {
                let error =
                    answer.ok().and_then(Result::err).filter(|error| *error != Error::Closed);
                if error.as_ref().is_some_and(Error::is_transient) {
                    return error;
                }
                failure = failure.or(error);
                let _ = registration.consumer.send(WhenEnded).await;
            }
            self.flush().await;
            if self.activity.get() == activity {
                return failure;
            }
        }
    }

    async fn shut_down(&self, deadline: Instant) -> Result<ShutdownReport, Error> {
        let registrations = self.registry.borrow().consumers();
        let outboxes = self.registry.borrow().outboxes();
        let is_durable = self.backend.borrow().is_durable();
        let mut is_flushed = true;
        if !is_durable {
            if timeout_at(deadline, self.settle()).await.is_err() {
                is_flushed = timeout_at(later(deadline, GRACE), self.flush()).await.is_ok();
            }
            self.state.set(Phase::Sealed);
        }
        let mut unsaved = stop_all(&registrations, deadline).await;
        is_flushed &= timeout_at(later(deadline, 2 * GRACE), self.flush()).await.is_ok();
        self.state.set(Phase::Sealed);
        let closed = self.backend.borrow_mut().close(later(deadline, 2 * GRACE));
        let backlog = closed.await?;

        let had_consumer = |left: &Backlog| {
            registrations.iter().any(|registration| {
                registration.topic == left.topic && registration.group == left.group
            })
        };
        if !is_durable {
            // What they did not commit is now gone, and includes what they had in hand.
            unsaved = backlog.iter().filter(|left| had_consumer(left)).cloned().collect();
        }
        if !unsaved.is_empty() {
            return Err(Error::Unfinished { left: unsaved });
        }
        if !is_flushed {
            let reason = "the shutdown's deadline passed with publishes not yet stored".into();
            return Err(Error::Unavailable { reason });
        }
        if let Some(topic) = outboxes.iter().find_map(|outbox| outbox.unreported_loss()) {
            let reason =
                format!("records that a producer had queued for topic {topic:?} were refused");
            return Err(Error::Unavailable { reason });
        }
        Ok(ShutdownReport { backlog })
    }
}

/// Stops the consumers, and returns the work that they could not commit.
async fn stop_all(registrations: &[Registration], deadline: Instant) -> Vec<Backlog> {
    let stop = Stop::within(deadline - Instant::now());
    let stopping =
        |it: &Registration| timeout_at(later(deadline, GRACE), it.consumer.send(stop.clone()));
    let answers = join_all(registrations.iter().map(stopping)).await;
    let unfinished = answers.into_iter().filter_map(|answer| match answer {
        Ok(Ok(Err(Error::Unfinished { left }))) => Some(left),
        _ => None,
    });
    unfinished.flatten().collect()
}

impl Handler<CaughtUp> for Broker {
    type Result = Deferred<()>;

    fn handle(&mut self, _: CaughtUp, _: &mut Context<Self>) -> Deferred<()> {
        let core = self.core.clone();
        Deferred::wait(async move { core.settle().await.map_or(Ok(()), Err) })
    }
}

impl Handler<Shutdown> for Broker {
    type Result = Deferred<ShutdownReport>;

    fn handle(&mut self, shutdown: Shutdown, ctx: &mut Context<Self>) -> Self::Result {
        let core = self.core.clone();
        if core.state.get() == Phase::Open {
            tracing::info!(within = ?shutdown.within, "shutting down");
            core.state.set(Phase::Draining);
            let (core, broker, deadline) = (core.clone(), ctx.address(), from_now(shutdown.within));
            actix::spawn(async move { broker.do_send(Finished(core.shut_down(deadline).await)) });
        }
        Deferred::new(move |reply: Reply<_>| core.shutdowns.borrow_mut().push((), reply))
    }
}

impl Handler<Finished> for Broker {
    type Result = ();

    fn handle(&mut self, Finished(result): Finished, ctx: &mut Context<Self>) {
        match &result {
            Ok(report) => {
                tracing::info!(partitions_with_backlog = report.backlog.len(), "shut down")
            }
            Err(error) => tracing::error!(%error, "shut down"),
        }
        self.core.shutdowns.borrow_mut().answer_all(&result);
        ctx.stop();
    }
}
