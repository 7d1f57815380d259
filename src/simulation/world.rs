//! What every part of one run shares: the broker, the checker, and whether faults are still on.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use actix::{Actor, Addr};
use futures::future::LocalBoxFuture;
use tokio::time::sleep;

use super::checker::Checker;
use super::fact::Fact;
use super::lease_checks::Checked;
use super::plan::{DEAD_LETTERS, GROUP, Plan, TOPIC, a_while, chance};
use super::relay::{GrantedLeases, Leg, Network};
use crate::{Broker, Committed, DeadLetter, Error, Fetch};

pub(super) struct World {
    pub plan: Plan,
    pub broker: Addr<Broker>,
    pub checker: RefCell<Checker>,
    pub granted: GrantedLeases,
    pub is_calm: Cell<bool>,
}

impl World {
    pub fn new(plan: Plan) -> Rc<Self> {
        Rc::new(Self {
            plan,
            broker: Broker::default().start(),
            checker: RefCell::new(Checker::new(&plan)),
            granted: GrantedLeases::default(),
            is_calm: Cell::new(false),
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
            if let Err(error) = task(&world).await {
                world.fail(format!("a request failed: {error}"));
            }
        });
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
                self.fail(format!("the dead letters cannot be read: {error}"));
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
