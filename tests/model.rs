//! Random sequences of messages must get the same replies from the broker as from a plain model.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use actix::{Actor, Addr, System};
use partix::*;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// Keys, with the murmur2 hashes that Kafka's Java client gives them.
const KEYS: [(&str, i32); 3] =
    [("21", -973_932_308), ("abc", 479_470_107), ("foobar", -790_332_482)];

#[derive(Debug, Clone, PartialEq)]
struct Entry {
    key: Option<String>,
    value: String,
    headers: Vec<(String, String)>,
    millis: i64,
}

#[derive(Debug, Clone, Copy)]
enum Place {
    Earliest,
    Latest,
    Offset(u64),
    Time(i64),
}

#[derive(Debug, Clone)]
enum Op {
    CreateTopic(u32),
    DeleteTopic,
    ListTopics,
    DescribeTopic,
    Publish(Entry, Option<u32>),
    PublishBatch(Vec<(Entry, Option<u32>)>, Option<u32>),
    Consume(u32, usize),
    Poll(u32, usize),
    Fetch(u32, u64, usize),
    Locate(Place, Option<u32>),
    RegisterGroup,
    DeleteGroup,
    ListGroups,
    DescribeGroup,
    Commit(u32, u64),
    Committed(u32),
    Lag,
    Seek(Place, Option<u32>),
}

/// A topic, a group, and what to do with them.
type Step = (&'static str, &'static str, Op);

#[derive(Debug, PartialEq)]
enum Answer {
    Done,
    Flag(bool),
    Number(u64),
    Names(Vec<String>),
    Offsets(Vec<u64>),
    Ids(Vec<(u32, u64)>),
    /// The records with their offsets, and the next offset.
    Read(Vec<(u64, Entry)>, u64),
    /// The earliest offset and the end of each partition.
    Held(Vec<(u64, u64)>),
    /// The commit, the end and the lag on each partition.
    Cursors(Vec<(u64, u64, u64)>),
}

#[derive(Debug, PartialEq)]
enum Fault {
    Input,
    Topic,
    Group,
    Partition(u32),
    Offset(u64),
}

#[derive(Default)]
struct Model(BTreeMap<&'static str, ModelTopic>);

struct ModelTopic {
    logs: Vec<Vec<Entry>>,
    groups: BTreeMap<&'static str, Vec<u64>>,
}

impl Model {
    /// `chosen` is where the broker put the records. It counts only for those free to go anywhere.
    fn apply(&mut self, (topic, group, op): &Step, chosen: &[u32]) -> Result<Answer, Fault> {
        if !is_well_formed(topic, group, op) {
            return Err(Fault::Input);
        }
        Ok(match *op {
            Op::CreateTopic(_) if self.0.contains_key(topic) => Answer::Flag(false),
            Op::CreateTopic(count) => {
                let logs = vec![Vec::new(); count as usize];
                self.0.insert(topic, ModelTopic { logs, groups: BTreeMap::new() });
                Answer::Flag(true)
            }
            Op::DeleteTopic => self.0.remove(topic).map(|_| Answer::Done).ok_or(Fault::Topic)?,
            Op::ListTopics => Answer::Names(self.0.keys().map(|name| name.to_string()).collect()),
            _ => self.0.get_mut(topic).ok_or(Fault::Topic)?.apply(group, op, chosen)?,
        })
    }
}

fn is_well_formed(topic: &str, group: &str, op: &Op) -> bool {
    let is_name = |name: &str| !name.is_empty() && !name.contains('\n');
    let is_max = |max| (1..=10_000).contains(max);
    match op {
        Op::CreateTopic(count) => is_name(topic) && (1..=100).contains(count),
        Op::Publish(entry, _) => entry.millis >= 0,
        Op::PublishBatch(entries, _) => entries.iter().all(|(entry, _)| entry.millis >= 0),
        Op::Fetch(.., max) => is_max(max),
        Op::Consume(_, max) | Op::Poll(_, max) => is_max(max) && is_name(group),
        Op::RegisterGroup | Op::DescribeGroup | Op::Lag => is_name(group),
        Op::Commit(..) | Op::Committed(_) | Op::Seek(..) => is_name(group),
        _ => true,
    }
}

impl ModelTopic {
    fn apply(&mut self, group: &'static str, op: &Op, chosen: &[u32]) -> Result<Answer, Fault> {
        let ends: Vec<_> = self.logs.iter().map(|log| log.len() as u64).collect();
        let known = self.groups.get(group).cloned();
        let mut cursors = known.clone().unwrap_or(vec![0; ends.len()]);
        let answer = match *op {
            Op::CreateTopic(_) | Op::DeleteTopic | Op::ListTopics => unreachable!(),
            Op::DescribeTopic => Answer::Held(ends.iter().map(|&end| (0, end)).collect()),
            Op::Publish(ref entry, to) => self.append(&[(entry.clone(), to)], None, chosen)?,
            Op::PublishBatch(ref entries, to) => self.append(entries, to, chosen)?,
            Op::Fetch(partition, offset, max) => {
                let (records, next) = self.read(self.index(partition)?, offset, max)?;
                Answer::Read(records, next)
            }
            Op::Poll(partition, max) | Op::Consume(partition, max) => {
                let index = self.index(partition)?;
                let (records, next) = self.read(index, cursors[index], max)?;
                if matches!(op, Op::Consume(..)) {
                    cursors[index] = next;
                }
                Answer::Read(records, next)
            }
            Op::Locate(place, partition) => {
                Answer::Offsets(self.locate(place, partition)?.into_values().collect())
            }
            Op::Seek(place, partition) => {
                partition.map(|it| self.index(it)).transpose()?;
                known.ok_or(Fault::Group)?;
                self.locate(place, partition)?.into_iter().for_each(|(p, to)| cursors[p] = to);
                Answer::Done
            }
            Op::Commit(partition, offset) => {
                let index = self.index(partition)?;
                cursors[index] = self.reachable(index, offset)?;
                Answer::Done
            }
            Op::Committed(partition) => Answer::Number(cursors[self.index(partition)?]),
            Op::Lag => Answer::Number(ends.iter().sum::<u64>() - cursors.iter().sum::<u64>()),
            Op::RegisterGroup => Answer::Flag(known.is_none()),
            Op::DeleteGroup => {
                self.groups.remove(group).map(|_| Answer::Done).ok_or(Fault::Group)?
            }
            Op::ListGroups => Answer::Names(self.groups.keys().map(|g| g.to_string()).collect()),
            Op::DescribeGroup => {
                let pairs = known.ok_or(Fault::Group)?.into_iter().zip(ends);
                Answer::Cursors(pairs.map(|(at, end)| (at, end, end - at)).collect())
            }
        };
        if let Op::RegisterGroup | Op::Poll(..) | Op::Consume(..) | Op::Commit(..) | Op::Seek(..) =
            op
        {
            self.groups.insert(group, cursors);
        }
        Ok(answer)
    }

    fn index(&self, partition: u32) -> Result<usize, Fault> {
        Some(partition as usize).filter(|&p| p < self.logs.len()).ok_or(Fault::Partition(partition))
    }

    fn reachable(&self, index: usize, offset: u64) -> Result<u64, Fault> {
        if offset <= self.logs[index].len() as u64 {
            Ok(offset)
        } else {
            Err(Fault::Offset(offset))
        }
    }

    fn append(
        &mut self,
        entries: &[(Entry, Option<u32>)],
        default: Option<u32>,
        chosen: &[u32],
    ) -> Result<Answer, Fault> {
        if entries.is_empty() {
            self.index(default.unwrap_or(0))?;
        }
        let (mut logs, mut ids) = (self.logs.clone(), Vec::new());
        for (n, (entry, own)) in entries.iter().enumerate() {
            let hash = KEYS.iter().find(|known| Some(known.0) == entry.key.as_deref());
            let by_key = hash.map(|(_, hash)| (hash & i32::MAX) as u32 % logs.len() as u32);
            let partition = own.or(default).or(by_key).or(chosen.get(n).copied()).unwrap_or(0);
            let log = &mut logs[self.index(partition)?];
            ids.push((partition, log.len() as u64));
            log.push(entry.clone());
        }
        self.logs = logs;
        Ok(Answer::Ids(ids))
    }

    fn read(&self, index: usize, from: u64, max: usize) -> Result<(Vec<(u64, Entry)>, u64), Fault> {
        let rest = &self.logs[index][self.reachable(index, from)? as usize..];
        let records: Vec<_> = (from..).zip(rest.iter().cloned()).take(max).collect();
        let next = from + records.len() as u64;
        Ok((records, next))
    }

    fn locate(&self, place: Place, partition: Option<u32>) -> Result<BTreeMap<usize, u64>, Fault> {
        let only = partition.map(|partition| self.index(partition)).transpose()?;
        let logs = self.logs.iter().enumerate().filter(|(p, _)| only.is_none_or(|only| only == *p));
        logs.map(|(index, log)| {
            let offset = match place {
                Place::Earliest => 0,
                Place::Latest => log.len() as u64,
                Place::Offset(offset) => self.reachable(index, offset)?,
                Place::Time(time) => log.iter().take_while(|e| e.millis < time).count() as u64,
            };
            Ok((index, offset))
        })
        .collect()
    }
}

async fn send(broker: &Addr<Broker>, &(topic, group, ref op): &Step) -> Result<Answer, Error> {
    macro_rules! ask {
        ($message:expr) => {
            broker.send($message).await??
        };
        ($message:expr, $partition:expr) => {
            match $partition {
                Some(partition) => ask!($message.partition(partition)),
                None => ask!($message),
            }
        };
    }
    let done = |()| Answer::Done;
    let ids = |ids: &[MessageId]| {
        Answer::Ids(ids.iter().map(|id| (id.partition(), id.offset())).collect())
    };
    Ok(match *op {
        Op::CreateTopic(count) => Answer::Flag(ask!(CreateTopic::new(topic, count))),
        Op::DeleteTopic => done(ask!(DeleteTopic::new(topic))),
        Op::ListTopics => Answer::Names(ask!(ListTopics)),
        Op::DescribeTopic => {
            let partitions = ask!(DescribeTopic::new(topic)).partitions;
            Answer::Held(partitions.iter().map(|p| (p.earliest, p.end)).collect())
        }
        Op::Publish(ref entry, to) => ids(&[ask!(Publish::new(topic, record(entry, None)), to)]),
        Op::PublishBatch(ref entries, to) => {
            let records = entries.iter().map(|(entry, own)| record(entry, *own));
            ids(&ask!(PublishBatch::new(topic, records), to))
        }
        Op::Consume(p, max) => read(ask!(Consume::new(topic, group, p, max))),
        Op::Poll(p, max) => read(ask!(Poll::new(topic, group, p, max))),
        Op::Fetch(p, offset, max) => read(ask!(Fetch::new(topic, p, offset, max))),
        Op::Locate(place, p) => Answer::Offsets(ask!(Locate::new(topic, position(place)), p)),
        Op::RegisterGroup => Answer::Flag(ask!(RegisterGroup::new(topic, group))),
        Op::DeleteGroup => done(ask!(DeleteGroup::new(topic, group))),
        Op::ListGroups => Answer::Names(ask!(ListGroups::new(topic))),
        Op::DescribeGroup => {
            let cursors = ask!(DescribeGroup::new(topic, group)).partitions;
            Answer::Cursors(cursors.iter().map(|c| (c.committed, c.end, c.lag)).collect())
        }
        Op::Commit(p, offset) => done(ask!(Commit::new(topic, group, p, offset))),
        Op::Committed(p) => Answer::Number(ask!(Committed::new(topic, group, p))),
        Op::Lag => Answer::Number(ask!(Lag::new(topic, group))),
        Op::Seek(place, p) => {
            ask!(Seek::new(topic, group, position(place)), p);
            Answer::Done
        }
    })
}

fn time(millis: i64) -> std::time::SystemTime {
    let span = Duration::from_millis(millis.unsigned_abs());
    if millis < 0 { UNIX_EPOCH - span } else { UNIX_EPOCH + span }
}

fn position(place: Place) -> Position {
    match place {
        Place::Earliest => Position::Earliest,
        Place::Latest => Position::Latest,
        Place::Offset(offset) => Position::Offset(offset),
        Place::Time(millis) => Position::Time(time(millis)),
    }
}

fn record(entry: &Entry, partition: Option<u32>) -> NewRecord<&String> {
    let record = NewRecord::new(&entry.value).timestamp(time(entry.millis));
    let record = entry.key.iter().fold(record, NewRecord::key);
    let record = partition.into_iter().fold(record, NewRecord::partition);
    entry.headers.iter().fold(record, |record, (name, value)| record.header(name, value))
}

fn read(records: Records) -> Answer {
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let entry = |record: &Record| Entry {
        key: record.key().map(text),
        value: text(record.value()),
        headers: record.headers().map(|(name, value)| (name.into(), text(value))).collect(),
        millis: record.timestamp().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64,
    };
    Answer::Read(records.iter().map(|r| (r.offset(), entry(r))).collect(), records.next_offset())
}

fn fault(error: Error) -> Fault {
    match error {
        Error::OutOfBounds { .. } | Error::Invalid { .. } => Fault::Input,
        Error::UnknownTopic { .. } => Fault::Topic,
        Error::UnknownGroup { .. } => Fault::Group,
        Error::UnknownPartition { partition, .. } => Fault::Partition(partition),
        Error::OffsetOutOfRange { offset, .. } => Fault::Offset(offset),
        other => panic!("no message should fail with: {other}"),
    }
}

/// Few names and small numbers, so that steps meet each other's state and the edges of the logs.
fn step() -> impl Strategy<Value = Step> {
    let topic = prop_oneof![14 => Just("a"), 5 => Just("A"), 1 => select(&["語", "", "a\n"][..])];
    let group = prop_oneof![19 => select(&["g", "G", "h"][..]), 1 => select(&["", "g\n"][..])];
    let partition = || prop_oneof![10 => Just(0), 9 => 0..4_u32, 1 => Just(u32::MAX)];
    let maybe = || weighted(0.4, partition());
    let offset = || prop_oneof![10 => 0..4_u64, 9 => 0..16_u64, 1 => Just(u64::MAX)];
    let max = || prop_oneof![9 => 1..5_usize, 2 => select(&[0, 10_000, 10_001, usize::MAX][..])];
    let place = || {
        let (offset, time) = (offset().prop_map(Place::Offset), (-1..42_i64).prop_map(Place::Time));
        prop_oneof![1 => Just(Place::Earliest), 1 => Just(Place::Latest), 2 => offset, 2 => time]
    };
    let entry = || {
        let word = || select(&["", "x", "y", "語"][..]).prop_map(String::from);
        let key = weighted(0.5, select(&KEYS[..]).prop_map(|key| key.0.to_string()));
        let value = (0..1_000_u32).prop_map(|n| n.to_string());
        (key, value, vec((word(), word()), 0..3), -1..40_i64)
            .prop_map(|(key, value, headers, millis)| Entry { key, value, headers, millis })
    };
    let plain = vec![
        Op::ListTopics,
        Op::DescribeTopic,
        Op::RegisterGroup,
        Op::DeleteGroup,
        Op::ListGroups,
        Op::DescribeGroup,
        Op::Lag,
    ];
    let op = prop_oneof![
        4 => select(&[0, 1, 2, 3, 4, 101][..]).prop_map(Op::CreateTopic),
        1 => Just(Op::DeleteTopic),
        20 => select(plain),
        12 => (entry(), maybe()).prop_map(|(entry, to)| Op::Publish(entry, to)),
        10 => (vec((entry(), weighted(0.2, partition())), 0..6), maybe()).prop_map(|(all, to)| Op::PublishBatch(all, to)),
        8 => (partition(), max()).prop_map(|(p, max)| Op::Consume(p, max)),
        5 => (partition(), max()).prop_map(|(p, max)| Op::Poll(p, max)),
        5 => (partition(), offset(), max()).prop_map(|(p, from, max)| Op::Fetch(p, from, max)),
        4 => (place(), maybe()).prop_map(|(place, p)| Op::Locate(place, p)),
        6 => (partition(), offset()).prop_map(|(p, offset)| Op::Commit(p, offset)),
        3 => partition().prop_map(Op::Committed),
        6 => (place(), maybe()).prop_map(|(place, p)| Op::Seek(place, p)),
    ];
    (topic, group, op)
}

/// Reads back all state, to find damage that no random step happened to look at.
fn audit() -> impl Iterator<Item = Step> {
    ["a", "A", "語"].into_iter().flat_map(|topic| {
        let logs = (0..4).map(move |p| (topic, "g", Op::Fetch(p, 0, 10_000)));
        let groups = ["g", "G", "h"].map(|group| (topic, group, Op::DescribeGroup));
        logs.chain(groups).chain([(topic, "g", Op::ListGroups), (topic, "g", Op::ListTopics)])
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_broker_agrees_with_a_plain_model(partitions in 1..4_u32, steps in vec(step(), 0..120)) {
        System::new().block_on(async {
            let (broker, mut model) = (Broker::default().start(), Model::default());
            let first = ("a", "g", Op::CreateTopic(partitions));
            for step in [first].into_iter().chain(steps).chain(audit()) {
                let actual = send(&broker, &step).await.map_err(fault);
                let chosen = match &actual {
                    Ok(Answer::Ids(ids)) => ids.iter().map(|id| id.0).collect(),
                    _ => Vec::new(),
                };
                prop_assert_eq!(actual, model.apply(&step, &chosen), "at {:?}", step);
            }
            prop_assert_eq!(broker.send(DescribeBroker).await??.restarts, 0);
            Ok(())
        })?;
    }
}
