//! The id of an event. It holds all that a resume needs, so the server remembers no client.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::model::record::Record;

/// Written `<log>:<offset>,<offset>,…`, and then `:<partition>,<offset>,<digest>` for a landmark.
pub(super) struct EventId<'a> {
    /// Which log the offsets count in.
    pub log: &'a str,
    /// The next offset of every partition.
    pub offsets: Vec<u64>,
    pub landmark: Option<Landmark>,
}

/// A record that was in the topic. If another is in its place, the topic was created anew.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Landmark {
    pub partition: u32,
    pub offset: u64,
    digest: u32,
}

impl Landmark {
    /// The digest may differ between builds, so it means something only within one process.
    pub fn of(record: &Record) -> Self {
        let mut hasher = DefaultHasher::new();
        (record.timestamp(), record.key(), record.value()).hash(&mut hasher);
        Self {
            partition: record.partition(),
            offset: record.offset(),
            digest: hasher.finish() as u32,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let [partition, offset, digest] = numbers(text)?[..] else { return None };
        Some(Self {
            partition: partition.try_into().ok()?,
            offset,
            digest: digest.try_into().ok()?,
        })
    }
}

impl<'a> EventId<'a> {
    pub fn parse(id: &'a [u8]) -> Option<Self> {
        let (log, rest) = std::str::from_utf8(id).ok()?.split_once(':')?;
        let (offsets, landmark) = match rest.split_once(':') {
            Some((offsets, landmark)) => (offsets, Some(Landmark::parse(landmark)?)),
            None => (rest, None),
        };
        Some(Self { log, offsets: numbers(offsets)?, landmark })
    }
}

fn numbers(text: &str) -> Option<Vec<u64>> {
    text.split(',').map(|number| number.parse().ok()).collect()
}

impl fmt::Display for EventId<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.log)?;
        for (partition, offset) in self.offsets.iter().enumerate() {
            write!(f, "{}{offset}", if partition == 0 { ':' } else { ',' })?;
        }
        match self.landmark {
            Some(Landmark { partition, offset, digest }) => {
                write!(f, ":{partition},{offset},{digest}")
            }
            None => Ok(()),
        }
    }
}
