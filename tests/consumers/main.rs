//! Consumers and streams on the embedded broker, all on virtual time.

#[path = "../common/mod.rs"]
mod common;

mod actors;
mod batches;
mod control;
mod dead_letters;
mod failures;
mod fixture;
mod out_of_range;
mod span;
mod streams;
mod window;
