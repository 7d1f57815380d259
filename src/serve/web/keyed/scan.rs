//! Reading a group's state and timers from their topics, a partition at a time.

use std::time::Duration;

use actix::Addr;

use super::findings::Findings;
use super::group::KeyedTopics;
use crate::broker::Broker;
use crate::message::read::Locate;
use crate::model::Name;
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::idempotency::Shown;
use crate::model::position::Position;
use crate::model::record::{Record, Records};
use crate::model::report::TopicInfo;
use crate::reader::{PartitionReader, PinnedTopic};
use crate::serve::web::Web;

/// The thread does nothing else while it looks through one.
const PAGE: ReadSize = ReadSize { records: 4_096, bytes: 1 << 20 };

/// Longer than a running consumer keeps a transaction open.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Part {
    State,
    Timers,
}

pub(super) struct Scan<'a> {
    broker: Addr<Broker>,
    findings: &'a Findings,
    /// By [`Part`]. A pin keeps a tombstone from going once the value before it has been read.
    topics: [Option<(PinnedTopic, TopicInfo)>; 2],
    /// By [`Part`], in the partition that was read last.
    places: [Option<Place>; 2],
    /// Why the latest changes may be missing.
    pub incomplete: Option<String>,
}

/// How far one partition of one topic has been read.
struct Place {
    partition: u32,
    reader: PartitionReader,
    position: u64,
    /// It has waited in vain at an open transaction, and does not wait again.
    is_held: bool,
}

impl<'a> Scan<'a> {
    pub async fn open(
        web: &Web,
        topics: &KeyedTopics,
        findings: &'a Findings,
    ) -> Result<Self, Error> {
        let (client, mut incomplete) = (Broker::client(&web.broker), None);
        let mut pin = async |topic: &Name| match PinnedTopic::new(&client, topic).await {
            Err(error @ Error::UnknownTopic { .. }) => {
                incomplete = Some(error.to_string());
                Ok(None)
            }
            pinned => pinned.map(Some),
        };
        let topics = [pin(&topics.state).await?, pin(&topics.timers).await?];
        Ok(Self { broker: web.broker.clone(), findings, topics, places: [None, None], incomplete })
    }

    pub fn partitions(&self) -> u32 {
        self.topics.iter().flatten().map(|it| it.1.partitions.len() as u32).max().unwrap_or(0)
    }

    /// Says which partitions will be read.
    pub fn announce(&self, is_read: impl Fn(u32) -> bool) {
        let held = self.topics.iter().flatten().flat_map(|it| &it.1.partitions);
        let offsets = held.filter(|it| is_read(it.partition)).map(|it| it.end - it.earliest);
        self.findings.begin("state", offsets.sum());
    }

    /// Visits the committed records in order, so the last of a key is the one that counts. It reads all
    /// that was written before the call. The next call for the same partition goes on from there.
    pub async fn read(
        &mut self,
        part: Part,
        partition: u32,
        mut visit: impl FnMut(&Record) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some((pin, topic)) = &self.topics[part as usize] else { return Ok(()) };
        let Some(held) = topic.partitions.get(partition as usize) else { return Ok(()) };
        let (name, place) = (Name::new(&topic.name), &mut self.places[part as usize]);
        place.take_if(|it| it.partition != partition);
        let place = place.get_or_insert_with(|| {
            let reader =
                PartitionReader::new(Broker::client(&self.broker), name.clone(), partition)
                    .of_incarnation(topic.incarnation)
                    .moving(Some(pin.id()))
                    .showing(Shown::AllStored)
                    .in_background();
            Place { partition, reader, position: held.earliest, is_held: false }
        });
        // A record may meanwhile have been compacted away, for one that lies beyond the first end.
        for _ in 0..2 {
            let locate = Locate::new(&*name, Position::Latest).partition(partition);
            let end = self.broker.send(locate).await??.first().copied().unwrap_or(held.end);
            if place.position >= end {
                break;
            }
            while place.position < end {
                let position = place.position;
                let Some(records) = place.read_on().await? else {
                    self.incomplete = Some(format!(
                        "topic {name:?} cannot be read past offset {position} of partition \
                         {partition}, where a transaction is open"
                    ));
                    return Ok(());
                };
                records.iter().try_for_each(&mut visit)?;
                self.findings.advance(place.position.min(held.end).saturating_sub(position));
            }
        }
        Ok(())
    }
}

impl Place {
    /// `None` at a transaction that stays open.
    async fn read_on(&mut self) -> Result<Option<Records>, Error> {
        let records = self.reader.read_on(self.position, PAGE).await?;
        self.is_held = records.next_offset() == self.position
            && (self.is_held || !self.reader.wait(self.position, PATIENCE).await?);
        self.position = records.next_offset();
        Ok((!self.is_held).then_some(records))
    }
}
