//! The newest timestamp before an offset, found without reading all that lies there.
//!
//! A log tells where its first record at or after a given time lies. The latest time for which that
//! is before the offset is the one that is sought.

use std::ops::Range;

use super::order::Horizon;
use super::scan::WINDOW;
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::time::Millis;
use crate::reader::{PartitionReader, ScanBudget};

/// Publishers that overtake each other leave a peak this near, where one read finds it.
const NEAR: u64 = 256;

/// How far it looks for one that is not.
const FAR: u64 = 4_096;

/// For one partition, and for offsets that fall.
pub(super) struct Peaks {
    reader: PartitionReader,
    horizon: Horizon,
    /// The last that was found. It holds for all that lies after it.
    known: Option<Peak>,
    /// A timestamp in the future or a transaction's marker has kept the index from leading to a peak.
    pub is_in_doubt: bool,
}

#[derive(Clone, Copy)]
struct Peak {
    offset: u64,
    time: Option<Millis>,
}

impl Peaks {
    pub fn new(reader: PartitionReader, horizon: Horizon) -> Self {
        Self { reader, horizon, known: None, is_in_doubt: false }
    }

    /// The newest timestamp before the offset `end`, if any is after `time`.
    pub async fn before(
        &mut self,
        end: u64,
        time: Millis,
        budget: &mut ScanBudget,
    ) -> Result<Option<Millis>, Error> {
        if let Some(known) = self.known.filter(|it| it.offset < end) {
            return Ok(known.time);
        }
        let first = self.reader.locate(time + 1).await?;
        if first >= end {
            return Ok(None);
        }
        let (mut peak, mut is_whole) = self.read(first..end, NEAR, budget).await?;
        if !is_whole && peak.time <= Some(time) {
            (peak, is_whole) = self.read(first..end, FAR, budget).await?;
        }
        match peak.time.filter(|&newest| newest > time) {
            None if is_whole => return Ok(None),
            None => self.is_in_doubt = true,
            Some(_) if is_whole => {}
            Some(newest) => {
                let near = self.close_in(peak.offset..end, newest).await?;
                let (higher, _) = self.read(near..end, 1, budget).await?;
                peak = if higher.time > peak.time { higher } else { peak };
            }
        }
        self.known = Some(peak);
        Ok(peak.time)
    }

    /// Where the peak lies. The first of `offsets` has the time `reached`. It asks about 40 times at most.
    async fn close_in(&self, mut offsets: Range<u64>, mut reached: Millis) -> Result<u64, Error> {
        let mut missed = self.horizon.0 + 1;
        while offsets.end - offsets.start > 1 && reached + 1 < missed {
            let middle = reached.midpoint(missed);
            match self.reader.locate(middle).await? {
                found if found < offsets.end => (offsets.start, reached) = (found, middle),
                _ => missed = middle,
            }
        }
        Ok(offsets.start)
    }

    /// The peak among the first `most` of these, and whether that is all of them.
    async fn read(
        &self,
        offsets: Range<u64>,
        most: u64,
        budget: &mut ScanBudget,
    ) -> Result<(Peak, bool), Error> {
        let records = (offsets.end - offsets.start).min(most) as usize;
        let read = self.reader.read(offsets.start, ReadSize { records, ..WINDOW }).await?;
        let is_whole = read.next_offset() >= offsets.end;
        let records = Vec::from_iter(read);
        budget.count(&records);
        let mut peak = Peak { offset: offsets.start, time: None };
        for record in records.iter().filter(|it| it.offset() < offsets.end) {
            let time = self.horizon.time_of(record);
            if time > peak.time {
                peak = Peak { offset: record.offset(), time };
            }
        }
        Ok((peak, is_whole))
    }
}
