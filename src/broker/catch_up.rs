//! Waiting until a whole broker's consumers have caught up.
//!
//! It goes in rounds. Each flushes the producers and has every consumer catch up with what is
//! there. A handler publishes before it is acknowledged, so a round takes every chain of consumers
//! at least one topic further, and a round in which nothing was published leaves nothing undone.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};
use std::time::Duration;

use actix::prelude::*;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::registry::Registration;
use super::{Broker, BrokerPhase, BrokerState};
use crate::actor::{ASKED_AT_ONCE, Deferred, Reply};
use crate::backend::{OutputsUnderWay, Request, TopicRequest};
use crate::consumer::{CatchUpOrPark, Consumer, IsRunning, ListOutputs};
use crate::message::consumer::WhenEnded;
use crate::message::lifecycle::CaughtUp;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::time::from_now;

/// How long `CaughtUp` looks for members that may have taken over from one that failed.
const LOOK_TIME: Duration = Duration::from_secs(10);

/// What has happened during one wait that may give a consumer more to do.
#[derive(Default)]
struct Activity {
    /// The topics that were published to, sought in or redriven.
    topics: BTreeSet<Name>,
    /// Whether that happened in this round.
    has_new_work: bool,
    /// Whether a consumer started or ended in this round, so that partitions may have moved.
    has_new_members: bool,
}

/// The waits under way. With none, noting a publish costs next to nothing.
#[derive(Default)]
pub(super) struct ActivityWatchers(RefCell<Vec<Weak<RefCell<Activity>>>>);

impl ActivityWatchers {
    fn watch(&self) -> Rc<RefCell<Activity>> {
        let activity = Rc::default();
        self.0.borrow_mut().push(Rc::downgrade(&activity));
        activity
    }

    fn note(&self, change: impl Fn(&mut Activity)) {
        self.0
            .borrow_mut()
            .retain(|it| it.upgrade().inspect(|it| change(&mut it.borrow_mut())).is_some());
    }
}

/// When a wait is over.
#[derive(Clone, Copy)]
pub(super) enum Until {
    /// Nothing more is published, in a broker that is closing.
    Quiet,
    /// The work that existed is done, and what follows from it. Others may go on publishing.
    ChainsEnd,
    /// The same, in a broker that is closing while other processes go on publishing.
    HandingOver,
}

/// The end of each partition, by topic.
pub(super) type TopicEnds = BTreeMap<Name, Vec<u64>>;

impl BrokerState {
    pub(super) fn note_work_in(&self, topic: &Name) {
        self.watchers.note(|activity| {
            activity.topics.insert(topic.clone());
            activity.has_new_work = true;
        });
    }

    fn note_outputs(&self, topics: &std::sync::Weak<[Name]>) {
        topics.upgrade().iter().flat_map(|topics| &**topics).for_each(|it| self.note_work_in(it));
    }

    pub(super) fn note_consumer_change(&self) {
        self.watchers.note(|activity| activity.has_new_members = true);
    }

    /// Ready once all that producers have queued, and all publishes so far, are stored or refused.
    pub(super) async fn flush(&self) {
        let outboxes = self.registry.borrow().outboxes();
        join_all(outboxes.iter().map(|outbox| outbox.drained())).await;
        self.delayed.all_sent().await;
        let flushed = self.backend.borrow().flush();
        flushed.await;
    }

    /// Waits for the consumers that run. It says nothing of those that have ended.
    ///
    /// For a handover, it gives the ends that their topics had when the last round began.
    pub(super) async fn catch_up(&self, until: Until) -> Result<TopicEnds, Error> {
        let (activity, mut rounds) = (self.watchers.watch(), 0);
        let mut outputs = BTreeMap::new();
        loop {
            self.outputs_under_way.borrow().iter().for_each(|topics| self.note_outputs(topics));
            let ends = self.round(until).await?;
            let (has_new_work, has_new_members, topics) = {
                let Activity { topics, has_new_work, has_new_members } =
                    &mut *activity.borrow_mut();
                (std::mem::take(has_new_work), std::mem::take(has_new_members), topics.len())
            };
            if has_new_members {
                continue;
            }
            rounds += 1;
            if !has_new_work {
                return Ok(ends);
            }
            // A chain that is still going after n rounds has published to n topics, unless it loops.
            // A loop has then gone all the way round since the last look.
            if !matches!(until, Until::Quiet) && rounds > topics {
                let earlier = std::mem::replace(&mut outputs, self.count_outputs().await);
                let is_active = |(edge, count): &(&Edge, &u64)| {
                    **count != earlier.get(edge).copied().unwrap_or(0)
                };
                if !has_cycle(outputs.iter().filter(is_active).map(|(edge, _)| edge)) {
                    return Ok(ends);
                }
                rounds = 0;
            }
        }
    }

    async fn round(&self, until: Until) -> Result<TopicEnds, Error> {
        self.flush().await;
        let all = self.registry.borrow().consumers();
        let ends = match until {
            Until::HandingOver => self.ends_of_topics(&all).await?,
            Until::Quiet | Until::ChainsEnd => TopicEnds::new(),
        };
        self.redrives.all_ended().await;
        let catch_up = async |Registration { consumer, .. }: &Registration| {
            let answer = match until {
                Until::Quiet | Until::HandingOver => consumer.send(CatchUpOrPark).await,
                Until::ChainsEnd => consumer.send(CaughtUp).await,
            };
            match answer.unwrap_or(Err(Error::Closed)) {
                Ok(()) => Ok(()),
                Err(error) if error.is_transient() && error != Error::Closed => Err(error),
                Err(error) => self.await_end(consumer, error).await,
            }
        };
        let consumers = all.iter().filter(|it| it.is_first());
        stream::iter(consumers).map(catch_up).buffered(ASKED_AT_ONCE).try_collect::<()>().await?;
        self.flush().await;
        Ok(ends)
    }

    async fn ends_of_topics(&self, consumers: &[Registration]) -> Result<TopicEnds, Error> {
        let locate = async |topic: Name| {
            let (reply, ends) = Reply::channel();
            let request = Request::Topic(topic.clone(), TopicRequest::Flush(reply));
            self.backend.borrow_mut().submit(request);
            match ends.await {
                Err(error) if error.is_transient() => Err(error),
                // Any other failure ends the topic's consumers, which then tell of it.
                ends => Ok((topic, ends.unwrap_or_default())),
            }
        };
        let topics = BTreeSet::from_iter(consumers.iter().map(|it| it.target.origin.clone()));
        stream::iter(topics).map(locate).buffered(ASKED_AT_ONCE).try_collect().await
    }

    /// A consumer that ends hands its partitions to others, who may have answered already.
    async fn await_end(&self, consumer: &Addr<Consumer>, error: Error) -> Result<(), Error> {
        let is_running = consumer.send(IsRunning).await == Ok(Ok(true));
        if is_running && !matches!(error, Error::Closed | Error::UnknownTopic { .. }) {
            return Err(error);
        }
        let _ = consumer.send(WhenEnded).await;
        self.note_consumer_change();
        Ok(())
    }

    /// The broker's answer to `CaughtUp`.
    async fn all_done(&self) -> Result<(), Error> {
        self.catch_up(Until::ChainsEnd).await?;
        // A shutdown stops consumers that have not caught up, and only it knows what they left.
        match self.phase.get() {
            BrokerPhase::Open => self.check_failed_groups(from_now(LOOK_TIME)).await?,
            _ => {
                let report = self.when_shut_down().await?;
                // A shutdown does not owe what came after it, but this wait may.
                let may_owe = self.capabilities.is_durable && !report.backlog.is_empty();
                return if may_owe { Err(Error::Closed) } else { Ok(()) };
            }
        }
        self.counters.untold_losses.check()
    }

    /// How much consumers have published along each edge.
    async fn count_outputs(&self) -> BTreeMap<Edge, u64> {
        let all = self.registry.borrow().consumers();
        let answers = join_all(
            all.iter().map(|it| it.consumer.send(ListOutputs(it.input, it.target.topic.clone()))),
        )
        .await;
        let mut counts = BTreeMap::new();
        for (registration, answer) in all.iter().zip(answers) {
            for (output, count) in answer.into_iter().flatten().flatten() {
                *counts.entry((registration.target.origin.clone(), output)).or_default() += count;
            }
        }
        counts
    }
}

/// A topic that a consumer reads, and one that it publishes to.
type Edge = (Name, Name);

/// Takes away the topics that nothing leads to, until none is left or only cycles are.
fn has_cycle<'a>(pairs: impl Iterator<Item = &'a Edge>) -> bool {
    let mut edges = BTreeMap::<&Name, Vec<&Name>>::new();
    pairs.for_each(|(from, to)| edges.entry(from).or_default().push(to));
    let mut inputs = BTreeMap::<&Name, usize>::new();
    edges.values().flatten().for_each(|topic| *inputs.entry(topic).or_default() += 1);
    let mut free =
        Vec::from_iter(edges.keys().copied().filter(|topic| !inputs.contains_key(topic)));
    while let Some(topic) = free.pop() {
        for output in edges.get(topic).into_iter().flatten() {
            if *inputs.entry(output).and_modify(|count| *count -= 1).or_default() == 0 {
                free.push(output);
            }
        }
    }
    inputs.values().any(|&count| count > 0)
}

/// Outputs are stored with a commit, not before it. So they count in each round that they overlap.
impl Handler<OutputsUnderWay> for Broker {
    type Result = ();

    fn handle(&mut self, OutputsUnderWay(topics): OutputsUnderWay, _: &mut Context<Self>) {
        self.state.note_outputs(&topics);
        let under_way = &mut *self.state.outputs_under_way.borrow_mut();
        if under_way.len() == under_way.capacity() {
            under_way.retain(|topics| topics.strong_count() > 0);
            under_way.reserve(under_way.len());
        }
        under_way.push(topics);
    }
}

impl Handler<CaughtUp> for Broker {
    type Result = Deferred<()>;

    fn handle(&mut self, _: CaughtUp, _: &mut Context<Self>) -> Deferred<()> {
        let state = self.state.clone();
        Deferred::wait(async move { state.all_done().await })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_or_a_diamond_is_no_cycle_but_a_way_back_is() {
        let has_cycle = |pairs: &[&str]| {
            let edges: Vec<Edge> =
                pairs.iter().map(|it| (it[..1].into(), it[1..].into())).collect();
            has_cycle(edges.iter())
        };
        assert!(
            !has_cycle(&[]) && !has_cycle(&["ab", "bc"]) && !has_cycle(&["ab", "ac", "bd", "cd"])
        );
        assert!(has_cycle(&["aa"]) && has_cycle(&["ab", "bc", "cb", "cd"]));
    }
}
