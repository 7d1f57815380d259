//! The member's decisions, one test for each, with no broker.

use std::collections::BTreeMap;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;

use super::state::{BETWEEN_TRANSACTIONS, Command, Effect, LeaseCommit, MemberState, OpenedLease};
use crate::actor::{Answer, Reply};
use crate::kafka::admin::offsets::NewOffset;
use crate::lease::{Event, Fetched, Input, Lease, LeaseError, LeaseId};
use crate::model::chunk::{ReadSize, RecordParts};
use crate::model::error::Error;
use crate::model::gap::Place;
use crate::model::pending::{OutputBatches, PendingBatch};

const HANDOVER: Duration = Duration::from_secs(35);
const NOTHING: [&str; 0] = [];

struct IdleLease;

impl Lease for IdleLease {
    fn poll_fetch(
        &mut self,
        _: &mut Context,
        _: Input,
        _: u64,
        _: ReadSize,
    ) -> Poll<Result<Fetched, LeaseError>> {
        Poll::Pending
    }

    fn poll_commit(&mut self, _: &mut Context, _: &[Place]) -> Poll<Result<(), LeaseError>> {
        Poll::Pending
    }
}

struct Member {
    state: MemberState,
    now: Instant,
    sends_alone: bool,
    has_outputs: bool,
    /// The newest lease of each partition.
    leases: BTreeMap<u32, LeaseId>,
}

impl Member {
    fn joining() -> (Self, Answer<()>) {
        let (joined, has_joined) = Reply::channel();
        let state = MemberState::new(HANDOVER, joined);
        let member = Self {
            state,
            now: Instant::now(),
            sends_alone: false,
            has_outputs: false,
            leases: BTreeMap::new(),
        };
        (member, has_joined)
    }

    /// Its consumer has partitions 0 and 1, both at offset 0.
    fn working() -> Self {
        let (mut member, _) = Self::joining();
        assert_eq!(member.run(Command::Assigned(vec![0, 1])), ["open 0", "open 1"]);
        assert_eq!(
            [member.opened(0, 0, true), member.opened(1, 0, true)],
            [["grant 0 at 0"], ["grant 1 at 0"]]
        );
        member
    }

    fn run(&mut self, command: Command) -> Vec<String> {
        let effects = self.state.handle(command, self.now);
        let describe = |effect| match effect {
            Effect::Open(lease) => {
                self.leases.insert(lease.partition, lease.id);
                format!("open {}", lease.partition)
            }
            Effect::Tell(Event::Assigned(it)) => {
                format!("grant {} at {}", it.partition, it.places[0].offset)
            }
            Effect::Tell(Event::Revoked { partition, .. }) => format!("revoke {partition}"),
            Effect::Tell(Event::Lost { partition, .. }) => format!("lose {partition}"),
            Effect::Tell(Event::Closed(_) | Event::RedriveOrdered(_)) => "end".into(),
            Effect::Commit(all, ..) => {
                format!(
                    "commit {:?}",
                    Vec::from_iter(all[0].iter().map(|it| (it.partition, it.offset)))
                )
            }
            Effect::LeaveGroup => "leave".into(),
        };
        effects.into_iter().map(describe).collect()
    }

    fn ask<T: Send + 'static>(
        &mut self,
        command: impl FnOnce(Reply<T>) -> Command,
    ) -> (Vec<String>, Answer<T>) {
        let (reply, answer) = Reply::channel();
        (self.run(command(reply)), answer)
    }

    fn opened(&mut self, partition: u32, position: u64, is_in_log: bool) -> Vec<String> {
        let opened = OpenedLease {
            places: [position.into()].into(),
            committed: [is_in_log.then_some(position)].into(),
            lease: Box::new(IdleLease),
        };
        self.run(Command::Opened(partition, self.leases[&partition], Ok(opened)))
    }

    fn commit_as(
        &mut self,
        lease: LeaseId,
        partition: u32,
        offset: u64,
    ) -> (Vec<String>, Answer<bool>) {
        let offset = NewOffset { partition, offset, note: String::new() };
        let outputs = if self.has_outputs { one_output() } else { Vec::new() };
        let is_alone = self.sends_alone;
        self.ask(|reply| {
            Command::Commit(LeaseCommit {
                lease,
                partition,
                offsets: [offset].into(),
                cursor: None,
                outputs,
                can_be_split: false,
                is_alone,
                reply,
            })
        })
    }

    fn commit(&mut self, partition: u32, offset: u64) -> (Vec<String>, Answer<bool>) {
        self.commit_as(self.leases[&partition], partition, offset)
    }

    fn confirm(&mut self) -> Vec<String> {
        self.run(Command::CommitFinished(Ok(())))
    }

    fn release(&mut self, partition: u32) -> Vec<String> {
        self.run(Command::Release(partition, self.leases[&partition]))
    }

    fn revoke(&mut self, partition: u32, are_lost: bool) -> (Vec<String>, Answer<()>) {
        self.ask(|released| Command::Revoked { partitions: vec![partition], are_lost, released })
    }

    fn caught_up(&mut self, ends: [u64; 2]) -> Answer<Vec<u32>> {
        self.ask(|reply| Command::AwaitCommits(vec![ends.into()], reply)).1
    }
}

fn one_output() -> OutputBatches {
    let record = RecordParts { key: None, value: Some(b"x"), headers: &[], timestamp: None };
    let mut batch = PendingBatch::default();
    batch.push(record, None).unwrap();
    vec![("target".into(), batch)]
}

fn answered<T>(answer: &mut Answer<T>) -> Option<Result<T, Error>> {
    answer.now_or_never()
}

#[test]
fn it_has_neither_joined_nor_caught_up_before_its_first_assignment_even_an_empty_one() {
    let (mut member, mut joined) = Member::joining();
    let mut caught_up = member.caught_up([3, 3]);
    assert_eq!((answered(&mut joined), answered(&mut caught_up)), (None, None));
    member.run(Command::Assigned(Vec::new()));
    assert_eq!((answered(&mut joined), answered(&mut caught_up)), (Some(Ok(())), Some(Ok(vec![]))));
}

#[test]
fn a_refusal_fails_the_join_and_ends_the_consumer() {
    let (mut member, mut joined) = Member::joining();
    assert_eq!(member.run(Command::End(Error::Timeout)), ["end"]);
    assert_eq!(answered(&mut joined), Some(Err(Error::Timeout)));
}

#[test]
fn commits_that_wait_for_the_one_in_flight_go_together_and_share_its_failure() {
    let mut member = Member::working();
    assert_eq!(member.commit(0, 1).0, ["commit [(0, 1)]"]);
    let (_, (effects, mut second)) = (member.commit(0, 2), member.commit(1, 7));
    assert_eq!(effects, NOTHING);
    assert_eq!(member.confirm(), ["commit [(0, 2), (1, 7)]"]);
    member.run(Command::CommitFinished(Err(Error::Timeout)));
    assert_eq!(answered(&mut second), Some(Err(Error::Timeout)));
    assert_eq!(answered(&mut member.caught_up([1, 7])), None);
    assert_eq!(answered(&mut member.caught_up([1, 0])), Some(Ok(vec![0, 1])));
}

#[test]
fn the_leases_of_one_transaction_are_in_time_for_the_next() {
    let mut member = Member::working();
    member.has_outputs = true;
    assert_eq!(member.commit(0, 1).0, ["commit [(0, 1)]"]);
    assert_eq!([member.commit(1, 1).0, member.confirm(), member.commit(0, 2).0], [NOTHING; 3]);
    member.now += BETWEEN_TRANSACTIONS;
    assert_eq!(member.state.next_deadline(), Some(member.now));
    assert_eq!(member.run(Command::Tick), ["commit [(1, 1), (0, 2)]"]);
}

#[test]
fn a_transaction_after_a_quiet_spell_waits_for_nothing() {
    let mut member = Member::working();
    member.has_outputs = true;
    member.commit(0, 1);
    member.confirm();
    assert_eq!(member.state.next_deadline(), None);
    member.now += BETWEEN_TRANSACTIONS;
    assert_eq!(member.commit(0, 2).0, ["commit [(0, 2)]"]);
}

#[test]
fn a_rebalance_waits_for_the_lease_and_then_for_its_commit_in_flight() {
    let mut member = Member::working();
    let (effects, mut released) = member.revoke(1, false);
    assert_eq!(effects, ["revoke 1"]);
    assert_eq!(member.commit(1, 4).0, ["commit [(1, 4)]"]);
    member.release(1);
    assert_eq!(answered(&mut released), None);
    assert_eq!(member.confirm(), NOTHING);
    assert_eq!(answered(&mut released), Some(Ok(())));
    assert_eq!(answered(&mut member.caught_up([0, 9])), Some(Ok(vec![0])));
}

#[test]
fn a_lease_that_misses_its_handover_is_lost_and_the_rebalance_goes_on() {
    let mut member = Member::working();
    let (_, mut released) = member.revoke(1, false);
    assert_eq!(member.state.next_deadline(), Some(member.now + HANDOVER));
    member.now += HANDOVER;
    assert_eq!(member.run(Command::Tick), ["lose 1"]);
    assert_eq!(answered(&mut released), Some(Ok(())));
}

#[test]
fn a_session_that_ends_during_a_handover_takes_the_other_partitions_too() {
    let mut member = Member::working();
    let (_, mut released) = member.revoke(1, false);
    assert_eq!(member.run(Command::SessionLost), ["revoke 0", "revoke 1", "lose 0", "lose 1"]);
    assert_eq!((answered(&mut released), member.release(0)), (Some(Ok(())), vec![]));
    assert_eq!(member.run(Command::Assigned(vec![0])), ["open 0"]);
}

#[test]
fn a_lost_lease_commits_nothing_even_after_its_partition_has_come_back() {
    let mut member = Member::working();
    let (old, (effects, mut released)) = (member.leases[&0], member.revoke(0, true));
    assert_eq!(
        (effects, answered(&mut released)),
        (vec!["revoke 0".into(), "lose 0".into()], Some(Ok(())))
    );
    assert_eq!(member.run(Command::Assigned(vec![0])), ["open 0"]);
    member.opened(0, 20, true);
    let (effects, mut saved) = member.commit_as(old, 0, 6);
    assert_eq!((effects, answered(&mut saved)), (vec![], Some(Ok(false))));
}

#[test]
fn a_lease_that_is_revoked_while_it_opens_is_never_granted_and_its_failure_is_no_end() {
    let (mut member, _) = Member::joining();
    member.run(Command::Assigned(vec![0]));
    let (effects, mut released) = member.revoke(0, false);
    assert_eq!((effects, answered(&mut released)), (vec![], Some(Ok(()))));
    assert_eq!(member.opened(0, 5, true), NOTHING);
    assert_eq!(member.run(Command::Opened(0, member.leases[&0], Err(Error::Timeout))), NOTHING);
}

#[test]
fn a_seek_waits_for_the_commit_in_flight_drops_the_next_and_grants_nothing_until_it_is_done() {
    let mut member = Member::working();
    let (_, (_, mut next)) = (member.commit(0, 5), member.commit(0, 6));
    let (effects, mut quiet) = member.ask(|reply| Command::Suspend(0..1, reply));
    assert_eq!((effects, answered(&mut quiet)), (vec!["revoke 0".into()], None));
    assert_eq!(member.confirm(), NOTHING);
    assert_eq!((answered(&mut quiet), answered(&mut next)), (Some(Ok(())), Some(Ok(false))));
    assert_eq!(member.release(0), NOTHING);
    assert_eq!(answered(&mut member.caught_up([5, 0])), None);
    assert_eq!(member.run(Command::Resume), ["open 0"]);
}

#[test]
fn a_seek_of_one_partition_is_not_kept_waiting_by_the_commits_of_another() {
    let mut member = Member::working();
    let _ = (member.commit(1, 5), member.commit(1, 6));
    let (_, mut quiet) = member.ask(|reply| Command::Suspend(0..1, reply));
    assert_eq!(member.confirm(), ["commit [(1, 6)]"]);
    assert_eq!(answered(&mut quiet), Some(Ok(())));
}

#[test]
fn after_a_truncation_the_next_lease_waits_for_the_last_commit_of_the_old() {
    let mut member = Member::working();
    member.commit(0, 5);
    assert_eq!(member.run(Command::Reopen(0, member.leases[&0])), ["revoke 0"]);
    assert_eq!(member.release(0), NOTHING);
    assert_eq!(member.confirm(), ["open 0"]);
}

#[test]
fn a_suspect_commit_shares_no_transaction_and_one_of_unknown_outcome_ends_its_lease() {
    let mut member = Member::working();
    let _ = (member.commit(0, 1), member.commit(1, 1));
    member.sends_alone = true;
    let (_, mut suspect) = member.commit(0, 2);
    assert_eq!([member.confirm(), member.confirm()], [["commit [(1, 1)]"], ["commit [(0, 2)]"]]);
    let unknown = Error::OutcomeUnknown { topic: "t".into(), reason: String::new() };
    assert_eq!(member.run(Command::CommitFinished(Err(unknown))), ["revoke 0"]);
    assert_eq!(
        (answered(&mut suspect), member.release(0)),
        (Some(Ok(false)), vec!["open 0".into()])
    );
}

#[test]
fn a_commit_past_the_end_is_not_caught_up() {
    let (mut member, _) = Member::joining();
    member.run(Command::Assigned(vec![0]));
    member.opened(0, 1_000, false);
    let mut caught_up = member.caught_up([3, 0]);
    assert_eq!(answered(&mut caught_up), None);
    member.commit(0, 3);
    member.confirm();
    assert_eq!(answered(&mut caught_up), Some(Ok(vec![0])));
}

#[test]
fn nothing_is_committed_in_a_topic_that_is_gone() {
    let mut member = Member::working();
    assert_eq!(member.run(Command::End(Error::replaced_topic("t"))), ["end"]);
    assert_eq!(answered(&mut member.commit(0, 1).1), Some(Ok(false)));
}

#[test]
fn it_leaves_the_group_only_once_every_lease_is_back_and_opens_no_more() {
    let (mut member, deadline) = (Member::working(), Instant::now() + HANDOVER);
    let mut caught_up = member.caught_up([9, 9]);
    assert_eq!(member.ask(|reply| Command::Leave(deadline, reply)).0, ["revoke 0", "revoke 1"]);
    assert_eq!(answered(&mut caught_up), Some(Err(Error::Closed)));
    assert_eq!(member.run(Command::Assigned(vec![2])), NOTHING);
    assert_eq!([member.release(0), member.release(1)], [vec![], vec!["leave"]]);
}
