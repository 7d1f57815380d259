//! Passing over the repeats that Kafka has stored. A lease that first meets an idempotency key reads
//! one window back, to learn the keys that came before its start.

use std::ops::Range;

use crate::kafka::log::PartitionLog;
use crate::model::chunk::{ReadSize, RecordParts, Runs};
use crate::model::error::Error;
use crate::model::idempotency::RepeatFilter;

/// Records with old timestamps of their publisher's choosing are not found by time. So the reading
/// goes further back by this many, for as long as those have a key from within the window.
const FURTHER_BACK: u64 = 1_000;

/// The filter as it would be after the records below `start`. `first` is the next one with a key.
pub(super) async fn read_back(
    log: &PartitionLog,
    start: u64,
    first: RecordParts<'_>,
) -> Result<RepeatFilter, Error> {
    let ledger = log.cluster().key_ledger().clone();
    let since = first.publish_time().saturating_sub(ledger.window);
    let by_timestamp =
        first.timestamp.map_or(since, |own| since.min(own.saturating_sub(ledger.window)));
    let is_recent =
        |record: &RecordParts<'_>| record.repeat_key().is_some() && record.publish_time() >= since;
    let mut from = log.offset_at(by_timestamp).await?.min(start);
    while from > 0 {
        let (before, mut has_recent) = (from.saturating_sub(FURTHER_BACK), false);
        let look = |record: RecordParts<'_>| {
            has_recent |= is_recent(&record);
            Ok(())
        };
        read_each(log, before..from, look).await?;
        if !has_recent {
            break;
        }
        from = before;
    }
    // In the log's order, since it is the first request under a key that stands.
    let mut filter = RepeatFilter::new(ledger);
    let learn = |record: RecordParts<'_>| {
        if is_recent(&record) {
            filter.learn(log.topic(), log.partition(), &record)?;
        }
        Ok(())
    };
    read_each(log, from..start, learn).await?;
    Ok(filter)
}

/// Gives `take` those of these records that are still held.
async fn read_each(
    log: &PartitionLog,
    mut offsets: Range<u64>,
    mut take: impl FnMut(RecordParts<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut log = log.clone();
    while !offsets.is_empty() {
        let fetched = match log.read(offsets.start, 1 << 20).await {
            Err(Error::OffsetOutOfRange { earliest, .. }) if earliest > offsets.start => {
                offsets.start = earliest;
                continue;
            }
            fetched => fetched?,
        };
        let mut runs = Runs::new();
        let next =
            fetched.copy(offsets.start, &mut ReadSize::records(usize::MAX), |run| runs.push(run));
        for run in runs {
            (run.offset()..offsets.end).zip(run.parts()).try_for_each(|(_, it)| take(it))?;
        }
        if next <= offsets.start {
            break;
        }
        offsets.start = next;
    }
    Ok(())
}
