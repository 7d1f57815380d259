//! Front ends. They never touch a back end directly, so they work on either.

#[cfg(feature = "web")]
pub(crate) mod web;
