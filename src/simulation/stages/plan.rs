//! What a seed fixes for its whole run: the chain, the sizes of its records, and what comes late.

use crate::simulation::plan::{chance, pick};

pub(super) const GROUP: &str = "g";
pub(super) const TOTAL: usize = 256 << 10;
pub(super) const STEPS: u32 = 40;

const TOPICS: [&str; 4] = ["requests", "orders", "entries", "ledger"];
const LETTERS: [&str; 4] = ["requests.g.dlq", "orders.g.dlq", "entries.g.dlq", "ledger.g.dlq"];

/// More than a record takes beside its value, and more than it does as a dead letter.
const OVERHEAD: usize = 80;
const LETTER_OVERHEAD: usize = 400;
const TINY: usize = 16;

/// The most that a call writes, unless its stage is the wide one.
const MOST_WRITTEN: usize = TOTAL / 64;

/// A place in the chain: a topic, and the group that reads it.
pub(super) type Stage = usize;

/// How the first topic loses records that nobody has read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Loss {
    DropsOldest,
    Expires,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Load {
    /// Each call writes under a sixty-fourth of the total.
    Even,
    /// One stage writes nearly all the room that producers leave, and they fill the rest.
    Wide,
    /// One stage writes up to a third of the total, far more than the room that is left.
    Huge,
    /// So many small records fail that a commit cannot remember them all.
    Flood,
}

#[derive(Debug, Clone)]
pub(super) struct StagePlan {
    pub topic: &'static str,
    pub letters: &'static str,
    pub partitions: u32,
    pub budget: Option<usize>,
    /// The size of each value in its topic.
    pub value_bytes: usize,
    /// The stages that it gives an output for each record. The last has none, and is a plain handler.
    pub targets: Vec<Stage>,
    pub batch_size: usize,
    pub concurrency: usize,
    /// Whether a failure may make a dead letter.
    pub gives_up: bool,
    /// Whether its group is made with the topic, or only by its first member.
    pub is_registered: bool,
    /// The step of the storm at which its topic is made.
    pub created_at: u32,
    /// And the one from which it may have members.
    pub starts_at: u32,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub load: Load,
    pub stages: Vec<StagePlan>,
    pub requests: u32,
    /// The bytes of a topic that nobody reads. They let a few records fill the total.
    pub ballast: usize,
    pub loss: Option<Loss>,
    /// Whether the first group may begin at the end of its topic, and be moved there.
    pub skips: bool,
    /// The percentage of calls that fail.
    pub failures: u8,
    pub injects_faults: bool,
}

impl StagePlan {
    fn draw(stage: Stage) -> Self {
        let step_from = |first| if chance(30) { fastrand::u32(first..=STEPS) } else { first };
        let created_at = if stage == 0 { 0 } else { step_from(0) };
        Self {
            topic: TOPICS[stage],
            letters: LETTERS[stage],
            partitions: fastrand::u32(1..=3),
            budget: None,
            value_bytes: TINY,
            targets: Vec::new(),
            batch_size: 1,
            concurrency: pick([1, 4]),
            gives_up: chance(80),
            is_registered: chance(50),
            created_at,
            starts_at: step_from(created_at),
        }
    }

    pub fn is_transform(&self) -> bool {
        !self.targets.is_empty()
    }

    /// Whether letters of different partitions may run side by side.
    pub fn redrives_side_by_side(&self) -> bool {
        !self.is_transform() && self.concurrency > 1
    }
}

impl Plan {
    pub fn draw() -> Self {
        let load = match fastrand::u8(..100) {
            0..3 => Load::Flood,
            3..20 => Load::Wide,
            20..30 => Load::Huge,
            _ => Load::Even,
        };
        let mut plan = Self {
            load,
            stages: (0..fastrand::usize(2..=TOPICS.len())).map(StagePlan::draw).collect(),
            requests: fastrand::u32(10..50),
            ballast: pick([0, TOTAL / 2, TOTAL * 3 / 4, TOTAL * 3 / 4]),
            loss: chance(15).then(|| pick([Loss::DropsOldest, Loss::Expires])),
            skips: chance(20),
            failures: pick([0, 10, 30]),
            injects_faults: chance(50),
        };
        if load != Load::Flood {
            (0..plan.stages.len()).for_each(|stage| plan.draw_size(stage));
        }
        match load {
            Load::Even => {}
            Load::Wide => plan.widen(fastrand::usize(MOST_WRITTEN..TOTAL / 16)),
            Load::Huge => plan.widen(fastrand::usize(TOTAL / 16..TOTAL / 3)),
            Load::Flood => plan.flood(),
        }
        (0..plan.stages.len()).for_each(|stage| plan.draw_calls(stage));
        plan
    }

    fn draw_size(&mut self, stage: Stage) {
        let most = MOST_WRITTEN - LETTER_OVERHEAD;
        self.stages[stage].value_bytes = pick([TINY, fastrand::usize(TINY..most), most, most]);
    }

    /// Gives one topic large values.
    fn widen(&mut self, value_bytes: usize) {
        let wide = fastrand::usize(1..self.stages.len());
        self.stages[wide].value_bytes = value_bytes;
        // Once its topic has filled the total, no letter of that size could ever be stored.
        self.stages[wide].gives_up = false;
    }

    fn flood(&mut self) {
        self.stages.truncate(2);
        (self.requests, self.ballast, self.failures) = (400, 0, 70);
        (self.stages[0].partitions, self.stages[0].gives_up) = (1, true);
    }

    /// Draws batches and second targets where a call has room for them.
    fn draw_calls(&mut self, stage: Stage) {
        let reach = self.stages.len().min(stage + pick([2, 2, 3]));
        self.stages[stage].targets = Vec::from_iter(stage + 1..reach);
        if self.written_by(stage) > MOST_WRITTEN {
            self.stages[stage].targets.truncate(1);
        }
        let most_records = MOST_WRITTEN / self.written_by(stage).max(1);
        let plan = &mut self.stages[stage];
        plan.batch_size = pick([1, 1, 4]).min(most_records).max(1);
        if plan.batch_size > 1 {
            plan.concurrency = 1;
        }
        plan.budget = chance(20).then_some(MOST_WRITTEN.max(plan.value_bytes) * 3);
    }

    /// A chain has no cycle, so each stage borrows for one call at a time.
    pub fn most_borrowed(&self) -> usize {
        (0..self.stages.len()).map(|stage| self.written_by(stage)).sum()
    }

    /// The bytes of one call's outputs.
    fn written_by(&self, stage: Stage) -> usize {
        let StagePlan { targets, batch_size, .. } = &self.stages[stage];
        let bytes = |&target: &Stage| self.stages[target].value_bytes + OVERHEAD;
        batch_size * targets.iter().map(bytes).sum::<usize>()
    }
}
