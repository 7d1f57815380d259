//! Front ends. They never touch a back end directly, so they work on either.

pub(crate) mod line;
#[cfg(feature = "web")]
pub(crate) mod web;
