//! A member's decisions: which leases to open and take back, what to commit, and when a rebalance,
//! a seek or its own leave may go on. It is handed the time, and says what to do as [`Effect`]s.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use super::allowance::Allowance;
use crate::actor::{Reply, Waiters};
use crate::kafka::admin::offsets::NewOffset;
use crate::lease::{CursorMove, Event, LeaseEntry, LeaseId, LeaseTable, PerInput, SentLease};
use crate::model::error::Error;
use crate::model::gap::Place;
use crate::model::pending::OutputBatches;
use crate::model::time::later;

/// The leases of a transaction that has just ended need a moment to ask again, or they would miss
/// the next. Kafka needs one too: it turns the next away until it has written the last one's markers.
pub(super) const BETWEEN_TRANSACTIONS: Duration = Duration::from_millis(2);

pub(super) enum Command {
    Assigned(Vec<u32>),
    /// The partitions go when `released` is answered. If they `are_lost`, they have gone already.
    Revoked {
        partitions: Vec<u32>,
        are_lost: bool,
        released: Reply<()>,
    },
    /// Kafka has been out of reach for a whole session, so others have its partitions by now.
    SessionLost,
    Opened(u32, LeaseId, Result<OpenedLease, Error>),
    /// The lease's place is no longer in the log, so a new one must start from the commit.
    Reopen(u32, LeaseId),
    Release(u32, LeaseId),
    Commit(LeaseCommit),
    CommitFinished(Result<(), Error>),
    /// A seek begins. It is answered once no commit is in flight.
    Suspend(Range<u32>, Reply<()>),
    Resume,
    /// The reply, once its partitions are committed up to these ends in each input, is which those were.
    AwaitCommits(Vec<Vec<u64>>, Reply<Vec<u32>>),
    CountPartitions(Reply<u32>),
    End(Error),
    Leave(Instant, Reply<()>),
    /// A lease's deadline may have come, or the time for the next commit.
    Tick,
}

pub(super) enum Effect {
    /// Find where this lease starts, and answer with [`Command::Opened`].
    Open(LeaseEntry<()>),
    Tell(Event),
    /// Send these, which are by input, and answer with [`Command::CommitFinished`].
    Commit(PerInput<Vec<NewOffset>>, OutputBatches, Option<CursorMove>),
    LeaveGroup,
}

/// For each input, the last offset that is known to be committed. It may be empty if none is.
pub(super) type Committed = PerInput<Option<u64>>;

pub(super) struct OpenedLease {
    pub places: PerInput<Place>,
    /// Their offsets, but for one that lies past the end, where it says nothing of what has been handled.
    pub committed: Committed,
    pub lease: Box<dyn SentLease>,
}

/// The reply is `false` if the lease is over. After a transient error, ask again.
pub(super) struct LeaseCommit {
    pub lease: LeaseId,
    pub partition: u32,
    pub offsets: PerInput<NewOffset>,
    /// Each of these two makes it a transaction.
    pub cursor: Option<CursorMove>,
    pub outputs: OutputBatches,
    pub can_be_split: bool,
    pub is_alone: bool,
    pub reply: Reply<bool>,
}

impl LeaseCommit {
    /// What goes wrong with a cursor must fail no other lease's commit.
    fn may_go_with(&self, other: &Self) -> bool {
        [self, other].iter().all(|it| !it.is_alone && it.cursor.is_none())
            && self.outputs.is_empty() == other.outputs.is_empty()
    }
}

pub(super) struct MemberState {
    handover: Duration,
    leases: LeaseTable<()>,
    /// It has each partition that is assigned.
    committed: BTreeMap<u32, Committed>,
    /// Answered at the first assignment.
    joining: Option<Reply<()>>,
    /// The rebalance that waits for these partitions to be released.
    rebalance: Option<Reply<()>>,
    revoked: BTreeSet<u32>,
    /// One commit is with Kafka at a time, and those that wait for it go together.
    waiting: Vec<LeaseCommit>,
    sending: Vec<LeaseCommit>,
    /// The bytes of the outputs that are being sent, and since when.
    transaction: Option<(usize, Instant)>,
    /// Set after a transaction. No commit starts before then.
    gathering_until: Option<Instant>,
    allowance: Allowance,
    /// Seeks under way. Nothing is granted during one.
    suspensions: usize,
    suspending: Vec<Reply<()>>,
    /// Not empty once it is leaving. They are dropped with the member, which answers them.
    leaving: Vec<Reply<()>>,
    catching_up: Waiters<Vec<Vec<u64>>, Vec<u32>>,
    effects: Vec<Effect>,
}

impl MemberState {
    pub fn new(handover: Duration, joined: Reply<()>) -> Self {
        Self {
            handover,
            leases: LeaseTable::new(),
            committed: BTreeMap::new(),
            joining: Some(joined),
            rebalance: None,
            revoked: BTreeSet::new(),
            waiting: Vec::new(),
            sending: Vec::new(),
            transaction: None,
            gathering_until: None,
            allowance: Allowance::default(),
            suspensions: 0,
            suspending: Vec::new(),
            leaving: Vec::new(),
            catching_up: Waiters::new("callers waiting for this consumer to catch up"),
            effects: Vec::new(),
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let next_commit = self.gathering_until.filter(|_| !self.waiting.is_empty());
        self.leases.next_deadline().into_iter().chain(next_commit).min()
    }

    pub fn has_partitions(&self) -> bool {
        self.committed.keys().any(|partition| !self.revoked.contains(partition))
    }

    pub fn is_leaving(&self) -> bool {
        !self.leaving.is_empty()
    }

    pub fn handle(&mut self, command: Command, now: Instant) -> Vec<Effect> {
        let handed_over = later(now, self.handover);
        match command {
            Command::Assigned(partitions) => self.assign(partitions),
            Command::Revoked { partitions, are_lost, released } => {
                self.rebalance = Some(released);
                self.give_up(partitions, if are_lost { now } else { handed_over });
            }
            Command::SessionLost => self.give_up(self.assigned(), now),
            Command::Opened(partition, id, opened) => self.lend(partition, id, opened),
            Command::Reopen(partition, id) => {
                if self.leases.get(partition).is_some_and(|lease| lease.id == id) {
                    self.start_over(partition, handed_over);
                }
            }
            Command::Release(partition, id) => _ = self.leases.release(partition, id),
            Command::Commit(commit) => self.waiting.push(commit),
            Command::CommitFinished(result) => {
                if let Some((bytes, since)) = self.transaction.take() {
                    self.allowance.adapt(bytes, now - since, result.is_ok());
                    self.gathering_until = Some(now + BETWEEN_TRANSACTIONS);
                }
                self.finish_commit(&result, handed_over);
            }
            Command::Suspend(scope, reply) => {
                self.suspensions += 1;
                self.suspending.push(reply);
                scope.for_each(|partition| self.start_over(partition, handed_over));
            }
            Command::Resume => self.suspensions -= 1,
            Command::AwaitCommits(ends, reply) => self.catching_up.push(ends, reply),
            Command::CountPartitions(reply) => reply.send(Ok(self.committed.len() as u32)),
            Command::End(error) => self.end(error),
            Command::Leave(deadline, reply) => {
                self.leaving.retain(|earlier| !earlier.is_abandoned());
                self.leaving.push(reply);
                self.assigned()
                    .into_iter()
                    .for_each(|partition| self.take_back(partition, deadline));
            }
            Command::Tick => {}
        }
        self.advance(now);
        std::mem::take(&mut self.effects)
    }

    fn assign(&mut self, partitions: Vec<u32>) {
        for partition in partitions {
            self.revoked.remove(&partition);
            self.committed.entry(partition).or_default();
            self.leases.assign(partition, Some(()));
        }
        self.joining.take().into_iter().for_each(|joined| joined.send(Ok(())));
    }

    fn give_up(&mut self, partitions: Vec<u32>, deadline: Instant) {
        for partition in partitions {
            self.revoked.insert(partition);
            self.leases.assign(partition, None);
            self.take_back(partition, deadline);
        }
    }

    fn lend(&mut self, partition: u32, id: LeaseId, opened: Result<OpenedLease, Error>) {
        match opened {
            Ok(OpenedLease { places, committed, lease }) => {
                if let Some(entry) = self.leases.lend(partition, id) {
                    self.set_committed(partition, committed);
                    self.effects.push(Effect::Tell(entry.assigned(places, lease)));
                }
            }
            Err(error) if self.is_live(partition, id) => self.end(error),
            Err(_) => {}
        }
    }

    /// Asks for the partition's lease back. It may commit until the deadline.
    fn take_back(&mut self, partition: u32, deadline: Instant) {
        let revoked = self.leases.revoke(partition, deadline);
        self.effects.extend(revoked.map(|lease| Effect::Tell(lease.revoked(deadline))));
    }

    /// Takes the lease back with no last commit. The partition stays assigned.
    fn start_over(&mut self, partition: u32, deadline: Instant) {
        self.fence(partition);
        self.set_committed(partition, Committed::new());
        self.take_back(partition, deadline);
    }

    fn end(&mut self, error: Error) {
        if let Error::UnknownTopic { .. } = error {
            self.assigned().into_iter().for_each(|partition| self.fence(partition));
        }
        self.joining.take().into_iter().for_each(|joined| joined.fail(error.clone()));
        self.effects.push(Effect::Tell(Event::Closed(Err(error))));
    }

    fn finish_commit(&mut self, result: &Result<(), Error>, handed_over: Instant) {
        for LeaseCommit { lease, partition, offsets, reply, .. } in
            std::mem::take(&mut self.sending)
        {
            let is_live = self.is_live(partition, lease);
            match result {
                Ok(()) if is_live => self
                    .set_committed(partition, offsets.iter().map(|it| Some(it.offset)).collect()),
                // Only the offsets that a new lease reads can tell whether the outputs are stored.
                Err(Error::OutcomeUnknown { .. }) => {
                    if is_live {
                        self.start_over(partition, handed_over);
                    }
                    reply.send(Ok(false));
                    continue;
                }
                _ => {}
            }
            reply.send(result.clone().map(|()| true));
        }
    }

    /// Does whatever the last change has made possible.
    fn advance(&mut self, now: Instant) {
        while let Some(late) = self.leases.expire_next(now) {
            self.effects.push(Effect::Tell(late.lost()));
        }
        if self.sending.is_empty() {
            self.suspending.drain(..).for_each(|seek| seek.send(Ok(())));
            self.gathering_until.take_if(|until| *until <= now);
            if self.gathering_until.is_none() {
                self.start_commit(now);
            }
        }
        let committing = BTreeSet::from_iter(self.sending.iter().map(|it| it.partition));
        if !self.is_leaving() && self.suspensions == 0 {
            // A commit of the last lease that is still in flight would move the position.
            let opened = self.leases.open(|partition| !committing.contains(&partition));
            self.effects.extend(opened.into_iter().map(Effect::Open));
        }
        let is_free = |it: &u32| self.leases.get(*it).is_none() && !committing.contains(it);
        for partition in self.revoked.extract_if(.., is_free) {
            self.committed.remove(&partition);
        }
        if let Some(rebalance) = self.rebalance.take_if(|_| self.revoked.is_empty()) {
            rebalance.send(Ok(()));
        }
        if self.is_leaving() {
            self.catching_up.answer_all(&Err(Error::Closed));
            if self.leases.held_by(()).next().is_none() {
                self.effects.push(Effect::LeaveGroup);
            }
        }
        self.answer_caught_up();
    }

    /// Kafka checks that a committer is in the group, not that it owns the partition. So each lease
    /// is checked here, at the last moment, and a partition is kept until its commit is answered.
    fn start_commit(&mut self, now: Instant) {
        let (limit, mut bytes) = (self.allowance.bytes(), 0);
        for commit in std::mem::take(&mut self.waiting) {
            let own_bytes: usize = commit.outputs.iter().map(|it| it.1.chunk.stored_size()).sum();
            let can_share = |first| commit.may_go_with(first) && bytes + own_bytes <= limit;
            if !self.is_live(commit.partition, commit.lease) {
                commit.reply.send(Ok(false));
            } else if own_bytes > limit && commit.can_be_split {
                commit.reply.fail(Error::Busy { what: "bytes in one transaction", limit });
            } else if self.sending.first().is_none_or(can_share) {
                bytes += own_bytes;
                self.sending.push(commit);
            } else {
                self.waiting.push(commit);
            }
        }
        if !self.sending.is_empty() {
            self.transaction = (bytes > 0).then_some((bytes, now));
            let in_input =
                |input: usize| self.sending.iter().map(|it| it.offsets[input].clone()).collect();
            let offsets = (0..self.sending[0].offsets.len()).map(in_input).collect();
            let cursor = self.sending[0].cursor.clone();
            let outputs = self.sending.iter_mut().flat_map(|it| std::mem::take(&mut it.outputs));
            self.effects.push(Effect::Commit(offsets, outputs.collect(), cursor));
        }
    }

    fn answer_caught_up(&mut self) {
        let Self { catching_up, committed, joining: None, .. } = self else { return };
        let is_committed_to = |ends: &mut Vec<Vec<u64>>| {
            ends.iter().enumerate().all(|(input, ends)| {
                let offset_in = |offsets: &Committed| offsets.get(input).copied().flatten();
                committed
                    .iter()
                    .all(|(&it, offsets)| offset_in(offsets) >= ends.get(it as usize).copied())
            })
        };
        for (_, reply) in catching_up.take(is_committed_to) {
            reply.send(Ok(committed.keys().copied().collect()));
        }
    }

    fn assigned(&self) -> Vec<u32> {
        self.committed.keys().copied().collect()
    }

    fn is_live(&self, partition: u32, id: LeaseId) -> bool {
        self.leases.get(partition).is_some_and(|lease| lease.id == id && !lease.fence.is_raised())
    }

    fn fence(&self, partition: u32) {
        self.leases.get(partition).inspect(|lease| lease.fence.raise());
    }

    fn set_committed(&mut self, partition: u32, offsets: Committed) {
        self.committed.entry(partition).and_modify(|known| *known = offsets);
    }
}
