//! The typed messages that users send. Every reply is a `Result<_, Error>`.
//!
//! A message with arguments has private fields, a constructor and builder methods. One with none is
//! a unit struct; to give it an option, add a method that returns a message of a new type.

pub(crate) mod consumer;
pub(crate) mod dead_letter;
pub(crate) mod fault;
pub(crate) mod group;
pub(crate) mod lifecycle;
pub(crate) mod publish;
pub(crate) mod read;
pub(crate) mod search;
pub(crate) mod seek;
pub(crate) mod state;
pub(crate) mod topic;
