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

    #[inline]
    pub fn take(&self) -> Result<(), Error> {
        if !self.is_set.load(Ordering::Acquire) {
            return Ok(());
        }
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

#[derive(Default)]
struct QueuedBatch {
    /// Taken when it is sent.
    chunk: Chunk,
    is_sent: bool,
    records: usize,
    bytes: usize,
    result: Arc<SetOnce<BatchResult>>,
    senders: SmallVec<[Arc<Failures>; 1]>,
}

#[derive(Default)]
struct PartitionQueue {
    batches: VecDeque<QueuedBatch>,
    /// The size of the last batch, which the next is likely to reach too.
    usual: (usize, usize),
}

pub(super) struct ProducerQueue {
    partitions: Vec<PartitionQueue>,
    /// The partitions whose first batch is waiting to be sent.
    ready: VecDeque<u32>,
    batch_bytes: usize,
    bytes: usize,
}

impl ProducerQueue {
    pub fn new(partitions: u32, batch_bytes: usize) -> Self {
        let partitions = (0..partitions).map(|_| PartitionQueue::default()).collect();
        Self { partitions, ready: VecDeque::new(), batch_bytes, bytes: 0 }
    }

    /// The size of all that is queued or with the broker.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns whether there is now a batch to send that there was not before.
    #[inline(always)]
    pub fn push(
        &mut self,
        partition: u32,
        record: RecordParts<'_>,
        listener: &mut ResultListener<'_>,
    ) -> bool {
        let PartitionQueue { batches, usual } = &mut self.partitions[partition as usize];
        let was_idle = batches.is_empty();
        let fits = |last: &QueuedBatch| {
            !last.is_sent && last.bytes + record.stored_size() <= self.batch_bytes
        };
        if !batches.back().is_some_and(fits) {
            if let Some(full) = batches.back().filter(|last| !last.is_sent) {
                *usual = (full.records, full.bytes);
            }
            // Only a batch that follows a full one is sized ahead; the slack is not in the budget.
            let (records, stored_size) = if batches.len() > 1 { *usual } else { (0, 0) };
            let chunk = Chunk::with_capacity(records, stored_size.min(self.batch_bytes));
            batches.push_back(QueuedBatch { chunk, ..QueuedBatch::default() });
        }
        let last = batches.len() - 1;
        let batch = &mut batches[last];
        match listener {
            ResultListener::Receipt(receipt) => {
                **receipt = Some(Receipt(batch.result.clone(), batch.records))
            }
            ResultListener::Later(failures) => {
                if !batch.senders.iter().rev().take(16).any(|known| Arc::ptr_eq(known, failures)) {
                    batch.senders.push(Arc::clone(failures));
                }
            }
        }
        batch.chunk.push(record);
        batch.records += 1;
        batch.bytes += record.stored_size();
        self.bytes += record.stored_size();
        if was_idle {
            self.ready.push_back(partition);
        }
        was_idle
    }

    pub fn next_to_send(&mut self) -> Option<(u32, Chunk)> {
        let partition = self.ready.pop_front()?;
        let batch = self.partitions[partition as usize].batches.front_mut()?;
        batch.is_sent = true;
        Some((partition, std::mem::take(&mut batch.chunk)))
    }

    /// Ends the partition's first batch, and all of them if it failed. Returns how many records
    /// that was.
    pub fn settle(&mut self, partition: u32, stored: BatchResult) -> usize {
        let batches = &mut self.partitions[partition as usize].batches;
        let count = if stored.is_ok() { batches.len().min(1) } else { batches.len() };
        let mut records = 0;
        for (batch, stored) in batches.drain(..count).zip(std::iter::repeat_n(stored, count)) {
            if let Err(error) = &stored {
                batch.senders.iter().for_each(|failures| failures.note(error));
            }
            let _ = batch.result.set(stored);
            records += batch.records;
            self.bytes -= batch.bytes;
        }
        if !batches.is_empty() {
            self.ready.push_back(partition);
        }
        records
    }

    /// The result of the last batch of each partition, which is known only after all the others.
    pub fn last_results(&self) -> Vec<Arc<SetOnce<BatchResult>>> {
        self.partitions
            .iter()
            .filter_map(|lane| Some(lane.batches.back()?.result.clone()))
            .collect()
    }
}
