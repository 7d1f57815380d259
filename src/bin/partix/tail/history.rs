//! The records that a topic holds, merged by time. Each partition's keep their order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::Printer;
use crate::api::record::Record;
use crate::api::replies::Topic;
use crate::api::{Api, Refusal, Route};

/// What the pages of all partitions should take together.
const MEMORY_BYTES: usize = 32 << 20;
const PAGE_RECORDS: usize = 5_000;
/// How long to wait at records that Kafka holds back for an open transaction.
const TRANSACTION_WAIT_MS: u64 = 2_000;

#[derive(Deserialize)]
struct Page {
    records: VecDeque<Record>,
    next: u64,
}

pub struct History<'a> {
    api: &'a Api,
    topic: &'a Topic,
    partitions: Vec<PartitionPages>,
    /// Lowered if the broker's limit on a read turns out to be lower.
    most_records: usize,
}

struct PartitionPages {
    partition: u32,
    unfetched: Range<u64>,
    page: VecDeque<Record>,
    /// Follows the size of the records, since a read cannot ask for a number of bytes.
    page_records: usize,
}

impl<'a> History<'a> {
    pub fn new(api: &'a Api, topic: &'a Topic, ranges: Vec<(u32, Range<u64>)>) -> Self {
        let ranges = ranges.into_iter().filter(|(_, range)| !range.is_empty());
        let partitions = ranges.map(|(partition, unfetched)| PartitionPages {
            partition,
            unfetched,
            page: VecDeque::new(),
            page_records: 1,
        });
        Self { api, topic, partitions: partitions.collect(), most_records: PAGE_RECORDS }
    }

    pub fn print(&mut self, printer: &mut Printer) -> Result<()> {
        let mut oldest = BinaryHeap::new();
        for index in 0..self.partitions.len() {
            oldest.extend(self.next_time(index, printer)?.map(|time| Reverse((time, index))));
        }
        while let Some(Reverse((_, index))) = oldest.pop() {
            self.partitions[index].page.pop_front().iter().try_for_each(|it| printer.record(it))?;
            if printer.is_done() {
                return Ok(());
            }
            oldest.extend(self.next_time(index, printer)?.map(|time| Reverse((time, index))));
        }
        self.describe_again().map(drop)
    }

    /// The timestamp of a partition's next record, which is fetched if need be.
    fn next_time(&mut self, index: usize, printer: &mut Printer) -> Result<Option<u64>> {
        loop {
            let pages = &self.partitions[index];
            if let Some(record) = pages.page.front() {
                return Ok(Some(record.timestamp.unwrap_or_default()));
            }
            if pages.unfetched.is_empty() {
                return Ok(None);
            }
            match self.fetch(index) {
                Err(error) if matches!(Refusal::status_of(&error), Some(400 | 404)) => {
                    self.recover(index, error, printer)?;
                }
                fetched => fetched?,
            }
        }
    }

    fn fetch(&mut self, index: usize) -> Result<()> {
        let share = MEMORY_BYTES / self.partitions.len();
        let pages = &mut self.partitions[index];
        let (partition, Range { start, end }) = (pages.partition, pages.unfetched.clone());
        let route =
            Route::topic(&self.topic.name).join("partitions").join(partition).join("records");
        let route =
            route.with("offset", start).with("max", pages.page_records.min(self.most_records));
        let mut page: Page = self.api.get(&route)?;
        if page.next <= start {
            page = self.api.get(&route.with("wait_ms", TRANSACTION_WAIT_MS))?;
        }
        ensure!(
            page.next > start,
            "partition {partition} cannot be read from offset {start} yet; \
             a transaction there may still be open"
        );
        let bytes: usize = page.records.iter().map(Record::size).sum();
        let fitting = (share * page.records.len()).checked_div(bytes).unwrap_or(pages.page_records);
        pages.page_records = fitting.clamp(1, PAGE_RECORDS.min(pages.page_records * 100));
        page.records.retain(|record| record.offset < Some(end));
        page.records.iter_mut().for_each(|record| record.partition = Some(partition));
        (pages.page, pages.unfetched.start) = (page.records, page.next);
        Ok(())
    }

    /// Steps over what was evicted, or asks for less at a time. Otherwise `refusal` stands.
    fn recover(
        &mut self,
        index: usize,
        refusal: anyhow::Error,
        printer: &mut Printer,
    ) -> Result<()> {
        let topic = self.describe_again()?;
        let PartitionPages { partition, unfetched, page_records, .. } = &mut self.partitions[index];
        let earliest = topic.offsets.get(*partition as usize).map_or(0, |bounds| bounds.earliest);
        if earliest > unfetched.start {
            printer.gap(*partition, unfetched.start..earliest.min(unfetched.end))?;
            unfetched.start = earliest;
            return Ok(());
        }
        self.most_records = self.most_records.min(*page_records) / 2;
        if self.most_records == 0 { Err(refusal) } else { Ok(()) }
    }

    fn describe_again(&self) -> Result<Topic> {
        let now = self.api.topic(&self.topic.name)?;
        ensure!(now.log == self.topic.log, "topic {:?} was replaced while it was read", now.name);
        Ok(now)
    }
}
