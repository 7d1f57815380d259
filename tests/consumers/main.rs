//! Consumers and streams on the embedded broker, all on virtual time.

#[path = "../common/mod.rs"]
mod common;

mod actors;
mod back_pressure;
mod batches;
mod control;
mod cut_letters;
mod cut_traces;
mod dead_letters;
mod failures;
mod fixture;
mod losses;
mod out_of_range;
mod paced_shutdown;
mod pacing;
mod redrive_handover;
mod slow_handlers;
mod span;
mod streams;
mod window;
