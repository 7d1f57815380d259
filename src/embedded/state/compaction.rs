//! When a compacted topic's partitions are compacted. One is at a time, a step at a time, and each
//! step is told anew how far the readers allow it to go.
//!
//! Learning what is superseded costs the whole partition, so it waits for enough new records to pay
//! for it. Removing what is known costs only the offsets that the readers have passed since.

use std::collections::BTreeSet;

use super::Effect;
use super::holdings::Holdings;
use crate::embedded::compactor::{CompactionFloors, CompactionStep, Waste};
use crate::message::topic::CreateTopic;
use crate::model::chunk::Chunk;
use crate::model::topic_settings::{Maker, SEGMENT_BYTES};

/// A partition that is in nobody's way waits until it has doubled, and grown by this much or by a
/// quarter of its share of the topic. Learning about less than this is always cheap.
const WORTHWHILE_BYTES: usize = 1 << 20;

/// How much work is wanted for room. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effort {
    /// Learn about a partition that has doubled.
    Routine,
    /// Remove the known waste that readers have passed.
    RemoveKnown,
    /// Learn about a partition of which a sixteenth is new.
    LearnMuch,
    /// Learn about any new record.
    LearnAll,
}

impl Effort {
    /// What room in the broker's total is worth, until a publish is about to be refused.
    pub fn for_total(spec: &CreateTopic) -> Self {
        if spec.drop_oldest { Self::LearnAll } else { Self::LearnMuch }
    }
}

pub(super) struct Compaction {
    least_growth: usize,
    partitions: Vec<Knowledge>,
    /// The sums of the partitions'.
    new_bytes: usize,
    waste_bytes: usize,
    /// The partitions that have work, each with the least effort that includes some.
    by_effort: BTreeSet<(Effort, u32)>,
    running: Option<Running>,
    /// Where the search for the next begins, so that partitions take turns.
    next: u32,
}

/// What is known of one partition.
#[derive(Clone, Copy, Default)]
pub(super) struct Knowledge {
    /// The size of the records that have not been learnt.
    pub new_bytes: usize,
    pub waste: Waste,
    /// What its last step was told.
    floors: CompactionFloors,
    effort: Option<Effort>,
    /// Whether a deadline has passed for the records that are new.
    is_overdue: bool,
    /// Once one has, its waste goes as soon as it may, and not only for room.
    has_deadlines: bool,
}

#[derive(Clone, Copy)]
struct Running {
    partition: u32,
    learn_to: u64,
    /// The part of the partition's new bytes that lies below that.
    learnt_bytes: usize,
}

impl Compaction {
    /// `capacity` is the most bytes that the topic may hold. All that it holds counts as new.
    pub fn new(spec: &CreateTopic, capacity: usize, holdings: &mut Holdings) -> Self {
        holdings.watch_changes();
        let unknown = |it| Knowledge { new_bytes: holdings.bytes_in(it), ..Knowledge::default() };
        Self {
            least_growth: least_growth(spec, capacity),
            partitions: (0..spec.partitions).map(unknown).collect(),
            new_bytes: holdings.bytes(),
            waste_bytes: 0,
            by_effort: BTreeSet::new(),
            running: None,
            next: 0,
        }
    }

    pub fn follow_settings(&mut self, spec: &CreateTopic, capacity: usize) {
        self.least_growth = least_growth(spec, capacity);
    }

    pub fn note_append(&mut self, partition: u32, bytes: usize) {
        self.partitions[partition as usize].new_bytes += bytes;
        self.new_bytes += bytes;
    }

    /// Has the partition compacted now, whatever that is worth.
    pub fn hurry(&mut self, partition: u32, holdings: &Holdings, spec: &CreateTopic) {
        let known = &mut self.partitions[partition as usize];
        (known.is_overdue, known.has_deadlines) = (known.new_bytes > 0, true);
        self.rank(partition, holdings, spec);
    }

    pub fn knowledge(&self, partition: u32) -> Knowledge {
        self.partitions[partition as usize]
    }

    /// How much of the `held` bytes is known to be the newest values of keys.
    pub fn live_bytes(&self, held: usize) -> usize {
        held.saturating_sub(self.new_bytes + self.waste_bytes)
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn has_work(&self, effort: Effort) -> bool {
        self.next_within(effort).is_some()
    }

    /// What a waiting publish of this topic is worth. While readers hold back more waste than there
    /// are new records, it waits for them. Nothing is refused or dropped with work left undone.
    pub fn effort_for_publish(&self, is_late: bool, spec: &CreateTopic) -> Effort {
        if self.waste_bytes > self.new_bytes && !is_late && !spec.drop_oldest {
            Effort::RemoveKnown
        } else {
            Effort::LearnAll
        }
    }

    /// The room that must be free beyond what `records` take.
    ///
    /// Values leave some for tombstones, or else a topic that is full of live keys could never lose
    /// one. What compaction cannot free also leaves some for new records, or else a nearly full
    /// topic would be gone through for each publish.
    pub fn room_kept(&self, records: &Chunk, held: usize, spec: &CreateTopic) -> usize {
        let with_room_for_new = |bytes: usize| bytes + bytes.saturating_sub(WORTHWHILE_BYTES) / 64;
        if spec.drop_oldest {
            with_room_for_new(held.saturating_sub(self.new_bytes)).saturating_sub(held)
        } else if records.iter().any(|record| record.value.is_some()) {
            let wanted = with_room_for_new(self.live_bytes(held)).max(held);
            wanted + wanted / 16 - held
        } else {
            0
        }
    }

    /// The first step on a partition, if none is under way and `effort` finds work.
    pub fn begin(
        &mut self,
        effort: Effort,
        holdings: &mut Holdings,
        spec: &CreateTopic,
    ) -> Option<Effect> {
        while let Some(partition) = holdings.pop_changed() {
            self.rank(partition, holdings, spec);
        }
        if !spec.is_compacted || self.is_running() {
            return None;
        }
        let partition = self.next_within(effort)?;
        let known = self.knowledge(partition);
        let running = if known.effort != self.effort_to_learn(partition, holdings, spec) {
            Running { partition, learn_to: 0, learnt_bytes: 0 }
        } else {
            let learn_to = holdings.bounds(partition).end;
            self.partitions[partition as usize].is_overdue = false;
            Running { partition, learn_to, learnt_bytes: known.new_bytes }
        };
        self.running = Some(running);
        self.next = partition + 1;
        Some(self.next_step(running, holdings, spec))
    }

    /// Takes note of a step that is done, and gives the next unless it was the last.
    pub fn go_on(
        &mut self,
        partition: u32,
        done: &CompactionStep,
        holdings: &Holdings,
        spec: &CreateTopic,
    ) -> Option<Effect> {
        let known = &mut self.partitions[partition as usize];
        self.waste_bytes = self.waste_bytes - known.waste.bytes() + done.waste.bytes();
        known.waste = done.waste;
        let running = self.running.filter(|running| running.partition == partition)?;
        if !done.is_last {
            return Some(self.next_step(running, holdings, spec));
        }
        known.new_bytes -= running.learnt_bytes;
        self.new_bytes -= running.learnt_bytes;
        self.running = None;
        None
    }

    fn next_step(&mut self, running: Running, holdings: &Holdings, spec: &CreateTopic) -> Effect {
        let Running { partition, learn_to, .. } = running;
        let floors = if spec.is_compacted {
            CompactionFloors { learn_to, ..holdings.compaction_floors(partition) }
        } else {
            // Compaction has been turned off meanwhile, and floors of 0 end the work.
            CompactionFloors::default()
        };
        self.partitions[partition as usize].floors = floors;
        Effect::Compact { partition, floors }
    }

    /// The least effort that includes learning about the partition.
    fn effort_to_learn(
        &self,
        partition: u32,
        holdings: &Holdings,
        spec: &CreateTopic,
    ) -> Option<Effort> {
        let new = Some(self.knowledge(partition).new_bytes).filter(|&bytes| bytes > 0)?;
        let held = holdings.bytes_in(partition);
        let may_remove =
            holdings.compaction_floors(partition).superseded > holdings.bounds(partition).earliest;
        if self.knowledge(partition).is_overdue {
            Some(Effort::Routine)
        } else if !may_remove {
            // That frees nothing yet, but tells whom a refusal should name.
            (!spec.drop_oldest).then_some(Effort::LearnAll)
        } else if new >= held.saturating_sub(new).max(self.least_growth) {
            Some(Effort::Routine)
        } else if new >= held / 16 {
            Some(Effort::LearnMuch)
        } else {
            Some(Effort::LearnAll)
        }
    }

    fn rank(&mut self, partition: u32, holdings: &Holdings, spec: &CreateTopic) {
        let Knowledge { waste, floors: last, has_deadlines, .. } = self.knowledge(partition);
        let floors = holdings.compaction_floors(partition);
        let has_passed_waste = (waste.superseded > 0 && floors.superseded > last.superseded)
            || (waste.tombstones > 0 && floors.tombstones > last.tombstones);
        let to_remove = has_passed_waste.then_some(if has_deadlines {
            Effort::Routine
        } else {
            Effort::RemoveKnown
        });
        let effort =
            self.effort_to_learn(partition, holdings, spec).into_iter().chain(to_remove).min();
        let old = std::mem::replace(&mut self.partitions[partition as usize].effort, effort);
        if old != effort {
            if let Some(old) = old {
                self.by_effort.remove(&(old, partition));
            }
            self.by_effort.extend(effort.map(|effort| (effort, partition)));
        }
    }

    /// The partition whose turn it is, among those that take the least effort.
    fn next_within(&self, effort: Effort) -> Option<u32> {
        let &(least, first) = self.by_effort.first().filter(|(least, _)| *least <= effort)?;
        let in_turn = self.by_effort.range((least, self.next)..=(least, u32::MAX)).next();
        Some(in_turn.map_or(first, |&(_, partition)| partition))
    }
}

/// Kafka leaves a partition's newest segment alone, so its clients read back all that they have
/// just written.
fn least_growth(spec: &CreateTopic, capacity: usize) -> usize {
    let settings = spec.settings.as_ref();
    let has_segments =
        settings.filter(|it| it.maker == Maker::KafkaClient || it.given(SEGMENT_BYTES).is_some());
    match has_segments.and_then(|it| it.limit(SEGMENT_BYTES)) {
        Some(segment) => (capacity / 4).min(segment as usize),
        None => (capacity / 4 / spec.partitions as usize).min(WORTHWHILE_BYTES),
    }
}
