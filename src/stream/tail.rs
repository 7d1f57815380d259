//! Following one partition, and looking out for new ones.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{BoxStream, unfold};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;

use super::StreamItem;
use crate::backend::{BackendClient, Capabilities, TopicRequest};
use crate::model::Name;
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::idempotency::Shown;
use crate::model::position::PinId;
use crate::model::record::Record;
use crate::model::report::TopicInfo;
use crate::model::time::Backoff;
use crate::reader::PartitionReader;

/// A record that a stream holds stays in memory after its eviction. So a stream holds few reads at
/// a time, each of them small, however many partitions the topic has.
const READS_HELD: usize = 4;
const READ_BYTES: usize = 512 << 10;

/// A read's list of its records is then under half of [`READ_BYTES`].
const REMOTE_READ_RECORDS: usize = 8192;

const LONG_POLL: Duration = Duration::from_secs(30);

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), cap: Duration::from_secs(5) };

pub(super) enum Step {
    /// A partition has come as far as `next`. Offsets that hold no record give no item.
    Moved { partition: u32, next: u64, item: Option<StreamItem> },
    /// The topic has this many partitions now.
    Counted(u32),
}

pub(super) type Steps = BoxStream<'static, Result<Step, Error>>;

/// What the partitions of one stream share.
#[derive(Clone)]
pub(super) struct TopicTails {
    client: BackendClient,
    pub topic: Name,
    pub incarnation: u64,
    pin: Option<PinId>,
    shown: Shown,
    read_size: ReadSize,
    /// A permit for each read that the stream may hold.
    reads: Arc<Semaphore>,
}

impl TopicTails {
    pub fn new(
        client: BackendClient,
        info: &TopicInfo,
        capabilities: Capabilities,
        pin: Option<PinId>,
        shown: Shown,
    ) -> Self {
        let records = if capabilities.is_remote { REMOTE_READ_RECORDS } else { 64 };
        Self {
            client,
            topic: Name::new(&info.name),
            incarnation: info.incarnation,
            pin,
            shown,
            read_size: ReadSize { records, bytes: READ_BYTES },
            reads: Arc::new(Semaphore::new(READS_HELD)),
        }
    }

    pub fn follow(&self, partition: u32, position: u64) -> Steps {
        let reader = PartitionReader::new(self.client.clone(), self.topic.clone(), partition);
        let tail = PartitionTail {
            shared: self.clone(),
            reader: reader.of_incarnation(self.incarnation).moving(self.pin).showing(self.shown),
            partition,
            position,
            held: None,
            is_behind: false,
        };
        unfold(tail, |mut tail| async { Some((tail.next().await, tail)) }).boxed()
    }

    /// Whatever goes wrong with the topic is for its partitions to report.
    pub fn count_partitions_every(&self, interval: Duration) -> Steps {
        let count = move |shared: Self| async move {
            loop {
                sleep(interval).await;
                if let Ok(info) =
                    shared.client.ask_topic(&shared.topic, TopicRequest::Describe).await
                {
                    return Some((Ok(Step::Counted(info.partitions.len() as u32)), shared));
                }
            }
        };
        unfold(self.clone(), count).boxed()
    }
}

struct PartitionTail {
    shared: TopicTails,
    reader: PartitionReader,
    partition: u32,
    /// The next offset to read.
    position: u64,
    held: Option<(std::vec::IntoIter<Record>, OwnedSemaphorePermit)>,
    /// Whether the last read was full, so that the next need not wait for records first.
    is_behind: bool,
}

impl PartitionTail {
    async fn next(&mut self) -> Result<Step, Error> {
        let (partition, mut failures) = (self.partition, 0u32);
        loop {
            if let Some((records, _)) = &mut self.held
                && let Some(record) = records.next()
            {
                let next = if records.len() == 0 { self.position } else { record.offset() + 1 };
                return Ok(Step::Moved { partition, next, item: Some(StreamItem::Record(record)) });
            }
            self.held = None;
            match self.read().await {
                Ok((Some(offsets), _)) => {
                    let (next, item) = (offsets.end, Some(StreamItem::Gap { partition, offsets }));
                    return Ok(Step::Moved { partition, next, item });
                }
                Ok((None, 0)) => {
                    return Ok(Step::Moved { partition, next: self.position, item: None });
                }
                Ok(_) => failures = 0,
                Err(error) if error.is_transient() && self.shared.client.is_connected() => {
                    failures = failures.saturating_add(1);
                    tracing::debug!(partition, %error, "a stream will read again");
                    sleep(BACKOFF.delay(failures, fastrand::f64())).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Waits for records and takes some. Returns the gap before them, if there is one, and their count.
    async fn read(&mut self) -> Result<(Option<Range<u64>>, usize), Error> {
        while !self.is_behind {
            self.is_behind = self.reader.wait(self.position, LONG_POLL).await?;
        }
        let TopicTails { reads, read_size, .. } = &self.shared;
        let permit = reads.clone().acquire_owned().await.map_err(|_| Error::Closed)?;
        let records = self.reader.read_on(self.position, *read_size).await?;
        let (gap, count) = (records.gap(), records.len());
        // With no record to carry it, the way past a marker after the gap is for the next read.
        self.position =
            gap.as_ref().filter(|_| count == 0).map_or(records.next_offset(), |gap| gap.end);
        self.is_behind = self.reader.is_behind();
        self.held = Some((records.into_iter(), permit));
        Ok((gap, count))
    }
}
