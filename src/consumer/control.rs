//! The consumer's answers to the public messages.

use std::collections::BTreeMap;
use std::time::Duration;

use actix::prelude::*;
use futures::FutureExt;
use futures::future::try_join_all;

use super::shared::Progress;
use super::{Consumer, ConsumerPhase};
use crate::actor::{Answer, Deferred, Reply};
use crate::backend::TopicRequest;
use crate::lease::{FIRST_INPUT, Input};
use crate::message::consumer::{DescribeConsumer, Pause, Resume, WhenEnded};
use crate::message::lifecycle::Stop;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::position::Position;
use crate::model::report::{ConsumerInfo, Ending, LeaseInfo, Wait};
use crate::model::time::from_now;

/// The second step of `DescribeConsumer`, with the ends of each input's partitions if they are known.
pub(crate) struct Snapshot(pub Vec<Vec<u64>>);

/// Asked when a wait is cut short, since the source does not know why the consumer left it.
struct ExplainInterruption;

pub(crate) struct IsRunning;

/// Asks how much it has published to each topic. This one is where that input's dead letters go.
pub(crate) struct ListOutputs(pub Input, pub Name);

replies!(IsRunning => bool, ListOutputs => BTreeMap<Name, u64>);
replies!(Snapshot => ConsumerInfo, ExplainInterruption => ());

impl Consumer {
    /// Asks the broker for the end of each partition of each input. A line reader has no broker, and gets none.
    pub(super) fn ends(
        &self,
        request: fn(Reply<Vec<u64>>) -> TopicRequest,
    ) -> impl Future<Output = Result<Vec<Vec<u64>>, Error>> + use<> {
        let ask = |topic| Some(self.broker.as_ref()?.client.ask_topic(topic, request));
        try_join_all(Vec::from_iter(self.shared.settings.inputs.iter().filter_map(ask)))
    }

    pub(super) fn explaining_interruption(
        wait: impl Future<Output = Result<(), Error>> + 'static,
        ctx: &Context<Self>,
    ) -> Deferred<()> {
        let consumer = ctx.address();
        Deferred::wait(async move {
            match wait.await {
                Err(Error::Closed) => consumer.send(ExplainInterruption).await?,
                result => result,
            }
        })
    }

    fn when_ended(&mut self) -> Answer<Ending> {
        let (reply, answer) = Reply::channel();
        match &self.phase {
            ConsumerPhase::Ended(result) => reply.send(result.clone()),
            _ => self.watchers.push((), reply),
        }
        answer
    }

    /// A worker knows only that it is in line at the gate, since a hold comes and goes without waking it.
    fn name_wait(&self, wait: Wait) -> Wait {
        let is_held = wait == Wait::RateLimit && self.shared.gate.held_until().is_some();
        if is_held { Wait::RetryAfter } else { wait }
    }

    fn set_paused(&mut self, is_paused: bool) -> Result<(), Error> {
        self.why_not_running().map_or(Ok(()), Err)?;
        let settings = &self.shared.settings;
        tracing::info!(
            topic = settings.topic().as_str(),
            group = settings.group.as_str(),
            is_paused,
            "pause changed"
        );
        self.shared.is_paused.set(is_paused);
        self.wake_workers();
        Ok(())
    }
}

impl Handler<ExplainInterruption> for Consumer {
    type Result = Result<(), Error>;

    fn handle(&mut self, _: ExplainInterruption, _: &mut Context<Self>) -> Self::Result {
        match self.phase {
            ConsumerPhase::Leaving { result: Ok(Ending::CaughtUp), .. }
            | ConsumerPhase::Ended(Ok(Ending::CaughtUp)) => Ok(()),
            _ => Err(self.why_not_running().unwrap_or(Error::Closed)),
        }
    }
}

impl Handler<IsRunning> for Consumer {
    type Result = Result<bool, Error>;

    fn handle(&mut self, _: IsRunning, _: &mut Context<Self>) -> Self::Result {
        Ok(matches!(self.phase, ConsumerPhase::Running))
    }
}

impl Handler<ListOutputs> for Consumer {
    type Result = Result<BTreeMap<Name, u64>, Error>;

    fn handle(
        &mut self,
        ListOutputs(input, letters): ListOutputs,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let mut counts = self.shared.outputs.counts();
        *counts.entry(letters).or_default() += self.shared.counts[input].dead_letters.get();
        Ok(counts)
    }
}

impl Handler<Stop> for Consumer {
    type Result = Deferred<()>;

    fn handle(&mut self, stop: Stop, ctx: &mut Context<Self>) -> Deferred<()> {
        self.end(Ok(Ending::Stopped), from_now(stop.within), ctx);
        Deferred::wait(self.when_ended().map(|ending| ending.map(drop)))
    }
}

impl Handler<WhenEnded> for Consumer {
    type Result = Deferred<Ending>;

    fn handle(&mut self, _: WhenEnded, _: &mut Context<Self>) -> Deferred<Ending> {
        Deferred::wait(self.when_ended())
    }
}

impl Handler<Pause> for Consumer {
    type Result = Result<(), Error>;

    fn handle(&mut self, _: Pause, _: &mut Context<Self>) -> Self::Result {
        self.set_paused(true)
    }
}

impl Handler<Resume> for Consumer {
    type Result = Result<(), Error>;

    fn handle(&mut self, _: Resume, _: &mut Context<Self>) -> Self::Result {
        self.set_paused(false)
    }
}

impl Handler<DescribeConsumer> for Consumer {
    type Result = Deferred<ConsumerInfo>;

    fn handle(&mut self, _: DescribeConsumer, ctx: &mut Context<Self>) -> Self::Result {
        // A snapshot matters most when the broker is in trouble, so it does without the ends then.
        let ends = self.ends(|reply| TopicRequest::Locate(Position::Latest, None, reply));
        let ends = tokio::time::timeout(Duration::from_secs(2), ends);
        let consumer = ctx.address();
        Deferred::wait(async move {
            let ends = ends.await.ok().and_then(Result::ok).unwrap_or_default();
            consumer.send(Snapshot(ends)).await?
        })
    }
}

impl Handler<Snapshot> for Consumer {
    type Result = Result<ConsumerInfo, Error>;

    fn handle(&mut self, Snapshot(ends): Snapshot, _: &mut Context<Self>) -> Self::Result {
        Ok(self.snapshot(&ends))
    }
}

impl Consumer {
    pub(super) fn snapshot(&self, ends: &[Vec<u64>]) -> ConsumerInfo {
        let shared = &self.shared;
        let of_input =
            |input| self.describe_input(input, ends.get(input).map_or(&[], Vec::as_slice));
        ConsumerInfo {
            calls: shared.calls.get(),
            handler_time: shared.handler_time.get(),
            retries: shared.retries.get(),
            also: (1..shared.settings.inputs.len()).map(of_input).collect(),
            ..of_input(FIRST_INPUT)
        }
    }

    fn describe_input(&self, input: Input, ends: &[u64]) -> ConsumerInfo {
        let leases = self.workers.iter().map(|(&partition, slot)| {
            let Progress {
                finished, in_flight, is_stalled, busy_since, waiting_for, state, ..
            } = slot.worker.progress.get();
            let (journal, failed) = (slot.worker.journal.borrow(), slot.worker.failure.borrow());
            let (position, committed) = (journal.position(input), journal.committed(input));
            let end = ends.get(partition as usize).map_or(position, |&end| end.max(position));
            LeaseInfo {
                partition,
                position,
                committed,
                lag: end.saturating_sub(committed),
                in_flight: journal.share_of(input, finished, in_flight),
                is_stalled,
                waiting_for: waiting_for.map(|wait| self.name_wait(wait)),
                failure: failed
                    .as_ref()
                    .filter(|it| it.input == input)
                    .map(|it| it.failure.clone()),
                state: (input == FIRST_INPUT)
                    .then(|| journal.state.as_ref().map(|it| it.describe()).or(state))
                    .flatten(),
                busy_since,
            }
        });
        let (shared, partitions) = (&self.shared, Vec::from_iter(leases));
        let counts = &shared.counts[input];
        ConsumerInfo {
            name: shared.settings.name.clone(),
            topic: shared.settings.inputs[input].to_string(),
            group: shared.settings.group.to_string(),
            is_running: matches!(self.phase, ConsumerPhase::Running),
            is_paused: shared.is_paused.get(),
            is_stalled: partitions.iter().any(|lease| lease.is_stalled),
            waiting_for: partitions.iter().filter_map(|lease| lease.waiting_for).max(),
            partitions,
            calls: 0,
            handler_time: Duration::ZERO,
            retries: 0,
            handled: counts.handled.get(),
            dead_letters: counts.dead_letters.get(),
            skipped: counts.skipped.get(),
            last_error: shared.last_error.borrow().clone(),
            also: Vec::new(),
        }
    }
}
