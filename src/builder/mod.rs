//! The wiring: builders that give a broker its back end, and a consumer its source.

pub(crate) mod broker;
pub(crate) mod consumer;
mod host;
pub(crate) mod line_reader;
mod redrive;
