//! Looking through one partition from its end back.

use std::collections::VecDeque;
use std::ops::Range;

use memchr::memmem::Finder;

use super::order::{Horizon, Rank};
use super::peak::Peaks;
use crate::message::search::Search;
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::record::Record;
use crate::model::time::{Millis, to_millis};
use crate::reader::{PartitionReader, ScanBudget};

/// The broker's thread does nothing else while it looks through one window. But on Kafka each costs
/// questions to the cluster.
pub(super) const WINDOW: ReadSize = ReadSize { records: 16_384, bytes: 1 << 20 };

pub(super) struct Filter<'a> {
    key: Option<&'a [u8]>,
    text: Option<Finder<'a>>,
}

impl<'a> Filter<'a> {
    pub fn of(search: &'a Search) -> Self {
        Self { key: search.key.as_deref(), text: search.text.as_deref().map(Finder::new) }
    }

    fn matches(&self, record: &Record) -> bool {
        let holds = |text: &Finder| {
            let headers = record.headers().map(|(_, value)| value);
            let mut fields = record.key().into_iter().chain([record.value()]).chain(headers);
            fields.any(|field| text.find(field).is_some())
        };
        self.key.is_none_or(|key| record.key() == Some(key)) && self.text.as_ref().is_none_or(holds)
    }
}

pub(super) struct PartitionScan {
    reader: PartitionReader,
    horizon: Horizon,
    peaks: Option<Peaks>,
    earliest: u64,
    /// It has looked at all from here on.
    before: u64,
    /// How many offsets the next window spans. It follows the size of records and of holes.
    width: u64,
    seen: u64,
    oldest_seen: Option<Rank>,
    /// That rank goes by the record's own timestamp, and a newer one may lie before it.
    is_guessing: bool,
    /// An open transaction has hidden all from here on.
    held_from: Option<u64>,
    /// It has seen a record whose timestamp is not the time that it counts at.
    is_disordered: bool,
    /// Matches that are not handed out yet, newest first.
    found: VecDeque<Find>,
}

struct Find {
    record: Record,
    rank: Rank,
    /// How many records the scan had seen before it came to this one.
    seen_before: u64,
}

/// The highest rank that a partition's next find can have, unless its scan is guessing.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NewestLeft {
    At(Rank),
    Unknown,
}

impl PartitionScan {
    pub fn new(
        reader: PartitionReader,
        span: Range<u64>,
        width: u64,
        horizon: Horizon,
        peaks: Option<Peaks>,
    ) -> Self {
        Self {
            reader,
            horizon,
            peaks,
            earliest: span.start,
            before: span.end,
            width,
            seen: 0,
            oldest_seen: None,
            is_guessing: false,
            held_from: None,
            is_disordered: false,
            found: VecDeque::new(),
        }
    }

    pub fn newest_left(&self) -> Option<NewestLeft> {
        match self.found.front() {
            Some(find) => Some(NewestLeft::At(find.rank)),
            None if self.before <= self.earliest => None,
            None => Some(self.oldest_seen.map_or(NewestLeft::Unknown, NewestLeft::At)),
        }
    }

    pub fn is_guessing(&self) -> bool {
        self.is_guessing && self.before > self.earliest
    }

    pub fn has_find(&self) -> bool {
        !self.found.is_empty()
    }

    pub fn take_find(&mut self) -> Option<Record> {
        self.found.pop_front().map(|find| find.record)
    }

    /// The offsets that a later step has to look at.
    pub fn unread(&self) -> Range<u64> {
        self.earliest..self.found.front().map_or(self.before, |find| find.record.offset() + 1)
    }

    /// How many records lie between those and where it began.
    pub fn passed(&self) -> u64 {
        self.found.front().map_or(self.seen, |find| find.seen_before)
    }

    pub fn held_from(&self) -> Option<u64> {
        self.held_from
    }

    pub fn is_disordered(&self) -> bool {
        self.is_disordered || self.peaks.as_ref().is_some_and(|it| it.is_in_doubt)
    }

    pub async fn look_further(
        &mut self,
        filter: &Filter<'_>,
        budget: &mut ScanBudget,
    ) -> Result<(), Error> {
        let window = self.read_window().await?;
        let bytes = budget.count(&window);
        if 2 * window.len() <= WINDOW.records && 2 * bytes <= WINDOW.bytes {
            self.width = self.width.saturating_mul(2);
        }
        let Some(first) = window.first() else { return Ok(()) };
        let matches = Vec::from_iter(window.iter().map(|record| filter.matches(record)));
        // For a look-up by time Kafka unpacks a batch. One for each window would have it pause
        // to collect garbage, and all publishers with it.
        self.is_guessing = self.peaks.is_some() && !matches.contains(&true);
        let peak = match self.is_guessing {
            true => None,
            false => self.peak_before(first.offset(), to_millis(first.timestamp()), budget).await?,
        };
        let times = self.horizon.times(&window, peak);
        for ((record, time), is_match) in window.into_iter().zip(times).zip(matches).rev() {
            let rank = Rank::new(time, record.offset(), self.oldest_seen);
            self.is_disordered |= time != to_millis(record.timestamp())
                || self.oldest_seen.is_some_and(|it| it.time < time);
            if is_match {
                self.found.push_back(Find { record, rank, seen_before: self.seen });
            }
            self.seen += 1;
            self.oldest_seen = Some(rank);
        }
        Ok(())
    }

    pub async fn check_guess(&mut self, budget: &mut ScanBudget) -> Result<(), Error> {
        self.is_guessing = false;
        let Some(guess) = self.oldest_seen else { return Ok(()) };
        let peak = self.peak_before(guess.offset, guess.time, budget).await?;
        if let Some(time) = peak.filter(|&it| it > guess.time) {
            self.oldest_seen = Some(Rank::new(time, guess.offset, None));
            self.is_disordered = true;
        }
        Ok(())
    }

    /// A record in the future is left there, so that a clock that runs ahead hides nothing.
    async fn peak_before(
        &mut self,
        offset: u64,
        timestamp: Millis,
        budget: &mut ScanBudget,
    ) -> Result<Option<Millis>, Error> {
        match &mut self.peaks {
            Some(peaks) if timestamp <= self.horizon.0 => {
                peaks.before(offset, timestamp, budget).await
            }
            _ => Ok(None),
        }
    }

    /// The next window, oldest first. One that is too much for a read is narrowed until it is not.
    async fn read_window(&mut self) -> Result<Vec<Record>, Error> {
        loop {
            let from = self.before.saturating_sub(self.width).max(self.earliest);
            let records = (self.before - from).min(WINDOW.records as u64) as usize;
            let read = self.reader.read(from, ReadSize { records, ..WINDOW }).await?;
            self.earliest = read.gap().map_or(self.earliest, |gap| gap.end);
            let (start, next) = (from.max(self.earliest), read.next_offset());
            if start < next && next < self.before {
                self.width = next - start;
                continue;
            }
            // A read gets nowhere only behind a transaction that is open, and shows nothing.
            if next <= start && start < self.before {
                self.held_from = Some(start);
            }
            let mut window = Vec::from_iter(read);
            window.retain(|record| record.offset() < self.before);
            self.before = from;
            return Ok(window);
        }
    }
}
