//! One step of a search. A log is only read forwards, so each partition is read in windows that
//! move back from its end, and the finds are merged by when they were stored.
//!
//! Only timestamps tell that, and a publisher can give any. An old one hides the newer ones below
//! it, so a step checks its result, and merges once more if it learns of some.

mod order;
mod scan;

use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use self::order::Landmarks;
use self::scan::{Filter, PartitionScan, WINDOW};
use crate::backend::{BackendClient, TopicRequest};
use crate::message::search::{Found, Search};
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::limits::within;
use crate::model::position::Position;
use crate::model::record::Record;
use crate::model::report::{PartitionInfo, TopicInfo};
use crate::model::time::wall_clock;
use crate::reader::{PartitionReader, ScanBudget};

const STEP: ReadSize = ReadSize { records: 250_000, bytes: 32 << 20 };
const STEP_TIME: Duration = Duration::from_secs(2);
const MOST_FOUND: ReadSize = ReadSize { records: 10_000, bytes: 4 << 20 };

const CHECK: ReadSize = ReadSize { records: 50_000, bytes: 8 << 20 };
const CHECK_TIME: Duration = Duration::from_millis(500);

pub(crate) async fn step(client: BackendClient, search: Search) -> Result<Found, Error> {
    within("max", search.max, 1..=MOST_FOUND.records)?;
    let topic = client.ask_topic(&search.topic, TopicRequest::Describe).await?;
    let (spans, incarnation) = (spans(&search, &topic)?, topic.incarnation);
    let step = Step { client, search, incarnation, spans };

    let mut landmarks = vec![Landmarks::new(wall_clock()); step.spans.len()];
    let mut page = step.merge(&landmarks).await?;
    if step.open_partitions() > 1 && step.learn_from(&page, &mut landmarks).await? {
        page = step.merge(&landmarks).await?;
    }

    let resume = Some((incarnation, Vec::from_iter(page.unread.iter().map(|span| span.end))));
    let is_done = page.unread.iter().all(Range::is_empty);
    Ok(Found {
        records: page.finds.into_iter().map(|(_, record)| record).collect(),
        searched: page.searched,
        held_back: page.held_back,
        is_disordered: page.is_disordered,
        next: (!is_done).then_some(Search { resume, ..step.search }),
        incarnation,
    })
}

/// For each partition, the offsets that are left to look at.
fn spans(search: &Search, topic: &TopicInfo) -> Result<Vec<Range<u64>>, Error> {
    match (search.partition, search.before) {
        (Some(partition), _) => drop(topic.partition(partition)?),
        (None, Some(_)) => return Err(Error::invalid("search", "`before` needs a partition")),
        (None, None) => {}
    }
    for (incarnation, _) in [&search.resume, &search.since].into_iter().flatten() {
        topic.check_incarnation(Some(*incarnation))?;
    }
    let span = |(nth, it): (usize, &PartitionInfo)| {
        let offset_in = |(_, offsets): &(u64, Vec<u64>)| offsets.get(nth).copied().unwrap_or(0);
        let start = search.since.as_ref().map_or(0, offset_in);
        let end = match &search.resume {
            _ if search.partition.is_some_and(|only| only != it.partition) => 0,
            Some(resume) => offset_in(resume),
            None => search.before.unwrap_or(u64::MAX),
        };
        start.max(it.earliest)..end.min(it.end)
    };
    Ok(topic.partitions.iter().enumerate().map(span).collect())
}

struct Step {
    client: BackendClient,
    search: Search,
    incarnation: u64,
    spans: Vec<Range<u64>>,
}

struct Page {
    /// Each with the time that gave it its place.
    finds: Vec<(SystemTime, Record)>,
    /// The records that the page has passed. Those read ahead count in a later step.
    searched: u64,
    /// What is left of each partition.
    unread: Vec<Range<u64>>,
    held_back: Vec<(u32, u64)>,
    is_disordered: bool,
}

impl Step {
    fn open_partitions(&self) -> usize {
        self.spans.iter().filter(|span| !span.is_empty()).count()
    }

    fn reader(&self, partition: usize) -> PartitionReader {
        PartitionReader::new(self.client.clone(), self.search.topic.clone(), partition as u32)
            .of_incarnation(self.incarnation)
    }

    async fn merge(&self, landmarks: &[Landmarks]) -> Result<Page, Error> {
        let width = self.search.max.div_ceil(self.open_partitions().max(1)) as u64;
        let scan = |(nth, span): (usize, &Range<u64>)| {
            PartitionScan::new(self.reader(nth), span.clone(), width, &landmarks[nth])
        };
        let mut scans = Vec::from_iter(self.spans.iter().enumerate().map(scan));
        let filter = Filter::of(&self.search);
        let mut budget = ScanBudget::new(STEP, Instant::now() + STEP_TIME);
        let (mut finds, mut bytes, mut has_moved) = (Vec::new(), 0, false);

        let place = |(nth, scan): (usize, &PartitionScan)| Some((scan.newest_left()?, nth));
        let mut newest_first = BinaryHeap::from_iter(scans.iter().enumerate().filter_map(place));
        while finds.len() < self.search.max
            && bytes < MOST_FOUND.bytes
            && let Some((_, nth)) = newest_first.pop()
        {
            let scan = &mut scans[nth];
            if let Some((time, record)) = scan.take_find() {
                bytes += record.parts().stored_size();
                finds.push((time, record));
                has_moved = true;
            } else if !budget.is_spent() {
                let resumed_at = scan.unread().end;
                scan.look_further(&filter, &mut budget).await?;
                has_moved |= scan.unread().end < resumed_at;
            } else if has_moved {
                break;
            } else {
                // The next step would be this one again, so the order between partitions gives way.
                continue;
            }
            newest_first.extend(place((nth, scan)));
        }

        let held = |(nth, scan): (u32, &PartitionScan)| Some((nth, scan.held_from()?));
        Ok(Page {
            held_back: (0..).zip(&scans).filter_map(held).collect(),
            is_disordered: scans.iter().any(PartitionScan::is_disordered),
            finds,
            searched: scans.iter().map(PartitionScan::passed).sum(),
            unread: scans.iter().map(PartitionScan::unread).collect(),
        })
    }

    /// Notes the records that came too late in `page`, or should have been in it, and says if there are any.
    async fn learn_from(&self, page: &Page, landmarks: &mut [Landmarks]) -> Result<bool, Error> {
        let mut newer = vec![Vec::new(); landmarks.len()];
        let Some(mut oldest) = page.finds.first().map(|(time, _)| *time) else { return Ok(false) };
        for (time, record) in &page.finds {
            if *time > oldest {
                newer[record.partition() as usize].push((record.offset(), *time));
            }
            oldest = oldest.min(*time);
        }

        let mut budget = ScanBudget::new(CHECK, Instant::now() + CHECK_TIME);
        let firsts = self.first_offsets_after(oldest).await?;
        for (nth, (first, unread)) in firsts.into_iter().zip(&page.unread).enumerate() {
            if first < unread.end && !unread.is_empty() && !budget.is_spent() {
                let records = (unread.end - first).min(WINDOW.records as u64) as usize;
                let read = self.reader(nth).read(first, ReadSize { records, ..WINDOW }).await?;
                let window = Vec::from_iter(read);
                budget.count(&window);
                let times = window.iter().map(|it| (it.offset(), it.timestamp()));
                newer[nth].extend(times.filter(|&(at, time)| at < unread.end && time > oldest));
            }
        }

        landmarks.iter_mut().zip(newer).for_each(|(known, newer)| known.set(newer));
        Ok(landmarks.iter().any(|known| !known.is_empty()))
    }

    /// For each partition, where its first record with a later timestamp lies.
    async fn first_offsets_after(&self, time: SystemTime) -> Result<Vec<u64>, Error> {
        let after = Position::Time(time.checked_add(Duration::from_millis(1)).unwrap_or(time));
        let locate = |reply| TopicRequest::Locate(after, None, reply);
        self.client.ask_topic(&self.search.topic, locate).await
    }
}
