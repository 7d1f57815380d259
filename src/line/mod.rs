//! The line protocol, and the reader's side of it as a source of leases.

pub(crate) mod census;
pub(crate) mod codec;
pub(crate) mod connection;
mod lease;
pub(crate) mod link;
