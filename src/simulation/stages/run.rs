//! What every part of one run shares, and the ways in which it looks at the broker.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use actix::Addr;
use anyhow::bail;
use tokio::time::Instant;

use super::calls::{CallNumber, Calls};
use super::fates::{Fates, Spot};
use super::operator::Redrives;
use super::plan::{GROUP, Plan, Stage, TOTAL};
use crate::simulation::fact::Member;
use crate::simulation::lease_checks::Checked;
use crate::{
    Broker, Consumer, DeadLetter, DescribeTopic, Error, Fetch, Limits, NotHandled, Record,
    WhenCommitted,
};

/// Longer than any run that drains.
pub(super) const PATIENCE: Duration = Duration::from_secs(3_000);

/// What is known of one stage's group.
#[derive(Default)]
pub(super) struct Group {
    pub exists: bool,
    /// Those that have joined, and have not been told to stop.
    pub members: Vec<(Member, Addr<Consumer>)>,
    pub joined: Member,
    pub redrives: Redrives,
    /// The letters that handlers were given, in order.
    pub redriven: Vec<TakenLetter>,
}

pub(super) struct TakenLetter {
    pub origin: Spot,
    pub member: Member,
    pub at: Instant,
}

pub(super) struct Run {
    pub plan: Plan,
    pub broker: Addr<Broker>,
    pub groups: Vec<RefCell<Group>>,
    pub calls: RefCell<Calls>,
    pub fates: RefCell<Fates>,
    pub is_calm: Cell<bool>,
    /// How many of the tasks beside the script have not ended.
    pub tasks: Cell<usize>,
    /// How far each partition of each topic has been looked at.
    read_to: RefCell<BTreeMap<(&'static str, u32), u64>>,
    reached: RefCell<BTreeSet<&'static str>>,
    violation: RefCell<Option<String>>,
    start: Instant,
    is_replay: bool,
}

/// The value of an output, which names the call that made it and its input's place in the batch.
pub(super) fn output_value(call: CallNumber, nth: usize, bytes: usize) -> Vec<u8> {
    let mut value = vec![0; bytes];
    value[..4].copy_from_slice(&call.to_be_bytes());
    value[4] = nth as u8;
    value
}

impl Run {
    pub fn new(plan: Plan, is_replay: bool) -> Rc<Self> {
        let limits = Limits::default().memory(TOTAL).idempotency_window(PATIENCE);
        Rc::new(Self {
            broker: Broker::builder().limits(limits).start().unwrap(),
            groups: plan.stages.iter().map(|_| RefCell::default()).collect(),
            plan,
            calls: RefCell::default(),
            fates: RefCell::default(),
            is_calm: Cell::new(false),
            tasks: Cell::new(0),
            read_to: RefCell::default(),
            reached: RefCell::default(),
            violation: RefCell::default(),
            start: Instant::now(),
            is_replay,
        })
    }

    pub fn trace(&self, event: fmt::Arguments) {
        if self.is_replay && !self.has_failed() {
            println!("{:>7} {event}", self.start.elapsed().as_millis());
        }
    }

    pub fn reach(&self, event: &'static str) {
        self.reached.borrow_mut().insert(event);
    }

    /// Keeps the first violation. A panic would be swallowed if it came from inside a handler.
    pub fn fail(&self, violation: String) {
        let at = self.start.elapsed();
        self.violation.borrow_mut().get_or_insert_with(|| format!("at {at:?}, {violation}"));
    }

    pub fn check(&self, checked: Checked) {
        checked.unwrap_or_else(|violation| self.fail(violation));
    }

    pub fn has_failed(&self) -> bool {
        self.violation.borrow().is_some()
    }

    pub fn close(&self) -> (Option<String>, BTreeSet<&'static str>) {
        (self.violation.borrow().clone(), self.reached.take())
    }

    /// Runs `task` beside the script. Its error is a violation, and so is never ending.
    pub fn spawn(
        self: &Rc<Self>,
        task: impl AsyncFnOnce(&Rc<Self>) -> anyhow::Result<()> + 'static,
    ) {
        let run = self.clone();
        run.tasks.update(|count| count + 1);
        actix::spawn(async move {
            task(&run).await.unwrap_or_else(|error| run.fail(format!("{error:#}")));
            run.tasks.update(|count| count - 1);
        });
    }

    /// Notes a record of the stage's topic.
    pub fn see(&self, stage: Stage, record: &Record) -> Spot {
        let (spot, value) = (Spot { stage, id: record.id() }, record.value());
        if stage > 0 {
            let call = CallNumber::from_be_bytes(value[..4].try_into().unwrap());
            self.check(self.fates.borrow_mut().see_output(spot, call, value[4].into()));
        }
        spot
    }

    pub fn see_letter(&self, stage: Stage, letter: &Record) -> Spot {
        let spot = Spot { stage, id: DeadLetter::of(letter).expect("it has the headers").origin };
        self.check(self.fates.borrow_mut().see_letter(spot));
        spot
    }

    /// Shows `see` what is new in a topic. What was evicted meanwhile has been seen by a handler, or
    /// listed for a purge.
    async fn read_on(
        &self,
        topic: &'static str,
        see: impl Fn(&Record) -> Spot,
    ) -> Result<(), Error> {
        'look: loop {
            let info = match self.broker.send(DescribeTopic::new(topic)).await? {
                Err(Error::UnknownTopic { .. }) => return Ok(()),
                info => info?,
            };
            for held in info.partitions {
                let known = self.read_to.borrow().get(&(topic, held.partition)).copied();
                let from = held.earliest.max(known.unwrap_or(0));
                if from >= held.end {
                    continue;
                }
                let fetch = Fetch::new(topic, held.partition, from, 10_000);
                let records = match self.broker.send(fetch).await? {
                    Err(Error::OffsetOutOfRange { .. }) => continue 'look,
                    records => records?,
                };
                records.iter().for_each(|record| _ = see(record));
                self.read_to.borrow_mut().insert((topic, held.partition), records.next_offset());
            }
            return Ok(());
        }
    }

    pub async fn read_letters(&self, stage: Stage) -> Result<(), Error> {
        self.read_on(self.plan.stages[stage].letters, |it| self.see_letter(stage, it)).await
    }

    async fn read_outputs(&self, stage: Stage) -> Result<(), Error> {
        for &target in &self.plan.stages[stage].targets {
            self.read_on(self.plan.stages[target].topic, |it| self.see(target, it)).await?;
        }
        Ok(())
    }

    /// Asks `WhenCommitted` about a record. What the answer promises must be there at once.
    pub async fn ask(&self, spot: Spot) -> anyhow::Result<()> {
        let plan = &self.plan.stages[spot.stage];
        let was_mended = self.fates.borrow_mut().of(spot).is_mended();
        let question = WhenCommitted::new(plan.topic, GROUP, spot.id).within(PATIENCE);
        let answer = match self.broker.send(question).await? {
            Ok(()) => Ok(()),
            Err(Error::NotHandled { why, .. }) => Err(why),
            Err(error) => bail!("WhenCommitted of {spot:?} failed: {error}"),
        };
        self.trace(format_args!("WhenCommitted says {answer:?} of {spot:?}"));
        let (is_handled, has_had_letter) = {
            let fates = &mut *self.fates.borrow_mut();
            (fates.of(spot).is_handled(plan), fates.of(spot).has_had_letter())
        };
        match answer {
            Ok(()) if !is_handled => self.read_outputs(spot.stage).await?,
            Err(NotHandled::DeadLetter) if !has_had_letter => self.read_letters(spot.stage).await?,
            _ => {}
        }
        self.reach(match answer {
            Ok(()) if was_mended => "told of a redriven record",
            Ok(()) => "told of a handled record",
            Err(NotHandled::DeadLetter) => "told of a dead letter",
            Err(NotHandled::Evicted) => "told of an evicted record",
            Err(NotHandled::Skipped) => "told of a skipped record",
            Err(_) => "told of a forgotten outcome",
        });
        self.check(self.fates.borrow_mut().check_answer(&self.plan, spot, was_mended, answer));
        Ok(())
    }
}
