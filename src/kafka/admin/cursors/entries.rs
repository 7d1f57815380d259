//! The newest record of each key in a topic of cursors.
//!
//! It is given batches past open transactions, and holds each one's records back until its marker.
//! So a transform that has died holds up no other group of its topic.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Included, Unbounded};

use super::NOTE_HEADER;
use crate::model::Name;
use crate::model::chunk::RecordParts;
use crate::model::headers;
use crate::model::time::Millis;
use crate::wire::Malformed;
use crate::wire::batch::RecordBatch;

/// The most memory that one topic's take, and what one takes besides its text.
const MOST_BYTES: usize = 64 << 20;
const ENTRY_OVERHEAD: usize = 128;

/// The key of the marker that commits a transaction, after its version.
const COMMIT_MARKER: [u8; 2] = [0, 1];

pub(super) struct Entry {
    pub value: Name,
    pub note: Name,
    pub time: Millis,
    pub offset: u64,
}

/// A key, and its new entry or its tombstone.
type Change = (Name, Option<Entry>);

#[derive(Default)]
pub(super) struct Entries {
    newest: BTreeMap<Name, Entry>,
    /// By the producer whose transaction they are in.
    undecided: HashMap<i64, Vec<Change>>,
    bytes: usize,
}

impl Entries {
    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.newest.get(key)
    }

    /// Those whose keys begin with `prefix`, by the rest of the key.
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Entry)> {
        let from_prefix = self.newest.range::<str, _>((Included(prefix), Unbounded));
        from_prefix.map_while(move |(key, entry)| Some((key.strip_prefix(prefix)?, entry)))
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes the log's next batch.
    pub fn take(&mut self, batch: &RecordBatch<'_>) -> Result<(), Malformed> {
        let mut changes = Vec::new();
        if batch.is_marker() {
            let mut is_commit = false;
            batch.read(MOST_BYTES, |_, marker| {
                is_commit = marker.key.is_some_and(|key| key.ends_with(&COMMIT_MARKER));
            })?;
            changes = self.undecided.remove(&batch.producer).unwrap_or_default();
            self.bytes -= changes.iter().map(size).sum::<usize>();
            changes.retain(|_| is_commit);
        } else {
            batch.read(MOST_BYTES, |offset, record| changes.extend(change(offset, record)))?;
        }
        if batch.is_transactional() && !batch.is_marker() {
            self.bytes += changes.iter().map(size).sum::<usize>();
            self.undecided.entry(batch.producer).or_default().extend(changes);
        } else {
            changes.into_iter().for_each(|change| self.apply(change));
        }
        match self.bytes <= MOST_BYTES {
            true => Ok(()),
            false => Err(Malformed("it holds more than 64 MiB of cursors; delete some groups")),
        }
    }

    /// Compaction keeps the record with the highest offset, whenever its transaction ends.
    fn apply(&mut self, change: Change) {
        if let (Some(old), Some(new)) = (self.newest.get(&change.0), &change.1)
            && old.offset > new.offset
        {
            return;
        }
        if let Some((key, old)) = self.newest.remove_entry(&change.0) {
            self.bytes -= size(&(key, Some(old)));
        }
        let bytes = size(&change);
        if let (key, Some(new)) = change {
            self.bytes += bytes;
            self.newest.insert(key, new);
        }
    }
}

/// `None` for a record that is not partix's.
fn change(offset: u64, record: RecordParts<'_>) -> Option<Change> {
    let text = |bytes: &[u8]| Name::new(String::from_utf8_lossy(bytes));
    let entry = |value| Entry {
        value: text(value),
        note: text(headers::last(record.headers, NOTE_HEADER).unwrap_or_default()),
        time: record.timestamp.unwrap_or(0),
        offset,
    };
    Some((text(record.key?), record.value.map(entry)))
}

fn size((key, entry): &Change) -> usize {
    ENTRY_OVERHEAD + key.len() + entry.as_ref().map_or(0, |it| it.value.len() + it.note.len())
}
