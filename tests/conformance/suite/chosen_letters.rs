//! Redriving and purging no more than the letters that the caller saw, or chose.

use std::future::ready;

use actix::Addr;
use partix::{
    CaughtUp, Consumer, ConsumerBuilder, Delivery, Error, Fault, InjectFault, ListDeadLetters,
    MessageId, Nack, PurgeDeadLetters, Record, Redrive,
};

use super::{Fixture, ask, stop};
use crate::backend::unique;
use crate::common::{Journal, in_time};

/// Rejects every record, and odd offsets when they are redriven too.
async fn reject_all(builder: ConsumerBuilder) -> Result<(Addr<Consumer>, Journal<u64>), Error> {
    let redriven = Journal::new();
    let journal = redriven.clone();
    let start = builder.start(move |delivery: Delivery| {
        if delivery.is_redriven() {
            journal.push(delivery.offset());
        }
        let is_handled = delivery.is_redriven() && delivery.offset().is_multiple_of(2);
        ready(if is_handled { Ok(()) } else { Err(Nack::reject("no")) })
    });
    let consumer = in_time(start).await?;
    ask(&consumer, CaughtUp).await?;
    Ok((consumer, redriven))
}

/// Ids and values, from pages of two.
async fn listed(f: &Fixture) -> Result<(Vec<MessageId>, String), Error> {
    let (mut letters, mut next) =
        (Vec::new(), Some(ListDeadLetters::new(&f.topic, &f.group).max(2)));
    while let Some(list) = next {
        let page = ask(&f.broker, list).await?;
        letters.extend(page.letters);
        next = page.next;
    }
    let values = Vec::from_iter(letters.iter().map(|it| String::from_utf8_lossy(it.value())));
    Ok((letters.iter().map(Record::id).collect(), values.join(" ")))
}

#[actix::test]
async fn letters_that_arrive_after_the_list_are_neither_purged_nor_redriven() -> Result<(), Error> {
    let f = Fixture::filled(1, 1).await?;
    let (consumer, redriven) = reject_all(f.consumer()).await?;
    let (seen, _) = listed(&f).await?;
    f.fill(1..3).await?;
    ask(&consumer, CaughtUp).await?;
    let purge = PurgeDeadLetters::new(&f.topic, &f.group).through(seen);
    assert_eq!([ask(&f.broker, purge.clone()).await?, ask(&f.broker, purge).await?], [1, 0]);

    let (seen, _) = listed(&f).await?;
    f.fill(3..4).await?;
    ask(&consumer, CaughtUp).await?;
    let report = ask(&f.broker, Redrive::new(&f.topic, &f.group).through(seen)).await?;
    assert_eq!((report.handled, report.failed_again, redriven.entries()), (1, 1, vec![1, 2]));
    assert_eq!(listed(&f).await?.1, "m3 m1");
    stop(&consumer).await
}

#[actix::test]
async fn chosen_letters_go_and_all_the_others_stay() -> Result<(), Error> {
    let f = Fixture::filled(1, 8).await?;
    let (consumer, redriven) = reject_all(f.consumer()).await?;
    let (ids, _) = listed(&f).await?;
    let redrive = Redrive::new(&f.topic, &f.group).only([ids[2], ids[3], ids[6]]);
    let report = ask(&f.broker, redrive).await?;
    assert_eq!((report.handled, report.failed_again, redriven.entries()), (2, 1, vec![2, 3, 6]));

    let (ids, values) = listed(&f).await?;
    assert_eq!(values, "m7 m0 m1 m3 m4 m5");
    let purge = PurgeDeadLetters::new(&f.topic, &f.group);
    assert_eq!(ask(&f.broker, purge.clone().only([])).await?, 0);
    let never = ask(&f.broker, purge.clone().only([ids[0], "p0:999".parse()?])).await;
    assert!(never.unwrap_err().to_string().contains("has no record p0:999"));
    assert_eq!(ask(&f.broker, purge.only([ids[1], ids[5]])).await?, 2);
    assert_eq!(listed(&f).await?.1, "m7 m1 m3 m4");
    stop(&consumer).await
}

#[actix::test]
async fn in_a_shared_topic_each_group_lists_and_counts_its_own_letters() -> Result<(), Error> {
    let (ours, theirs, shared) =
        (Fixture::filled(1, 1).await?, Fixture::filled(1, 5).await?, unique("failed"));
    let (first, _) = reject_all(ours.consumer().dead_letter_topic(&shared)).await?;
    let (second, _) = reject_all(theirs.consumer().dead_letter_topic(&shared)).await?;
    assert_eq!(listed(&ours).await?.1, "m0");
    assert_eq!(ask(&ours.broker, PurgeDeadLetters::new(&ours.topic, &ours.group)).await?, 1);
    assert_eq!(listed(&theirs).await?.1, "m0 m1 m2 m3 m4");
    stop(&first).await.and(stop(&second).await)
}

#[actix::test]
async fn a_letter_that_a_failed_request_had_begun_to_move_is_redriven_once() -> Result<(), Error> {
    let fails_to_pass = |letters: &str| InjectFault::commits(letters, Fault::Fail);
    let seems_not_stored = |letters: &str| InjectFault::publishes(letters, Fault::OutcomeUnknown);
    for fault in [fails_to_pass, seems_not_stored] {
        let f = Fixture::filled(1, 3).await?;
        let (consumer, redriven) = reject_all(f.consumer()).await?;
        let (ids, _) = listed(&f).await?;
        ask(&f.broker, fault(&format!("{}.{}.dlq", f.topic, f.group))).await?;
        ask(&f.broker, Redrive::new(&f.topic, &f.group).only([ids[2]])).await.unwrap_err();
        assert_eq!(listed(&f).await?.1, "m2 m0 m1");
        ask(&f.broker, Redrive::new(&f.topic, &f.group)).await?;
        assert_eq!(redriven.entries(), [2, 0, 1]);
        stop(&consumer).await?;
    }
    Ok(())
}

#[actix::test]
async fn a_letter_that_a_failed_request_has_given_a_new_id_is_not_called_purged()
-> Result<(), Error> {
    let f = Fixture::filled(1, 3).await?;
    let (consumer, _) = reject_all(f.consumer()).await?;
    let ((ids, _), purge) = (listed(&f).await?, PurgeDeadLetters::new(&f.topic, &f.group));
    ask(&f.broker, InjectFault::commits(format!("{}.{}.dlq", f.topic, f.group), Fault::Fail))
        .await?;
    ask(&f.broker, purge.clone().only([ids[2]])).await.unwrap_err();
    let refusal = ask(&f.broker, purge.only([ids[0]])).await.unwrap_err().to_string();
    assert!(refusal.contains("list them again"), "{refusal}");
    assert_eq!(listed(&f).await?.1, "m2 m0 m1");
    stop(&consumer).await
}
