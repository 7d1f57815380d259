//! Judges each fact against those before it, and keeps the first violation. It never panics over
//! one: it is called from inside handlers, whose panics the library would swallow.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::account::{Account, Verdict, require};
use super::fact::{Fact, Handed, Member, Trace};
use super::plan::{Manner, Plan};
use crate::source::LeaseId;

struct Tenure {
    member: Member,
    partition: u32,
    account: Account,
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
}

struct Seek {
    skipped_from: u64,
    offset: u64,
    /// One granted while the seek is under way may already be its result.
    earlier_leases: Vec<LeaseId>,
}

#[derive(Default)]
struct Book {
    /// Each offset that the group was entitled to save, in order.
    saved: Vec<u64>,
    seek: Option<Seek>,
    published: BTreeMap<u64, u32>,
    delivered: BTreeMap<u64, u32>,
    /// Handled, dead-lettered, sought past or in a gap.
    settled: BTreeSet<u64>,
}

pub(super) struct Ledger {
    is_lossy: bool,
    start: Instant,
    trace: Trace,
    violation: Option<String>,
    manners: Vec<Manner>,
    paused: BTreeSet<Member>,
    leases: BTreeMap<LeaseId, Tenure>,
    /// The lease that each member last fetched with, which is the one its handler works for.
    working: BTreeMap<(Member, u32), LeaseId>,
    books: Vec<Book>,
    letters: Vec<(u32, u64)>,
}

impl Ledger {
    pub fn new(plan: &Plan) -> Self {
        let book = |_| Book { saved: vec![0], ..Book::default() };
        Self {
            is_lossy: plan.is_lossy(),
            start: Instant::now(),
            trace: Vec::new(),
            violation: None,
            manners: Vec::new(),
            paused: BTreeSet::new(),
            leases: BTreeMap::new(),
            working: BTreeMap::new(),
            books: (0..plan.partitions).map(book).collect(),
            letters: Vec::new(),
        }
    }

    pub fn note(&mut self, fact: Fact) {
        let verdict = self.judge(&fact);
        if self.violation.is_none() {
            self.trace.push((self.start.elapsed(), fact));
        }
        verdict.unwrap_or_else(|violation| self.fail(violation));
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
        self.leases.values().any(|lease| !lease.is_over && !lease.account.condemned.is_empty())
    }

    /// Marks the present, for [`check_saved`](Self::check_saved).
    pub fn mark(&self, partition: u32) -> usize {
        self.books[partition as usize].saved.len() - 1
    }

    /// Checks an offset that the group held at some moment since `mark`.
    pub fn check_saved(&self, partition: u32, offset: u64, mark: usize) -> Verdict {
        let Book { saved, seek, .. } = &self.books[partition as usize];
        let is_sent = |lease: &Tenure| lease.partition == partition && lease.sent == Some(offset);
        require!(
            saved[mark..].contains(&offset)
                || seek.as_ref().is_some_and(|seek| seek.offset == offset)
                || self.leases.values().any(is_sent),
            "the group has saved {offset} for partition {partition}, in place of {:?}",
            &saved[mark..]
        );
        Ok(())
    }

    /// Checks a partition once the faults have stopped and the group has caught up.
    pub fn check_settled(&self, partition: u32, end: u64) -> Verdict {
        let Book { published, delivered, settled, .. } = &self.books[partition as usize];
        let is_whole = published.keys().copied().eq(0..end);
        require!(is_whole, "partition {partition} does not hold just what was published to it");
        for (offset, serial) in published {
            let is_same = delivered.get(offset).is_none_or(|delivered| delivered == serial);
            require!(is_same, "p{partition}:{offset} was delivered with another record's value");
            require!(settled.contains(offset), "p{partition}:{offset} was never handled");
        }
        Ok(())
    }

    fn judge(&mut self, fact: &Fact) -> Verdict {
        match *fact {
            Fact::Joined { manner, .. } => self.manners.push(manner),
            Fact::Paused { member, is_paused: true } => _ = self.paused.insert(member),
            Fact::Paused { member, is_paused: false } => _ = self.paused.remove(&member),
            Fact::Leaving { .. } | Fact::Left { .. } | Fact::Refused => {}
            Fact::Published { partition, offset, serial } => {
                let earlier = self.books[partition as usize].published.insert(offset, serial);
                require!(earlier.is_none(), "p{partition}:{offset} was given to two records");
            }
            Fact::Buried { partition, offset } => {
                self.letters.push((partition, offset));
                self.books[partition as usize].settled.insert(offset);
            }
            Fact::Seeking { partition, offset } => self.begin_seek(partition, offset),
            Fact::Sought { partition, has_moved } => self.end_seek(partition, has_moved),
            Fact::Granted { lease, member, partition, position, live } => {
                require!(live <= 1, "partition {partition} has {live} live leases");
                return self.grant(lease, member, partition, position);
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
                return self.judge_lease(lease, fact).map_err(|violation| {
                    format!("partition {}, {lease:?}: {violation}", self.partition_of(lease))
                });
            }
        }
        Ok(())
    }

    fn judge_lease(&mut self, id: LeaseId, fact: &Fact) -> Verdict {
        let (lease, now) = (self.leases.get_mut(&id).unwrap(), self.start.elapsed());
        match *fact {
            Fact::Revoked { within, .. } => lease.deadline = Some(now + within),
            Fact::Lost { .. } => {
                lease.is_over = true;
                require!(lease.deadline.is_some_and(|at| at <= now), "lost before its deadline");
            }
            Fact::FetchAsked { offset, max, .. } => {
                let earlier = self.working.insert((lease.member, lease.partition), id);
                lease.account.ask_fetch(offset, max)?;
                let is_over = |earlier| earlier == id || self.leases[&earlier].account.is_idle();
                require!(earlier.is_none_or(is_over), "a handler of the last lease still runs");
            }
            Fact::Fetched { ref records, .. } => lease.account.fetch(records)?,
            Fact::Evicted { bounds, .. } => lease.account.skip(bounds)?,
            Fact::CommitAsked { .. } => lease.allowed = lease.account.first_unfinished(),
            Fact::CommitSent { offset, .. } => lease.sent = (!lease.is_over).then_some(offset),
            Fact::CommitAnswered { is_saved: false, .. } => lease.sent = None,
            Fact::CommitAnswered { offset, .. } => self.save(id, offset)?,
            Fact::Began { ref offsets, attempt, .. } => {
                let delivered = &mut self.books[lease.partition as usize].delivered;
                for &Handed { offset, serial, .. } in offsets {
                    require!(
                        *delivered.entry(offset).or_insert(serial) == serial,
                        "{offset} changed"
                    );
                }
                lease.account.begin(offsets, attempt)?;
                require!(!lease.is_over, "a call began after the partition had moved on");
                require!(!self.paused.contains(&lease.member), "a call began during a pause");
            }
            Fact::Ended { first, ending, .. } => {
                let handled = lease.account.end(first, ending);
                self.books[lease.partition as usize].settled.extend(handled);
            }
            _ => unreachable!("{fact:?} is not about a lease"),
        }
        Ok(())
    }

    fn grant(&mut self, id: LeaseId, member: Member, partition: u32, position: u64) -> Verdict {
        // Two relays may report in either order, but ids rise in the order of granting.
        let earlier = self.leases.range_mut(..id).filter(|(_, other)| other.partition == partition);
        earlier.for_each(|(_, other)| other.is_over = true);
        let is_over = self.leases.range(id..).any(|(_, other)| other.partition == partition);
        let lease = Tenure {
            member,
            partition,
            account: Account::new(self.manners[member], position),
            deadline: None,
            is_over,
            is_sought: false,
            earlier_letters: self.letters.len(),
            allowed: position,
            sent: None,
        };
        require!(self.leases.insert(id, lease).is_none(), "{id:?} was used twice");
        self.check_saved(partition, position, self.mark(partition))
    }

    fn save(&mut self, id: LeaseId, offset: u64) -> Verdict {
        let lease = self.leases.get_mut(&id).unwrap();
        let Tenure { partition, allowed, .. } = *lease;
        require!(lease.sent.take().is_some(), "a stale commit of {offset} was saved");
        require!(offset <= allowed, "the commit of {offset} passed {allowed}, which is unfinished");
        let later = lease.account.condemned.split_off(&offset);
        for passed in std::mem::replace(&mut lease.account.condemned, later) {
            let is_buried = self.letters[lease.earlier_letters..].contains(&(partition, passed));
            require!(is_buried, "the commit of {offset} passed {passed}, which has no dead letter");
        }
        let book = &mut self.books[partition as usize];
        for gap in lease.account.gaps.iter().filter(|gap| gap.start < offset) {
            require!(self.is_lossy, "{gap:?} was evicted while the group held it back");
            book.settled.extend(gap.clone());
        }
        // A commit that was saved came before the seek that ended its lease, so the seek stands.
        if !lease.is_sought {
            book.saved.push(offset);
        }
        Ok(())
    }

    fn begin_seek(&mut self, partition: u32, offset: u64) {
        let leases = self.leases.iter().filter(|(_, lease)| lease.partition == partition);
        let earlier_leases = leases.map(|(id, _)| *id).collect();
        let book = &mut self.books[partition as usize];
        let skipped_from = book.saved[book.saved.len() - 1];
        book.seek = Some(Seek { skipped_from, offset, earlier_leases });
    }

    fn end_seek(&mut self, partition: u32, has_moved: bool) {
        let book = &mut self.books[partition as usize];
        let Some(seek) = book.seek.take().filter(|_| has_moved) else { return };
        book.saved.push(seek.offset);
        book.settled.extend(seek.skipped_from..seek.offset);
        for id in seek.earlier_leases {
            let lease = self.leases.get_mut(&id).unwrap();
            (lease.is_over, lease.is_sought) = (true, true);
        }
    }
}
