//! The checks on when a call may begin. They go by the run's own clock, and not by timestamps.

use std::collections::BTreeMap;
use std::time::Duration;

use super::fact::Member;
use super::lease_checks::{Checked, require};
use super::plan::{HandlerKind, MemberPlan};
use crate::lease::LeaseId;

/// A hold on all of a member's calls, and the lease whose call asked for it.
struct Hold {
    member: Member,
    lease: LeaseId,
    from: Duration,
    until: Duration,
}

#[derive(Default)]
pub(super) struct PacingChecks {
    /// When each record was sent, and how far its timestamp was set back, by serial.
    sent: Vec<(Duration, Duration)>,
    calls: BTreeMap<Member, Vec<Duration>>,
    holds: Vec<Hold>,
    /// When a record may be tried again.
    retry_times: BTreeMap<(LeaseId, u64), Duration>,
    pub is_shutting_down: bool,
}

impl PacingChecks {
    pub fn send(&mut self, backdated: Duration, now: Duration) {
        self.sent.push((now, backdated));
    }

    pub fn ask_to_wait(&mut self, lease: LeaseId, offset: u64, until: Duration) {
        self.retry_times.insert((lease, offset), until);
    }

    pub fn hold(&mut self, member: Member, lease: LeaseId, from: Duration, until: Duration) {
        self.holds.push(Hold { member, lease, from, until });
    }

    pub fn call(
        &mut self,
        (member, plan): (Member, &MemberPlan),
        is_live: impl Fn(LeaseId) -> bool,
        now: Duration,
    ) -> Checked {
        self.holds.retain(|hold| hold.until > now && is_live(hold.lease));
        // An actor with several calls in hand may take another in the instant that it answers one.
        let has_heard =
            |hold: &Hold| hold.from < now || plan.handler != HandlerKind::ConcurrentActor;
        let is_held = self.holds.iter().any(|hold| hold.member == member && has_heard(hold));
        require!(!is_held, "member {member} made a call during a hold");

        let (calls, Some((most, span))) = (self.calls.entry(member).or_default(), plan.rate) else {
            return Ok(());
        };
        calls.retain(|&at| at + span > now);
        calls.push(now);
        require!(
            calls.len() <= most as usize,
            "member {member} made over {most} calls in {span:?}"
        );
        Ok(())
    }

    pub fn check_due(&self, serial: u32, delay: Duration, now: Duration) -> Checked {
        let (sent, backdated) = self.sent[serial as usize];
        require!(
            now + backdated >= sent + delay,
            "record {serial} is early for a delay of {delay:?}"
        );
        Ok(())
    }

    pub fn check_retry(&self, lease: LeaseId, offset: u64, now: Duration) -> Checked {
        let due = self.retry_times.get(&(lease, offset));
        require!(due <= Some(&now), "{offset} was tried again before {due:?}");
        Ok(())
    }

    /// For a new batch that is not full.
    pub fn check_lingered(&self, first_serial: u32, linger: Duration, now: Duration) -> Checked {
        let has_waited = now >= self.sent[first_serial as usize].0 + linger;
        require!(
            has_waited || self.is_shutting_down,
            "a short batch did not linger for {linger:?}"
        );
        Ok(())
    }
}
