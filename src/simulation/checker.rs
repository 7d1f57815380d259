//! Judges each fact against those before it, and keeps the first violation. It never panics over
//! one: it is called from inside handlers, whose panics the library would swallow.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::fact::{Delivered, Fact, Member, Trace};
use super::lease_checks::{Checked, LeaseChecks, require};
use super::pacing_checks::PacingChecks;
use super::partition_checks::PartitionChecks;
use super::plan::{MemberPlan, Plan};
use super::redrive_checks::{LetterCall, RedriveChecks};
use crate::lease::LeaseId;
use crate::model::gap::Place;

struct LeaseHistory {
    member: Member,
    partition: u32,
    checks: LeaseChecks,
    deadline: Option<Duration>,
    /// Whether the partition has moved on, to another lease or position.
    is_over: bool,
    is_sought: bool,
    /// Letters stored before this lease began do not excuse its records.
    earlier_letters: usize,
    /// The first unfinished offset when the commit under way was asked for.
    allowed: u64,
    /// The commit that the group has been sent, unless the lease was over by then.
    sent: Option<u64>,
    /// The last offset that a call has had.
    last_begun: Option<u64>,
}

struct Seek {
    skipped_from: u64,
    offset: u64,
    /// One granted while the seek is under way may already be its result.
    earlier_leases: Vec<LeaseId>,
}

#[derive(Default)]
struct PartitionHistory {
    /// Each offset that the group was entitled to save, in order.
    saved: Vec<u64>,
    seek: Option<Seek>,
    records: PartitionChecks,
}

pub(super) struct Checker {
    plan: Plan,
    start: Instant,
    trace: Trace,
    violation: Option<String>,
    member_plans: Vec<MemberPlan>,
    paused: BTreeSet<Member>,
    leases: BTreeMap<LeaseId, LeaseHistory>,
    /// The lease that each member last fetched with, which is the one its handler works for.
    working: BTreeMap<(Member, u32), LeaseId>,
    histories: Vec<PartitionHistory>,
    letters: Vec<(u32, u64)>,
    redrives: RedriveChecks,
    pacing: PacingChecks,
    is_shut_down: bool,
}

impl Checker {
    pub fn new(plan: &Plan) -> Self {
        let history = |_| PartitionHistory { saved: vec![0], ..PartitionHistory::default() };
        Self {
            plan: *plan,
            start: Instant::now(),
            trace: Vec::new(),
            violation: None,
            member_plans: Vec::new(),
            paused: BTreeSet::new(),
            leases: BTreeMap::new(),
            working: BTreeMap::new(),
            histories: (0..plan.partitions).map(history).collect(),
            letters: Vec::new(),
            redrives: RedriveChecks::default(),
            pacing: PacingChecks::default(),
            is_shut_down: false,
        }
    }

    pub fn note(&mut self, fact: Fact) {
        let checked = self.check(&fact);
        if self.violation.is_none() {
            self.trace.push((self.start.elapsed(), fact));
        }
        checked.unwrap_or_else(|violation| self.fail(violation));
    }

    pub fn fail(&mut self, violation: String) {
        let at = self.start.elapsed();
        self.violation.get_or_insert_with(|| format!("at {at:?}, {violation}"));
    }

    pub fn has_failed(&self) -> bool {
        self.violation.is_some()
    }

    /// The trace up to the first violation, and that violation.
    pub fn close(&mut self) -> (Trace, Option<String>) {
        (std::mem::take(&mut self.trace), self.violation.take())
    }

    pub fn lease_of(&self, member: Member, partition: u32) -> LeaseId {
        self.working[&(member, partition)]
    }

    pub fn partition_of(&self, lease: LeaseId) -> u32 {
        self.leases[&lease].partition
    }

    pub fn letters(&self) -> u64 {
        self.letters.len() as u64
    }

    pub fn awaits_letters(&self) -> bool {
        self.leases.values().any(|lease| !lease.is_over && !lease.checks.given_up.is_empty())
    }

    /// Whether a record was given up on, and no dead letter of it has been seen.
    pub fn lacks_a_letter(&self) -> bool {
        self.leases.values().any(|lease| {
            let letters = &self.letters[lease.earlier_letters..];
            lease.checks.given_up.iter().any(|&it| !letters.contains(&(lease.partition, it)))
        })
    }

    /// Marks the present, for [`check_saved`](Self::check_saved).
    pub fn mark(&self, partition: u32) -> usize {
        self.histories[partition as usize].saved.len() - 1
    }

    /// Checks an offset that the group held at some moment since `mark`.
    pub fn check_saved(&self, partition: u32, offset: u64, mark: usize) -> Checked {
        let PartitionHistory { saved, seek, .. } = &self.histories[partition as usize];
        let is_sent =
            |lease: &LeaseHistory| lease.partition == partition && lease.sent == Some(offset);
        require!(
            saved[mark..].contains(&offset)
                || seek.as_ref().is_some_and(|seek| seek.offset == offset)
                || self.leases.values().any(is_sent),
            "the group has saved {offset} for partition {partition}, in place of {:?}",
            &saved[mark..]
        );
        Ok(())
    }

    pub fn records(&self, partition: u32) -> &PartitionChecks {
        &self.histories[partition as usize].records
    }

    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn count(&self, fact: &Fact) -> u64 {
        self.trace.iter().filter(|(_, other)| other == fact).count() as u64
    }

    pub fn member_plan(&self, member: Member) -> MemberPlan {
        self.member_plans[member]
    }

    pub fn has_had_member_that_stops(&self) -> bool {
        self.member_plans.iter().any(|it| it.then_stop)
    }

    pub fn check_letters_redriven(&self) -> Checked {
        self.redrives.check_all_handled(&self.letters)
    }

    fn check(&mut self, fact: &Fact) -> Checked {
        match *fact {
            Fact::Joined { member_plan, .. } => self.member_plans.push(member_plan),
            Fact::Paused { member, is_paused: true } => _ = self.paused.insert(member),
            Fact::Paused { member, is_paused: false } => _ = self.paused.remove(&member),
            Fact::ShutDown { .. } => self.is_shut_down = true,
            Fact::ShuttingDown => self.pacing.is_shutting_down = true,
            Fact::Sending { backdated } => self.pacing.send(backdated, self.now()),
            Fact::Called { member } => {
                let is_live = |id| {
                    let lease: &LeaseHistory = &self.leases[&id];
                    let is_sought = self.histories[lease.partition as usize].seek.is_some();
                    !lease.is_over && lease.deadline.is_none() && !is_sought
                };
                let now = self.start.elapsed();
                return self.pacing.call((member, &self.member_plans[member]), is_live, now);
            }
            Fact::AskedToWait { lease, first, wait, holds_all } => {
                let now = self.now();
                self.pacing.ask_to_wait(lease, first, now + wait);
                if holds_all {
                    self.pacing.hold(self.leases[&lease].member, lease, now, now + wait);
                }
            }
            Fact::Leaving { .. }
            | Fact::Left { .. }
            | Fact::SentUnawaited
            | Fact::Refused
            | Fact::Dropped
            | Fact::CaughtUp
            | Fact::NewGroupStarted { .. } => {}
            Fact::Published { partition, offset, serial } => {
                let now = self.now();
                return self.histories[partition as usize].records.publish(offset, serial, now);
            }
            Fact::RedrivenBegan { member, partition, key, ref letters } => {
                return self.begin_letters(member, partition, key, letters);
            }
            Fact::RedrivenEnded { partition, first, ending } => {
                self.redrives.end((partition, first), ending)
            }
            Fact::DeadLettered { partition, offset } => {
                self.letters.push((partition, offset));
                self.histories[partition as usize].records.settled.insert(offset);
            }
            Fact::Seeking { partition, offset } => self.begin_seek(partition, offset),
            Fact::Sought { partition, has_moved } => self.end_seek(partition, has_moved),
            Fact::Granted { lease, member, partition, position, untold, is_fenced, live } => {
                require!(live <= 1, "partition {partition} has {live} live leases");
                return self.grant(
                    lease,
                    member,
                    partition,
                    Place { untold, ..position.into() },
                    is_fenced,
                );
            }
            Fact::Revoked { lease, .. }
            | Fact::Lost { lease }
            | Fact::FetchAsked { lease, .. }
            | Fact::Fetched { lease, .. }
            | Fact::Evicted { lease, .. }
            | Fact::CommitAsked { lease, .. }
            | Fact::CommitSent { lease, .. }
            | Fact::CommitAnswered { lease, .. }
            | Fact::Began { lease, .. }
            | Fact::Ended { lease, .. } => {
                return self.check_lease(lease, fact).map_err(|violation| {
                    format!("partition {}, {lease:?}: {violation}", self.partition_of(lease))
                });
            }
        }
        Ok(())
    }

    fn check_lease(&mut self, id: LeaseId, fact: &Fact) -> Checked {
        let (lease, now) = (self.leases.get_mut(&id).unwrap(), self.start.elapsed());
        match *fact {
            Fact::Revoked { within, .. } => lease.deadline = Some(now + within),
            Fact::Lost { .. } => {
                lease.is_over = true;
                require!(lease.deadline.is_some_and(|at| at <= now), "lost before its deadline");
            }
            Fact::FetchAsked { offset, max, .. } => {
                let earlier = self.working.insert((lease.member, lease.partition), id);
                lease.checks.ask_fetch(offset, max)?;
                let is_over = |earlier| earlier == id || self.leases[&earlier].checks.is_idle();
                require!(earlier.is_none_or(is_over), "a handler of the last lease still runs");
            }
            Fact::Fetched { ref records, .. } => lease.checks.fetch(records)?,
            Fact::Evicted { bounds, .. } => lease.checks.skip(bounds)?,
            Fact::CommitAsked { .. } => lease.allowed = lease.checks.first_unfinished(),
            Fact::CommitSent { offset, .. } => lease.sent = (!lease.is_over).then_some(offset),
            Fact::CommitAnswered { is_saved: false, .. } => lease.sent = None,
            Fact::CommitAnswered { offset, .. } => self.save(id, offset)?,
            Fact::Began { ref offsets, attempt, .. } => {
                let records = &mut self.histories[lease.partition as usize].records;
                offsets.iter().try_for_each(|record| records.deliver(record))?;
                lease.checks.begin(offsets, attempt)?;
                require!(!lease.is_over, "a call began after the partition had moved on");
                let member = lease.member;
                let has_letter = self.redrives.is_running(member, lease.partition);
                require!(!has_letter, "a call began beside that of a letter");
                self.check_may_call(member)?;
                self.check_pace(id, offsets)?;
            }
            Fact::Ended { first, ending, .. } => {
                let handled = lease.checks.end(first, ending);
                self.histories[lease.partition as usize].records.settled.extend(handled);
            }
            _ => unreachable!("{fact:?} is not about a lease"),
        }
        Ok(())
    }

    fn begin_letters(
        &mut self,
        member: Member,
        partition: u32,
        key: Option<u8>,
        letters: &[Delivered],
    ) -> Checked {
        let is_own = |it: &&LeaseHistory| it.member == member && it.partition == partition;
        let mut own = self.leases.values().filter(is_own);
        let is_idle = own.clone().all(|lease| lease.checks.is_idle());
        require!(is_idle, "a letter began beside a record of partition {partition}");
        let is_owner = own.any(|lease| !lease.is_over);
        require!(is_owner, "a letter of partition {partition} went to member {member}");
        let is_concurrent = self.member_plans[member].concurrency > 1;
        let offsets = letters.iter().map(|letter| letter.offset).collect();
        self.redrives.begin(partition, LetterCall { member, is_concurrent, key, offsets })?;
        let records = &mut self.histories[partition as usize].records;
        letters.iter().try_for_each(|letter| records.deliver(letter))?;
        self.check_may_call(member)
    }

    fn check_pace(&mut self, id: LeaseId, records: &[Delivered]) -> Checked {
        let (lease, now) = (self.leases.get_mut(&id).unwrap(), self.start.elapsed());
        let (plan, first) = (&self.member_plans[lease.member], &records[0]);
        records.iter().try_for_each(|it| self.pacing.check_due(it.serial, plan.delay, now))?;
        self.pacing.check_retry(id, first.offset, now)?;
        let is_new = lease.last_begun < Some(first.offset);
        lease.last_begun = lease.last_begun.max(records.last().map(|last| last.offset));
        let could_grow = is_new && records.len() < plan.batch_size && lease.checks.gaps.is_empty();
        let linger = plan.linger.filter(|_| could_grow);
        linger.map_or(Ok(()), |linger| self.pacing.check_lingered(first.serial, linger, now))
    }

    fn check_may_call(&self, member: Member) -> Checked {
        require!(!self.paused.contains(&member), "a call began during a pause");
        require!(!self.is_shut_down, "a call began after the shutdown");
        Ok(())
    }

    fn grant(
        &mut self,
        id: LeaseId,
        member: Member,
        partition: u32,
        place: Place,
        is_fenced: bool,
    ) -> Checked {
        let position = place.offset;
        // Two relays may report in either order, but ids rise in the order of granting.
        let earlier = self.leases.range_mut(..id).filter(|(_, other)| other.partition == partition);
        earlier.for_each(|(_, other)| other.is_over = true);
        let is_over =
            is_fenced || self.leases.range(id..).any(|(_, other)| other.partition == partition);
        let lease = LeaseHistory {
            member,
            partition,
            checks: LeaseChecks::new(self.member_plans[member], place),
            deadline: None,
            is_over,
            is_sought: false,
            earlier_letters: self.letters.len(),
            allowed: position,
            sent: None,
            last_begun: None,
        };
        require!(self.leases.insert(id, lease).is_none(), "{id:?} was used twice");
        if is_fenced { Ok(()) } else { self.check_saved(partition, position, self.mark(partition)) }
    }

    fn save(&mut self, id: LeaseId, offset: u64) -> Checked {
        let lease = self.leases.get_mut(&id).unwrap();
        let LeaseHistory { partition, allowed, .. } = *lease;
        require!(lease.sent.take().is_some(), "a stale commit of {offset} was saved");
        require!(offset <= allowed, "the commit of {offset} passed {allowed}, which is unfinished");
        let later = lease.checks.given_up.split_off(&offset);
        for passed in std::mem::replace(&mut lease.checks.given_up, later) {
            let has_letter = self.letters[lease.earlier_letters..].contains(&(partition, passed));
            require!(
                has_letter,
                "the commit of {offset} passed {passed}, which has no dead letter"
            );
        }
        let history = &mut self.histories[partition as usize];
        for gap in lease.checks.gaps.iter().filter(|gap| gap.start < offset) {
            if !self.plan.is_lossy() {
                history.records.check_expired(
                    gap.start,
                    self.plan.max_age,
                    self.start.elapsed(),
                )?;
            }
            history.records.settled.extend(gap.clone());
        }
        // A commit that was saved came before the seek that ended its lease, so the seek stands.
        if !lease.is_sought {
            history.saved.push(offset);
        }
        Ok(())
    }

    fn begin_seek(&mut self, partition: u32, offset: u64) {
        let leases = self.leases.iter().filter(|(_, lease)| lease.partition == partition);
        let earlier_leases = leases.map(|(id, _)| *id).collect();
        let history = &mut self.histories[partition as usize];
        let skipped_from = history.saved[history.saved.len() - 1];
        history.seek = Some(Seek { skipped_from, offset, earlier_leases });
    }

    fn end_seek(&mut self, partition: u32, has_moved: bool) {
        let history = &mut self.histories[partition as usize];
        let Some(seek) = history.seek.take().filter(|_| has_moved) else { return };
        history.saved.push(seek.offset);
        history.records.settled.extend(seek.skipped_from..seek.offset);
        for id in seek.earlier_leases {
            let lease = self.leases.get_mut(&id).unwrap();
            (lease.is_over, lease.is_sought) = (true, true);
        }
    }
}
