//! A producer's batches, by partition. One batch of each is with the broker at a time, which is
//! what lets a failure take everything behind it along and so keep the order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::SetOnce;

use crate::model::chunk::{Chunk, RecordParts};
use crate::model::error::Error;
use crate::model::pending::Appended;
use crate::model::position::MessageId;

/// The buffers that are used again may take this many times the queue's size, and this much at rest.
const BUFFERS_PER_QUEUE: usize = 3;
const IDLE_BUFFER_BYTES: usize = 64 << 10;

pub(super) type BatchResult = Result<Appended, Error>;

/// The first failure that one clone of a producer has not been told of yet.
pub(super) struct Failures {
    /// How many of the producer's clones, dropped ones too, have such a failure.
    unreported: Arc<AtomicUsize>,
    is_set: AtomicBool,
    first: Mutex<Option<Error>>,
}

impl Failures {
    pub fn new(unreported: Arc<AtomicUsize>) -> Arc<Self> {
        Arc::new(Self { unreported, is_set: AtomicBool::new(false), first: Mutex::new(None) })
    }

    #[inline(always)]
    pub fn take(&self) -> Result<(), Error> {
        if self.is_set.load(Ordering::Acquire) { self.take_first() } else { Ok(()) }
    }

    #[cold]
    fn take_first(&self) -> Result<(), Error> {
        let mut first = self.first.lock();
        self.is_set.store(false, Ordering::Release);
        let Some(error) = first.take() else { return Ok(()) };
        self.unreported.fetch_sub(1, Ordering::Relaxed);
        Err(error)
    }

    fn note(&self, error: &Error) {
        let mut first = self.first.lock();
        if first.is_none() {
            *first = Some(error.clone());
            self.unreported.fetch_add(1, Ordering::Relaxed);
        }
        self.is_set.store(true, Ordering::Release);
    }
}

/// How the caller wants to hear whether a record was stored.
pub(super) enum ResultListener<'a> {
    Receipt(&'a mut Option<Receipt>),
    Later(&'a Arc<Failures>),
}

pub(super) struct Receipt(Arc<SetOnce<BatchResult>>, usize);

impl Receipt {
    pub async fn id(self) -> Result<MessageId, Error> {
        self.0.wait().await.as_ref().map(|appended| appended.id(self.1)).map_err(Error::clone)
    }
}

/// Those who want to know how a batch ends.
#[derive(Default)]
struct Listeners {
    result: Arc<SetOnce<BatchResult>>,
    senders: SmallVec<[Arc<Failures>; 1]>,
}

impl Listeners {
    #[inline(always)]
    fn is_last_sender(&self, sender: &Arc<Failures>) -> bool {
        self.senders.last().is_some_and(|last| Arc::ptr_eq(last, sender))
    }

    fn add_sender(&mut self, sender: &Arc<Failures>) {
        if !self.senders.iter().rev().take(16).any(|known| Arc::ptr_eq(known, sender)) {
            self.senders.push(sender.clone());
        }
    }
}

struct SealedBatch {
    /// Taken when it is sent.
    chunk: Chunk,
    records: usize,
    bytes: usize,
    listeners: Listeners,
}

#[derive(Default)]
struct PartitionQueue {
    sealed: VecDeque<SealedBatch>,
    /// Where the next batch is packed. It is copied out whole and used again, so it stays in the
    /// processor's cache. Packing into fresh memory made every unlock wait for that memory.
    open: Chunk,
    listeners: Option<Listeners>,
    /// The size of `open`'s buffers when it was last sealed.
    buffer_bytes: usize,
}

pub(super) struct ProducerQueue {
    partitions: Vec<PartitionQueue>,
    /// The partitions whose first batch is waiting to be sent.
    ready: VecDeque<u32>,
    batch_bytes: usize,
    queue_bytes: usize,
    /// The size of all that is queued or with the broker.
    bytes: usize,
    buffer_bytes: usize,
}

impl ProducerQueue {
    pub fn new(partitions: u32, batch_bytes: usize, queue_bytes: usize) -> Self {
        let partitions = (0..partitions).map(|_| PartitionQueue::default()).collect();
        Self {
            partitions,
            ready: VecDeque::new(),
            batch_bytes,
            queue_bytes,
            bytes: 0,
            buffer_bytes: 0,
        }
    }

    /// An empty queue takes a record of any size.
    #[inline]
    pub fn has_room_for(&self, stored_size: usize) -> bool {
        self.bytes == 0 || self.bytes + stored_size <= self.queue_bytes
    }

    /// Returns whether there is now a batch to send that there was not before.
    #[inline(always)]
    pub fn push(
        &mut self,
        partition: u32,
        record: RecordParts<'_>,
        listener: &mut ResultListener<'_>,
    ) -> bool {
        let size = record.stored_size();
        if self.partitions[partition as usize].open.stored_size() + size > self.batch_bytes {
            self.seal(partition);
        }
        let PartitionQueue { sealed, open, listeners, .. } =
            &mut self.partitions[partition as usize];
        let was_idle = open.is_empty() && sealed.is_empty();
        let listeners = listeners.get_or_insert_default();
        match listener {
            ResultListener::Receipt(receipt) => {
                **receipt = Some(Receipt(listeners.result.clone(), open.len()))
            }
            ResultListener::Later(failures) if listeners.is_last_sender(failures) => {}
            ResultListener::Later(failures) => listeners.add_sender(failures),
        }
        open.push(record);
        // The buffers of many partitions outgrow the cache, and the unlock waits for every miss.
        open.prefetch_room();
        self.bytes += size;
        if was_idle {
            self.ready.push_back(partition);
        }
        was_idle
    }

    pub fn next_to_send(&mut self) -> Option<(u32, Chunk)> {
        let partition = self.ready.pop_front()?;
        if self.partitions[partition as usize].sealed.is_empty() {
            self.seal(partition);
        }
        let batch = self.partitions[partition as usize].sealed.front_mut()?;
        Some((partition, std::mem::take(&mut batch.chunk)))
    }

    /// Ends the partition's first batch, and all of them if it failed. Returns how many records
    /// that was.
    pub fn settle(&mut self, partition: u32, stored: BatchResult) -> usize {
        if stored.is_err() {
            self.seal(partition);
        }
        let PartitionQueue { sealed, open, .. } = &mut self.partitions[partition as usize];
        let count = if stored.is_ok() { sealed.len().min(1) } else { sealed.len() };
        let mut records = 0;
        for (batch, stored) in sealed.drain(..count).zip(std::iter::repeat_n(stored, count)) {
            if let Err(error) = &stored {
                batch.listeners.senders.iter().for_each(|failures| failures.note(error));
            }
            let _ = batch.listeners.result.set(stored);
            records += batch.records;
            self.bytes -= batch.bytes;
        }
        if !(sealed.is_empty() && open.is_empty()) {
            self.ready.push_back(partition);
        }
        records
    }

    /// Gives large buffers back, if nothing is queued.
    pub fn rest(&mut self) {
        if self.bytes == 0 && self.buffer_bytes > IDLE_BUFFER_BYTES {
            self.partitions.fill_with(PartitionQueue::default);
            self.buffer_bytes = 0;
        }
    }

    /// The result of the last batch of each partition, which is known only after all the others.
    pub fn last_results(&self) -> Vec<Arc<SetOnce<BatchResult>>> {
        let last = |queue: &PartitionQueue| {
            let sealed = queue.sealed.back().map(|batch| &batch.listeners);
            Some(queue.listeners.as_ref().or(sealed)?.result.clone())
        };
        self.partitions.iter().filter_map(last).collect()
    }

    #[inline(never)]
    fn seal(&mut self, partition: u32) {
        let queue = &mut self.partitions[partition as usize];
        let Some(listeners) = queue.listeners.take() else { return };
        let others = self.buffer_bytes - queue.buffer_bytes;
        let is_reused = others + queue.open.capacity() <= BUFFERS_PER_QUEUE * self.queue_bytes;
        let chunk = if is_reused { queue.open.clone() } else { std::mem::take(&mut queue.open) };
        queue.open.clear();
        queue.buffer_bytes = queue.open.capacity();
        self.buffer_bytes = others + queue.buffer_bytes;
        let (records, bytes) = (chunk.len(), chunk.stored_size());
        queue.sealed.push_back(SealedBatch { chunk, records, bytes, listeners });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_bounded_in_sum_and_given_back_at_rest() {
        let (mut queue, value) = (ProducerQueue::new(100, 128 << 10, 1 << 20), [7; 1000]);
        let held = |queue: &ProducerQueue| {
            queue.partitions.iter().map(|it| it.open.capacity()).sum::<usize>()
        };
        for partition in 0..100 {
            for _ in 0..100 {
                let record = RecordParts { value: Some(&value), ..RecordParts::default() };
                queue.push(partition, record, &mut ResultListener::Receipt(&mut None));
            }
            assert_eq!(
                queue.next_to_send().map(|(to, chunk)| (to, chunk.len())),
                Some((partition, 100))
            );
            queue.settle(partition, Ok(Appended::InARow(MessageId::new(partition, 0), 100)));
        }
        assert!((1 << 20..=3 << 20).contains(&held(&queue)), "{}", held(&queue));
        queue.rest();
        assert_eq!(held(&queue), 0);
    }
}
