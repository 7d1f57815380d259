//! `WhenCommitted` is `Ok` only for a record that was handled, whoever asks and whenever.

use std::future::{Ready, ready};

use futures::future::join;
use partix::NotHandled::{DeadLetter, Skipped, Unknown};
use partix::{
    Batch, CaughtUp, Consumer, DeleteTopic, Delivery, DescribeConsumer, Error, Nack, Position,
    Publish, PurgeDeadLetters, Seek,
};

use super::service::Service;
use super::{ask, quickly, stop};
use crate::backend::unique;
use crate::common::forms::{Form, test_both_forms};
use crate::common::outcome::{Asker, Outcome, id};

test_both_forms! {
    a_dead_letter_is_told_with_its_reason_and_its_neighbours_are_ok,
    a_caller_that_was_waiting_already_is_told_too,
    a_dead_letter_is_told_while_the_group_is_stopped_and_after_later_commits,
    a_purged_letter_stays_unhandled_when_later_ones_are_redriven,
    a_redriven_letter_is_ok_only_if_it_was_handled,
    groups_that_share_a_dead_letter_topic_each_have_their_own_outcomes,
    records_from_before_the_group_began_are_skipped,
    records_that_a_seek_passed_are_skipped_until_a_seek_back_has_them_handled,
    a_dead_letter_is_ok_after_a_seek_back_and_a_good_second_pass,
    a_repeat_shares_the_outcome_of_its_first,
    a_repeat_of_a_skipped_record_is_skipped,
    more_dead_letters_than_a_commit_remembers_give_no_false_answer,
    many_dead_letters_that_cannot_be_found_give_no_false_answer,
    many_dead_letters_in_two_topics_give_no_false_answer,
    members_with_different_dead_letter_topics_give_no_false_answer,
}

/// Rejects odd offsets until they are redriven.
fn picky(delivery: Delivery) -> Ready<Result<(), Nack>> {
    let is_rejected = delivery.offset() % 2 == 1 && !delivery.is_redriven();
    ready(if is_rejected { Err(Nack::reject("odd")) } else { Ok(()) })
}

fn willing(_: Delivery) -> Ready<Result<(), Nack>> {
    ready(Ok(()))
}

/// Both processes say this of partition 0, from its first record on.
async fn assert_outcomes(it: &Service, expected: &[Outcome]) {
    for (process, asker) in it.askers().iter().enumerate() {
        assert_eq!(asker.outcomes(0..expected.len() as u64).await, expected, "process {process}");
    }
}

async fn a_dead_letter_is_told_with_its_reason_and_its_neighbours_are_ok(
    form: Form,
) -> Result<(), Error> {
    for concurrency in [1, 4] {
        let it = Service::filled(form, 2, 6).await?;
        let handler = |delivery: Delivery| {
            ready(match (delivery.partition(), delivery.offset(), delivery.attempt()) {
                (0, 1, _) => Err(Nack::reject("no such account")),
                (0, 2, _) => Err(Nack::retry("the bank said no")),
                (0, 3, 1) => Err(Nack::retry("not yet")),
                (0, 4, _) => panic!("on purpose"),
                _ => Ok(()),
            })
        };
        let builder = it.consumer().concurrency(concurrency).retry(quickly(2));
        ask(&it.start(builder, handler).await?, CaughtUp).await?;

        let letter = Err(DeadLetter);
        assert_outcomes(&it, &[Ok(()), letter, letter, Ok(()), letter, Ok(())]).await;
        for asker in it.askers() {
            assert_eq!(asker.reason(id(0, 1)).await, "no such account");
            assert_eq!(asker.reason(id(0, 2)).await, "the bank said no");
            assert!(asker.reason(id(0, 4)).await.contains("on purpose"));
            assert_eq!(asker.outcome(id(1, 1)).await, Ok(()));
        }
    }
    Ok(())
}

async fn a_caller_that_was_waiting_already_is_told_too(form: Form) -> Result<(), Error> {
    let it = Service::filled(form, 1, 3).await?;
    it.register().await?;
    let [here, there] = it.askers();
    let waiting = join(here.reason(id(0, 1)), there.reason(id(0, 1)));
    let (reasons, started) = join(waiting, it.start(it.consumer(), picky)).await;
    assert_eq!(reasons, ("odd".into(), "odd".into()));
    stop(&started?).await
}

async fn a_dead_letter_is_told_while_the_group_is_stopped_and_after_later_commits(
    form: Form,
) -> Result<(), Error> {
    let it = Service::filled(form, 1, 3).await?;
    let first = it.start(it.consumer(), picky).await?;
    ask(&first, CaughtUp).await?;
    stop(&first).await?;
    assert_outcomes(&it, &[Ok(()), Err(DeadLetter), Ok(())]).await;

    it.fill(3..5).await?;
    ask(&it.start(it.consumer_elsewhere(), willing).await?, CaughtUp).await?;
    assert_outcomes(&it, &[Ok(()), Err(DeadLetter), Ok(()), Ok(()), Ok(())]).await;
    assert_eq!(it.askers()[0].reason(id(0, 1)).await, "odd");
    Ok(())
}

async fn a_purged_letter_stays_unhandled_when_later_ones_are_redriven(
    form: Form,
) -> Result<(), Error> {
    let it = Service::filled(form, 1, 2).await?;
    let consumer = it.start(it.consumer(), picky).await?;
    ask(&consumer, CaughtUp).await?;
    assert_eq!(ask(&it.broker, PurgeDeadLetters::new(&it.topic, &it.group)).await?, 1);
    assert_outcomes(&it, &[Ok(()), Err(DeadLetter)]).await;

    it.fill(2..4).await?;
    ask(&consumer, CaughtUp).await?;
    assert_eq!(ask(&it.broker, it.redrive()).await?.handled, 1);
    assert_outcomes(&it, &[Ok(()), Err(DeadLetter), Ok(()), Ok(())]).await;
    Ok(())
}

async fn a_redriven_letter_is_ok_only_if_it_was_handled(form: Form) -> Result<(), Error> {
    let it = Service::filled(form, 1, 4).await?;
    let handler = |delivery: Delivery| {
        ready(match (delivery.offset(), delivery.is_redriven()) {
            (_, false) => Err(Nack::reject("closed")),
            (2, true) => Err(Nack::reject("still closed")),
            (_, true) => Ok(()),
        })
    };
    let consumer = it.start(it.consumer(), handler).await?;
    ask(&consumer, CaughtUp).await?;
    let letter = Err(DeadLetter);
    assert_outcomes(&it, &[letter; 4]).await;

    let ids = it.letter_ids().await?;
    ask(&it.broker, it.redrive().only([ids[1], ids[2]])).await?;
    assert_outcomes(&it, &[letter, Ok(()), letter, letter]).await;
    for asker in it.askers() {
        assert_eq!(asker.reason(id(0, 0)).await, "closed");
        assert_eq!(asker.reason(id(0, 2)).await, "still closed");
    }

    ask(&it.broker, it.redrive()).await?;
    assert_outcomes(&it, &[Ok(()), Ok(()), letter, Ok(())]).await;
    stop(&consumer).await?;
    it.fill(4..5).await?;
    ask(&it.start(it.consumer_elsewhere(), willing).await?, CaughtUp).await?;
    assert_outcomes(&it, &[Ok(()), Ok(()), letter, Ok(()), Ok(())]).await;
    Ok(())
}

async fn groups_that_share_a_dead_letter_topic_each_have_their_own_outcomes(
    form: Form,
) -> Result<(), Error> {
    let it = Service::filled(form, 1, 2).await?;
    let (shared, their_group) = (unique("failed"), unique("group"));
    let theirs = Consumer::builder(&it.broker, &it.topic, &their_group).dead_letter_topic(&shared);
    let reject_all = |_: Delivery| ready(Err(Nack::reject("theirs")));
    ask(&it.start(it.consumer().dead_letter_topic(&shared), picky).await?, CaughtUp).await?;
    ask(&it.start(theirs, reject_all).await?, CaughtUp).await?;

    let theirs = Asker::new(&it.broker, &it.topic, &their_group);
    assert_outcomes(&it, &[Ok(()), Err(DeadLetter)]).await;
    assert_eq!(it.askers()[0].reason(id(0, 1)).await, "odd");
    assert_eq!(theirs.reason(id(0, 1)).await, "theirs");

    assert_eq!(ask(&it.broker, it.redrive()).await?.handled, 1);
    assert_outcomes(&it, &[Ok(()); 2]).await;
    assert_eq!(theirs.outcomes(0..2).await, [Err(DeadLetter); 2]);
    Ok(())
}

async fn records_from_before_the_group_began_are_skipped(form: Form) -> Result<(), Error> {
    for start in [Position::Latest, Position::Offset(2)] {
        let it = Service::filled(form, 1, 2).await?;
        let consumer = it.start(it.consumer().start_from(start), willing).await?;
        assert_outcomes(&it, &[Err(Skipped); 2]).await;
        it.fill(2..3).await?;
        ask(&consumer, CaughtUp).await?;
        assert_outcomes(&it, &[Err(Skipped), Err(Skipped), Ok(())]).await;
    }
    Ok(())
}

async fn records_that_a_seek_passed_are_skipped_until_a_seek_back_has_them_handled(
    form: Form,
) -> Result<(), Error> {
    for is_running in [true, false] {
        let it = Service::filled(form, 1, 2).await?;
        let seek = |to| ask(&it.broker, Seek::new(&it.topic, &it.group, Position::Offset(to)));
        let mut consumer = it.start(it.consumer(), picky).await?;
        ask(&consumer, CaughtUp).await?;
        if is_running {
            ask(&consumer, partix::Pause).await?;
        } else {
            stop(&consumer).await?;
        }
        it.fill(2..5).await?;
        seek(4).await?;
        let (letter, skipped) = (Err(DeadLetter), Err(Skipped));
        assert_outcomes(&it, &[Ok(()), letter, skipped, skipped]).await;

        if is_running {
            ask(&consumer, partix::Resume).await?;
        } else {
            consumer = it.start(it.consumer(), picky).await?;
        }
        ask(&consumer, CaughtUp).await?;
        assert_outcomes(&it, &[Ok(()), letter, skipped, skipped, Ok(())]).await;
        seek(2).await?;
        ask(&consumer, CaughtUp).await?;
        assert_outcomes(&it, &[Ok(()), letter, Ok(()), letter, Ok(())]).await;
    }
    Ok(())
}

async fn a_dead_letter_is_ok_after_a_seek_back_and_a_good_second_pass(
    form: Form,
) -> Result<(), Error> {
    let it = Service::filled(form, 1, 4).await?;
    let first = it.start(it.consumer(), picky).await?;
    ask(&first, CaughtUp).await?;
    stop(&first).await?;
    ask(&it.broker, Seek::new(&it.topic, &it.group, Position::Offset(2))).await?;
    ask(&it.start(it.consumer(), willing).await?, CaughtUp).await?;
    assert_outcomes(&it, &[Ok(()), Err(DeadLetter), Ok(()), Ok(())]).await;
    Ok(())
}

async fn a_repeat_shares_the_outcome_of_its_first(form: Form) -> Result<(), Error> {
    let it = Service::filled(form, 1, 0).await?;
    let send = |broker, key| ask(broker, Publish::new(&it.topic, "pay").idempotency_key(key));
    send(&it.broker, "even").await?;
    send(&it.broker, "odd").await?;
    // The group meets one repeat together with its first, and the others after a restart.
    let early = send(&it.broker, "odd").await?;
    let first = it.start(it.consumer(), picky).await?;
    ask(&first, CaughtUp).await?;
    stop(&first).await?;
    let (good, late) = (send(&it.other, "even").await?, send(&it.other, "odd").await?);
    ask(&it.start(it.consumer_elsewhere(), picky).await?, CaughtUp).await?;
    for asker in it.askers() {
        assert_eq!(asker.outcome(good).await, Ok(()));
        assert_eq!([asker.reason(early).await, asker.reason(late).await], ["odd"; 2]);
    }

    assert_eq!(ask(&it.other, it.redrive()).await?.handled, 1);
    for asker in it.askers() {
        assert_eq!([asker.outcome(early).await, asker.outcome(late).await], [Ok(()); 2]);
    }
    Ok(())
}

async fn a_repeat_of_a_skipped_record_is_skipped(form: Form) -> Result<(), Error> {
    let it = Service::filled(form, 1, 0).await?;
    let request = Publish::new(&it.topic, "pay").idempotency_key("req-7");
    ask(&it.broker, request.clone()).await?;
    let consumer = it.start(it.consumer().start_from(Position::Latest), willing).await?;
    let repeat = ask(&it.other, request).await?;
    ask(&consumer, CaughtUp).await?;
    assert_eq!(ask(&consumer, DescribeConsumer).await?.handled, 0);
    for asker in it.askers() {
        assert_eq!(asker.outcome(repeat).await, Err(Skipped));
    }
    Ok(())
}

/// Every other one is rejected, which makes more stretches than the 64 that a commit remembers.
const MANY: u64 = 160;

/// Only the oldest of [`MANY`] records may be `Unknown`.
async fn assert_no_false_answer(asker: &Asker, is_letter: impl Fn(u64) -> bool) {
    for (offset, told) in (0..).zip(asker.outcomes(0..MANY).await) {
        let truth = if is_letter(offset) { Err(DeadLetter) } else { Ok(()) };
        let is_forgotten = offset < MANY - 2 * 63 && told == Err(Unknown);
        assert!(told == truth || is_forgotten, "{offset}: {told:?}");
    }
}

async fn more_dead_letters_than_a_commit_remembers_give_no_false_answer(
    form: Form,
) -> Result<(), Error> {
    let it = Service::filled(form, 1, MANY).await?;
    ask(&it.start(it.consumer(), picky).await?, CaughtUp).await?;
    let [_, asker] = it.askers();
    assert_eq!(asker.reason(id(0, 1)).await, "odd");
    assert_no_false_answer(&asker, |offset| offset % 2 == 1).await;

    let ids = it.letter_ids().await?;
    ask(&it.broker, it.redrive().only([ids[2]])).await?;
    let is_letter = |offset| offset % 2 == 1 && offset != 5;
    assert_no_false_answer(&asker, is_letter).await;
    ask(&it.broker, PurgeDeadLetters::new(&it.topic, &it.group)).await?;
    assert_no_false_answer(&asker, is_letter).await;
    Ok(())
}

async fn many_dead_letters_that_cannot_be_found_give_no_false_answer(
    form: Form,
) -> Result<(), Error> {
    let (it, letters) = (Service::filled(form, 1, MANY).await?, unique("failed"));
    let consumer = it.start(it.consumer().dead_letter_topic(&letters), picky).await?;
    ask(&consumer, CaughtUp).await?;
    let [here, there] = it.askers();
    assert_no_false_answer(&there, |offset| offset % 2 == 1).await;
    stop(&consumer).await?;
    ask(&it.broker, DeleteTopic::new(&letters)).await?;
    assert_no_false_answer(&here, |offset| offset % 2 == 1).await;
    Ok(())
}

/// The first topic shows an earlier letter and none of the later ones.
async fn many_dead_letters_in_two_topics_give_no_false_answer(form: Form) -> Result<(), Error> {
    let it = Service::filled(form, 1, 2).await?;
    for builder in [it.consumer(), it.consumer().dead_letter_topic(unique("failed"))] {
        let consumer = it.start(builder, picky).await?;
        ask(&consumer, CaughtUp).await?;
        stop(&consumer).await?;
        it.fill(2..MANY).await?;
    }
    assert_no_false_answer(&it.askers()[1], |offset| offset % 2 == 1).await;
    Ok(())
}

/// The partition goes to another member and comes back, so one topic has letters on both sides of the other's.
async fn members_with_different_dead_letter_topics_give_no_false_answer(
    form: Form,
) -> Result<(), Error> {
    for (ours, theirs) in [(None, Some(unique("failed"))), (Some(unique("failed")), None)] {
        let it = Service::filled(form, 1, 0).await?;
        for (topic, records) in [(&ours, 0..4), (&theirs, 4..8), (&ours, 8..MANY)] {
            it.fill(records.clone()).await?;
            let builder = topic.iter().fold(it.consumer(), |it, topic| it.dead_letter_topic(topic));
            let consumer = it.start(builder, picky).await?;
            ask(&consumer, CaughtUp).await?;
            if records.end < MANY {
                stop(&consumer).await?;
            }
        }
        let [asker, _] = it.askers();
        assert_no_false_answer(&asker, |offset| offset % 2 == 1).await;
        // Since the partition came back, the one topic tells of every record.
        assert_eq!(asker.outcomes(10..12).await, [Ok(()), Err(DeadLetter)]);
    }
    Ok(())
}

#[actix::test]
async fn of_a_batch_only_the_record_at_fault_is_unhandled() -> Result<(), Error> {
    let it = Service::filled(Form::Plain, 1, 4).await?;
    let handler = |batch: Batch| {
        let is_rejected = batch.values().any(|value| value == b"m2");
        ready(if is_rejected { Err(Nack::reject("no")) } else { Ok(()) })
    };
    ask(&it.consumer().start_batched(4, handler).await?, CaughtUp).await?;
    assert_outcomes(&it, &[Ok(()), Ok(()), Err(DeadLetter), Ok(())]).await;
    Ok(())
}

#[actix::test]
async fn a_record_whose_transform_gave_an_output_that_cannot_be_stored_is_unhandled()
-> Result<(), Error> {
    let it = Service::filled(Form::Transform, 1, 3).await?;
    let target = it.target().await?;
    let transform = move |delivery: Delivery| {
        let partition = if delivery.offset() == 1 { 9 } else { 0 };
        ready(Ok([Publish::new(&target, "v").partition(partition)]))
    };
    ask(&it.consumer().start_transform(transform).await?, CaughtUp).await?;
    assert_outcomes(&it, &[Ok(()), Err(DeadLetter), Ok(())]).await;
    assert!(it.askers()[1].reason(id(0, 1)).await.contains("no partition 9"));
    Ok(())
}
