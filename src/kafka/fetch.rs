//! Reading one partition from an offset on.
//!
//! Each partition has a queue of its own in librdkafka, which stops fetching for it when that is
//! full. So demand reaches the cluster with no pausing, and no thread of ours stands between.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use futures::task::AtomicWaker;
use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Headers, Message};

use super::client::{Clients, ConsumerClient, Detached, LogContext, code_of, drain, is_final};
use super::cluster::{list, number};
use crate::model::chunk::{Chunk, ReadSize, RecordParts, Run, Runs};
use crate::model::error::Error;
use crate::model::{Name, headers};

const CHUNK_BYTES: usize = 128 << 10;

/// A client that fetchers are opened on. It can have only one position in each partition.
#[derive(Clone)]
pub(super) struct FetchClient {
    clients: Clients,
    reader: Arc<Detached<Arc<ConsumerClient>>>,
    taken: Arc<Mutex<HashSet<(Name, u32)>>>,
}

/// The right to open a fetcher on one partition of a client.
pub(super) struct Reservation {
    fetch_client: FetchClient,
    topic: Name,
    partition: u32,
}

/// Closing it is a call that waits.
struct AssignedQueue {
    queue: PartitionQueue<LogContext>,
    reservation: Reservation,
}

pub(super) struct PartitionFetcher {
    assigned: Detached<AssignedQueue>,
    waker: Arc<AtomicWaker>,
    next: u64,
    /// Whether the last thing in the queue was the end of the partition.
    is_at_end: bool,
    /// Asks how far the client has stepped over transaction markers there.
    locating: Option<BoxFuture<'static, u64>>,
    /// Met after some records, which are handed out first.
    problem: Option<FetchError>,
}

#[derive(Clone)]
pub(super) enum FetchError {
    /// The position is not in the log, or the topic may be gone. A new fetcher is needed.
    PositionLost,
    Fatal(Error),
}

impl FetchClient {
    /// It never joins `group`. librdkafka only insists on a name.
    pub async fn new(clients: &Clients, group: &str) -> Result<Self, Error> {
        Ok(Self {
            clients: clients.clone(),
            reader: clients.reader(group).await?,
            taken: Arc::default(),
        })
    }

    /// `None` until the last fetcher on that partition has closed.
    pub fn reserve(&self, topic: &Name, partition: u32) -> Option<Reservation> {
        let is_free = self.taken.lock().insert((topic.clone(), partition));
        is_free.then(|| Reservation { fetch_client: self.clone(), topic: topic.clone(), partition })
    }
}

impl Reservation {
    pub async fn open(self, offset: u64) -> Result<PartitionFetcher, Error> {
        let clients = self.fetch_client.clients.clone();
        let open = move |clients: &Clients| {
            let (reader, waker) =
                (Arc::clone(&self.fetch_client.reader), Arc::new(AtomicWaker::new()));
            // Split before the assignment, so that no record goes to the client's common queue.
            let queue = reader.split_partition_queue(&self.topic, self.partition as i32);
            let mut queue = queue.ok_or_else(|| Error::unknown_topic(&self.topic))?;
            let woken = waker.clone();
            queue.set_nonempty_callback(move || woken.wake());
            let start = list(&self.topic, [(self.partition, Offset::Offset(offset as i64))]);
            let assigned = start.and_then(|start| reader.incremental_assign(&start));
            assigned.map_err(|error| clients.explain("read a partition", &error))?;
            Ok(PartitionFetcher {
                assigned: clients.detach(AssignedQueue { queue, reservation: self }),
                waker,
                next: offset,
                is_at_end: false,
                locating: None,
                problem: None,
            })
        };
        clients.call(open).await
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.fetch_client.taken.lock().remove(&(self.topic.clone(), self.partition));
    }
}

impl Drop for AssignedQueue {
    fn drop(&mut self) {
        let Reservation { fetch_client, topic, partition } = &self.reservation;
        let _ = list(topic, [(*partition, Offset::Invalid)])
            .and_then(|it| fetch_client.reader.incremental_unassign(&it));
    }
}

impl PartitionFetcher {
    /// The offset that it will read next.
    pub fn next(&self) -> u64 {
        self.next
    }

    /// Ready once [`next`](Self::next) has moved, which can happen with no records to show for it.
    pub fn poll_read(
        &mut self,
        cx: &mut Context,
        size: ReadSize,
    ) -> Poll<Result<Runs, FetchError>> {
        self.waker.register(cx.waker());
        let (from, mut packer) = (self.next, ChunkPacker::default());
        // The queue is left alone meanwhile, so that the answer counts no record not yet packed.
        if let Some(locating) = &mut self.locating {
            self.next = self.next.max(ready!(locating.poll_unpin(cx)));
            self.locating = None;
        }
        while self.problem.is_none() && packer.records < size.records && packer.bytes < size.bytes {
            match self.assigned.queue.poll(Duration::ZERO) {
                Some(Ok(message)) if message.offset() < self.next as i64 => {}
                Some(Ok(message)) => {
                    (self.next, self.is_at_end) = (packer.push(&message) + 1, false)
                }
                Some(Err(KafkaError::PartitionEOF(_))) => self.is_at_end = true,
                Some(Err(error)) => self.problem = self.assigned.sort(&error),
                None => break,
            }
        }
        if self.next > from {
            return Poll::Ready(Ok(packer.finish()));
        }
        if let Some(problem) = &self.problem {
            return Poll::Ready(Err(problem.clone()));
        }
        if std::mem::take(&mut self.is_at_end) {
            self.locating = Some(self.assigned.position().boxed());
            cx.waker().wake_by_ref();
        }
        drain(&self.assigned.reservation.fetch_client.reader);
        Poll::Pending
    }
}

impl AssignedQueue {
    fn position(&self) -> impl Future<Output = u64> + use<> {
        let Reservation { fetch_client, topic, partition } = &self.reservation;
        let (FetchClient { clients, reader, .. }, topic, partition) =
            (fetch_client.clone(), topic.clone(), *partition as i32);
        let ask = move |_: &_| {
            let positions = reader.position().unwrap_or_default();
            Ok(positions.find_partition(&topic, partition).and_then(|it| number(it.offset())))
        };
        async move { clients.call(ask).await.ok().flatten().unwrap_or(0) }
    }

    /// `None` is an error that librdkafka gets over by itself.
    fn sort(&self, error: &KafkaError) -> Option<FetchError> {
        let Reservation { fetch_client, topic, .. } = &self.reservation;
        match code_of(error) {
            Code::AutoOffsetReset
            | Code::LogTruncation
            | Code::UnknownPartition
            | Code::UnknownTopic
            | Code::UnknownTopicOrPartition => Some(FetchError::PositionLost),
            code if is_final(code) => Some(FetchError::Fatal(
                fetch_client.clients.explain(&format!("read topic {topic:?}"), error),
            )),
            _ => None,
        }
    }
}

/// Copies records out of librdkafka's buffers, which one small record could otherwise keep alive.
#[derive(Default)]
struct ChunkPacker {
    runs: Runs,
    open: Chunk,
    end: u64,
    headers: Vec<u8>,
    records: usize,
    bytes: usize,
}

impl ChunkPacker {
    /// Returns the record's offset.
    fn push(&mut self, message: &BorrowedMessage) -> u64 {
        let offset = message.offset() as u64;
        if offset != self.end || self.open.stored_size() >= CHUNK_BYTES {
            self.seal();
        }
        self.headers.clear();
        if let Some(theirs) = message.headers() {
            for nth in 0..theirs.count() {
                // rdkafka panics on a name that is not UTF-8, which Kafka's protocol forbids.
                match catch_unwind(AssertUnwindSafe(|| theirs.try_get(nth))) {
                    Ok(Some(header)) => headers::push(&mut self.headers, header.key, header.value),
                    _ => tracing::warn!(topic = message.topic(), offset, "a header cannot be read"),
                }
            }
        }
        let timestamp = message.timestamp().to_millis();
        let parts = RecordParts {
            key: message.key(),
            value: message.payload(),
            headers: &self.headers,
            timestamp,
        };
        self.open.push(parts);
        self.records += 1;
        self.bytes += parts.stored_size();
        self.end = offset + 1;
        offset
    }

    fn seal(&mut self) {
        if !self.open.is_empty() {
            let first = self.end - self.open.len() as u64;
            self.runs.push(Run::new(Arc::new(std::mem::take(&mut self.open)), first));
        }
    }

    fn finish(mut self) -> Runs {
        self.seal();
        self.runs
    }
}
