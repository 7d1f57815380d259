//! Which producer has each transactional id, and how its transactions end. It is a plain struct that is
//! handed the time. On one node an end needs no second phase, so there are no states between.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::writes::{Ending, Place, Writes};
use crate::model::Name;
use crate::model::time::later;
use crate::model::transaction::{Marker, Outcome, Terms, Transaction};
use crate::serve::kafka::code::{Code, Refusal};

/// Kafka's `transaction.max.timeout.ms` and `transactional.id.expiration.ms`.
pub(super) const LONGEST_TIMEOUT: Duration = Duration::from_secs(15 * 60);
pub(super) const ID_LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// For all ids and what their transactions name. The ids that have been idle longest make room.
pub(super) const MOST_BYTES: usize = 64 << 20;
const ID_BYTES: usize = 320;

/// The epoch after this one is kept for fencing it.
pub(super) const LAST_EPOCH: i16 = i16::MAX - 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::serve::kafka) struct Identity {
    pub id: i64,
    pub epoch: i16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::serve::kafka) enum State {
    Empty,
    Ongoing,
    Ended(Outcome),
}

/// Whoever has a transactional id.
pub(in crate::serve::kafka) struct Producer {
    pub identity: Identity,
    pub timeout: Duration,
    /// When its latest transaction began.
    pub began: Option<Instant>,
    /// What it was before its last new epoch, unless a successor brought that. With this a producer can
    /// ask again after a lost answer, or go on after a timeout.
    former: Option<Identity>,
    open: Option<(Transaction, Writes)>,
    last_outcome: Option<Outcome>,
    /// When its open transaction times out, or else its id is forgotten.
    deadline: Instant,
}

impl Producer {
    pub fn state(&self) -> State {
        match self.open {
            Some(_) => State::Ongoing,
            None => self.last_outcome.map_or(State::Empty, State::Ended),
        }
    }

    /// Those of its open transaction, by topic.
    pub fn partitions(&self) -> impl Iterator<Item = (&Name, &BTreeSet<u32>)> {
        self.open.iter().flat_map(|(_, writes)| writes.partitions())
    }
}

pub(in crate::serve::kafka) struct Coordinator {
    producers: BTreeMap<Name, Producer>,
    /// Each id is in one of these two, under its deadline.
    open: BTreeSet<(Instant, Name)>,
    idle: BTreeSet<(Instant, Name)>,
    bytes: usize,
    most_open: usize,
    next_id: i64,
    endings: Vec<Ending>,
    /// When [`Self::tick`] is next expected.
    next_tick: Option<Instant>,
}

impl Coordinator {
    pub fn new(most_open: usize, first_id: i64) -> Self {
        Self {
            producers: BTreeMap::new(),
            open: BTreeSet::new(),
            idle: BTreeSet::new(),
            bytes: 0,
            most_open,
            next_id: first_id,
            endings: Vec::new(),
            next_tick: None,
        }
    }

    /// Nothing is kept for a producer that is only idempotent.
    pub fn new_identity(&mut self) -> Identity {
        self.next_id += 1;
        Identity { id: self.next_id, epoch: 0 }
    }

    /// Gives the id to a new producer, or a new epoch to the one that is `known`. Whatever the id has
    /// open is aborted.
    pub fn init(
        &mut self,
        name: &Name,
        timeout: Duration,
        known: Option<Identity>,
        now: Instant,
    ) -> Result<Identity, Refusal> {
        if timeout.is_zero() || timeout > LONGEST_TIMEOUT {
            let most = LONGEST_TIMEOUT.as_millis();
            let reason = format!("transaction.timeout.ms must be from 1 to {most}");
            return Err(Code::InvalidTransactionTimeout.because(reason));
        }
        let Some(producer) = self.producers.get(name) else {
            return self.add_producer(name, timeout, now);
        };
        if known
            .is_some_and(|known| known.id != producer.identity.id && Some(known) != producer.former)
        {
            return Err(fenced(name));
        }
        self.fence(name, now);
        let Producer { identity: current, former, .. } = self.producers[name];
        if known.is_some() && known != Some(current) && known != former {
            return Err(fenced(name));
        }
        let has_new_epoch = known.is_some() && known == former;
        let epoch = if has_new_epoch { current.epoch } else { current.epoch.saturating_add(1) };
        let identity =
            if epoch > LAST_EPOCH { self.new_identity() } else { Identity { epoch, ..current } };
        self.update(name, now, |producer| {
            producer.identity = identity;
            producer.former = known;
            producer.timeout = timeout;
            producer.began = None;
            producer.last_outcome = None;
        });
        Ok(identity)
    }

    /// Begins a transaction unless one is open, and lets it write to these places.
    pub fn add(
        &mut self,
        name: &Name,
        caller: Identity,
        places: &[Place<'_>],
        now: Instant,
    ) -> Result<(), Refusal> {
        let (open, none) = (&self.check(name, caller)?.open, Writes::default());
        if open.is_none() && self.open.len() >= self.most_open {
            let reason = format!("{} transactions are open, which is the limit", self.most_open);
            return Err(Code::PolicyViolation.because(reason));
        }
        let writes = open.as_ref().map_or(&none, |(_, writes)| writes);
        self.make_room(places.iter().map(|&place| writes.bytes_for(place)).sum(), name)?;
        self.update(name, now, |producer| {
            if producer.open.is_none() {
                producer.began = Some(now);
            }
            let terms = Terms { id: name.clone(), began: now, timeout: producer.timeout };
            let begin = || (Transaction::begin(caller.id, terms), Writes::default());
            let (_, writes) = producer.open.get_or_insert_with(begin);
            places.iter().for_each(|&place| writes.add(place));
        });
        Ok(())
    }

    /// The open transaction, if the caller has added this place to it.
    pub fn verify(
        &self,
        name: &Name,
        caller: Identity,
        place: Place<'_>,
    ) -> Result<Transaction, Refusal> {
        match &self.check(name, caller)?.open {
            Some((transaction, writes)) if writes.has(place) => Ok(transaction.clone()),
            _ => Err(Code::TransactionAbortable.because(format_args!(
                "transactional id {name:?} has not added this to an open transaction"
            ))),
        }
    }

    /// An end that is sent again succeeds again.
    pub fn end(
        &mut self,
        name: &Name,
        caller: Identity,
        outcome: Outcome,
        now: Instant,
    ) -> Result<(), Refusal> {
        match self.check(name, caller)?.state() {
            State::Ongoing => self.finish(name, outcome, now),
            State::Ended(last) if last == outcome => {}
            State::Ended(_) | State::Empty => {
                let reason = format!("transactional id {name:?} has no open transaction");
                return Err(Code::InvalidTransactionState.because(reason));
            }
        }
        Ok(())
    }

    /// Acts on the deadlines that have passed, and gives the next.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        while let Some((_, name)) = self.open.first().filter(|(due, _)| *due <= now).cloned() {
            let timeout = self.producers[&name].timeout;
            tracing::warn!(id = ?name.as_str(), ?timeout, "a transaction has timed out, and is aborted");
            self.fence(&name, now);
        }
        while let Some((_, name)) = self.idle.first().filter(|(due, _)| *due <= now).cloned() {
            self.remove(&name);
        }
        self.next_tick = self.next_deadline();
        self.next_tick
    }

    /// Whether a deadline now comes before the one that the last tick gave.
    pub fn take_is_tick_needed(&mut self) -> bool {
        let Some(next) = self.next_deadline() else { return false };
        let is_nearer = self.next_tick.is_none_or(|expected| next < expected);
        if is_nearer {
            self.next_tick = Some(next);
        }
        is_nearer
    }

    pub fn abort_all(&mut self, now: Instant) {
        while let Some((_, name)) = self.open.first().cloned() {
            tracing::warn!(id = ?name.as_str(), "a transaction is aborted, since the listener is stopping");
            self.fence(&name, now);
        }
    }

    pub(super) fn take_endings(&mut self) -> Vec<Ending> {
        std::mem::take(&mut self.endings)
    }

    pub fn producers(&self) -> &BTreeMap<Name, Producer> {
        &self.producers
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.open.first().into_iter().chain(self.idle.first()).map(|(due, _)| *due).min()
    }

    fn check(&self, name: &Name, caller: Identity) -> Result<&Producer, Refusal> {
        match self.producers.get(name).filter(|it| it.identity.id == caller.id) {
            Some(producer) if producer.identity == caller => Ok(producer),
            Some(_) => Err(fenced(name)),
            None => Err(Code::InvalidProducerIdMapping.because(format_args!(
                "transactional id {name:?} does not belong to producer {}",
                caller.id
            ))),
        }
    }

    fn add_producer(
        &mut self,
        name: &Name,
        timeout: Duration,
        now: Instant,
    ) -> Result<Identity, Refusal> {
        self.make_room(ID_BYTES + name.len(), name)?;
        let identity = self.new_identity();
        let producer = Producer {
            identity,
            timeout,
            began: None,
            former: None,
            open: None,
            last_outcome: None,
            deadline: now,
        };
        self.insert(name, producer, now);
        Ok(identity)
    }

    /// Aborts what the id has open, under a new epoch, so that its producer can write no more.
    fn fence(&mut self, name: &Name, now: Instant) {
        if let Some(producer) = self.producers.get_mut(name).filter(|it| it.open.is_some()) {
            producer.former = Some(producer.identity);
            producer.identity.epoch = producer.identity.epoch.saturating_add(1);
            self.finish(name, Outcome::Aborted, now);
        }
    }

    fn finish(&mut self, name: &Name, outcome: Outcome, now: Instant) {
        let mut ending = None;
        self.update(name, now, |producer| {
            let Some((transaction, writes)) = producer.open.take() else { return };
            transaction.take_no_more();
            producer.last_outcome = Some(outcome);
            let Identity { id, epoch } = producer.identity;
            ending = Some(Ending { marker: Marker { producer: id, epoch, outcome }, writes });
        });
        self.endings.extend(ending);
    }

    /// An id that is forgotten early is treated as after its expiry on Kafka.
    fn make_room(&mut self, bytes: usize, asking: &Name) -> Result<(), Refusal> {
        let refusal = || {
            let reason = format!("open transactions may take {MOST_BYTES} bytes together");
            Code::PolicyViolation.because(reason)
        };
        while self.bytes + bytes > MOST_BYTES {
            let oldest = self.idle.iter().map(|(_, name)| name).find(|&name| name != asking);
            self.remove(&oldest.cloned().ok_or_else(refusal)?);
        }
        Ok(())
    }

    /// Keeps the deadlines and the sum of the sizes in step with a change.
    fn update(&mut self, name: &Name, now: Instant, change: impl FnOnce(&mut Producer)) {
        if let Some(mut producer) = self.remove(name) {
            change(&mut producer);
            self.insert(name, producer, now);
        }
    }

    fn insert(&mut self, name: &Name, mut producer: Producer, now: Instant) {
        producer.deadline = match producer.open {
            Some(_) => later(producer.began.unwrap_or(now), producer.timeout),
            None => later(now, ID_LIFETIME),
        };
        self.deadlines_of(&producer).insert((producer.deadline, name.clone()));
        self.bytes += size(name, &producer);
        self.producers.insert(name.clone(), producer);
    }

    fn remove(&mut self, name: &Name) -> Option<Producer> {
        let producer = self.producers.remove(name)?;
        self.deadlines_of(&producer).remove(&(producer.deadline, name.clone()));
        self.bytes -= size(name, &producer);
        Some(producer)
    }

    fn deadlines_of(&mut self, producer: &Producer) -> &mut BTreeSet<(Instant, Name)> {
        if producer.open.is_some() { &mut self.open } else { &mut self.idle }
    }
}

fn size(name: &Name, producer: &Producer) -> usize {
    ID_BYTES + name.len() + producer.open.as_ref().map_or(0, |(_, writes)| writes.bytes())
}

fn fenced(name: &Name) -> Refusal {
    Code::ProducerFenced.because(format_args!(
        "transactional id {name:?} has another epoch: a newer producer has it, or its transaction timed out"
    ))
}
