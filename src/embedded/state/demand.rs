//! How much room a write needs, and how much of the broker's headroom it may take.
//!
//! Producers stop short of the headroom, so that those who work off their records can still write.
//! A topic whose readers are behind leaves it alone too: they will make room there, and may need
//! room further on to do so. But a write that only waited for a topic with no backlog would wait for
//! ever, so that one may go on into the headroom. The last stage with a backlog can therefore run.
//!
//! Where that is not enough, a commit borrows: see [`claims`](super::claims).

use super::topic_log::TopicLog;
use crate::embedded::memory::{HEADROOM_FACTOR, Need};
use crate::model::chunk::Chunk;

#[derive(Clone, Copy)]
pub(super) enum Writer {
    /// A producer or a handler, which look alike.
    Publisher,
    /// A plain handler's dead letter, which its commit waits for. It is a publish that may borrow.
    DeadLetter,
    Transform {
        /// The room that the commit's other targets are going to need.
        elsewhere: usize,
        /// Whether the commit could be made in smaller parts.
        can_split: bool,
        /// Whether it reads this topic, so that the backlog here waits for it.
        is_reader: bool,
        /// Whether the backlog here waits for it, also by way of other groups.
        is_in_cycle: bool,
        /// Whether it reads a topic of a cycle, which this one need not be.
        drains_cycle: bool,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Demand {
    bytes: usize,
    /// What compaction keeps free beside them.
    kept: usize,
    writer: Writer,
}

impl Demand {
    /// `bytes` is the part of `records` that is to be stored.
    pub fn new(log: &TopicLog, records: &Chunk, bytes: usize, writer: Writer) -> Self {
        let held = log.holdings().bytes();
        let kept = log.compaction().map_or(0, |it| it.room_kept(records, held, log.spec()));
        Self { bytes, kept, writer }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_in_cycle(&self) -> bool {
        matches!(self.writer, Writer::Transform { is_in_cycle: true, .. })
    }

    pub fn drains_cycle(&self) -> bool {
        self.is_in_cycle() || matches!(self.writer, Writer::Transform { drains_cycle: true, .. })
    }

    /// Whether it is what one call has left to be stored, and so cannot be split.
    pub fn is_one_call(&self) -> bool {
        matches!(self.writer, Writer::Transform { can_split: false, .. } | Writer::DeadLetter)
    }

    pub fn of_budget(&self) -> usize {
        self.bytes + self.kept
    }

    /// The bytes that count as held already when the headroom is worked out. Otherwise one large
    /// commit to an empty topic could take all that the next stage needs.
    pub fn counted_ahead(&self) -> usize {
        match self.writer {
            Writer::Transform { can_split: true, .. } => self.bytes,
            _ => 0,
        }
    }

    /// What it needs of the total besides [those](Self::counted_ahead), with the whole headroom.
    pub fn of_total(&self) -> Need {
        let elsewhere = match self.writer {
            Writer::Publisher | Writer::DeadLetter => 0,
            Writer::Transform { elsewhere, .. } => elsewhere,
        };
        Need::of(self.of_budget() - self.counted_ahead() + elsewhere)
    }

    /// The same, with the least headroom that it may leave. That takes a look at each partition.
    pub fn least_of_total(&self, log: &TopicLog, reserved: usize, total: usize) -> Need {
        // Each kind of write leaves a part to those that come later in a pipeline. The last part is
        // for topics that are nearly empty.
        let untouched = match self.writer {
            // Its backlog is all that it cannot evict, which the whole headroom goes by.
            Writer::Publisher | Writer::DeadLetter if log.evicts_for_room() => {
                return self.of_total();
            }
            Writer::Transform { .. } if !log.evicts_for_room() => {
                (total / 64).saturating_sub(self.kept)
            }
            Writer::Publisher | Writer::DeadLetter | Writer::Transform { .. } => total / 32,
        };
        let backlog = match self.writer {
            Writer::Transform { is_reader: true, .. } => 0,
            _ => log.holdings().backlog_bytes(total / 16 / HEADROOM_FACTOR),
        };
        let taken = backlog + reserved + self.counted_ahead();
        let last_headroom = untouched.saturating_add(taken.saturating_mul(HEADROOM_FACTOR));
        Need { last_headroom, ..self.of_total() }
    }
}
