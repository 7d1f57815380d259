//! The replies that a requester has seen go by, so that a retry need not search for its first's.

use crate::model::fingerprint::{Fingerprint, FingerprintMap};
use crate::model::position::MessageId;

/// It remembers between this many and twice as many.
const GENERATION: usize = 50_000;

#[derive(Clone, Copy)]
struct Seen {
    /// The offset of the request.
    request: u64,
    reply: MessageId,
}

/// The first reply to the latest request under a key, as far as the replies were read.
pub(super) struct Remembered {
    pub reply: MessageId,
    /// Where in each partition the unread replies begin.
    pub unread: Vec<u64>,
}

#[derive(Default)]
pub(super) struct RecentReplies {
    /// By idempotency key and the request's partition.
    newer: FingerprintMap<Seen>,
    older: FingerprintMap<Seen>,
    unread: Vec<u64>,
}

impl RecentReplies {
    pub fn starting_at(offsets: &[u64]) -> Self {
        Self { unread: offsets.into(), ..Self::default() }
    }

    /// `answered` is the request that it answers, with its key, if it has one.
    pub fn note(&mut self, reply: MessageId, answered: Option<(MessageId, &[u8])>) {
        if let Some(unread) = self.unread.get_mut(reply.partition() as usize) {
            *unread = reply.offset() + 1;
        }
        let Some((request, key)) = answered else { return };
        let key = Fingerprint::of(key).variant(request.partition());
        if self.get(&key).is_none_or(|seen| seen.request < request.offset()) {
            if self.newer.len() >= GENERATION {
                self.older = std::mem::take(&mut self.newer);
            }
            self.newer.insert(key, Seen { request: request.offset(), reply });
        }
    }

    /// For a request in this partition.
    pub fn find(&self, partition: u32, key: &[u8]) -> Option<Remembered> {
        let seen = self.get(&Fingerprint::of(key).variant(partition))?;
        Some(Remembered { reply: seen.reply, unread: self.unread.clone() })
    }

    fn get(&self, key: &Fingerprint) -> Option<Seen> {
        self.newer.get(key).or(self.older.get(key)).copied()
    }
}
