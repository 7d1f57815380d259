//! The state by itself, with no actors: commands go in, and the effects are checked against a
//! model of the partitions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use futures::FutureExt;
use proptest::prelude::*;

use super::*;
use crate::actor::{Answer, Reply};
use crate::backend::GroupRequest;
use crate::message::read::ReadOptions;
use crate::model::chunk::{Chunk, RecordParts};
use crate::model::pending::{Appended, PendingBatch, PendingRecord};
use crate::model::position::{Bounds, IfEvicted, Position, SeekTarget};

const PARTITIONS: u32 = 2;
const RECORD_BYTES: usize = 100;

/// Topics that share a total, and what their effects have made of each partition.
struct Rig {
    memory: MemoryPool,
    topics: Vec<(TopicState, [Range<u64>; PARTITIONS as usize])>,
    now: Instant,
}

impl Rig {
    fn new(total: usize, specs: impl IntoIterator<Item = CreateTopic>) -> Self {
        let mut memory = MemoryPool::with_total(total);
        let topic = |spec| (TopicState::new(spec, &Limits::default(), &mut memory), [0..0, 0..0]);
        Self { topics: specs.into_iter().map(topic).collect(), memory, now: Instant::now() }
    }

    fn apply(&mut self, topic: usize, command: TopicCommand) {
        self.topics[topic].0.apply(command, &Now::at(self.now), &mut self.memory);
        while let Some(effect) = self.topics[topic].0.next_effect() {
            let held = &mut self.topics[topic].1;
            match effect {
                Effect::Append { partition, part, reply } => {
                    assert_eq!(part.offset, held[partition as usize].end);
                    held[partition as usize].end += part.len() as u64;
                    reply.send(Ok(Appended::Each(Vec::new())));
                }
                Effect::Evict { partition, below } => held[partition as usize].start = below,
                Effect::Read { partition, read, .. } => {
                    let held = &held[partition as usize];
                    assert!(held.start <= read.offset && read.end == held.end);
                }
                Effect::AskTopic(id, request) => {
                    let other = self.topics.iter().position(|(state, _)| state.id() == id);
                    self.apply(other.unwrap(), TopicCommand::Memory(request));
                }
                _ => {}
            }
        }
    }

    fn ask<T: Send + 'static>(
        &mut self,
        topic: usize,
        request: impl FnOnce(Reply<T>) -> TopicRequest,
    ) -> Answer<T> {
        let (reply, answer) = Reply::channel();
        self.apply(topic, TopicCommand::Request(request(reply)));
        answer
    }

    fn ask_group<T: Send + 'static>(
        &mut self,
        topic: usize,
        group: &str,
        request: impl FnOnce(Reply<T>) -> GroupRequest,
    ) -> Result<T, Error> {
        let answer = self.ask(topic, |reply| TopicRequest::Group(group.into(), request(reply)));
        answer.now_or_never().unwrap()
    }

    fn publish(&mut self, topic: usize, partition: u32, records: usize) -> Answer<Appended> {
        let record = RecordParts { value: Some(&[0; RECORD_BYTES - 16]), ..RecordParts::default() };
        let chunk = Chunk::of(std::iter::repeat_n(record, records));
        let batch = PendingBatch::routed(chunk, partition, PARTITIONS);
        self.ask(topic, |reply| TopicRequest::Append(batch, reply))
    }

    fn register(&mut self, topic: usize, group: &str) {
        let register = |reply| GroupRequest::Register { hold_back: None, reply };
        self.ask_group(topic, group, register).unwrap();
    }

    fn commit(&mut self, topic: usize, group: &str, partition: u32, offset: u64) {
        let commit = |reply| GroupRequest::Commit { partition, offset, from: None, reply };
        self.ask_group(topic, group, commit).unwrap();
    }

    fn position(&mut self, topic: usize, group: &str, partition: u32) -> u64 {
        self.ask_group(topic, group, |reply| GroupRequest::Committed(partition, reply)).unwrap()
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        (0..self.topics.len()).for_each(|topic| self.apply(topic, TopicCommand::Tick));
    }

    fn held(&self, topic: usize, partition: u32) -> Range<u64> {
        self.topics[topic].1[partition as usize].clone()
    }
}

fn topic(name: &str, records: usize) -> CreateTopic {
    CreateTopic::new(name, PARTITIONS).budget(records * RECORD_BYTES)
}

#[test]
fn a_group_that_starts_just_after_an_eviction_starts_at_a_held_record() {
    let mut rig = Rig::new(usize::MAX, [topic("t", 10)]);
    rig.publish(0, 0, 10);
    rig.commit(0, "a", 0, 10);
    rig.publish(0, 0, 1);
    rig.register(0, "b");
    assert_eq!((rig.position(0, "b", 0), rig.held(0, 0)), (1, 1..11));
}

#[test]
fn a_flush_waits_for_the_publishes_before_it_and_not_for_later_ones() {
    let mut rig = Rig::new(usize::MAX, [topic("t", 1)]);
    rig.publish(0, 0, 1);
    let _earlier = rig.publish(0, 0, 1);
    let mut flush = rig.ask(0, TopicRequest::Flush);
    let mut later = rig.publish(0, 0, 1);
    assert!((&mut flush).now_or_never().is_none());

    rig.commit(0, "g", 0, 1);
    assert_eq!(flush.now_or_never().unwrap().unwrap(), [2, 0]);
    assert!((&mut later).now_or_never().is_none());
}

#[test]
fn a_publish_that_waits_in_vain_is_refused_at_its_deadline_with_the_slowest_group() {
    let mut rig = Rig::new(usize::MAX, [topic("t", 2)]);
    rig.register(0, "slow");
    rig.publish(0, 0, 2);
    rig.commit(0, "quick", 0, 2);
    let waiting = rig.publish(0, 0, 1);
    let wait = Limits::default().full_wait;
    assert_eq!(rig.topics[0].0.next_deadline(&Now::at(rig.now)), Some(rig.now + wait));

    rig.pass(wait);
    let refusal = waiting.now_or_never().unwrap().err().unwrap();
    assert!(matches!(refusal, Error::Full { group: Some(group), .. } if group == "slow"));
    assert_eq!(rig.topics[0].0.next_deadline(&Now::at(rig.now)), None);
}

#[test]
fn a_commit_in_one_topic_lets_in_a_publish_that_waits_for_the_total_in_another() {
    let mut rig = Rig::new(10 * RECORD_BYTES, [topic("read", 100), topic("other", 100)]);
    rig.publish(0, 0, 10);
    let mut waiting = rig.publish(1, 0, 3);
    assert!((&mut waiting).now_or_never().is_none());

    rig.commit(0, "g", 0, 5);
    assert!(waiting.now_or_never().unwrap().is_ok());
    assert_eq!((rig.held(0, 0), rig.held(1, 0)), (3..10, 0..3));
}

#[test]
fn a_shutdown_lets_no_publish_in_after_it_has_counted_what_is_left() {
    let mut rig = Rig::new(usize::MAX, [topic("t", 2)]);
    rig.register(0, "g");
    rig.publish(0, 0, 1);
    // The small one fits as soon as the large one's wait is over.
    let (_large, small) = (rig.publish(0, 0, 2), rig.publish(0, 0, 1));
    rig.now += Limits::default().full_wait;

    let (reply, left) = Reply::channel();
    rig.apply(0, TopicCommand::ShutDown(reply));
    let left = left.now_or_never().unwrap().unwrap();
    assert_eq!((left.backlog[0].records, left.publishes), (1, 2));
    assert_eq!(rig.held(0, 0), 0..1);
    assert!(matches!(small.now_or_never(), Some(Err(Error::Closed))));
}

#[test]
fn a_closed_topic_refuses_what_waited_and_what_follows_and_gives_its_memory_back() {
    let mut rig = Rig::new(usize::MAX, [topic("t", 1)]);
    rig.publish(0, 0, 1);
    let waiting = rig.publish(0, 0, 1);
    rig.apply(0, TopicCommand::Close(Error::Closed));
    for refused in [waiting, rig.publish(0, 0, 1)] {
        assert!(matches!(refused.now_or_never(), Some(Err(Error::Closed))));
    }
    assert_eq!((rig.memory.usage().bytes, rig.memory.waiting_bytes()), (0, 0));
}

#[test]
fn an_output_whose_key_is_taken_while_its_room_is_reserved_is_still_stored() {
    let request = |value: &[u8]| {
        let parts = RecordParts { value: Some(value), ..RecordParts::default() };
        let mut record = PendingRecord::new(parts, Some(0));
        record.options.set_idempotency_key(b"req-7");
        PendingBatch::of_one(record)
    };
    let mut rig = Rig::new(usize::MAX, [topic("t", 10)]);
    let output = request(b"output");
    let records = output.chunk.clone();
    let claim = Claim {
        batch: output.into(),
        turn: Turn::Last,
        can_split: false,
        claimant: Default::default(),
    };
    let (reply, reserved) = Reply::channel();
    rig.apply(0, TopicCommand::Reserve(claim, reply));
    let reserved = reserved.now_or_never().unwrap().unwrap();

    rig.ask(0, |reply| TopicRequest::Append(request(b"another"), reply));
    rig.apply(0, TopicCommand::StoreReserved(reserved, records, Reply::Unheard(None)));
    assert_eq!(rig.held(0, 0), 0..2);
}

#[derive(Debug, Clone)]
enum Step {
    Publish(usize),
    Register,
    /// By this many records, as far as there are any.
    Advance(u64),
    Rewind,
    Poll,
    DeleteGroup,
    Pass(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (1..6usize).prop_map(Step::Publish),
        4 => (1..9u64).prop_map(Step::Advance),
        1 => (0..8u64).prop_map(Step::Pass),
        4 => prop::sample::select(&[Step::Register, Step::Rewind, Step::Poll, Step::DeleteGroup]),
    ]
}

impl Rig {
    fn take(&mut self, step: Step, topic: usize, group: &str, partition: u32) {
        match step {
            Step::Publish(records) => _ = self.publish(topic, partition, records),
            Step::Register => self.register(topic, group),
            Step::Advance(by) => {
                let offset = self.position(topic, group, partition) + by;
                self.commit(topic, group, partition, offset.min(self.held(topic, partition).end));
            }
            Step::Rewind => {
                let to = SeekTarget::Position(Position::Earliest);
                let seek = |reply| GroupRequest::Seek { to, partition: None, reply };
                let moved = self.ask_group(topic, group, seek);
                assert!(matches!(moved, Ok(_) | Err(Error::UnknownGroup { .. })));
            }
            Step::Poll => {
                let options = ReadOptions::new(partition, 1, IfEvicted::Fail);
                let polled = self.ask_group(topic, group, |it| GroupRequest::Poll(options, it));
                // The model drops the reply of a read that was let through.
                assert!(matches!(polled, Err(Error::Closed | Error::OffsetOutOfRange { .. })));
            }
            Step::DeleteGroup => {
                self.ask(topic, |reply| TopicRequest::DeleteGroup(group.into(), reply));
            }
            Step::Pass(seconds) => self.pass(Duration::from_secs(seconds)),
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn no_group_is_left_below_the_earliest_record_and_no_limit_is_passed(
        steps in prop::collection::vec((step(), 0..2usize, "[ab]", 0..PARTITIONS), 1..120),
    ) {
        let total = 30 * RECORD_BYTES;
        let mut rig = Rig::new(total, [topic("small", 12), topic("large", 28)]);
        // A group that has polled one partition may come late to another, and then has a gap there.
        let (mut has_polled, mut came_late) = (false, BTreeMap::new());
        for (step, topic, group, partition) in steps {
            has_polled |= matches!(step, Step::Poll);
            rig.take(step, topic, &group, partition);
            let mut sum = 0;
            for (state, held) in &rig.topics {
                let records: u64 = held.iter().map(|it| it.end - it.start).sum();
                prop_assert_eq!(state.log.holdings().bytes(), records as usize * RECORD_BYTES);
                prop_assert!(state.log.holdings().bytes() <= state.room.budget());
                sum += state.log.holdings().bytes();
                for (partition, held) in (0..).zip(held) {
                    let Bounds { earliest, end } = state.log.holdings().bounds(partition);
                    prop_assert_eq!(&(earliest..end), held);
                    for (_, group) in state.groups.iter() {
                        let Some(committed) = state.log.holdings().committed(group, partition) else { continue };
                        let first_use = came_late.entry((state.id, group, partition));
                        let is_late = *first_use.or_insert(has_polled && committed < earliest);
                        prop_assert!(committed <= end && (is_late || committed >= earliest));
                    }
                }
            }
            prop_assert!(sum <= total && rig.memory.usage().bytes == sum);
        }
    }
}
