//! The memory that all of a broker's journals may hold in outputs that wait for their commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::model::limits::Limits;

const DEFAULT_BYTES: usize = 128 << 20;

/// Those that are stalled may have used up the room. Each of the others still gets this part of it,
/// or a smaller one if there are more journals than this.
const LEAST_SHARERS: usize = 1024;

pub(crate) struct OutputRoom {
    limit: usize,
    used: AtomicUsize,
    sharers: AtomicUsize,
}

impl OutputRoom {
    pub fn new(limits: &Limits) -> Arc<Self> {
        let limit = limits.memory.map_or(DEFAULT_BYTES, |total| total / 4);
        Arc::new(Self { limit, used: AtomicUsize::new(0), sharers: AtomicUsize::new(0) })
    }

    pub(in crate::consumer) fn share(self: &Arc<Self>) -> Share {
        self.sharers.fetch_add(1, Relaxed);
        Share { room: self.clone(), bytes: 0 }
    }
}

/// What one journal holds of it.
pub(in crate::consumer) struct Share {
    room: Arc<OutputRoom>,
    bytes: usize,
}

impl Share {
    pub(super) fn resize(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        self.room.used.fetch_add(bytes.wrapping_sub(before), Relaxed);
    }

    pub(super) fn is_used_up(&self) -> bool {
        let OutputRoom { limit, used, sharers } = &*self.room;
        used.load(Relaxed) >= *limit
            && self.bytes >= limit / sharers.load(Relaxed).max(LEAST_SHARERS)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(0);
        self.room.sharers.fetch_sub(1, Relaxed);
    }
}
