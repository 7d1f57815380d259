//! What is particular to the embedded broker, seen through the public API.

#[path = "../common/mod.rs"]
mod common;

mod borrowing;
mod budget;
mod busy_thread;
mod catching_up;
mod compaction;
mod cycles;
mod eviction;
mod fixture;
mod full;
mod gathering;
mod groups;
mod handles;
mod idempotency;
mod memory;
mod outcomes;
mod process_limit;
mod producer;
mod redrives;
mod replaced_topic;
mod searching;
mod shutdown;
mod staged_outputs;
mod stuck_letters;
mod tables;
mod threads;
mod timers;
mod transform_room;
mod transform_tables;
mod transforms;
mod unawaited;
mod zombies;
