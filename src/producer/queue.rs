//! A producer's batches, by partition. One batch of each is with the broker at a time, which is
//! what lets a failure take everything behind it along and so keep the order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use tokio::sync::SetOnce;

use super::losses::{Losses, Sender};
use crate::model::chunk::{Chunk, RecordParts};
use crate::model::error::Error;
use crate::model::pending::{Appended, PendingBatch};
use crate::model::position::MessageId;

/// The room that is set aside for open batches may take this many times the queue's size.
const ROOM_PER_QUEUE: usize = 2;

pub(super) type BatchResult = Result<Appended, Error>;

/// How the caller wants to hear whether a record was stored.
pub(super) enum ResultListener<'a> {
    Receipt(&'a mut Option<Receipt>),
    Later,
}

pub(super) struct Receipt(Arc<SetOnce<BatchResult>>, usize);

impl Receipt {
    pub async fn id(self) -> Result<MessageId, Error> {
        self.0.wait().await.as_ref().map_err(Error::clone)?.outcome(self.1)
    }
}

/// Those who want to know how a batch ends.
#[derive(Default)]
struct Listeners {
    result: Arc<SetOnce<BatchResult>>,
    /// Who enqueued the records from each slot on. `None` stands for those who wait for a receipt.
    senders: SmallVec<[(usize, Option<Sender>); 1]>,
}

impl Listeners {
    #[inline(always)]
    fn note_sender(&mut self, slot: usize, sender: Option<Sender>) {
        if self.senders.last().is_none_or(|(_, last)| *last != sender) {
            self.senders.push((slot, sender));
        }
    }

    fn note_losses(&self, stored: &BatchResult, losses: &mut Losses) {
        let appended = match stored {
            Ok(appended) => appended,
            Err(error) => return losses.note(error, self.senders.iter().filter_map(|it| it.1)),
        };
        for (&slot, refusal) in appended.refusals().into_iter().flatten() {
            let begun = self.senders.partition_point(|&(first, _)| first <= slot);
            losses.note(refusal, self.senders[begun - 1].1);
        }
    }
}

struct SealedBatch {
    /// These two are taken when it is sent.
    chunk: Chunk,
    pinned: Vec<Range<usize>>,
    size: BatchSize,
    listeners: Listeners,
}

#[derive(Default)]
struct PartitionQueue {
    sealed: VecDeque<SealedBatch>,
    open: Chunk,
    /// The slots in `open` of the records that named this partition.
    pinned: Vec<Range<usize>>,
    listeners: Option<Listeners>,
    /// What `open` was given room for.
    room_bytes: usize,
    /// The last two batches, since a full one is often followed by a small rest.
    recent: [BatchSize; 2],
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct BatchSize {
    bytes: usize,
    records: usize,
}

pub(super) struct ProducerQueue {
    partitions: Vec<PartitionQueue>,
    /// The partitions whose first batch is waiting to be sent.
    ready: VecDeque<u32>,
    batch_bytes: usize,
    queue_bytes: usize,
    /// The size of all that is queued or with the broker.
    bytes: usize,
    room_bytes: usize,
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
            room_bytes: 0,
        }
    }

    pub fn partitions(&self) -> u32 {
        self.partitions.len() as u32
    }

    /// It changes only while it is empty, and says whether it did.
    pub fn set_partitions(&mut self, partitions: u32) -> bool {
        let is_empty = self.bytes == 0;
        if is_empty {
            self.partitions.resize_with(partitions as usize, PartitionQueue::default);
        }
        is_empty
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
        sender: Sender,
        listener: &mut ResultListener<'_>,
    ) -> bool {
        let size = record.stored_size();
        if self.partitions[partition as usize].open.stored_size() + size > self.batch_bytes {
            self.seal(partition);
        }
        if self.partitions[partition as usize].open.is_empty() {
            self.begin_batch(partition);
        }
        let PartitionQueue { sealed, open, listeners, .. } =
            &mut self.partitions[partition as usize];
        let was_idle = open.is_empty() && sealed.is_empty();
        let listeners = listeners.get_or_insert_default();
        match listener {
            ResultListener::Receipt(receipt) => {
                **receipt = Some(Receipt(listeners.result.clone(), open.len()));
                listeners.note_sender(open.len(), None);
            }
            ResultListener::Later => listeners.note_sender(open.len(), Some(sender)),
        }
        open.push(record);
        // The buffer is not in the cache, and the unlock would wait for every miss.
        open.prefetch_room();
        self.bytes += size;
        if was_idle {
            self.ready.push_back(partition);
        }
        was_idle
    }

    /// Notes that the record that was just pushed named its partition, and so may go to no other.
    pub fn pin_last(&mut self, partition: u32) {
        let PartitionQueue { open, pinned, .. } = &mut self.partitions[partition as usize];
        let slot = open.len() - 1;
        match pinned.last_mut() {
            Some(last) if last.end == slot => last.end += 1,
            _ => pinned.push(slot..slot + 1),
        }
    }

    pub fn next_to_send(&mut self) -> Option<(u32, PendingBatch)> {
        let (partition, among) = (self.ready.pop_front()?, self.partitions());
        if self.partitions[partition as usize].sealed.is_empty() {
            self.seal(partition);
        }
        let batch = self.partitions[partition as usize].sealed.front_mut()?;
        let routed = PendingBatch::routed(std::mem::take(&mut batch.chunk), partition, among);
        Some((partition, routed.pinning(std::mem::take(&mut batch.pinned)).each_alone()))
    }

    /// Ends the partition's first batch, and all of them if it failed. Returns how many records
    /// that was.
    pub fn settle(&mut self, partition: u32, stored: BatchResult, losses: &mut Losses) -> usize {
        if stored.is_err() {
            self.seal(partition);
        }
        let PartitionQueue { sealed, open, .. } = &mut self.partitions[partition as usize];
        let count = if stored.is_ok() { sealed.len().min(1) } else { sealed.len() };
        let mut records = 0;
        for (batch, stored) in sealed.drain(..count).zip(std::iter::repeat_n(stored, count)) {
            batch.listeners.note_losses(&stored, losses);
            let _ = batch.listeners.result.set(stored);
            records += batch.size.records;
            self.bytes -= batch.size.bytes;
        }
        if !(sealed.is_empty() && open.is_empty()) {
            self.ready.push_back(partition);
        }
        records
    }

    /// The result of the last batch of each partition, which is known only after all the others.
    pub fn last_results(&self) -> Vec<Arc<SetOnce<BatchResult>>> {
        let last = |queue: &PartitionQueue| {
            let sealed = queue.sealed.back().map(|batch| &batch.listeners);
            Some(queue.listeners.as_ref().or(sealed)?.result.clone())
        };
        self.partitions.iter().filter_map(last).collect()
    }

    /// Gives the next batch a little more room than recent ones took, so that it is packed where the
    /// log will keep it.
    fn begin_batch(&mut self, partition: u32) {
        let queue = &mut self.partitions[partition as usize];
        let BatchSize { bytes, records } = queue.recent[0].max(queue.recent[1]);
        let [records, bytes] = [records, bytes].map(|recent| recent + recent / 16);
        if self.room_bytes + bytes <= ROOM_PER_QUEUE * self.queue_bytes {
            (queue.open, queue.room_bytes) = (Chunk::with_capacity(records, bytes), bytes);
            self.room_bytes += bytes;
        }
    }

    fn seal(&mut self, partition: u32) {
        let queue = &mut self.partitions[partition as usize];
        let Some(listeners) = queue.listeners.take() else { return };
        let open = std::mem::take(&mut queue.open);
        let size = BatchSize { bytes: open.stored_size(), records: open.len() };
        // Shrinking a buffer that is far too large would leave a hole beside it in the heap.
        let is_snug = open.capacity() <= size.bytes + size.bytes / 8;
        let chunk = if is_snug { open } else { open.clone() };
        self.room_bytes -= std::mem::take(&mut queue.room_bytes);
        queue.recent = [size, queue.recent[0]];
        let pinned = std::mem::take(&mut queue.pinned);
        queue.sealed.push_back(SealedBatch { chunk, pinned, size, listeners });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(queue: &mut ProducerQueue, partition: u32, count: usize) {
        for _ in 0..count {
            let record = RecordParts { value: Some(&[7; 1000]), ..RecordParts::default() };
            let sender = Sender { clone: 0, caller: crate::actor::Caller::current() };
            queue.push(partition, record, sender, &mut ResultListener::Receipt(&mut None));
        }
    }

    fn send_all(queue: &mut ProducerQueue) {
        while let Some((partition, PendingBatch { chunk, .. })) = queue.next_to_send() {
            assert!(chunk.capacity() <= chunk.stored_size() * 9 / 8, "{}", chunk.capacity());
            let stored = Ok(Appended::InARow(MessageId::new(partition, 0), 1));
            queue.settle(partition, stored, &mut Losses::new("t".into(), Arc::default()));
        }
    }

    #[test]
    fn room_for_open_batches_is_bounded_in_sum_and_none_is_kept_at_rest() {
        let mut queue = ProducerQueue::new(100, 128 << 10, 1 << 20);
        let held = |queue: &ProducerQueue| {
            queue.partitions.iter().map(|it| it.open.capacity()).sum::<usize>()
        };
        for partition in 0..100 {
            push(&mut queue, partition, 100);
            send_all(&mut queue);
        }
        (0..100).for_each(|partition| push(&mut queue, partition, 1));
        assert!((1 << 20..9 << 18).contains(&held(&queue)), "{}", held(&queue));
        send_all(&mut queue);
        assert_eq!((held(&queue), queue.room_bytes), (0, 0));
    }
}
