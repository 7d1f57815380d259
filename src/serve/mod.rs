//! Front ends. They use only public messages, so they work on either back end.

pub(crate) mod line;
#[cfg(feature = "web")]
pub(crate) mod web;
