//! The typed messages that users send. Every reply is a `Result<_, Error>`.

pub(crate) mod consumer;
pub(crate) mod group;
pub(crate) mod lifecycle;
pub(crate) mod publish;
pub(crate) mod read;
pub(crate) mod topic;
