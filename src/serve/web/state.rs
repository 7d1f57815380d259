//! What state a group is in, from what the back end and this process's consumers say of it.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use super::survey::Survey;
use super::watch::{Role, STALL_TIME, Stored, WatchedGroup};
use crate::broker::{ConsumerSurvey, EndedConsumer};
use crate::model::error::Error;
use crate::model::report::{ConsumerInfo, CursorInfo, Failure, LeaseInfo, Restore, StateInfo};
use crate::model::time::from_millis;

const MOST_ERROR_CHARS: usize = 1_024;
const MOST_QUOTED_BYTES: usize = 200;

/// A group's consumers in this process.
#[derive(Default)]
pub(super) struct LocalConsumers<'a> {
    pub running: Vec<&'a ConsumerInfo>,
    /// The last to end comes last.
    pub ended: Vec<&'a EndedConsumer>,
}

impl<'a> LocalConsumers<'a> {
    /// By topic and group.
    pub fn of_all(survey: &'a ConsumerSurvey) -> HashMap<(&'a str, &'a str), Self> {
        let mut all = HashMap::<_, Self>::new();
        let names = |it: &'a ConsumerInfo| (&*it.topic, &*it.group);
        survey.running.iter().for_each(|it| all.entry(names(it)).or_default().running.push(it));
        survey.ended.iter().for_each(|it| all.entry(names(&it.info)).or_default().ended.push(it));
        all
    }

    /// By partition.
    pub fn leases(&self) -> HashMap<u32, (&'a ConsumerInfo, &'a LeaseInfo)> {
        let held = |&consumer: &&'a ConsumerInfo| {
            consumer.partitions.iter().map(move |it| (it.partition, (consumer, it)))
        };
        self.running.iter().flat_map(held).collect()
    }

    /// By partition. Only the first input has them.
    pub fn states(&self) -> HashMap<u32, StateInfo> {
        let leases = self.running.iter().flat_map(|it| &it.partitions);
        leases.filter_map(|it| Some((it.partition, it.state?))).collect()
    }
}

/// The manual's table of states.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    CaughtUp,
    Working,
    Unknown,
    Paused,
    Waiting,
    Restoring,
    NoConsumer,
    NotMoving,
    HeldBack,
    Stalled,
    Ended,
}

pub(super) struct GroupState {
    kind: Kind,
    pub reason: Option<String>,
}

impl GroupState {
    pub fn name(&self) -> &'static str {
        match self.kind {
            Kind::CaughtUp => "caught up",
            Kind::Working => "working",
            Kind::Unknown => "unknown",
            Kind::Paused => "paused",
            Kind::Waiting => "waiting",
            Kind::Restoring => "restoring",
            Kind::NoConsumer => "no consumer",
            Kind::NotMoving => "not moving",
            Kind::HeldBack => "held back",
            Kind::Stalled => "stalled",
            Kind::Ended => "ended",
        }
    }

    pub fn is_stuck(&self) -> bool {
        matches!(self.kind, Kind::NotMoving | Kind::HeldBack | Kind::Stalled | Kind::Ended)
    }

    /// Whether a record that came now would have to wait for more than those before it.
    pub fn is_holdup(&self) -> bool {
        !matches!(self.kind, Kind::CaughtUp | Kind::Working | Kind::Unknown)
    }
}

impl Kind {
    fn alone(self) -> GroupState {
        GroupState { kind: self, reason: None }
    }

    fn because(self, reason: &str) -> GroupState {
        GroupState { kind: self, reason: Some(cut(reason)) }
    }
}

/// Every group, with this process's consumers.
pub(super) struct GroupLooks<'a> {
    pub stored: &'a Stored,
    locals: HashMap<(&'a str, &'a str), LocalConsumers<'a>>,
    nobody: LocalConsumers<'a>,
    now: SystemTime,
}

/// One group in one of its inputs.
#[derive(Clone, Copy)]
pub(super) struct GroupLook<'a> {
    pub group: &'a WatchedGroup,
    pub local: &'a LocalConsumers<'a>,
    /// The same consumers in the first input, where they tell of their state.
    pub in_first_input: &'a LocalConsumers<'a>,
    pub now: SystemTime,
    stored: &'a Stored,
    /// Set to look at one partition alone.
    only: Option<u32>,
}

impl<'a> GroupLooks<'a> {
    pub fn new(survey: &'a Survey) -> Result<Self, Error> {
        Ok(Self::of(survey.last_known()?, &survey.consumers, survey.time))
    }

    pub fn of(stored: &'a Stored, consumers: &'a ConsumerSurvey, now: SystemTime) -> Self {
        let locals = LocalConsumers::of_all(consumers);
        Self { stored, locals, nobody: LocalConsumers::default(), now }
    }

    pub fn all(&self) -> impl Iterator<Item = GroupLook<'_>> {
        self.stored.groups.iter().map(|group| self.at(group))
    }

    /// The first comes first.
    pub fn inputs_of(&self, first_input: &str, group: &str) -> Vec<GroupLook<'_>> {
        self.stored.inputs_of(first_input, group).into_iter().map(|it| self.at(it)).collect()
    }

    pub fn at(&self, group: &'a WatchedGroup) -> GroupLook<'_> {
        let local = |topic| self.locals.get(&(topic, &*group.info.group)).unwrap_or(&self.nobody);
        GroupLook {
            group,
            local: local(&*group.info.topic),
            in_first_input: local(group.info.built_on()),
            now: self.now,
            stored: self.stored,
            only: None,
        }
    }
}

/// What is known of one partition.
struct PartitionLook<'a> {
    cursor: &'a CursorInfo,
    still_for: Duration,
    held: Option<(&'a ConsumerInfo, &'a LeaseInfo)>,
    state: Option<StateInfo>,
    restore: Option<Restore>,
}

impl<'a> GroupLook<'a> {
    pub fn state_in(self, partition: u32) -> GroupState {
        Self { only: Some(partition), ..self }.state()
    }

    pub fn state(self) -> GroupState {
        let all = self.partitions();
        let troubles = [Self::stalled, Self::held_back, Self::failing_restore, Self::not_moving];
        let trouble = troubles.iter().find_map(|check| all.iter().find_map(|it| check(&self, it)));
        trouble.unwrap_or_else(|| self.untroubled(&all))
    }

    fn partitions(&self) -> Vec<PartitionLook<'a>> {
        let (leases, states) = (self.local.leases(), self.in_first_input.states());
        let all = self.group.info.partitions.iter().zip(&self.group.still_for);
        let look = |(cursor, &watched): (&'a CursorInfo, &Duration)| {
            let (held, state) =
                (leases.get(&cursor.partition).copied(), states.get(&cursor.partition).copied());
            let told = self.group.restores.get(&cursor.partition).copied();
            // A consumer in this process also knows of the time in which nobody watched.
            let busy_since = held.and_then(|(_, lease)| lease.busy_since);
            PartitionLook {
                cursor,
                still_for: busy_since.map_or(watched, |since| since.elapsed().max(watched)),
                held,
                state,
                restore: state.map_or(told, |it| it.restore),
            }
        };
        all.filter(|it| self.only.is_none_or(|only| only == it.0.partition)).map(look).collect()
    }

    fn stalled(&self, it: &PartitionLook) -> Option<GroupState> {
        let (consumer, lease) = it.held?;
        let Failure { offset, timer, error, .. } = stall(consumer, lease, self.now)?;
        let what = match timer {
            Some((key, name)) => format!("timer {name:?} of key {}", quoted(key)),
            None => format!("offset {offset}"),
        };
        Some(Kind::Stalled.because(&format!("partition {}, {what}: {error}", lease.partition)))
    }

    fn held_back(&self, it: &PartitionLook) -> Option<GroupState> {
        let is_reading = it.cursor.owner.is_some() && !it.held.is_some_and(|held| held.0.is_paused);
        let in_the_way = self.group.transactions.iter().filter(|_| is_reading).filter(|place| {
            place.role == if it.restore.is_some() { Role::InState } else { Role::Reached }
        });
        let mut open = in_the_way.map(|place| &self.stored.transactions[place.nth]);
        let open =
            open.find(|open| open.info.partition == it.cursor.partition && open.age >= STALL_TIME);
        Some(Kind::HeldBack.because(&open?.reason()))
    }

    fn failing_restore(&self, it: &PartitionLook) -> Option<GroupState> {
        let (consumer, lease) = it.held.filter(|held| held.1.is_stalled && it.restore.is_some())?;
        let error = consumer.last_error.as_deref().unwrap_or("cannot restore the state");
        Some(Kind::Stalled.because(&format!("partition {}: {error}", lease.partition)))
    }

    fn not_moving(&self, it: &PartitionLook) -> Option<GroupState> {
        let is_waiting = |(consumer, lease): (&ConsumerInfo, &LeaseInfo)| {
            consumer.is_paused || lease.waiting_for.is_some()
        };
        if it.restore.is_some() || it.held.is_some_and(is_waiting) {
            return None;
        }
        let age = |time: SystemTime| self.now.duration_since(time).unwrap_or_default();
        // The time of a restore does not count, and a timer's commit moves no offset.
        let idle = it.state.and_then(|state| state.moved_at).map_or(it.still_for, age);
        let committed = it.cursor.place.next_timer.map(from_millis);
        let next_timer = it.state.map_or(committed, |state| state.next_timer);
        let overdue = next_timer.map_or(Duration::ZERO, age);
        let partition = it.cursor.partition;
        let reason = match [it.still_for, overdue].map(|time| time.min(idle)) {
            [still, _] if it.cursor.lag > 0 && still >= STALL_TIME => {
                format!("partition {partition} has had no commit for {} s", still.as_secs())
            }
            [_, still] if still >= STALL_TIME => {
                format!("partition {partition} has a timer that is {} s overdue", overdue.as_secs())
            }
            _ => return None,
        };
        Some(Kind::NotMoving.because(&reason))
    }

    fn untroubled(&self, all: &[PartitionLook]) -> GroupState {
        let (local, mut behind) =
            (self.local, all.iter().filter(|it| it.cursor.lag > 0).peekable());
        let has_lag = behind.peek().is_some();
        if self.group.info.members.is_empty() && local.running.is_empty() {
            return match local.ended.last().and_then(|last| last.error.as_deref()) {
                Some(error) => Kind::Ended.because(error),
                // One that is read by hand has no members.
                None if has_lag && self.group.moved_ago.is_some() && local.ended.is_empty() => {
                    Kind::Working.alone()
                }
                // Nobody fires its timers.
                None if has_lag || self.group.keyed.is_some() => Kind::NoConsumer.alone(),
                None => Kind::CaughtUp.alone(),
            };
        }
        if let Some(reason) = restore_progress(all) {
            return Kind::Restoring.because(&reason);
        }
        let is_paused = match self.only {
            Some(_) => all.iter().any(|it| it.held.is_some_and(|held| held.0.is_paused)),
            None => local.running.iter().any(|it| it.is_paused),
        };
        match all.iter().filter_map(|it| it.held?.1.waiting_for).max() {
            _ if is_paused => Kind::Paused.alone(),
            Some(wait) => Kind::Waiting.because(&wait.to_string()),
            None if !has_lag => Kind::CaughtUp.alone(),
            None if self.group.moved_ago.is_some() || behind.any(|it| it.held.is_some()) => {
                Kind::Working.alone()
            }
            None => Kind::Unknown.alone(),
        }
    }
}

fn restore_progress(all: &[PartitionLook]) -> Option<String> {
    let restores =
        Vec::from_iter(all.iter().filter_map(|it| Some((it.cursor.partition, it.restore?))));
    let which = match restores[..] {
        [] => return None,
        [(partition, _)] => format!("partition {partition}"),
        _ => format!("{} partitions", restores.len()),
    };
    let sum =
        |part: fn(&Restore) -> u64| restores.iter().map(|it| part(&it.1) as u128).sum::<u128>();
    Some(format!("{which}, {}%", 100 * sum(|it| it.read) / sum(|it| it.all).max(1)))
}

/// A key, for a sentence.
pub(super) fn quoted(key: &[u8]) -> String {
    if key.len() > MOST_QUOTED_BYTES {
        let start = String::from_utf8_lossy(&key[..MOST_QUOTED_BYTES]);
        return format!("{start:?}… ({} bytes)", key.len());
    }
    let escaped = || format!("\"{}\"", key.escape_ascii());
    str::from_utf8(key).map_or_else(|_| escaped(), |text| format!("{text:?}"))
}

pub(super) fn cut(error: &str) -> String {
    error.chars().take(MOST_ERROR_CHARS).collect()
}

/// The failure that has held up this partition for long enough to matter.
pub(super) fn stall<'a>(
    consumer: &ConsumerInfo,
    lease: &'a LeaseInfo,
    now: SystemTime,
) -> Option<&'a Failure> {
    let is_old = |it: &&Failure| now.duration_since(it.since).is_ok_and(|age| age >= STALL_TIME);
    let holds_up =
        |it: &&Failure| lease.is_stalled && !consumer.is_paused && it.offset >= lease.committed;
    lease.failure.as_ref().filter(holds_up).filter(is_old)
}
