//! A topic's records as a stream.

mod tail;

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use actix::Addr;
use futures::stream::{FusedStream, SelectAll};
use futures::{Stream, StreamExt};

use self::tail::{Read, Step, Steps, TopicTails};
use crate::broker::{Broker, DescribeBackend};
use crate::message::read::Locate;
use crate::message::topic::DescribeTopic;
use crate::model::codec::{Format, Raw};
use crate::model::error::Error;
use crate::model::idempotency::Shown;
use crate::model::position::{PinId, Position};
use crate::model::record::Record;
use crate::model::report::TopicInfo;
use crate::model::topic::TopicRef;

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
/// come in order, and partitions take turns by the read. It passes over repeats as [`Poll`](crate::Poll) does.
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
    tails: TopicTails,
    format: Format<T>,
    offsets: Vec<u64>,
    steps: SelectAll<Steps>,
    /// The next step is taken once this is used up.
    read: Option<Read>,
    /// The partitions in which it has come to removed offsets, since that was last asked.
    thinned: BTreeSet<u32>,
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
        Self::new(broker, &info, format, offsets, None, Shown::EachRequestOnce).await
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
        Self::new(broker, &info, format, offsets, None, Shown::EachRequestOnce).await
    }

    pub(crate) async fn new(
        broker: &Addr<Broker>,
        info: &TopicInfo,
        format: Format<T>,
        offsets: Vec<u64>,
        pin: Option<PinId>,
        shown: Shown,
    ) -> Result<Self, Error> {
        let capabilities = broker.send(DescribeBackend).await??.capabilities;
        let tails = TopicTails::new(Broker::client(broker), info, capabilities, pin, shown);
        let partitions = (0..).zip(&offsets).map(|(partition, &at)| tails.follow(partition, at));
        let counts = capabilities.new_partitions_check.map(|it| tails.count_partitions_every(it));
        let steps = partitions.chain(counts).collect();
        Ok(Self { tails, format, offsets, steps, read: None, thinned: BTreeSet::new() })
    }

    #[cfg(feature = "web")]
    pub(crate) fn incarnation(&self) -> u64 {
        self.tails.incarnation
    }

    pub(crate) fn take_thinned(&mut self) -> BTreeSet<u32> {
        std::mem::take(&mut self.thinned)
    }

    /// The next offset of each partition. Every record below it has been yielded, so the stream has
    /// caught up when these are the topic's ends. On Kafka they also move past transaction markers and repeats
    /// while the stream is polled, and there is one more for each partition that is added.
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
        let Self { tails, offsets, steps, read, thinned, .. } = &mut *self;
        loop {
            let item = read.as_mut().and_then(|it| it.take(&mut offsets[it.partition as usize]));
            if let Some(item) = item {
                return Poll::Ready(Some(Ok(item)));
            }
            *read = None;
            match ready!(steps.poll_next_unpin(cx)) {
                Some(Ok(Step::Read(next))) => {
                    thinned.extend(next.is_thinned.then_some(next.partition));
                    *read = Some(next);
                }
                Some(Ok(Step::Counted(partitions))) => {
                    for added in offsets.len() as u32..partitions {
                        steps.push(tails.follow(added, 0));
                        offsets.push(0);
                    }
                }
                Some(Err(error)) => {
                    steps.clear();
                    return Poll::Ready(Some(Err(error)));
                }
                None => return Poll::Ready(None),
            }
        }
    }
}

impl<T> FusedStream for RecordStream<T> {
    fn is_terminated(&self) -> bool {
        self.steps.is_empty()
    }
}

impl<T> fmt::Debug for RecordStream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordStream")
            .field("topic", &self.tails.topic)
            .field("offsets", &self.offsets)
            .finish_non_exhaustive()
    }
}
