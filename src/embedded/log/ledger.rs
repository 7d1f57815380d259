//! What a log knows of Kafka clients' writes beyond their records: which offsets belong to which
//! transaction, and which are hidden from partix's own readers. For most logs it stays empty.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::model::transaction::LedgerEntry;

/// What an entry counts as in its topic's budget, with its hidden range and the deque's spare room.
pub(in crate::embedded) const ENTRY_BYTES: usize = 96;

/// What the topic's state has decided.
#[derive(Default)]
pub(in crate::embedded) struct LedgerChange {
    /// It lies past all earlier ones.
    pub entry: Option<LedgerEntry>,
    /// The batches of the transaction that `entry` aborts, or else repeats.
    pub hidden: Vec<Range<u64>>,
    /// Where the first open transaction now begins.
    pub open_from: Option<u64>,
}

#[derive(Default)]
pub(in crate::embedded) struct Ledger {
    entries: VecDeque<LedgerEntry>,
    /// The start of each hidden range, by its end.
    hidden: BTreeMap<u64, u64>,
    open_from: Option<u64>,
}

impl Ledger {
    pub fn apply(&mut self, LedgerChange { entry, hidden, open_from }: LedgerChange) {
        let aborts = entry.as_ref().is_some_and(|it| it.is_aborted);
        for range in hidden {
            let place = self.first_past(range.start);
            if let Some(batch) = self.entries.get_mut(place).filter(|it| it.offsets == range) {
                batch.is_aborted = aborts;
            }
            self.hidden.insert(range.end, range.start);
        }
        self.entries.extend(entry);
        self.open_from = open_from;
    }

    /// `end`, or else where a transaction that is open begins before it.
    pub fn stable_below(&self, end: u64) -> u64 {
        self.open_from.map_or(end, |first| first.min(end))
    }

    pub fn is_hidden(&self, offset: u64) -> bool {
        self.hidden_past(offset).next().is_some_and(|range| range.start <= offset)
    }

    /// The parts of `offsets` between the hidden ranges, in order. Some may be empty.
    pub fn shown_in(&self, offsets: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let (mut next, end) = (offsets.start, offsets.end);
        let hidden = self.hidden_past(next).take_while(move |range| range.start < end);
        let up_to =
            move |hidden: Range<u64>| std::mem::replace(&mut next, hidden.end)..hidden.start;
        hidden.chain(std::iter::once(end..end)).map(up_to)
    }

    pub fn entries_in(&self, offsets: Range<u64>) -> impl Iterator<Item = &LedgerEntry> {
        let later = self.entries.range(self.first_past(offsets.start)..);
        later.take_while(move |entry| entry.offsets.start < offsets.end)
    }

    /// How many entries end at or below `offset`.
    pub fn count_below(&self, offset: u64) -> usize {
        self.first_past(offset)
    }

    /// Forgets all that ends at or below `offset`. `each` gets the offset at which an entry was counted.
    pub fn forget_below(&mut self, offset: u64, mut each: impl FnMut(u64)) {
        while let Some(entry) = self.entries.pop_front_if(|first| first.offsets.end <= offset) {
            each(entry.offsets.end - 1);
        }
        while let Some(first) = self.hidden.first_entry().filter(|it| *it.key() <= offset) {
            first.remove();
        }
        if self.entries.capacity() > 4 * self.entries.len() {
            self.entries.shrink_to(2 * self.entries.len());
        }
    }

    fn hidden_past(&self, offset: u64) -> impl Iterator<Item = Range<u64>> {
        self.hidden.range(offset.saturating_add(1)..).map(|(&end, &start)| start..end)
    }

    fn first_past(&self, offset: u64) -> usize {
        self.entries.partition_point(|entry| entry.offsets.end <= offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hiding(hidden: &[Range<u64>]) -> Ledger {
        let mut ledger = Ledger::default();
        ledger.apply(LedgerChange { hidden: hidden.to_vec(), ..Default::default() });
        ledger
    }

    #[test]
    fn what_is_shown_is_what_is_not_hidden_wherever_a_read_begins_and_ends() {
        let ledger = hiding(&[7..9, 2..4, 4..5]);
        assert!((0..11).filter(|&it| ledger.is_hidden(it)).eq([2, 3, 4, 7, 8]));
        for (start, end) in (0..11).flat_map(|start| (0..11).map(move |end| (start, end))) {
            let expected = (start..end).filter(|&it| !ledger.is_hidden(it));
            assert!(ledger.shown_in(start..end).flatten().eq(expected), "{start}..{end}");
        }
    }

    #[test]
    fn a_range_stays_hidden_until_all_of_it_is_forgotten() {
        let mut ledger = hiding(&[2..4, 7..9]);
        ledger.forget_below(8, drop);
        assert_eq!([3, 8].map(|it| ledger.is_hidden(it)), [false, true]);
    }
}
