//! What every part of one run shares: the broker, the ledger, and whether faults are still on.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use actix::{Actor, Addr};
use futures::future::LocalBoxFuture;
use tokio::time::sleep;

use super::account::Verdict;
use super::fact::Fact;
use super::ledger::Ledger;
use super::plan::{DEAD_LETTERS, GROUP, Plan, TOPIC, a_while, chance};
use super::relay::{Leg, Lent, Wire};
use crate::{Broker, Committed, DeadLetter, Error, Fetch};

pub(super) struct World {
    pub plan: Plan,
    pub broker: Addr<Broker>,
    pub ledger: RefCell<Ledger>,
    pub lent: Lent,
    pub is_calm: Cell<bool>,
}

impl World {
    pub fn new(plan: Plan) -> Rc<Self> {
        Rc::new(Self {
            plan,
            broker: Broker::default().start(),
            ledger: RefCell::new(Ledger::new(&plan)),
            lent: Lent::default(),
            is_calm: Cell::new(false),
        })
    }

    pub fn record(&self, fact: Fact) {
        self.ledger.borrow_mut().note(fact);
    }

    pub fn fail(&self, violation: String) {
        self.ledger.borrow_mut().fail(violation);
    }

    pub fn check(&self, check: impl FnOnce(&Ledger) -> Verdict) {
        let verdict = check(&self.ledger.borrow());
        verdict.unwrap_or_else(|violation| self.fail(violation));
    }

    pub fn strikes(&self, percent: u8) -> bool {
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
        let mark = self.ledger.borrow().mark(partition);
        let saved = self.broker.send(Committed::new(TOPIC, GROUP, partition)).await??;
        self.check(|ledger| ledger.check_saved(partition, saved, mark));
        Ok(saved)
    }

    /// Tells the ledger of the dead letters that are new, and returns how many there are in all.
    pub async fn read_letters(&self) -> Result<u64, Error> {
        let known = || self.ledger.borrow().letters();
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
                self.record(Fact::Buried {
                    partition: origin.partition(),
                    offset: origin.offset(),
                });
            }
            return Ok(known());
        }
    }
}

impl Wire for World {
    fn hold(self: Rc<Self>, leg: Leg) -> LocalBoxFuture<'static, ()> {
        let delay = self.strikes(self.plan.delays).then(|| sleep(a_while(400)));
        Box::pin(async move {
            if leg == Leg::CommitRequest
                && self.ledger.borrow().awaits_letters()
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
            let partition = self.ledger.borrow().partition_of(lease);
            self.spawn(async move |world| world.audit(partition).await.map(drop));
        }
        self.record(fact);
    }
}
