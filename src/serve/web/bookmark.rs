//! The text of an event's id, or of a cursor. It holds all that going on needs, so the server
//! remembers no client.

use std::fmt;

use super::refusal::Refusal;

/// Written `<log>:<offset>,<offset>,…`.
pub(super) struct Bookmark<'a> {
    /// Which log the offsets count in.
    pub log: &'a str,
    pub offsets: Vec<u64>,
}

impl<'a> Bookmark<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (log, offsets) = std::str::from_utf8(text).ok()?.split_once(':')?;
        Some(Self {
            log,
            offsets: offsets.split(',').map(|it| it.parse().ok()).collect::<Option<_>>()?,
        })
    }
}

impl fmt::Display for Bookmark<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.log)?;
        for (partition, offset) in self.offsets.iter().enumerate() {
            write!(f, "{}{offset}", if partition == 0 { ':' } else { ',' })?;
        }
        Ok(())
    }
}

/// A topic's incarnation as clients see it.
pub(super) fn log(incarnation: u64) -> String {
    format!("{incarnation:x}")
}

pub(super) fn parse_log(log: &str) -> Result<u64, Refusal> {
    u64::from_str_radix(log, 16)
        .map_err(|_| Refusal::bad_request("the log is not one that partix sends"))
}

pub(super) fn cursor(incarnation: u64, offsets: Vec<u64>) -> String {
    Bookmark { log: &log(incarnation), offsets }.to_string()
}

pub(super) fn parse_cursor(cursor: &str) -> Result<(u64, Vec<u64>), Refusal> {
    let parsed = Bookmark::parse(cursor.as_bytes());
    parsed.and_then(|it| Some((parse_log(it.log).ok()?, it.offsets))).ok_or_else(malformed_cursor)
}

pub(super) fn malformed_cursor() -> Refusal {
    Refusal::bad_request("the cursor is not one that this route sends")
}
