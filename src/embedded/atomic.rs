//! Storing a transform's outputs with its commit. Room is first reserved in every target, so that
//! nothing can fail later. The source topic then takes one decision: it commits and sends the
//! outputs on, or its lease is fenced and the room is given back.
//!
//! Nobody holds room while waiting for more. A commit that finds one target full gives back what it
//! got from the others, waits for that one alone, and then asks the others again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::actors::TopicSupervisor;
use super::memory::Claimant;
use super::state::{Claim, Reserved, TopicCommand, Turn};
use crate::actor::{Counters, Reply, ask};
use crate::backend::CommitWithOutputs;
use crate::lease::{CursorMove, Fence, PerInput};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::gap::Place;
use crate::model::limits::Limits;
use crate::model::pending::{OutputBatches, PendingBatch};
use crate::model::time::later;

/// A commit that its targets keep sending to each other pauses this long, so that it cannot spin.
const PAUSE: Duration = Duration::from_millis(1);

/// All that a commit changes in other topics. None of it can fail.
#[derive(Default)]
pub(super) struct Reservations {
    rooms: Vec<Reservation>,
    /// These follow the outputs, so that whoever sees one finds those too.
    commits: Vec<(Addr<TopicSupervisor>, TopicCommand)>,
}

impl Reservations {
    /// For a lease's places in its inputs after the first.
    pub fn of_commits(
        places: impl Iterator<Item = (Addr<TopicSupervisor>, Place)>,
        group: &Name,
        partition: u32,
        fence: &Fence,
    ) -> Self {
        let commit = |(topic, place)| {
            let (group, fence) = (group.clone(), fence.clone());
            (topic, TopicCommand::CommitBeside { group, partition, place, fence })
        };
        Self { rooms: Vec::new(), commits: places.map(commit).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.rooms.is_empty() && self.commits.is_empty()
    }

    pub fn store(self) {
        self.rooms.into_iter().for_each(Reservation::store);
        self.commits.into_iter().for_each(|(topic, commit)| topic.do_send(commit));
    }
}

/// Room in one topic, with the records that it is for. Dropping it gives the room back.
struct Reservation {
    target: Target,
    reserved: Option<Reserved>,
}

impl Reservation {
    fn store(mut self) {
        let Some(reserved) = self.reserved.take() else { return };
        let Target { topic, name, batch, counters, .. } = &mut self.target;
        // Nobody shares them any more, so nothing is copied.
        let records = std::mem::take(&mut Arc::make_mut(batch).chunk);
        // The commit is made, so only the broker is left to tell if they are lost.
        let reply = Reply::Unheard(Some(counters.clone())).of_publish_to(name);
        topic.do_send(TopicCommand::StoreReserved(reserved, records, reply));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(reserved) = self.reserved.take() {
            self.target.topic.do_send(TopicCommand::Unreserve(reserved.bytes));
        }
    }
}

/// A topic, and a commit's outputs for it.
#[derive(Clone)]
struct Target {
    topic: Addr<TopicSupervisor>,
    name: Name,
    batch: Arc<PendingBatch>,
    counters: Arc<Counters>,
}

impl Target {
    fn bytes(&self) -> usize {
        self.batch.chunk.stored_size()
    }
}

/// The outputs of one commit, until they have room.
struct Outputs {
    targets: Vec<Target>,
    claimant: Arc<Claimant>,
    /// Only those of a single call wait. More are tried again in parts.
    may_wait: bool,
    longest_wait: Duration,
}

/// Why one round of claims has left the commit with no room.
enum Refusal {
    Full {
        target: usize,
        error: Error,
    },
    /// Waiting would not help.
    Other(Error),
}

impl Outputs {
    fn bytes(&self) -> usize {
        self.targets.iter().map(Target::bytes).sum()
    }

    /// Refuses outputs that could never be stored together. Each topic looks at its own.
    fn check_size(&self, total: usize) -> Result<(), Error> {
        let bytes = self.bytes();
        match self.targets.iter().max_by_key(|target| target.bytes()) {
            Some(largest) if bytes > total && largest.bytes() <= total => {
                Err(Error::beyond_total(&largest.name, bytes, total))
            }
            _ => Ok(()),
        }
    }

    /// Room in every target, or in none.
    async fn reserve(self) -> Result<Vec<Reservation>, Error> {
        let until = later(Instant::now(), self.longest_wait);
        let mut awaited = (self.may_wait && self.targets.len() == 1).then_some(0);
        let mut rounds = 0;
        loop {
            let claimed = match awaited {
                None => self.claim_rest(None).await,
                Some(nth) => {
                    let elsewhere = self.bytes() - self.targets[nth].bytes();
                    let held = self.claim(nth, Turn::InLine { until, elsewhere }).await?;
                    self.claim_rest(Some((nth, held))).await
                }
            };
            let (target, error) = match claimed {
                Ok(reservations) => return Ok(reservations),
                Err(Refusal::Full { target, error }) if self.may_wait => (target, error),
                Err(Refusal::Full { error, .. } | Refusal::Other(error)) => return Err(error),
            };
            awaited = Some(target);
            rounds += 1;
            if rounds > self.targets.len() {
                if Instant::now() >= until {
                    return Err(error);
                }
                sleep(PAUSE).await;
            }
        }
    }

    /// Asks each target but the one whose room is `held`, and waits in none.
    async fn claim_rest(
        &self,
        held: Option<(usize, Reservation)>,
    ) -> Result<Vec<Reservation>, Refusal> {
        let turn = if held.is_some() { Turn::First } else { Turn::Last };
        let held_in = held.as_ref().map(|(nth, _)| *nth);
        let rest = (0..self.targets.len()).filter(|&nth| Some(nth) != held_in);
        // All are heard out, since one that was given up on would keep its room.
        let answers = join_all(rest.clone().map(|nth| self.claim(nth, turn))).await;
        let mut reservations = Vec::with_capacity(self.targets.len());
        let mut refusal = None;
        for (target, answer) in rest.zip(answers) {
            match answer {
                Ok(reservation) => reservations.push(reservation),
                Err(error @ Error::Full { .. }) => {
                    refusal.get_or_insert(Refusal::Full { target, error });
                }
                Err(error) => return Err(Refusal::Other(error)),
            }
        }
        if let Some(refusal) = refusal {
            return Err(refusal);
        }
        if let Some((nth, reservation)) = held {
            reservations.insert(nth, reservation);
        }
        Ok(reservations)
    }

    async fn claim(&self, nth: usize, turn: Turn) -> Result<Reservation, Error> {
        let target = &self.targets[nth];
        let claim = Claim {
            batch: target.batch.clone(),
            turn,
            can_split: !self.may_wait,
            claimant: self.claimant.clone(),
        };
        let reserved = ask(&target.topic, |reply| TopicCommand::Reserve(claim, reply)).await?;
        Ok(Reservation { target: target.clone(), reserved: Some(reserved) })
    }
}

fn find_targets(
    outputs: OutputBatches,
    topics: &BTreeMap<Name, Addr<TopicSupervisor>>,
    limits: &Limits,
    counters: &Arc<Counters>,
) -> Result<Vec<Target>, Error> {
    let find = |(name, batch): (Name, PendingBatch)| {
        let topic = topics.get(&name).ok_or_else(|| limits.missing_topic(&name))?.clone();
        Ok(Target { topic, name, batch: Arc::new(batch), counters: counters.clone() })
    };
    outputs.into_iter().map(find).collect()
}

/// The answer is `false` if the lease is over. `total` is the most that the broker could ever hold.
pub(super) fn commit(
    request: CommitWithOutputs,
    topics: &BTreeMap<Name, Addr<TopicSupervisor>>,
    limits: &Limits,
    total: usize,
    counters: &Arc<Counters>,
    reply: Reply<bool>,
) {
    let CommitWithOutputs { inputs, group, partition, fence, commit } = request;
    let sources: Option<PerInput<_>> = inputs.iter().map(|it| topics.get(it).cloned()).collect();
    let mut places = sources.into_iter().flatten().zip(commit.places);
    let Some((source, place)) = places.next().filter(|_| !fence.is_raised()) else {
        return reply.send(Ok(false));
    };
    let targets = match find_targets(commit.outputs, topics, limits, counters) {
        Ok(targets) => targets,
        Err(error) => return reply.fail(error),
    };
    let claimant =
        Arc::new(Claimant { inputs, group: group.clone(), partition, fence: fence.clone() });
    let outputs =
        Outputs { targets, claimant, may_wait: commit.may_wait, longest_wait: limits.full_wait };
    if let Err(error) = outputs.check_size(total) {
        return reply.fail(error);
    }
    let mut elsewhere = Reservations::of_commits(places, &group, partition, &fence);
    let move_cursor = |it: CursorMove| {
        Some((topics.get(&it.cursor.topic)?.clone(), TopicCommand::MoveCursor(it)))
    };
    elsewhere.commits.extend(commit.cursor.and_then(move_cursor));
    actix::spawn(async move {
        let outputs = match outputs.reserve().await {
            Ok(rooms) => Reservations { rooms, ..elsewhere },
            Err(error) => return reply.fail(error),
        };
        // Its worker has run out of time, and the release of its lease may still be on its way.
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
