//! How the members of a group share partitions, hand them over, and are fenced.

use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use partix::{
    CaughtUp, Commit, CreateTopic, DeleteGroup, DeleteTopic, Delivery, DescribeGroup, Error,
    ListConsumers, Poll, Position, Seek, Stop, WhenEnded,
};
use tokio::time::{Instant, sleep};

use crate::common::{Journal, in_time, offsets};
use crate::fixture::{Fixture, Member, SECOND, TOPIC, assert_took, settle};

const GROUP: &str = "billing";

async fn owners(log: &Fixture) -> Vec<String> {
    settle().await;
    let group = log.broker.send(DescribeGroup::new(TOPIC, GROUP)).await.unwrap().unwrap();
    group.partitions.into_iter().map(|cursor| cursor.owner.unwrap()).collect()
}

async fn seek(log: &Fixture, position: Position) {
    log.broker.send(Seek::new(TOPIC, GROUP, position)).await.unwrap().unwrap();
}

async fn catch_up(member: &Member) {
    in_time(member.consumer.send(CaughtUp)).await.unwrap().unwrap();
}

/// Two partitions of ten records. "a" is in the handler of each one's first, and "b" is owed one.
async fn contested(handover: Duration) -> (Fixture, Member, Member) {
    let log = Fixture::with_partitions(2).await;
    log.fill(0, 0..10).await;
    log.fill(1, 0..10).await;
    let a = Member::gated(log.consumer(GROUP).name("a").handover(handover)).await;
    a.calls.until_len(2).await;
    let b = Member::prompt(log.consumer(GROUP).name("b")).await;
    (log, a, b)
}

/// Checks that `members` share evenly, and that only `mover` has gained or lost partitions.
#[track_caller]
fn assert_rebalanced(before: &[String], after: &[String], mover: &str, members: &[&str]) {
    for member in members {
        let share = after.iter().filter(|owner| owner == member).count();
        let even = after.len() / members.len()..=after.len().div_ceil(members.len());
        assert!(even.contains(&share), "{after:?}");
    }
    for (was, is) in before.iter().zip(after) {
        assert!(was == is || was == mover || is == mover, "{before:?} became {after:?}");
        assert!(members.contains(&is.as_str()), "{after:?}");
    }
}

#[actix::test]
async fn members_share_evenly_and_a_join_or_leave_moves_only_what_it_must() {
    let log = Fixture::with_partitions(7).await;
    let names = ["a", "b", "c", "d"];
    let (mut members, mut before) = (Vec::new(), Vec::new());
    for (nth, name) in names.into_iter().enumerate() {
        members.push(Member::prompt(log.consumer(GROUP).name(name)).await);
        let after = owners(&log).await;
        assert_rebalanced(&before, &after, name, &names[..=nth]);
        assert_eq!(after.iter().filter(|owner| *owner == name).count(), 7 / (nth + 1));
        before = after;
    }
    for (nth, member) in members.iter().enumerate().take(3) {
        member.consumer.send(Stop::within(SECOND)).await.unwrap().unwrap();
        let after = owners(&log).await;
        assert_rebalanced(&before, &after, names[nth], &names[nth + 1..]);
        before = after;
    }
}

#[actix::test]
async fn a_spare_member_idles_until_a_partition_is_free() {
    let log = Fixture::with_partitions(1).await;
    let owner = Member::prompt(log.consumer(GROUP)).await;
    let spare = Member::prompt(log.consumer(GROUP)).await;
    log.fill(0, 0..2).await;
    catch_up(&owner).await;

    owner.consumer.send(Stop::within(SECOND)).await.unwrap().unwrap();
    log.fill(0, 2..4).await;
    catch_up(&spare).await;
    assert_eq!([owner.offsets(0), spare.offsets(0)], [[0, 1], [2, 3]]);
}

#[actix::test]
async fn a_partition_is_granted_only_after_its_owner_has_committed_and_released_it() {
    let (log, a, b) = contested(20 * SECOND).await;
    sleep(19 * SECOND).await;
    assert_eq!(owners(&log).await, ["a", "a"]);
    assert_eq!(b.calls.entries(), []);

    a.gate.open();
    assert_eq!(owners(&log).await, ["a", "b"]);
    assert_eq!((a.offsets(1), b.offsets(1)), (vec![0], Vec::from_iter(1..10)));
    assert_eq!(a.offsets(0), Vec::from_iter(0..10));
}

#[actix::test]
async fn a_partition_moves_at_the_handover_deadline_and_its_unfinished_record_is_repeated() {
    let (log, a, b) = contested(5 * SECOND).await;
    let start = Instant::now();
    assert_eq!(b.calls.until_len(1).await[0], (1, 0));
    assert_took(start, 5 * SECOND);
    assert_eq!(owners(&log).await, ["a", "b"]);
    assert_eq!(a.offsets(1), [0]);
}

#[actix::test]
async fn a_stale_acknowledgement_does_not_undo_a_later_owners_commit() {
    let (log, a, b) = contested(SECOND).await;
    catch_up(&b).await;
    b.consumer.send(Stop::within(SECOND)).await.unwrap().unwrap();
    assert_eq!(owners(&log).await, ["a", "a"]);

    a.gate.open();
    settle().await;
    assert_eq!(log.committed(GROUP, 1).await, 10);
    log.fill(1, 10..11).await;
    catch_up(&a).await;
    assert_eq!(a.offsets(1), [0, 10]);
}

#[actix::test]
async fn a_partition_that_returns_before_its_release_repeats_nothing() {
    let (log, a, b) = contested(20 * SECOND).await;
    b.consumer.send(Stop::within(SECOND)).await.unwrap().unwrap();
    a.gate.open();
    catch_up(&a).await;
    assert_eq!(a.offsets(1), Vec::from_iter(0..10));
    assert_eq!(log.committed(GROUP, 1).await, 10);
}

#[actix::test]
async fn a_rewind_stands_however_it_falls_against_a_commit() {
    let log = Fixture::with_partitions(1).await;
    log.fill(0, 0..6).await;
    log.register(GROUP).await;
    // Each turn of the scheduler takes the seek one mailbox further before the handler returns.
    for head_start in 0..12 {
        seek(&log, Position::Offset(5)).await;
        let member = Member::gated(log.consumer(GROUP)).await;
        member.calls.until_len(1).await;

        let rewind = log.broker.send(Seek::new(TOPIC, GROUP, Position::Offset(2)));
        for _ in 0..head_start {
            tokio::task::yield_now().await;
        }
        member.gate.open();
        rewind.await.unwrap().unwrap();
        catch_up(&member).await;
        assert_eq!(member.offsets(0), [5, 2, 3, 4, 5], "with a head start of {head_start}");
        member.consumer.send(Stop::within(SECOND)).await.unwrap().unwrap();
    }
}

#[actix::test]
async fn a_seek_lets_the_running_handler_finish_and_starts_none_at_the_old_position() {
    let log = Fixture::with_partitions(1).await;
    log.fill(0, 0..10).await;
    let member = Member::gated(log.consumer(GROUP)).await;
    member.calls.until_len(1).await;

    seek(&log, Position::Offset(8)).await;
    assert_eq!(log.committed(GROUP, 0).await, 8);
    settle().await;
    assert_eq!(member.offsets(0), [0], "two handlers ran at once");

    member.gate.open();
    catch_up(&member).await;
    assert_eq!(member.offsets(0), [0, 8, 9]);
}

#[actix::test]
async fn no_handler_starts_at_the_old_position_once_a_seek_has_replied() {
    let log = Fixture::with_partitions(1).await;
    log.fill(0, 0..200).await;
    let calls = Journal::new();
    let journal = calls.clone();
    let handler = move |delivery: Delivery| {
        journal.push(delivery.offset());
        actix::spawn(async {}).map(|_| Ok(()))
    };
    let consumer = log.consumer(GROUP).start(handler).await.unwrap();
    calls.until_len(10).await;

    seek(&log, Position::Offset(150)).await;
    let before = calls.entries().len();
    in_time(consumer.send(CaughtUp)).await.unwrap().unwrap();
    let calls = calls.entries();
    assert!(calls[before..].iter().all(|&offset| offset >= 150), "{calls:?}");
    assert!(calls.len() < 100 && calls.ends_with(&Vec::from_iter(150..200)), "{calls:?}");
}

#[actix::test]
async fn a_seek_on_one_partition_leaves_the_others_alone() {
    let log = Fixture::with_partitions(2).await;
    log.fill(0, 0..2).await;
    log.fill(1, 0..2).await;
    let member = Member::prompt(log.consumer(GROUP)).await;
    catch_up(&member).await;

    let rewind = Seek::new(TOPIC, GROUP, Position::Earliest).partition(1);
    log.broker.send(rewind).await.unwrap().unwrap();
    catch_up(&member).await;
    assert_eq!((member.offsets(0), member.offsets(1)), (vec![0, 1], vec![0, 1, 0, 1]));
}

#[actix::test]
async fn a_rewind_answers_the_groups_long_poll() {
    let log = Fixture::with_partitions(1).await;
    log.fill(0, 0..2).await;
    log.commit(GROUP, 0, 2).await;
    let poll = log.broker.send(Poll::new(TOPIC, GROUP, 0, 10).wait(30 * SECOND));
    settle().await;

    seek(&log, Position::Earliest).await;
    assert_eq!(offsets(&poll.await.unwrap().unwrap()), [0, 1]);
}

#[actix::test]
async fn a_group_can_be_deleted_as_soon_as_its_last_member_has_stopped() {
    let log = Fixture::with_partitions(1).await;
    let member = Member::prompt(log.consumer(GROUP)).await;
    let refused = log.broker.send(DeleteGroup::new(TOPIC, GROUP)).await.unwrap();
    assert!(matches!(refused, Err(Error::GroupRunning { .. })), "{refused:?}");

    member.consumer.send(Stop::within(SECOND)).await.unwrap().unwrap();
    assert_eq!(log.broker.send(DeleteGroup::new(TOPIC, GROUP)).await, Ok(Ok(())));
}

#[actix::test]
async fn deleting_a_topic_ends_its_consumers_with_an_error() {
    let (log, busy, idle) = contested(20 * SECOND).await;
    let catching_up = busy.consumer.send(CaughtUp);
    settle().await;
    log.broker.send(DeleteTopic::new(TOPIC)).await.unwrap().unwrap();
    log.broker.send(CreateTopic::new(TOPIC, 2)).await.unwrap().unwrap();
    assert!(matches!(in_time(catching_up).await, Ok(Err(Error::UnknownTopic { .. }))));

    busy.gate.open();
    for member in [busy, idle] {
        let ending = in_time(member.consumer.send(WhenEnded)).await.unwrap();
        assert!(matches!(ending, Err(Error::UnknownTopic { .. })), "{ending:?}");
    }
    assert_eq!(log.broker.send(ListConsumers).await, Ok(Ok(Vec::new())));
    assert_eq!(log.committed(GROUP, 0).await, 0, "a commit reached the new topic");
}

/// actix discards the rest of a long mailbox once its actor's last address is dropped.
#[actix::test]
async fn deleting_a_busy_topic_still_answers_what_came_first_and_ends_its_consumers() {
    let log = Fixture::with_partitions(1).await;
    for burst in [255, 256, 257, 511, 1_000, 2_047] {
        log.broker.send(CreateTopic::new(TOPIC, 1)).await.unwrap().unwrap();
        let member = Member::prompt(log.consumer(GROUP)).await;
        // Each commit comes back to the topic as a claim, so its mailbox outgrows the broker's.
        let commit = Commit::new(TOPIC, "other", 0, 0);
        let sent = Vec::from_iter((0..burst).map(|_| log.broker.send(commit.clone())));
        log.broker.send(DeleteTopic::new(TOPIC)).await.unwrap().unwrap();

        let ending = in_time(member.consumer.send(WhenEnded)).await.unwrap();
        assert!(matches!(ending, Err(Error::UnknownTopic { .. })), "{ending:?}");
        let failure = join_all(sent).await.into_iter().find(|reply| *reply != Ok(Ok(())));
        assert_eq!(failure, None, "in a burst of {burst}");
    }
}
