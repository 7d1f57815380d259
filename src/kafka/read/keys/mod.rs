//! What all of a broker's readers know of the keys in a log that stores repeats.
//!
//! A verdict depends on the log alone, so a record is judged once, by whichever reader comes to it
//! first. A partition has several [`Reading`]s only while its readers are far apart, and those become
//! one when they meet. All of this can be learnt from the log again, which is what makes room: the
//! keys that have gone unused for longest are given up, and their next reader reads them back.

mod filter;
mod reading;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Mutex as Turn, OwnedMutexGuard, RwLock};

pub(crate) use self::filter::Verdict;
pub(crate) use self::reading::{Mark, Stretch};
use self::reading::{NoRoom, Reading};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::idempotency::KeyLedger;
use crate::model::position::LogVersion;
use crate::model::time::Millis;

/// Making room looks at many keys, so it must free this fraction of the limit.
const LEAST_FREED_DIVISOR: usize = 1024;

const MOST_READINGS_OF_A_LOG: usize = 256;

/// A topic that was seen to be compacted is taken to be so for this long.
const POLICY_AGE: Duration = Duration::from_secs(30);

/// One partition under one leader, since the next may have other records at the same offsets.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct LogId {
    topic: Name,
    partition: u32,
    incarnation: u64,
    epoch: Option<i32>,
}

impl LogId {
    pub fn new(topic: &str, partition: u32, LogVersion { incarnation, epoch }: LogVersion) -> Self {
        Self { topic: topic.into(), partition, incarnation, epoch }
    }
}

/// The verdicts on a stretch.
#[derive(Debug, Default)]
pub(crate) struct Judged {
    pub marks: Vec<Mark>,
    /// How many repeats no reader had met before.
    pub new_repeats: usize,
}

pub(crate) struct ReadKeys {
    /// Its own, so that the keys which were read leave room for those that are sent.
    ledger: Arc<KeyLedger>,
    logs: Mutex<Logs>,
    /// Keys that are being read back cannot be given up. So whoever reads back shares this, and one
    /// who then finds no room tries again with all of it.
    pub room: RwLock<()>,
}

type Logs = HashMap<LogId, KnownLog>;

#[derive(Default)]
struct KnownLog {
    /// In the log's order, and none touches the next.
    readings: Vec<Reading>,
    turn: Arc<Turn<()>>,
    seen_compacted: Option<Instant>,
}

impl ReadKeys {
    pub fn new(limits: &KeyLedger) -> Self {
        let ledger = KeyLedger::with_limits(limits.window, limits.most_keys);
        Self { ledger, logs: Mutex::default(), room: RwLock::default() }
    }

    /// `None` if that takes keys from before the stretch, which must be read back.
    pub fn judge(&self, log: &LogId, stretch: &Stretch<'_>) -> Result<Option<Judged>, Error> {
        let has_keys = stretch.keyed().next().is_some();
        let mut logs = self.logs.lock();
        let known = logs.get_mut(log);
        if known.as_ref().is_some_and(|known| known.is_compacted()) {
            return Ok(Some(Judged::default()));
        }
        let Some(mut reading) = known.and_then(|known| known.take_reading_for(stretch)) else {
            return Ok((!has_keys).then(Judged::default));
        };
        if has_keys {
            reading.used = Instant::now();
        }
        self.judge_and_keep(&mut logs, log, reading, stretch).map(Some)
    }

    /// A log's readers read back one at a time, since the first may spare the rest their work.
    pub async fn turn_to_read_back(&self, log: &LogId) -> OwnedMutexGuard<()> {
        let turn = self.logs.lock().entry(log.clone()).or_default().turn.clone();
        turn.lock_owned().await
    }

    /// The furthest of these offsets from which [`Self::judge`] can go on.
    pub fn furthest_end(&self, log: &LogId, among: RangeInclusive<u64>) -> Option<u64> {
        let logs = self.logs.lock();
        let with_keys = logs.get(log)?.readings.iter().filter(|it| it.keys().is_some());
        with_keys.map(|reading| reading.end).rfind(|end| among.contains(end))
    }

    /// A reading that is its caller's alone until [`Self::finish`]. It learns keys from `began` on,
    /// and its verdicts hold from `start`.
    pub fn begin(&self, began: u64, start: u64) -> Reading {
        Reading::new(self.ledger.clone(), began, start)
    }

    pub fn learn(
        &self,
        log: &LogId,
        reading: &mut Reading,
        stretch: &Stretch<'_>,
    ) -> Result<(), Error> {
        let make_room = || self.make_room(&mut self.logs.lock());
        reading.advance(stretch, make_room).map_err(|NoRoom| self.no_room(log))?;
        reading.drop_old_marks();
        Ok(())
    }

    /// Judges the stretch that `reading` has come to, and shares the reading.
    pub fn finish(
        &self,
        log: &LogId,
        mut reading: Reading,
        stretch: &Stretch<'_>,
    ) -> Result<Judged, Error> {
        reading.used = Instant::now();
        self.judge_and_keep(&mut self.logs.lock(), log, reading, stretch)
    }

    /// Fails if keys that matter to a record of this time were given up, and the log, which now
    /// begins at `earliest`, no longer has them.
    pub fn check_recoverable(&self, log: &LogId, earliest: u64, time: Millis) -> Result<(), Error> {
        let logs = self.logs.lock();
        let mut readings = logs.get(log).into_iter().flat_map(|known| &known.readings);
        if readings.any(|it| it.has_given_up(earliest, time)) {
            Err(self.no_room(log))
        } else {
            Ok(())
        }
    }

    /// Keys mean nothing in such a log, since compaction may leave a repeat and remove its first.
    pub fn note_compacted(&self, log: &LogId) {
        let mut logs = self.logs.lock();
        let known = logs.entry(log.clone()).or_default();
        known.readings.clear();
        known.seen_compacted = Some(Instant::now());
    }

    pub fn no_room(&self, LogId { topic, partition, .. }: &LogId) -> Error {
        let reason = format!(
            "{} idempotency keys are too few to tell the repeats in partition {partition} of topic \
             {topic:?}; raise the broker's limit idempotency_keys, or shorten its \
             idempotency_window",
            self.ledger.most_keys
        );
        Error::invalid("limit", reason)
    }

    /// Drops the readings that have met no key for longer than a window.
    pub fn sweep(&self) {
        let idle = self.ledger.window.saturating_add(self.ledger.time_between_sweeps());
        let idle = Duration::from_millis(idle as u64);
        self.logs.lock().retain(|_, known| {
            known.readings.retain(|reading| reading.used.elapsed() <= idle);
            let is_read_back = Arc::strong_count(&known.turn) > 1;
            !known.readings.is_empty() || is_read_back || known.is_compacted()
        });
    }

    pub fn forget(&self, topic: &str) {
        self.logs.lock().retain(|log, _| log.topic != topic);
    }

    fn judge_and_keep(
        &self,
        logs: &mut Logs,
        log: &LogId,
        mut reading: Reading,
        stretch: &Stretch<'_>,
    ) -> Result<Judged, Error> {
        let advanced = reading.advance(stretch, || self.make_room(logs));
        let marks = reading.marks_in(&stretch.offsets);
        logs.entry(log.clone()).or_default().keep(reading);
        let new_repeats = advanced.map_err(|NoRoom| self.no_room(log))?;
        Ok(Judged { marks, new_repeats })
    }

    #[cold]
    fn make_room(&self, logs: &mut Logs) -> bool {
        let has_room = || self.ledger.has_room_for(1 + self.ledger.most_keys / LEAST_FREED_DIVISOR);
        let readings = logs.values_mut().flat_map(|known| &mut known.readings);
        let mut with_keys = Vec::from_iter(readings.filter(|it| it.keys().is_some()));
        with_keys.sort_by_key(|reading| reading.used);
        with_keys.into_iter().take_while(|_| !has_room()).for_each(Reading::give_up_keys);
        has_room()
    }
}

impl KnownLog {
    fn is_compacted(&self) -> bool {
        self.seen_compacted.is_some_and(|seen| seen.elapsed() < POLICY_AGE)
    }

    fn take_reading_for(&mut self, stretch: &Stretch<'_>) -> Option<Reading> {
        let place = self.readings.iter().position(|it| it.can_judge(&stretch.offsets))?;
        Some(self.readings.remove(place))
    }

    fn keep(&mut self, reading: Reading) {
        let mut apart = std::mem::take(&mut self.readings);
        apart.insert(apart.partition_point(|it| it.start <= reading.start), reading);
        for next in apart {
            match self.readings.last_mut() {
                Some(last) if next.start <= last.end => last.absorb(next),
                _ => self.readings.push(next),
            }
        }
        self.readings.iter_mut().for_each(Reading::drop_old_marks);
        if self.readings.len() > MOST_READINGS_OF_A_LOG {
            let places = 0..self.readings.len();
            let stalest = places.min_by_key(|&place| self.readings[place].used);
            self.readings.remove(stalest.unwrap_or(0));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use proptest::prelude::*;

    use super::filter::RepeatFilter;
    use super::*;
    use crate::model::chunk::{Chunk, RecordParts, Run};
    use crate::model::headers;
    use crate::model::idempotency::KEY_HEADER;

    /// A record for each idempotency key and value, all within one window.
    fn log_of(requests: &[(u16, u8)]) -> [Run; 1] {
        let mut chunk = Chunk::default();
        for (key, value) in requests {
            let mut headers = Vec::new();
            headers::push(&mut headers, KEY_HEADER, Some(&key.to_be_bytes()));
            let value = Some(std::slice::from_ref(value));
            chunk.push(RecordParts { key: None, value, headers: &headers, timestamp: Some(0) });
        }
        [Run::new(chunk, 0)]
    }

    fn id(partition: u32) -> LogId {
        LogId::new("t", partition, LogVersion { incarnation: 1, epoch: None })
    }

    /// As a reader does it, whose verdicts from before its start are of no use to others.
    fn read(keys: &ReadKeys, log: &LogId, runs: &[Run], offsets: Range<u64>) -> Vec<Verdict> {
        let stretch = Stretch { offsets: offsets.clone(), runs };
        let judged = keys.judge(log, &stretch).unwrap().unwrap_or_else(|| {
            let mut reading = keys.begin(0, offsets.start);
            keys.learn(log, &mut reading, &Stretch { offsets: 0..offsets.start, runs }).unwrap();
            keys.finish(log, reading, &stretch).unwrap()
        });
        let mark = |offset| judged.marks.iter().find(|mark| mark.offsets.contains(&offset));
        offsets.map(|offset| mark(offset).map_or(Verdict::New, |mark| mark.verdict)).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn readers_anywhere_get_a_lone_readers_verdicts_in_the_room_of_one_partition(
            requests in prop::collection::vec((0..20u16, 0..2u8), 100),
            reads in prop::collection::vec((0..2u32, 0..90u64, 1..10u64), 1..60),
        ) {
            let runs = log_of(&requests);
            let mut lone = RepeatFilter::new(KeyLedger::with_limits(1_000, 40));
            let verdicts = Vec::from_iter((0..).zip(runs[0].parts()).map(|(at, it)| lone.learn(at, &it).unwrap()));
            let keys = ReadKeys::new(&KeyLedger::with_limits(1_000, 40));
            for (partition, start, count) in reads {
                let read = read(&keys, &id(partition), &runs, start..start + count);
                prop_assert_eq!(&read[..], &verdicts[start as usize..][..count as usize]);
            }
        }
    }

    #[test]
    fn readings_that_meet_become_one_which_holds_each_key_once() {
        let runs = log_of(&Vec::from_iter((0..100).map(|key| (key, 0))));
        let keys = ReadKeys::new(&KeyLedger::with_limits(1_000, 1_000));
        for offsets in [90..100, 40..50, 0..10, 10..40, 50..90] {
            read(&keys, &id(0), &runs, offsets);
        }
        assert_eq!(keys.logs.lock()[&id(0)].readings.len(), 1);
        assert!(keys.ledger.has_room_for(900) && !keys.ledger.has_room_for(901));
    }

    #[test]
    fn marks_are_limited_and_a_reader_behind_them_must_read_back() {
        let runs = log_of(&Vec::from_iter((0..10_000).map(|n| (n % 2 * n, 0))));
        let keys = ReadKeys::new(&KeyLedger::with_limits(1_000, 5_001));
        let can_judge = |offsets| keys.judge(&id(0), &Stretch { offsets, runs: &runs }).unwrap();
        keys.finish(&id(0), keys.begin(0, 0), &Stretch { offsets: 0..10_000, runs: &runs })
            .unwrap();
        assert!(can_judge(0..10).is_some());
        read(&keys, &id(1), &runs, 0..10);
        assert!(can_judge(0..10).is_none());
        assert_eq!(can_judge(9_990..10_000).unwrap().marks.len(), 5);
    }
}
