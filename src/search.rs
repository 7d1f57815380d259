//! One step of a search. A log is only read forwards, so each partition is read in windows that
//! move back from its end, and the finds are merged by their timestamps.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::{Duration, SystemTime};

use memchr::memmem::Finder;
use tokio::time::Instant;

use crate::backend::{BackendClient, TopicRequest};
use crate::message::search::{Found, Search};
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::limits::within;
use crate::model::record::Record;
use crate::model::report::{PartitionInfo, TopicInfo};
use crate::reader::{PartitionReader, ScanBudget};

const STEP: ReadSize = ReadSize { records: 250_000, bytes: 32 << 20 };
const STEP_TIME: Duration = Duration::from_secs(2);
const MOST_FOUND: ReadSize = ReadSize { records: 10_000, bytes: 4 << 20 };

/// The broker's thread does nothing else while it looks through one window.
const WINDOW: ReadSize = ReadSize { records: 4_096, bytes: 1 << 20 };

pub(crate) async fn step(client: BackendClient, search: Search) -> Result<Found, Error> {
    within("max", search.max, 1..=MOST_FOUND.records)?;
    let topic = client.ask_topic(&search.topic, TopicRequest::Describe).await?;
    let starts = starts(&search, &topic)?;
    let open = starts.iter().zip(&topic.partitions).filter(|(start, it)| **start > it.earliest);
    let width = search.max.div_ceil(open.count().max(1)) as u64;
    let scan = |(&before, &PartitionInfo { partition, earliest, .. })| {
        let reader = PartitionReader::new(client.clone(), search.topic.clone(), partition);
        let reader = reader.of_incarnation(topic.incarnation);
        PartitionScan { reader, earliest, before, width, oldest_seen: None, found: VecDeque::new() }
    };
    let mut scans = Vec::from_iter(starts.iter().zip(&topic.partitions).map(scan));
    let (filter, mut budget) =
        (Filter::of(&search), ScanBudget::new(STEP, Instant::now() + STEP_TIME));
    let (mut records, mut bytes, mut has_moved) = (Vec::new(), 0, false);

    let place = |(nth, scan): (usize, &PartitionScan)| Some((scan.newest_left()?, nth));
    let mut newest_first = BinaryHeap::from_iter(scans.iter().enumerate().filter_map(place));
    while records.len() < search.max
        && bytes < MOST_FOUND.bytes
        && let Some((_, nth)) = newest_first.pop()
    {
        let scan = &mut scans[nth];
        if let Some(record) = scan.found.pop_front() {
            bytes += record.parts().stored_size();
            records.push(record);
            has_moved = true;
        } else if !budget.is_spent() {
            let resumed_at = scan.resume_at();
            scan.look_further(&filter, &mut budget).await?;
            has_moved |= scan.resume_at() < resumed_at;
        } else if has_moved {
            break;
        } else {
            // The next step would be this one again, so the order between partitions gives way.
            continue;
        }
        newest_first.extend(place((nth, scan)));
    }

    let is_done = scans.iter().all(|scan| scan.newest_left().is_none());
    let resume = Some((topic.incarnation, scans.iter().map(PartitionScan::resume_at).collect()));
    let next = (!is_done).then(|| Search { resume, ..search.clone() });
    Ok(Found { records, searched: budget.records_seen(), next, incarnation: topic.incarnation })
}

/// For each partition, the offset below which to look.
fn starts(search: &Search, topic: &TopicInfo) -> Result<Vec<u64>, Error> {
    match (search.partition, search.before) {
        (Some(partition), _) => drop(topic.partition(partition)?),
        (None, Some(_)) => return Err(Error::invalid("search", "`before` needs a partition")),
        (None, None) => {}
    }
    topic.check_incarnation(search.resume.as_ref().map(|resume| resume.0))?;
    let start = |(nth, it): (usize, &PartitionInfo)| match &search.resume {
        _ if search.partition.is_some_and(|only| only != it.partition) => 0,
        Some((_, offsets)) => it.end.min(offsets.get(nth).copied().unwrap_or(0)),
        None => it.end.min(search.before.unwrap_or(u64::MAX)),
    };
    Ok(topic.partitions.iter().enumerate().map(start).collect())
}

struct Filter<'a> {
    key: Option<&'a [u8]>,
    text: Option<Finder<'a>>,
}

impl<'a> Filter<'a> {
    fn of(search: &'a Search) -> Self {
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

struct PartitionScan {
    reader: PartitionReader,
    earliest: u64,
    /// It has looked at all from here on.
    before: u64,
    /// How many offsets the next window spans. It follows the size of records and of holes.
    width: u64,
    oldest_seen: Option<SystemTime>,
    /// Matches that are not handed out yet, newest first.
    found: VecDeque<Record>,
}

/// The latest time that a partition's next find can have.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum NewestLeft {
    /// Of two with one time, a find comes before more looking.
    At(SystemTime, Reverse<bool>),
    Unknown,
}

impl PartitionScan {
    fn newest_left(&self) -> Option<NewestLeft> {
        match (self.found.front(), self.oldest_seen) {
            (Some(record), _) => Some(NewestLeft::At(record.timestamp(), Reverse(false))),
            _ if self.before <= self.earliest => None,
            (None, Some(time)) => Some(NewestLeft::At(time, Reverse(true))),
            (None, None) => Some(NewestLeft::Unknown),
        }
    }

    fn resume_at(&self) -> u64 {
        self.found.front().map_or(self.before, |record| record.offset() + 1)
    }

    /// Looks through the next window. One that is too much for a read is narrowed until it is not.
    async fn look_further(
        &mut self,
        filter: &Filter<'_>,
        budget: &mut ScanBudget,
    ) -> Result<(), Error> {
        loop {
            let from = self.before.saturating_sub(self.width).max(self.earliest);
            let records = (self.before - from).min(WINDOW.records as u64) as usize;
            let read = self.reader.read(from, ReadSize { records, ..WINDOW }).await?;
            self.earliest = read.gap().map_or(self.earliest, |gap| gap.end);
            let (start, next) = (from.max(self.earliest), read.next_offset());
            // A read gets nowhere only within a Kafka transaction that is open, and shows nothing.
            if start < next && next < self.before {
                self.width = next - start;
                continue;
            }
            let mut window = Vec::from_iter(read);
            window.retain(|record| record.offset() < self.before);
            let bytes = budget.count(&window);
            if 2 * window.len() <= WINDOW.records && 2 * bytes <= WINDOW.bytes {
                self.width = self.width.saturating_mul(2);
            }
            self.oldest_seen = window.first().map(Record::timestamp).or(self.oldest_seen);
            self.found.extend(window.into_iter().rev().filter(|record| filter.matches(record)));
            self.before = from;
            return Ok(());
        }
    }
}
