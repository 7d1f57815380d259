//! The wiring: builders that give a broker its back end, and a consumer its source.

pub(crate) mod broker;
pub(crate) mod consumer;
