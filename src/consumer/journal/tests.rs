//! A journal against a model that knows only which records there are, and what each comes to.

use std::collections::BTreeSet;
use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::model::chunk::{Chunk, RecordParts};
use crate::model::limits::Limits;
use crate::model::outcome::NotHandled;
use crate::model::position::MessageId;

const TOPICS: [&str; 3] = ["a", "b", "letters"];
const POISON: &str = "poison";

#[derive(Debug, Clone, Copy)]
enum Kind {
    Gives(usize),
    /// Its handler rejects it, unless it is redriven.
    Rejected,
    /// One of its outputs can never be stored.
    Poison,
}

#[derive(Debug, Clone, Copy)]
enum Event {
    Fetch(usize),
    Finish(usize),
    /// A call fails between two outputs.
    Abandon,
    /// The topics have room for this many outputs.
    Commit(usize),
    Outage,
    Redrive,
}

/// A topic, and the text of an output.
type Output = (String, String);

/// Stands in for the worker and for the log.
struct Driver {
    journal: Journal,
    /// They come in pairs, with a hole after each.
    inputs: Vec<Kind>,
    fetched: usize,
    /// The inputs that the present lane's jobs are about, from its job `first` on.
    jobs: Vec<usize>,
    first: JobId,
    finished: BTreeSet<JobId>,
    log: Vec<Output>,
    place: Place,
    counts: Finished,
    /// The inputs of the dead letters, and how many of those are redriven.
    letters: Vec<usize>,
    cursor: usize,
    expected: Vec<Output>,
    dead: BTreeSet<usize>,
}

fn offset_of(input: usize) -> u64 {
    (input + input / 2) as u64
}

fn run_at(offset: u64, count: usize) -> Run {
    Run::new(Chunk::of((0..count).map(|_| RecordParts::default())), offset)
}

impl Driver {
    fn new(inputs: Vec<Kind>, room: &Arc<SharedRoom>) -> Self {
        Self {
            journal: Journal::new(&[Place::default()], Some(room.share())),
            inputs,
            fetched: 0,
            jobs: Vec::new(),
            first: 0,
            finished: BTreeSet::new(),
            log: Vec::new(),
            place: Place::default(),
            counts: Finished::default(),
            letters: Vec::new(),
            cursor: 0,
            expected: Vec::new(),
            dead: BTreeSet::new(),
        }
    }

    fn is_redriving(&self) -> bool {
        self.journal.lane == Lane::Letters
    }

    /// What the model says that an input comes to: its outputs, or `None` for a dead letter.
    fn outcome(&self, input: usize) -> Option<Vec<Output>> {
        let count = match self.inputs[input] {
            Kind::Gives(count) => count,
            Kind::Rejected if self.is_redriving() => 1,
            Kind::Rejected | Kind::Poison => return None,
        };
        Some((0..count).map(|nth| (TOPICS[nth % 2].into(), format!("{input}.{nth}"))).collect())
    }

    fn unfinished(&self) -> Vec<JobId> {
        let jobs = self.journal.stored()..self.first + self.jobs.len() as u64;
        jobs.filter(|job| !self.finished.contains(job)).collect()
    }

    fn finished_to(&self) -> JobId {
        self.unfinished().first().copied().unwrap_or(self.first + self.jobs.len() as u64)
    }

    fn add(&mut self, outputs: Vec<Output>) {
        self.journal.begin_step();
        for (topic, text) in outputs {
            let parts = RecordParts { value: Some(text.as_bytes()), ..RecordParts::default() };
            self.journal.add_output(&topic.into(), parts, None).unwrap();
        }
    }

    fn finish(&mut self, job: JobId) {
        let input = self.jobs[(job - self.first) as usize];
        let outputs = match self.inputs[input] {
            _ if self.journal.refusal(job, 1).is_some() => None,
            Kind::Poison => Some(vec![("a".into(), "fine".into()), ("b".into(), POISON.into())]),
            _ => self.outcome(input),
        };
        let kind = if outputs.is_some() { JobKind::Call } else { JobKind::StoreDeadLetter };
        self.add(outputs.unwrap_or(vec![(TOPICS[2].into(), input.to_string())]));
        let cause = Cause { first: job, records: 1, kind };
        self.journal.stage(cause);
        assert_eq!(self.journal.note_finished(cause), Finished::default());
        self.finished.insert(job);
    }

    fn commit(&mut self, room: usize, is_down: bool) {
        if !self.journal.has_unsaved(self.finished_to()) {
            return;
        }
        let batches = self.journal.cut_next(self.finished_to());
        let text = |it: RecordParts<'_>| String::from_utf8(it.value.unwrap().into()).unwrap();
        let outputs = Vec::from_iter(batches.iter().flat_map(|(topic, batch)| {
            batch.chunk.iter().map(move |record| (topic.to_string(), text(record)))
        }));
        let error = match outputs.len() {
            0 => return self.store(outputs),
            _ if is_down => Error::Timeout,
            _ if outputs.iter().any(|it| it.1 == POISON) => Error::no_key("b"),
            count if count > room => Error::Busy { what: "outputs", limit: room },
            _ => return self.store(outputs),
        };
        match self.journal.note_failed(error, None) {
            Reaction::TryAgain => {}
            Reaction::Stall(error) => assert!(error.is_transient()),
            Reaction::GoBack => self.roll_back(),
            reaction => panic!("{reaction:?}"),
        }
    }

    fn store(&mut self, outputs: Vec<Output>) {
        let cut = &self.journal.cut;
        for job in self.journal.stored()..cut.end {
            let input = self.jobs[(job - self.first) as usize];
            let outcome = self.outcome(input);
            if outcome.is_none() {
                self.letters.push(input);
                self.dead.insert(input);
            } else {
                self.dead.remove(&input);
            }
            self.expected.extend(outcome.unwrap_or(vec![(TOPICS[2].into(), input.to_string())]));
        }
        match &cut.letters {
            Some(passed) => {
                assert_eq!(
                    (passed.start, cut.places[0].offset),
                    (self.cursor as u64, self.place.offset)
                );
                self.cursor = passed.end as usize;
            }
            None => assert_eq!(cut.places[0].offset, offset_of(cut.end as usize - 1) + 1),
        }
        self.log.extend(outputs);
        self.place = cut.places[0].clone();
        let counts = self.journal.note_stored()[0];
        self.counts.handled += counts.handled;
        self.counts.dead_letters += counts.dead_letters;
    }

    fn roll_back(&mut self) {
        self.finished.clear();
        let again: usize = self.journal.roll_back().iter().map(|(run, _)| run.len()).sum();
        assert_eq!(again, self.unfinished().len());
    }

    fn change_lane(&mut self) {
        self.roll_back();
        if self.is_redriving() {
            self.journal.enter(Lane::Records);
            self.journal.drop_letters();
            (self.jobs, self.first) = ((0..self.fetched).collect(), 0);
            return;
        }
        self.jobs = self.letters[self.cursor..].to_vec();
        let letter = |(at, &input)| Letter {
            run: run_at(at, 1),
            origin: MessageId::new(0, offset_of(input)),
            is_timer: false,
        };
        let letters = Vec::from_iter((self.cursor as u64..).zip(&self.jobs).map(letter));
        self.first = self.journal.take_letters(FIRST_INPUT, &letters, self.cursor as u64);
        self.journal.enter(Lane::Letters);
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Fetch(_) if self.is_redriving() => {}
            Event::Fetch(pairs) => {
                for _ in 0..pairs.min((self.inputs.len() - self.fetched) / 2) {
                    self.journal.take_records(
                        FIRST_INPUT,
                        &run_at(offset_of(self.fetched), 2),
                        || 0,
                    );
                    self.jobs.extend([self.fetched, self.fetched + 1]);
                    self.fetched += 2;
                }
            }
            Event::Finish(nth) => {
                let unfinished = self.unfinished();
                if let Some(nth) = nth.checked_rem(unfinished.len()) {
                    self.finish(unfinished[nth]);
                }
            }
            Event::Abandon => self.add(vec![("a".into(), "abandoned".into())]),
            Event::Commit(room) => self.commit(room, false),
            Event::Outage => self.commit(0, true),
            Event::Redrive => self.change_lane(),
        }
    }

    fn check(&self) {
        for topic in TOPICS {
            let of_topic =
                |all: &[Output]| Vec::from_iter(all.iter().filter(|it| it.0 == topic).cloned());
            assert_eq!(of_topic(&self.log), of_topic(&self.expected));
        }
        for input in 0..self.inputs.len() {
            let why = self.place.unhandled.doubt_about(offset_of(input)).map(|doubt| doubt.why);
            assert_eq!(why, self.dead.contains(&input).then_some(Some(NotHandled::DeadLetter)));
        }
        assert_eq!(self.counts.dead_letters, self.letters.len() as u64);
    }
}

fn input() -> impl Strategy<Value = Kind> {
    prop_oneof![6 => (0..4usize).prop_map(Kind::Gives), 1 => Just(Kind::Rejected), 1 => Just(Kind::Poison)]
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        3 => (1..5usize).prop_map(Event::Fetch),
        12 => (0..4usize).prop_map(Event::Finish),
        1 => Just(Event::Abandon),
        6 => (0..8usize).prop_map(Event::Commit),
        1 => Just(Event::Outage),
        1 => Just(Event::Redrive),
    ]
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn each_committed_record_and_letter_has_its_outputs_stored_once_and_in_order(
        inputs in prop::collection::vec(input(), 30),
        events in prop::collection::vec(event(), 0..200),
    ) {
        let mut driver = Driver::new(inputs, &SharedRoom::for_outputs(&Limits::default()));
        for event in events {
            driver.apply(event);
            driver.check();
        }
        if driver.is_redriving() {
            driver.change_lane();
        }
        for _ in 0..200 {
            [Event::Fetch(1), Event::Finish(0), Event::Commit(3)].into_iter().for_each(|it| driver.apply(it));
        }
        driver.check();
        let Finished { handled, dead_letters } = driver.counts;
        prop_assert_eq!(handled + dead_letters, 30 + driver.cursor as u64);
        prop_assert_eq!((driver.journal.steps.bytes(), driver.journal.records.held_bytes()), (0, 0));
    }
}

#[test]
fn journals_that_have_used_up_the_room_leave_another_a_little() {
    let room = SharedRoom::for_outputs(&Limits::default().memory(4 << 20));
    let steps_until_full = |driver: &mut Driver| {
        driver.apply(Event::Fetch(usize::MAX));
        let mut steps = 0;
        while !driver.journal.is_full(usize::MAX) {
            driver.finish(steps);
            steps += 1;
        }
        steps
    };
    let mut drivers = [(); 3].map(|()| Driver::new(vec![Kind::Gives(3); 20_000], &room));
    let [first, second] = [0, 1].map(|nth| steps_until_full(&mut drivers[nth]));
    assert!(first > 5_000 && (2..10).contains(&second), "{first} {second}");
    let [first_driver, _, mut third] = drivers;
    drop(first_driver);
    assert!(steps_until_full(&mut third) > 5_000);
}
