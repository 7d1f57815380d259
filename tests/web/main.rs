//! The web scope, through real connections to a server on loopback.

#[path = "../common/mod.rs"]
mod common;

mod access;
mod client;
mod events;
mod fixture;
mod groups;
#[cfg(unix)]
mod idempotency;
mod keyed;
mod operating;
mod order_service;
mod overview;
mod records;
mod reset;
mod shutdown;
mod standards;
mod traces;
