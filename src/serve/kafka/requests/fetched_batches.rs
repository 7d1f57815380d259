//! What a fetch has read from one partition, as batches. Each batch of a transaction names its
//! producer, by which a client leaves out the aborted ones.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::backend::{BatchForm, ClientRead};
use crate::model::chunk::Run;
use crate::model::time::Millis;
use crate::model::transaction::LedgerEntry;
use crate::wire::batch_writer::BatchWriter;
use crate::wire::messages::AbortedTransaction;

#[derive(Default)]
pub(super) struct FetchedBatches {
    pub packed: Vec<u8>,
    /// In the order of their first offsets.
    pub aborted: Vec<AbortedTransaction>,
}

impl FetchedBatches {
    /// The response's first record goes in whatever its size, so that no record can block a reader.
    pub fn of(read: &ClientRead, from: u64, room: usize, is_first: bool) -> Self {
        let mut packer =
            Packer { runs: &read.runs, form: &read.form, packed: Vec::new(), room, is_first };
        let (mut next, mut aborted) = (from, BTreeSet::new());
        let mut entries = read.entries.iter();
        let is_whole = loop {
            let Some(entry) = entries.next() else {
                break packer.add_records(next..read.next, None);
            };
            if !packer.add_records(next..entry.offsets.start, None) {
                break false;
            }
            aborted.extend(
                entry.began.filter(|_| entry.is_aborted).map(|began| (began, entry.producer)),
            );
            if !packer.add_entry(entry) {
                break false;
            }
            next = entry.offsets.end;
        };
        let mut packed = packer.packed;
        if is_whole && packed.is_empty() && read.next > from {
            let hole = BatchWriter::new(from, 0);
            let end = read.next.min(hole.reach().end);
            packed = hole.finish(end);
        }
        let listed =
            |(began, producer)| AbortedTransaction { producer, first_offset: began as i64 };
        Self { packed, aborted: aborted.into_iter().map(listed).collect() }
    }
}

/// Each of its methods returns whether all that it was given has fitted.
struct Packer<'a> {
    runs: &'a [Run],
    form: &'a BatchForm,
    packed: Vec<u8>,
    room: usize,
    is_first: bool,
}

impl Packer<'_> {
    fn add_entry(&mut self, entry: &LedgerEntry) -> bool {
        let Some(time) = entry.ended_at else {
            return self.add_records(entry.offsets.clone(), Some(entry));
        };
        let marker =
            BatchWriter::new(entry.offsets.start, 0).in_transaction(entry.producer, entry.epoch);
        let marker = marker.finish_as_marker(!entry.is_aborted, time);
        let fits = marker.len() <= self.room_left(true);
        if fits {
            self.packed.extend(marker);
        }
        fits
    }

    fn add_records(&mut self, offsets: Range<u64>, entry: Option<&LedgerEntry>) -> bool {
        let runs = self.runs_at(&offsets);
        if self.form.switches.is_empty() {
            return self.add_batch(&runs, entry);
        }
        // A batch has one kind of timestamp, and only one time if that is the log's.
        let mut stretches = Vec::<(Range<u64>, Option<Millis>)>::new();
        for (offset, record) in runs.iter().flat_map(|run| (run.offset()..).zip(run.parts())) {
            let append_time = record.timestamp.filter(|_| self.form.has_append_time(offset));
            match stretches.last_mut().filter(|last| last.1 == append_time) {
                Some(last) => last.0.end = offset + 1,
                None => stretches.push((offset..offset + 1, append_time)),
            }
        }
        stretches.iter().all(|(offsets, _)| self.add_batch(&self.runs_at(offsets), entry))
    }

    fn add_batch(&mut self, runs: &[Run], entry: Option<&LedgerEntry>) -> bool {
        let Some(first) = runs.first().map(Run::offset) else { return true };
        let expected = runs.iter().map(Run::stored_size).sum::<usize>().min(self.room);
        let mut batch = BatchWriter::new(first, expected);
        if let Some(entry) = entry {
            batch = batch.in_transaction(entry.producer, entry.epoch);
        }
        if self.form.has_append_time(first) {
            batch = batch.with_append_time();
        }
        let (mut end, reach) = (first, batch.reach().end);
        let is_whole = runs.iter().all(|run| {
            (run.offset()..).zip(run.parts()).all(|(offset, record)| {
                let fits = offset < reach
                    && batch.try_push(offset, record, self.room_left(batch.is_empty()));
                end = if fits { offset + 1 } else { end };
                fits
            })
        });
        if batch.is_empty() {
            return false;
        }
        let batch = batch.finish_compressed(end, self.form.codec);
        // Most reads make one batch, which is then not copied.
        if self.packed.is_empty() {
            self.packed = batch;
        } else {
            self.packed.extend(batch);
        }
        is_whole
    }

    /// The parts of the runs that lie at `offsets`.
    fn runs_at(&self, offsets: &Range<u64>) -> Vec<Run> {
        let later = &self.runs[self.runs.partition_point(|run| run.end() <= offsets.start)..];
        let part = |run: &Run| {
            let (start, end) = (run.offset().max(offsets.start), run.end().min(offsets.end));
            let place = |offset: u64| (offset - run.offset()) as usize;
            (start < end).then(|| run.part(place(start)..place(end), start))
        };
        later.iter().map_while(part).collect()
    }

    fn room_left(&self, is_batch_empty: bool) -> usize {
        if self.is_first && self.packed.is_empty() && is_batch_empty {
            return usize::MAX;
        }
        self.room.saturating_sub(self.packed.len())
    }
}
