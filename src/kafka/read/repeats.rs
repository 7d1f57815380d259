//! Telling the repeats that Kafka has stored, for every reader that passes over them. One that meets
//! an idempotency key where no reader of its broker has been reads one window back, to learn the keys
//! that came before.

use std::ops::Range;

use super::keys::{Judged, LogId, Mark, ReadKeys, Stretch};
use super::log::PartitionLog;
use super::unpack::FetchedRuns;
use crate::kafka::net::errors::{Action, retry};
use crate::model::chunk::RecordParts;
use crate::model::error::Error;

/// Records with old timestamps of their publisher's choosing are not found by time. So the reading
/// goes further back by this many, for as long as those have a key from within the window.
const FURTHER_BACK: u64 = 1_000;

const FETCH_BYTES: usize = 1 << 20;

/// Those of the records that were fetched from `offset` which are not new.
pub(crate) async fn judge(
    log: &PartitionLog,
    offset: u64,
    fetched: &FetchedRuns,
) -> Result<Vec<Mark>, Error> {
    let ledger = log.cluster().key_ledger();
    let judge = Judge {
        log,
        id: LogId::new(log.topic(), log.partition(), log.version()),
        keys: log.cluster().read_keys(),
        stretch: fetched.stretch(offset..fetched.next),
    };
    let judged = match judge.by_what_is_known() {
        Ok(Some(judged)) => judged,
        Ok(None) | Err(_) => judge.in_turn().await?,
    };
    ledger.count_repeats(judged.new_repeats);
    Ok(judged.marks)
}

struct Judge<'a> {
    log: &'a PartitionLog,
    id: LogId,
    keys: &'a ReadKeys,
    stretch: Stretch<'a>,
}

impl Judge<'_> {
    fn by_what_is_known(&self) -> Result<Option<Judged>, Error> {
        self.keys.judge(&self.id, &self.stretch)
    }

    async fn in_turn(&self) -> Result<Judged, Error> {
        let _turn = self.keys.turn_to_read_back(&self.id).await;
        let shared_room = self.keys.room.read().await;
        let judged = self.by_reading_back().await;
        drop(shared_room);
        if judged.as_ref().is_err_and(|error| *error == self.keys.no_room(&self.id)) {
            let _all_room = self.keys.room.write().await;
            return self.by_reading_back().await;
        }
        judged
    }

    async fn by_reading_back(&self) -> Result<Judged, Error> {
        let Self { log, id, keys, stretch } = self;
        if let Some(judged) = self.by_what_is_known()? {
            return Ok(judged);
        }
        let Some((_, first)) = stretch.keyed().next() else {
            return Ok(Judged::default());
        };
        if is_compacted(log).await? {
            keys.note_compacted(id);
            return Ok(Judged::default());
        }
        let start = stretch.offsets.start;
        let from = window_start(log, start, first).await?;
        if let Some(end) = keys.furthest_end(id, from..=start) {
            read_each(log, end..start, |between| keys.judge(id, &between).map(drop)).await?;
            if let Some(judged) = self.by_what_is_known()? {
                return Ok(judged);
            }
        }
        let earliest = if from == 0 { 0 } else { log.offset_at(0).await? };
        let mut reading = if from <= earliest {
            keys.check_recoverable(id, earliest, first.publish_time())?;
            keys.begin(from, 0)
        } else {
            keys.begin(from, start)
        };
        read_each(log, from..start, |before| keys.learn(id, &mut reading, &before)).await?;
        keys.finish(id, reading, stretch)
    }
}

/// `false` too if this user may not see it.
async fn is_compacted(log: &PartitionLog) -> Result<bool, Error> {
    let cluster = log.cluster();
    let layout = [cluster.recent_layout(Action::read(log.topic()), None).await?];
    let limits = retry(|| cluster.limits(&layout)).await?;
    Ok(limits.values().any(|limits| limits.is_compacted == Some(true)))
}

/// Where the keys begin that `first`, the next record from `start` on to have one, may repeat.
async fn window_start(
    log: &PartitionLog,
    start: u64,
    first: RecordParts<'_>,
) -> Result<u64, Error> {
    if start == 0 {
        return Ok(0);
    }
    let window = log.cluster().key_ledger().window;
    let since = first.publish_time().saturating_sub(window);
    let by_timestamp = first.timestamp.map_or(since, |own| since.min(own.saturating_sub(window)));
    let mut from = log.offset_at(by_timestamp).await?.min(start);
    while from > 0 {
        let (before, mut has_recent) = (from.saturating_sub(FURTHER_BACK), false);
        let look = |stretch: Stretch<'_>| {
            has_recent |= stretch.keyed().any(|(_, record)| record.publish_time() >= since);
            Ok(())
        };
        read_each(log, before..from, look).await?;
        if !has_recent {
            break;
        }
        from = before;
    }
    Ok(from)
}

/// Gives `take` those of these records that are still held, in stretches that leave no offset out.
async fn read_each(
    log: &PartitionLog,
    offsets: Range<u64>,
    mut take: impl FnMut(Stretch<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut log, mut offset) = (log.clone(), offsets.start);
    while offset < offsets.end {
        let mut fetched = FetchedRuns::default();
        match log.read(offset, FETCH_BYTES).await {
            Err(Error::OffsetOutOfRange { earliest, .. }) if earliest > offset => {
                fetched.next = earliest;
            }
            read => fetched = read?,
        }
        // A new leader may not know yet how far its log can be read.
        if fetched.next <= offset {
            return Err(Action::read(log.topic()).unanswered());
        }
        take(fetched.stretch(offset..fetched.next.min(offsets.end)))?;
        offset = fetched.next;
    }
    Ok(())
}
