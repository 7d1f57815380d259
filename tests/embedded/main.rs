//! What is particular to the embedded broker, seen through the public API.

#[path = "../common/mod.rs"]
mod common;

mod budget;
mod eviction;
mod fixture;
mod groups;
mod handles;
mod producer;
mod shutdown;
mod threads;
