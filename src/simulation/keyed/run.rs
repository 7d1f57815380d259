//! What the parts of one run share: the broker, its topics, the members and the findings.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Arguments;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use actix::Addr;

use super::audit::AUDITOR;
use super::service::{Key, Service, Time};
use crate::model::Name;
use crate::model::state::GroupTag;
use crate::model::time::{from_millis, to_millis, wall_clock};
use crate::simulation::plan::{chance, pick};
use crate::{Broker, Consumer, CreateTopic, Error, Limits, Record, RegisterGroup};

pub(super) const GROUP: &str = "g";
pub(super) const STATE: &str = "state";
pub(super) const LINES: &str = "lines";
pub(super) const REPLIES: &str = "replies";
pub(super) const KEYS: Key = 4;

pub(super) struct Run {
    pub broker: Addr<Broker>,
    pub partitions: u32,
    /// The percentage of calls that fail until the calm.
    pub failures: u8,
    /// Whether a backlog may take several fetches, and fill a worker's window.
    pub has_large_records: bool,
    pub is_calm: Cell<bool>,
    /// While this is set, no member runs, and none has or will within the same millisecond.
    pub is_down: Cell<bool>,
    pub is_over: Cell<bool>,
    pub members: RefCell<Vec<Addr<Consumer>>>,
    /// The audit's copy of each topic and partition.
    pub logs: RefCell<BTreeMap<(&'static str, u32), Vec<Record>>>,
    pub reached: RefCell<BTreeSet<&'static str>>,
    /// The first that a handler has seen.
    pub violation: RefCell<Option<String>>,
    began: SystemTime,
    is_replay: bool,
}

impl Run {
    pub fn new(seed: u64, is_replay: bool) -> Rc<Self> {
        let limits = Limits::default().header_bytes(1 << 20);
        Rc::new(Self {
            broker: Broker::builder().limits(limits).start().unwrap(),
            partitions: pick([1, 1, 2, 3]),
            failures: pick([0, 10, 30]),
            // Seldom, since they are slow.
            has_large_records: seed % 50 == 10,
            is_calm: Cell::new(false),
            is_down: Cell::new(false),
            is_over: Cell::new(false),
            members: RefCell::default(),
            logs: RefCell::default(),
            reached: RefCell::default(),
            violation: RefCell::default(),
            began: from_millis(to_millis(wall_clock())),
            is_replay,
        })
    }

    pub fn time_of(&self, moment: SystemTime) -> Time {
        moment.duration_since(self.began).unwrap().as_millis() as Time
    }

    pub fn moment_of(&self, time: Time) -> SystemTime {
        self.began + Duration::from_millis(time)
    }

    pub fn now(&self) -> Time {
        self.time_of(wall_clock())
    }

    pub fn trace(&self, text: Arguments) {
        if self.is_replay {
            println!("{:>7} {text}", self.now());
        }
    }

    pub fn reach(&self, kind: &'static str) {
        self.trace(format_args!("{kind}"));
        self.reached.borrow_mut().insert(kind);
    }

    pub fn fail(&self, violation: String) {
        self.violation.borrow_mut().get_or_insert(violation);
    }

    pub async fn create_topics<S: Service>(&self) -> Result<(), Error> {
        let create = |name: &str, small: Range<usize>, may_be_small: bool| {
            let budget = if may_be_small && chance(60) { fastrand::usize(small) } else { 64 << 20 };
            self.trace(format_args!("{name} has {} partitions, {budget} bytes", self.partitions));
            CreateTopic::new(name, self.partitions).budget(budget)
        };
        // All live keys must fit in a compacted topic, and one call's changes besides.
        let state = create(STATE, 250..500, true).compact();
        let timers = create(&timers_topic::<S>(), 800..1_100, true).compact();
        for topic in [state, timers, create(LINES, 300..1_000, true)] {
            self.broker.send(topic).await??;
        }
        self.broker.send(RegisterGroup::new(LINES, AUDITOR)).await??;
        let may_fill = !self.has_large_records;
        for &input in S::INPUTS {
            self.broker
                .send(create(input, S::LEAST_BUDGET..S::LEAST_BUDGET + 150, may_fill))
                .await??;
            for group in [GROUP, AUDITOR] {
                self.broker.send(RegisterGroup::new(input, group)).await??;
            }
        }
        Ok(())
    }
}

pub(super) fn timers_topic<S: Service>() -> Name {
    GroupTag::of(S::INPUTS[0], GROUP).timers_topic(STATE)
}

pub(super) fn key_of(record: &Record) -> Key {
    record.key().unwrap()[0]
}
