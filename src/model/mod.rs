//! Records, names, positions, limits and errors. Nothing here knows about actors.

pub(crate) mod chunk;
pub(crate) mod codec;
pub(crate) mod error;
pub(crate) mod fingerprint;
pub(crate) mod gap;
pub(crate) mod hashed_list;
pub(crate) mod headers;
pub(crate) mod idempotency;
#[cfg(feature = "json")]
pub(crate) mod json_error;
pub(crate) mod letter_topic;
pub(crate) mod limits;
pub(crate) mod outcome;
pub(crate) mod partitioner;
pub(crate) mod payload;
pub(crate) mod pending;
pub(crate) mod position;
pub(crate) mod record;
pub(crate) mod report;
pub(crate) mod state;
pub(crate) mod time;
pub(crate) mod token;
pub(crate) mod topic;
pub(crate) mod topic_settings;
pub(crate) mod trace;
pub(crate) mod transaction;

/// The name of a topic or group. Short ones need no allocation, and every clone is cheap.
pub(crate) type Name = smol_str::SmolStr;

/// An error of the user's own, as a handler or codec returns it.
pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;
