//! Topics, groups and their commits, as one request and its answer at a time.

pub(super) mod commit_watch;
pub(super) mod cursors;
pub(super) mod description;
pub(super) mod groups;
pub(super) mod offsets;
pub(super) mod survey;
pub(super) mod topics;
pub(super) mod transactions;
mod unhandled;
