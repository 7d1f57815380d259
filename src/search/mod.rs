//! One step of a search. A log is only read forwards, so each partition is read in windows that
//! move back from its end, and the finds are merged by when they were stored.
//!
//! Only timestamps tell that, and a publisher can give any. So a record counts as no older than the
//! newest timestamp before it in its partition, which the log's index of times leads to.

mod order;
mod peak;
mod scan;

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::Instant;

use self::order::Horizon;
use self::peak::Peaks;
use self::scan::{Filter, PartitionScan};
use crate::backend::{BackendClient, TopicRequest};
use crate::message::search::{Found, Search};
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::limits::within;
use crate::model::record::Record;
use crate::model::report::{PartitionInfo, TopicInfo};
use crate::model::time::wall_clock;
use crate::reader::{PartitionReader, ScanBudget};

const STEP: ReadSize = ReadSize { records: 250_000, bytes: 32 << 20 };
const STEP_TIME: Duration = Duration::from_secs(2);
const MOST_FOUND: ReadSize = ReadSize { records: 10_000, bytes: 4 << 20 };

pub(crate) async fn step(client: BackendClient, search: Search) -> Result<Found, Error> {
    within("max", search.max, 1..=MOST_FOUND.records)?;
    let topic = client.ask_topic(&search.topic, TopicRequest::Describe).await?;
    let (spans, incarnation) = (spans(&search, &topic)?, topic.incarnation);
    let step = Step { client, search, incarnation, spans };

    let page = step.merge().await?;

    let resume = Some((incarnation, Vec::from_iter(page.unread.iter().map(|span| span.end))));
    let is_done = page.unread.iter().all(Range::is_empty);
    Ok(Found {
        records: page.finds,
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
    finds: Vec<Record>,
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
            .in_background()
    }

    async fn merge(&self) -> Result<Page, Error> {
        let (open, horizon) = (self.open_partitions(), Horizon::new(wall_clock()));
        let width = self.search.max.div_ceil(open.max(1)) as u64;
        let scan = |(nth, span): (usize, &Range<u64>)| {
            // One partition alone needs no times.
            let peaks = (open > 1).then(|| Peaks::new(self.reader(nth), horizon));
            PartitionScan::new(self.reader(nth), span.clone(), width, horizon, peaks)
        };
        let mut scans = Vec::from_iter(self.spans.iter().enumerate().map(scan));
        let filter = Filter::of(&self.search);
        let mut budget = ScanBudget::new(STEP, Instant::now() + STEP_TIME);
        let (mut finds, mut bytes, mut has_moved) = (Vec::new(), 0, false);
        let mut has_given_way = false;

        let place = |(nth, scan): (usize, &PartitionScan)| Some((scan.newest_left()?, nth));
        let mut by_rank = BTreeSet::from_iter(scans.iter().enumerate().filter_map(place));
        let mut guessing = BTreeSet::new();
        while finds.len() < self.search.max
            && bytes < MOST_FOUND.bytes
            && let Some(&(_, newest)) = by_rank.last()
        {
            // A guess will do to choose where to look, but not to say that a find is the newest.
            let to_check = guessing.first().copied().filter(|_| scans[newest].has_find());
            let nth = to_check.unwrap_or(newest);
            let scan = &mut scans[nth];
            guessing.remove(&nth);
            if let Some(place) = place((nth, scan)) {
                by_rank.remove(&place);
            }
            if let Some(record) = scan.take_find() {
                bytes += record.parts().stored_size();
                finds.push(record);
                has_moved = true;
            } else if !budget.is_spent() && to_check.is_some() {
                scan.check_guess(&mut budget).await?;
            } else if !budget.is_spent() {
                let resumed_at = scan.unread().end;
                scan.look_further(&filter, &mut budget).await?;
                has_moved |= scan.unread().end < resumed_at;
                // In memory a read never waits, so the thread would see to no socket for many windows.
                yield_now().await;
            } else if has_moved {
                break;
            } else {
                // The next step would be this one again, so the order between partitions gives way.
                has_given_way = true;
                continue;
            }
            by_rank.extend(place((nth, scan)));
            guessing.extend(scan.is_guessing().then_some(nth));
        }

        let held = |(nth, scan): (u32, &PartitionScan)| Some((nth, scan.held_from()?));
        Ok(Page {
            held_back: (0..).zip(&scans).filter_map(held).collect(),
            is_disordered: (has_given_way && !finds.is_empty())
                || scans.iter().any(PartitionScan::is_disordered),
            finds,
            searched: scans.iter().map(PartitionScan::passed).sum(),
            unread: scans.iter().map(PartitionScan::unread).collect(),
        })
    }
}
