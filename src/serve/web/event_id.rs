//! The id of an event. It holds all that a resume needs, so the server remembers no client.

use std::fmt;

/// Written `<log>:<offset>,<offset>,…`.
pub(super) struct EventId<'a> {
    /// Which log the offsets count in.
    pub log: &'a str,
    /// The next offset of every partition.
    pub offsets: Vec<u64>,
}

impl<'a> EventId<'a> {
    pub fn parse(id: &'a [u8]) -> Option<Self> {
        let (log, offsets) = std::str::from_utf8(id).ok()?.split_once(':')?;
        Some(Self {
            log,
            offsets: offsets.split(',').map(|it| it.parse().ok()).collect::<Option<_>>()?,
        })
    }
}

impl fmt::Display for EventId<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.log)?;
        for (partition, offset) in self.offsets.iter().enumerate() {
            write!(f, "{}{offset}", if partition == 0 { ':' } else { ',' })?;
        }
        Ok(())
    }
}
