//! How much a producer may queue, and put in one batch.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::actor::Counters;
use crate::broker::BackendInfo;
use crate::model::report::TopicInfo;

/// What a producer queues, and the most in one batch. Both shrink for a small topic.
const QUEUE_BYTES: usize = 1 << 20;
const BATCH_BYTES: usize = 128 << 10;

/// A batch costs a few microseconds whatever its size, so the queue grows to give each partition this
/// much. It stops at twice its size, beyond which the processor's cache loses more than that gains.
const PARTITION_BYTES: usize = 32 << 10;

/// Queue and batch grow only in a topic this many times as large as they become, where those of
/// several producers can still wait for room.
const GROWN_QUEUE_DIVISOR: usize = 128;
const GROWN_BATCH_DIVISOR: usize = 1024;

/// With this, eight partitions' even shares of the queue each leave as one batch.
const GROWN_BATCH_BYTES: usize = 192 << 10;

/// The queues of all a broker's producers share a sixteenth of its total, within these two.
/// Each takes at most an eighth of what is left, but has room for a few records.
const ALL_QUEUES_MOST_BYTES: usize = 256 << 20;
const ALL_QUEUES_LEAST_BYTES: usize = 16 << 20;
const LEAST_QUEUE_BYTES: usize = 4 << 10;

/// It gives its queue's share back when it is dropped.
pub(super) struct Sizes {
    pub queue_bytes: usize,
    pub batch_bytes: usize,
    counters: Arc<Counters>,
}

impl Sizes {
    pub fn take(topic: &TopicInfo, backend: &BackendInfo) -> Self {
        let (all_queues, (queue, batch)) = match backend.memory_total {
            Some(total) => (
                (total / 16).clamp(ALL_QUEUES_LEAST_BYTES, ALL_QUEUES_MOST_BYTES),
                local_sizes(topic, total),
            ),
            None => (ALL_QUEUES_MOST_BYTES, (4 * QUEUE_BYTES, QUEUE_BYTES)),
        };
        let taken = &backend.counters.producer_queue_bytes;
        let left = all_queues.saturating_sub(taken.load(Ordering::Relaxed));
        let queue_bytes = queue.min((left / 8).max(LEAST_QUEUE_BYTES));
        taken.fetch_add(queue_bytes, Ordering::Relaxed);
        Self { queue_bytes, batch_bytes: batch, counters: backend.counters.clone() }
    }
}

impl Drop for Sizes {
    fn drop(&mut self) {
        self.counters.producer_queue_bytes.fetch_sub(self.queue_bytes, Ordering::Relaxed);
    }
}

/// The bytes of the queue and of a batch, for a topic in this process's memory.
fn local_sizes(topic: &TopicInfo, total: usize) -> (usize, usize) {
    let capacity = topic.budget.map_or(total, |budget| budget.min(total));
    let share = (capacity / 8).max(1);
    let wanted = PARTITION_BYTES.saturating_mul(topic.partitions.len());
    let queue = wanted.min(capacity / GROWN_QUEUE_DIVISOR).clamp(QUEUE_BYTES, 2 * QUEUE_BYTES);
    let batch = (capacity / GROWN_BATCH_DIVISOR).clamp(BATCH_BYTES, GROWN_BATCH_BYTES);
    // A batch must fit the room that a full compacted topic keeps for tombstones, and that a full
    // broker keeps for handlers.
    let in_topic = if topic.is_compacted == Some(true) { share.div_ceil(8) } else { share };
    (queue.min(share), batch.min(in_topic).min(total / 16))
}
