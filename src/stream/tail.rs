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
    Read(Read),
    /// The topic has this many partitions now.
    Counted(u32),
}

/// What is left of one read of a partition.
pub(super) struct Read {
    pub partition: u32,
    /// Whether Kafka had removed any of the offsets that it passes.
    pub is_thinned: bool,
    gap: Option<Range<u64>>,
    records: std::vec::IntoIter<Record>,
    next: u64,
    _permit: OwnedSemaphorePermit,
}

impl Read {
    /// Moves the partition's `offset` past the item, and with the last one to where the read ended.
    pub fn take(&mut self, offset: &mut u64) -> Option<StreamItem> {
        if let Some(offsets) = self.gap.take() {
            *offset = offsets.end;
            return Some(StreamItem::Gap { partition: self.partition, offsets });
        }
        let record = self.records.next();
        *offset = match &record {
            Some(record) if self.records.len() > 0 => record.offset() + 1,
            _ => self.next,
        };
        record.map(StreamItem::Record)
    }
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
    /// Whether the last read was full, so that the next need not wait for records first.
    is_behind: bool,
}

impl PartitionTail {
    async fn next(&mut self) -> Result<Step, Error> {
        let (partition, mut failures) = (self.partition, 0u32);
        loop {
            match self.read().await {
                Ok(read) => return Ok(Step::Read(read)),
                Err(error) if error.is_transient() && self.shared.client.is_connected() => {
                    failures = failures.saturating_add(1);
                    tracing::debug!(partition, %error, "a stream will read again");
                    sleep(BACKOFF.delay(failures, fastrand::f64())).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Waits for records and takes some.
    async fn read(&mut self) -> Result<Read, Error> {
        while !self.is_behind {
            self.is_behind = self.reader.wait(self.position, LONG_POLL).await?;
        }
        let TopicTails { reads, read_size, .. } = &self.shared;
        let permit = reads.clone().acquire_owned().await.map_err(|_| Error::Closed)?;
        let records = self.reader.read_on(self.position, *read_size).await?;
        self.position = records.next_offset();
        self.is_behind = self.reader.is_behind();
        Ok(Read {
            partition: self.partition,
            is_thinned: records.first_removed.is_some() || records.gap().is_some(),
            gap: records.gap(),
            records: records.into_iter(),
            next: self.position,
            _permit: permit,
        })
    }
}
