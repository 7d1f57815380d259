//! A topic's records as a stream.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use actix::Addr;
use futures::stream::{BoxStream, FusedStream, SelectAll, unfold};
use futures::{Stream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;

use crate::backend::BackendClient;
use crate::broker::Broker;
use crate::message::read::Locate;
use crate::message::topic::DescribeTopic;
use crate::model::Name;
use crate::model::chunk::ReadSize;
use crate::model::codec::{Format, Raw};
use crate::model::error::Error;
use crate::model::position::Position;
use crate::model::record::Record;
use crate::model::report::TopicInfo;
use crate::model::time::Backoff;
use crate::model::topic::TopicRef;
use crate::reader::PartitionReader;

/// A record that a stream holds stays in memory after its eviction. So a stream holds few reads at
/// a time, each of them small, however many partitions the topic has.
const READS_HELD: usize = 4;
const READ_SIZE: ReadSize = ReadSize { records: 64, bytes: 512 << 10 };

const LONG_POLL: Duration = Duration::from_secs(30);

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), cap: Duration::from_secs(5) };

/// What a [`RecordStream`] yields.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum StreamItem {
    /// The next record of one of the partitions.
    Record(Record),
    /// Records were evicted before the stream read them. It goes on after them.
    #[non_exhaustive]
    Gap {
        /// Where they were.
        partition: u32,
        /// The offsets that were missed.
        offsets: Range<u64>,
    },
}

/// The records of all of a topic's partitions, present and future, for a live view.
///
/// It has no group, so it commits nothing and keeps nothing from being evicted. It reads only
/// while it is polled, and holds about 2 MiB of records, or four if they are larger. Each partition's records
/// come in order, and partitions take turns.
///
/// [Transient](Error::is_transient) errors are retried while the broker lives. Any other error is
/// the last item.
///
/// ```
/// use actix::Actor;
/// use futures::TryStreamExt;
/// use partix::{Broker, CreateTopic, Position, Publish, RecordStream, StreamItem};
///
/// #[actix::main]
/// async fn main() -> Result<(), partix::Error> {
///     let broker = Broker::default().start();
///     broker.send(CreateTopic::new("prices", 2)).await??;
///     let mut prices = RecordStream::open(&broker, "prices", Position::Latest).await?;
///
///     broker.send(Publish::new("prices", "101.5").partition(1)).await??;
///     let item = prices.try_next().await?;
///     assert!(matches!(item, Some(StreamItem::Record(record)) if record.value() == b"101.5"));
///     assert_eq!(prices.offsets(), [0, 1]);
///     Ok(())
/// }
/// ```
#[must_use = "a stream reads nothing unless it is polled"]
pub struct RecordStream<T = Raw> {
    topic: Name,
    #[cfg(feature = "web")]
    pub(crate) incarnation: Option<u64>,
    format: Format<T>,
    offsets: Vec<u64>,
    partitions: SelectAll<BoxStream<'static, Result<StreamItem, Error>>>,
}

impl<T: 'static> RecordStream<T> {
    /// Starts at `position` in every partition.
    pub async fn open(
        broker: &Addr<Broker>,
        topic: impl TopicRef<Payload = T>,
        position: Position,
    ) -> Result<Self, Error> {
        let (topic, format) = (topic.topic_name(), topic.format());
        let info = broker.send(DescribeTopic::new(topic.as_str())).await??;
        let offsets = broker.send(Locate::new(topic.as_str(), position)).await??;
        Ok(Self::new(broker, &info, format, offsets))
    }

    /// Goes on from the [`offsets`](Self::offsets) of an earlier stream. What was evicted since
    /// comes as a gap. It fails unless there is one offset for each partition, none past the end.
    pub async fn resume(
        broker: &Addr<Broker>,
        topic: impl TopicRef<Payload = T>,
        offsets: Vec<u64>,
    ) -> Result<Self, Error> {
        let (topic, format) = (topic.topic_name(), topic.format());
        let info = broker.send(DescribeTopic::new(topic.as_str())).await??;
        let ends = broker.send(Locate::new(topic.as_str(), Position::Latest)).await??;
        if offsets.len() != ends.len() {
            let (given, partitions) = (offsets.len(), ends.len());
            let reason = format!("{given} given, but topic {topic:?} has {partitions} partitions");
            return Err(Error::invalid("offsets", reason));
        }
        for (partition, (&offset, end)) in (0..).zip(offsets.iter().zip(ends)) {
            if offset > end {
                // The broker's own refusal has the partition's bounds in it.
                let locate = Locate::new(topic.as_str(), Position::Offset(offset));
                broker.send(locate.partition(partition)).await??;
            }
        }
        Ok(Self::new(broker, &info, format, offsets))
    }

    fn new(broker: &Addr<Broker>, info: &TopicInfo, format: Format<T>, offsets: Vec<u64>) -> Self {
        let (topic, incarnation) = (Name::new(&info.name), info.incarnation);
        let (client, reads) = (Broker::client(broker), Arc::new(Semaphore::new(READS_HELD)));
        let follow = |(partition, &position)| {
            let reader = PartitionReader::new(client.clone(), topic.clone(), partition);
            let tail = PartitionTail {
                client: client.clone(),
                reader: reader.of_incarnation(incarnation),
                partition,
                position,
                reads: reads.clone(),
                held: None,
                is_behind: false,
            };
            unfold(tail, |mut tail| async { Some((tail.next().await, tail)) }).boxed()
        };
        let partitions = (0..).zip(&offsets).map(follow).collect();
        Self {
            topic,
            #[cfg(feature = "web")]
            incarnation,
            format,
            offsets,
            partitions,
        }
    }

    /// The next offset of each partition, as of the last item yielded.
    pub fn offsets(&self) -> &[u64] {
        &self.offsets
    }

    /// The value of `record`, decoded as the [`Topic`](crate::Topic) declares. A failure does not
    /// affect the stream.
    pub fn decode(&self, record: &Record) -> Result<T, Error> {
        self.format.decode(|| record.value())
    }
}

impl<T> Stream for RecordStream<T> {
    type Item = Result<StreamItem, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let item = ready!(self.partitions.poll_next_unpin(cx));
        match &item {
            Some(Ok(StreamItem::Record(record))) => {
                self.offsets[record.partition() as usize] = record.offset() + 1;
            }
            Some(Ok(StreamItem::Gap { partition, offsets })) => {
                self.offsets[*partition as usize] = offsets.end;
            }
            Some(Err(_)) | None => self.partitions.clear(),
        }
        Poll::Ready(item)
    }
}

impl<T> FusedStream for RecordStream<T> {
    fn is_terminated(&self) -> bool {
        self.partitions.is_empty()
    }
}

impl<T> fmt::Debug for RecordStream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordStream")
            .field("topic", &self.topic)
            .field("offsets", &self.offsets)
            .finish_non_exhaustive()
    }
}

/// Follows one partition.
struct PartitionTail {
    client: BackendClient,
    reader: PartitionReader,
    partition: u32,
    /// The next offset to read.
    position: u64,
    /// Shared by the stream's partitions, with a permit for each read that it may hold.
    reads: Arc<Semaphore>,
    held: Option<(std::vec::IntoIter<Record>, OwnedSemaphorePermit)>,
    /// Whether the last read was full, so that the next need not wait for records first.
    is_behind: bool,
}

impl PartitionTail {
    async fn next(&mut self) -> Result<StreamItem, Error> {
        let mut failures = 0u32;
        loop {
            if let Some(record) = self.held.as_mut().and_then(|(records, _)| records.next()) {
                return Ok(StreamItem::Record(record));
            }
            self.held = None;
            match self.read().await {
                Ok(Some(offsets)) => {
                    return Ok(StreamItem::Gap { partition: self.partition, offsets });
                }
                Ok(None) => failures = 0,
                Err(error) if error.is_transient() && self.client.is_connected() => {
                    failures = failures.saturating_add(1);
                    tracing::debug!(partition = self.partition, %error, "a stream will read again");
                    sleep(BACKOFF.delay(failures, fastrand::f64())).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Waits for records and takes some. Returns the gap before them, if there is one.
    async fn read(&mut self) -> Result<Option<Range<u64>>, Error> {
        while !self.is_behind {
            self.is_behind = self.reader.wait(self.position, LONG_POLL).await?;
        }
        let permit = self.reads.clone().acquire_owned().await.map_err(|_| Error::Closed)?;
        let records = self.reader.read(self.position, READ_SIZE).await?;
        (self.position, self.is_behind) =
            (records.next_offset(), records.len() == READ_SIZE.records);
        let gap = records.gap();
        self.held = Some((records.into_iter(), permit));
        Ok(gap)
    }
}
