//! Passing over the repeats that Kafka has stored. A lease that first meets an idempotency key reads
//! one window back, to learn the keys that came before its start.

use std::ops::Range;

use crate::kafka::log::PartitionLog;
use crate::model::chunk::{ReadSize, RecordParts, Run};
use crate::model::error::Error;
use crate::model::idempotency::RepeatFilter;
use crate::model::time::Millis;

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
    let (mut filter, mut from) =
        (RepeatFilter::new(ledger), log.offset_at(by_timestamp).await?.min(start));
    learn(&mut filter, log, from..start, since).await?;
    while from > 0
        && learn(&mut filter, log, from.saturating_sub(FURTHER_BACK)..from, since).await?
    {
        from = from.saturating_sub(FURTHER_BACK);
    }
    Ok(filter)
}

/// Returns whether any of these records has a key that was published at `since` or later.
async fn learn(
    filter: &mut RepeatFilter,
    log: &PartitionLog,
    mut offsets: Range<u64>,
    since: Millis,
) -> Result<bool, Error> {
    let (mut log, mut has_any) = (log.clone(), false);
    while !offsets.is_empty() {
        let fetched = match log.read(offsets.start, 1 << 20).await {
            Err(Error::OffsetOutOfRange { earliest, .. }) if earliest > offsets.start => {
                offsets.start = earliest;
                continue;
            }
            fetched => fetched?,
        };
        let note = |run: Run| {
            for (_, record) in (run.offset()..offsets.end).zip(run.parts()) {
                if record.repeat_key().is_some() && record.publish_time() >= since {
                    filter.learn(log.topic(), log.partition(), &record);
                    has_any = true;
                }
            }
        };
        match fetched.copy(offsets.start, &mut ReadSize::records(usize::MAX), note) {
            next if next > offsets.start => offsets.start = next,
            _ => break,
        }
    }
    Ok(has_any)
}
