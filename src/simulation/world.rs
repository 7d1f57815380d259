//! What every part of one run shares: the broker, the checker, and whether faults are still on.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use actix::Addr;
use futures::future::LocalBoxFuture;
use tokio::time::sleep;

use super::checker::Checker;
use super::fact::Fact;
use super::lease_checks::{Checked, require};
use super::plan::{DEAD_LETTERS, GROUP, Plan, TOPIC, a_while, chance};
use super::relay::{GrantedLeases, Leg, Network};
use crate::{
    Broker, Committed, DeadLetter, DescribeBroker, DescribeTopic, Error, Fetch, Limits,
    PartitionInfo, TopicInfo,
};

pub(super) struct World {
    pub plan: Plan,
    pub broker: Addr<Broker>,
    pub checker: RefCell<Checker>,
    pub granted: GrantedLeases,
    pub is_calm: Cell<bool>,
    pub is_shutting_down: Cell<bool>,
    /// How many members have been told to stop and have not yet.
    pub leavers: Cell<usize>,
}

impl World {
    pub fn new(plan: Plan) -> Rc<Self> {
        let limits = plan.memory.into_iter().fold(Limits::default(), Limits::memory);
        Rc::new(Self {
            plan,
            broker: Broker::builder().limits(limits).start().unwrap(),
            checker: RefCell::new(Checker::new(&plan)),
            granted: GrantedLeases::default(),
            is_calm: Cell::new(false),
            is_shutting_down: Cell::new(false),
            leavers: Cell::new(0),
        })
    }

    pub fn record(&self, fact: Fact) {
        self.checker.borrow_mut().note(fact);
    }

    pub fn fail(&self, violation: String) {
        self.checker.borrow_mut().fail(violation);
    }

    pub fn check(&self, check: impl FnOnce(&Checker) -> Checked) {
        let checked = check(&self.checker.borrow());
        checked.unwrap_or_else(|violation| self.fail(violation));
    }

    pub fn is_faulty(&self, percent: u8) -> bool {
        !self.is_calm.get() && chance(percent)
    }

    /// Runs `task` beside the scenario. Its error is a violation.
    pub fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(&Self) -> Result<(), Error> + 'static) {
        let world = self.clone();
        actix::spawn(async move {
            task(&world).await.unwrap_or_else(|error| world.request_failed(error));
        });
    }

    fn request_failed(&self, error: Error) {
        if !(self.is_shutting_down.get() && error == Error::Closed) {
            self.fail(format!("a request failed: {error}"));
        }
    }

    /// Describes the topic, and checks it against its limits.
    pub async fn describe(&self) -> Result<TopicInfo, Error> {
        let topic = self.broker.send(DescribeTopic::new(TOPIC)).await??;
        let broker = self.broker.send(DescribeBroker).await??;
        self.check(|checker| {
            require!(topic.bytes <= topic.budget, "the topic is over its budget: {topic:?}");
            require!(broker.memory_bytes <= broker.memory_total, "over the total: {broker:?}");
            require!(broker.restarts == 0, "one of the broker's actors panicked");
            let Some(age) = self.plan.max_age else { return Ok(()) };
            let check = |it: &PartitionInfo| {
                checker.records(it.partition).check_held(it.earliest, age, checker.now())
            };
            topic.partitions.iter().try_for_each(check)
        });
        Ok(topic)
    }

    /// Asks the group what it has saved, since its reply to a commit might not be the truth.
    pub async fn audit(&self, partition: u32) -> Result<u64, Error> {
        let mark = self.checker.borrow().mark(partition);
        let saved = self.broker.send(Committed::new(TOPIC, GROUP, partition)).await??;
        self.check(|checker| checker.check_saved(partition, saved, mark));
        Ok(saved)
    }

    /// Tells the checker of the dead letters that are new, and returns how many there are in all.
    pub async fn read_letters(&self) -> Result<u64, Error> {
        let known = || self.checker.borrow().letters();
        loop {
            let from = known();
            let records = match self.broker.send(Fetch::new(DEAD_LETTERS, 0, from, 10_000)).await? {
                Err(Error::UnknownTopic { .. }) => return Ok(0),
                // Another reader got there first, and may have had them freed.
                _ if known() != from => continue,
                records => records?,
            };
            for record in records.iter() {
                let origin = DeadLetter::of(record).expect("it has the headers").origin;
                self.record(Fact::DeadLettered {
                    partition: origin.partition(),
                    offset: origin.offset(),
                });
            }
            return Ok(known());
        }
    }
}

impl Network for World {
    fn hold(self: Rc<Self>, leg: Leg) -> LocalBoxFuture<'static, ()> {
        let delay = self.is_faulty(self.plan.delays).then(|| sleep(a_while(400)));
        Box::pin(async move {
            if leg == Leg::CommitRequest
                && self.checker.borrow().awaits_letters()
                && let Err(error) = self.read_letters().await
            {
                self.request_failed(error);
            }
            if let Some(delay) = delay {
                delay.await;
            }
        })
    }

    fn note(self: Rc<Self>, fact: Fact) {
        if let Fact::CommitAnswered { lease, .. } = fact {
            let partition = self.checker.borrow().partition_of(lease);
            self.spawn(async move |world| world.audit(partition).await.map(drop));
        }
        self.record(fact);
    }
}
