//! Memory that all of a broker's journals share: one room for the outputs that wait for their commit, and
//! one for keyed state.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::model::limits::Limits;

const DEFAULT_OUTPUT_BYTES: usize = 128 << 20;

/// Those that are stalled may have used up the room. Each of the others still gets this part of it,
/// or a smaller one if there are more journals than this.
const LEAST_SHARERS: usize = 1024;

pub(crate) struct SharedRoom {
    limit: usize,
    used: AtomicUsize,
    sharers: AtomicUsize,
}

impl SharedRoom {
    pub fn for_outputs(limits: &Limits) -> Arc<Self> {
        Self::new(limits.memory.map_or(DEFAULT_OUTPUT_BYTES, |total| total / 4))
    }

    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0), sharers: AtomicUsize::new(0) })
    }

    pub(in crate::consumer) fn share(self: &Arc<Self>) -> Share {
        self.sharers.fetch_add(1, Relaxed);
        Share { room: self.clone(), bytes: 0 }
    }
}

/// What one journal holds of it.
pub(in crate::consumer) struct Share {
    room: Arc<SharedRoom>,
    bytes: usize,
}

impl Share {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(super) fn resize(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes != before {
            self.room.used.fetch_add(bytes.wrapping_sub(before), Relaxed);
        }
    }

    /// The room's limit, if all shares together are beyond it.
    pub(super) fn exceeded_limit(&self) -> Option<usize> {
        Some(self.room.limit).filter(|&limit| self.room.used.load(Relaxed) > limit)
    }

    pub(super) fn is_used_up(&self) -> bool {
        let least = |limit| limit / self.room.sharers.load(Relaxed).max(LEAST_SHARERS);
        self.exceeded_limit().is_some_and(|limit| self.bytes >= least(limit))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(0);
        self.room.sharers.fetch_sub(1, Relaxed);
    }
}
