//! What a lease has fetched and not yet scheduled, and how far in time each input is read. It does no I/O.
//!
//! Inputs are merged by timestamp, the earlier input first on a tie. So a record waits until each other input
//! has shown a later one, or has been read to an end that was seen after it. Timers go by the same ends.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::pacing::{Delay, Released};
use crate::lease::{Input, PerInput};
use crate::model::chunk::Runs;
use crate::model::time::Millis;

/// When a fetch came or a look at the ends began. Many may share a millisecond, so the fetches are counted too.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    time: Millis,
    fetches: u64,
}

impl Moment {
    const NEVER: Self = Self { time: Millis::MIN, fetches: 0 };
}

/// The times by which one input's records are merged.
///
/// A timestamp that is ahead of the clock tells nothing. Such a record was stored before the next that has a
/// true one, and takes that one's time. So it holds that one up no longer than is right.
struct Times {
    fetched: Moment,
    /// The offset and the timestamp of each true record that follows a false one.
    stand_ins: Vec<(u64, Millis)>,
    /// For the false ones that end the fetch.
    last_stand_in: Millis,
    last_true: Millis,
}

impl Times {
    const NONE: Self = Self {
        fetched: Moment::NEVER,
        stand_ins: Vec::new(),
        last_stand_in: Millis::MIN,
        last_true: Millis::MIN,
    };

    fn note_fetch(&mut self, runs: &Runs, fetched: Moment, has_more: bool) {
        self.fetched = fetched;
        self.stand_ins.clear();
        let mut follows_false = false;
        for (offset, record) in runs.iter().flat_map(|run| (run.offset()..).zip(run.parts())) {
            let stamp = record.timestamp.unwrap_or(0);
            let is_false = stamp > fetched.time;
            if !is_false {
                self.stand_ins.extend(follows_false.then_some((offset, stamp)));
                self.last_true = stamp;
            }
            follows_false = is_false;
        }
        self.last_stand_in = if has_more { self.last_true } else { fetched.time };
    }

    fn of(&self, offset: u64, stamp: Millis) -> Millis {
        if stamp <= self.fetched.time {
            return stamp;
        }
        let next_true = self.stand_ins.get(self.stand_ins.partition_point(|it| it.0 < offset));
        next_true.map_or(self.last_stand_in, |it| it.1)
    }
}

struct Feed {
    /// It holds one fetch.
    held: Delay,
    times: Times,
    /// Where that fetch showed the log to end.
    fetched_end: u64,
    /// It has been read to the end that it had at this moment.
    read_to: Moment,
    /// An end that it has not been read to yet.
    seen: Option<(Moment, u64)>,
}

impl Feed {
    fn first_time(&self) -> Option<Millis> {
        self.held.first().map(|(offset, stamp)| self.times.of(offset, stamp))
    }
}

/// What the worker is to do next.
pub(super) enum Next {
    /// Schedule these, and ask again.
    Take {
        input: Input,
        runs: Runs,
        next: u64,
        fetched_at: Millis,
    },
    LookAtEnds,
    Wait,
}

pub(super) struct Intake {
    feeds: PerInput<Feed>,
    fetches: u64,
    /// Set while the delay holds the next record back.
    due: Option<Instant>,
}

impl Intake {
    pub fn new(inputs: usize, delay: Duration) -> Self {
        let feed = |_| Feed {
            held: Delay::new(delay),
            times: Times::NONE,
            fetched_end: 0,
            read_to: Moment::NEVER,
            seen: None,
        };
        Self { feeds: (0..inputs).map(feed).collect(), fetches: 0, due: None }
    }

    #[inline]
    pub fn inputs(&self) -> usize {
        self.feeds.len()
    }

    /// Whether records have nothing to wait for here, and can go straight to the schedule.
    #[inline]
    pub fn is_needless(&self) -> bool {
        matches!(&self.feeds[..], [only] if !only.held.is_on())
    }

    #[inline]
    pub fn holds(&self, input: Input) -> bool {
        self.feeds[input].held.first().is_some()
    }

    #[inline]
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Takes a fetch that goes on at `next`, from a log that ends at `end`.
    pub fn hold(
        &mut self,
        input: Input,
        runs: Runs,
        next: u64,
        end: u64,
        now: Instant,
        time: Millis,
    ) {
        self.fetches += 1;
        self.due = None;
        let feed = &mut self.feeds[input];
        feed.times.note_fetch(&runs, Moment { time, fetches: self.fetches }, next < end);
        feed.held.hold(runs, next, end, now);
        feed.fetched_end = end;
    }

    /// The input's log may have been cut short, so the ends that were seen may never come.
    pub fn forget_ends(&mut self, input: Input) {
        self.feeds[input].fetched_end = 0;
        self.feeds[input].seen = None;
    }

    pub fn moment(&self, time: Millis) -> Moment {
        Moment { time, fetches: self.fetches }
    }

    /// An input that has yet to reach an earlier end keeps to that, or a busy one might never reach any.
    pub fn note_ends(&mut self, asked: Moment, ends: impl IntoIterator<Item = u64>) {
        for (feed, end) in self.feeds.iter_mut().zip(ends) {
            feed.seen.get_or_insert((asked, end));
        }
    }

    /// All inputs have been read up to and including this millisecond.
    pub fn read_to(&mut self, position: impl Fn(Input) -> u64) -> Millis {
        self.note_positions(position);
        self.feeds
            .iter()
            .map(|feed| feed.read_to.time)
            .min()
            .unwrap_or(Millis::MIN)
            .saturating_sub(1)
    }

    /// Whether an input has yet to be read to an end that was seen.
    pub fn awaits_end(&mut self, position: impl Fn(Input) -> u64) -> bool {
        self.note_positions(position);
        self.feeds.iter().any(|feed| feed.seen.is_some())
    }

    /// Whether only a new look at the ends can show that the inputs are read beyond this time.
    pub fn needs_look_beyond(&self, time: Millis) -> bool {
        self.feeds.iter().any(|feed| feed.read_to.time <= time && feed.seen.is_none())
    }

    pub fn next(
        &mut self,
        position: impl Fn(Input) -> u64,
        now: Instant,
        wall_clock: SystemTime,
    ) -> Next {
        self.note_positions(&position);
        self.due = None;
        let Some((time, input)) = self.first_among(|_| true) else { return Next::Wait };
        let (fetched, rival) =
            (self.feeds[input].times.fetched, self.first_among(|other| other != input));
        // The empty inputs that may still have a record from before this fetch.
        let unsure = || {
            let is_unsure =
                |feed: &Feed| feed.first_time().is_none() && feed.read_to.fetches < fetched.fetches;
            self.feeds.iter().enumerate().filter(move |(_, feed)| is_unsure(feed))
        };
        let sure_before = unsure().map(|(_, feed)| feed.read_to.time).min().unwrap_or(Millis::MAX);
        if time >= sure_before {
            let has_no_more = |(other, feed): (Input, &Feed)| {
                feed.read_to.time <= time
                    && feed.seen.is_none()
                    && position(other) >= feed.fetched_end
            };
            return if unsure().any(has_no_more) { Next::LookAtEnds } else { Next::Wait };
        }
        let Feed { held, times, .. } = &mut self.feeds[input];
        let is_in_turn = |offset, stamp| {
            let time = times.of(offset, stamp);
            time < sure_before && rival.is_none_or(|rival| (time, input) < rival)
        };
        let Released { runs, next, due } = held.release(now, wall_clock, is_in_turn);
        if runs.is_empty() {
            self.due = due;
            return Next::Wait;
        }
        Next::Take { input, runs, next, fetched_at: fetched.time }
    }

    /// The earliest record that is held for these inputs.
    fn first_among(&self, is_among: impl Fn(Input) -> bool) -> Option<(Millis, Input)> {
        let feeds = self.feeds.iter().enumerate().filter(|(input, _)| is_among(*input));
        feeds.filter_map(|(input, feed)| Some((feed.first_time()?, input))).min()
    }

    fn note_positions(&mut self, position: impl Fn(Input) -> u64) {
        for (input, feed) in self.feeds.iter_mut().enumerate() {
            if let Some((moment, _)) = feed.seen.take_if(|(_, end)| position(input) >= *end) {
                feed.read_to = moment;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::chunk::{Chunk, RecordParts, Run};
    use crate::model::time::from_millis;

    const CLOCK: Millis = 100;

    /// Stands in for a worker, over logs that have only timestamps.
    struct Reader {
        intake: Intake,
        logs: Vec<Vec<Millis>>,
        positions: Vec<u64>,
        taken: Vec<(Input, Millis)>,
        looks: usize,
    }

    impl Reader {
        fn new(logs: Vec<Vec<Millis>>) -> Self {
            let (intake, positions) =
                (Intake::new(logs.len(), Duration::ZERO), vec![0; logs.len()]);
            Self { intake, logs, positions, taken: Vec::new(), looks: 0 }
        }

        fn fetch(&mut self, input: Input, most: usize) {
            let (log, from) = (&self.logs[input], self.positions[input]);
            let record =
                |&stamp: &Millis| RecordParts { timestamp: Some(stamp), ..Default::default() };
            let run = Run::new(Chunk::of(log[from as usize..].iter().take(most).map(record)), from);
            if !self.intake.holds(input) && !run.is_empty() {
                let (next, end) = (run.end(), log.len() as u64);
                self.intake.hold(input, [run].into(), next, end, Instant::now(), CLOCK);
            }
            loop {
                match self.intake.next(|it| self.positions[it], Instant::now(), from_millis(CLOCK))
                {
                    Next::Take { input, runs, next, .. } => {
                        let stamps = runs.iter().flat_map(Run::parts).filter_map(|it| it.timestamp);
                        self.taken.extend(stamps.map(|stamp| (input, stamp)));
                        self.positions[input] = next;
                    }
                    Next::LookAtEnds => {
                        let ends = self.logs.iter().map(|log| log.len() as u64);
                        self.intake.note_ends(self.intake.moment(CLOCK), ends);
                        self.looks += 1;
                    }
                    Next::Wait => return,
                }
            }
        }
    }

    fn merged(logs: &[Vec<Millis>]) -> Vec<(Input, Millis)> {
        let mut rests = Vec::from_iter(logs.iter().map(|log| log.iter().copied().peekable()));
        let next = || {
            let firsts = rests
                .iter_mut()
                .enumerate()
                .filter_map(|(input, rest)| Some((*rest.peek()?, input)));
            let (_, input) = firsts.min()?;
            Some((input, rests[input].next()?))
        };
        std::iter::from_fn(next).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_order_is_that_of_the_whole_logs_however_they_are_fetched(
            logs in prop::collection::vec(prop::collection::vec(90..=CLOCK, 0..12), 3),
            fetches in prop::collection::vec((0..3usize, 1..5usize), 0..30),
        ) {
            let mut reader = Reader::new(logs.clone());
            let rest = (0..3).cycle().take(120).map(|input| (input, 2));
            fetches.into_iter().chain(rest).for_each(|(input, most)| reader.fetch(input, most));
            prop_assert_eq!(reader.taken, merged(&logs));
        }
    }

    #[test]
    fn a_timestamp_in_the_future_holds_up_no_record_behind_it_and_overtakes_none_at_the_end() {
        for most in [1, 9] {
            let mut reader = Reader::new(vec![vec![10, 20, 30], vec![900, 15, 901]]);
            [0, 1].into_iter().cycle().take(20).for_each(|input| reader.fetch(input, most));
            let stamps = Vec::from_iter(reader.taken.iter().map(|it| it.1).filter(|&it| it != 900));
            assert_eq!(stamps, [10, 15, 20, 30, 901]);
        }
    }

    #[test]
    fn one_look_at_a_quiet_input_serves_a_whole_backlog() {
        let mut reader = Reader::new(vec![Vec::from_iter(0..50), Vec::new()]);
        (0..10).for_each(|_| reader.fetch(0, 5));
        assert_eq!((reader.taken.len(), reader.looks), (50, 1));
        assert_eq!(reader.intake.read_to(|input| reader.positions[input]), CLOCK - 1);
    }
}
