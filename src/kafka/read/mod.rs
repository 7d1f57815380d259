//! Reading partitions, for consumers and every other reader, over partix's own connections.

pub(super) mod bounds;
pub(super) mod keys;
pub(super) mod log;
pub(super) mod reads;
pub(super) mod repeats;
pub(super) mod tails;
pub(super) mod unpack;
