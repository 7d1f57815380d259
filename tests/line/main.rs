//! The line protocol: the reader against a scripted server, and the server against literal bytes.

#[path = "../common/mod.rs"]
mod common;

mod bad_replies;
mod counting;
mod fixture;
mod reading;
mod redial;
mod script;
mod server;
mod stages;
mod stopping;
