//! Front ends. They reach records only through the broker, and never touch a back end.

#[cfg(feature = "kafka-server")]
pub(crate) mod kafka;
#[cfg(feature = "web")]
pub(crate) mod web;
