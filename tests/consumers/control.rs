//! Pausing consumers, watching them, and waiting for them.

use partix::{
    CaughtUp, Consumer, CreateTopic, Delivery, Ending, Error, ListConsumers, Nack, Pause, Producer,
    Resume, Retry, Shutdown, Stop, WhenEnded,
};
use tokio::time::sleep;

use crate::fixture::*;

#[actix::test]
async fn a_pause_lets_the_running_handler_commit_and_starts_no_other() {
    let f = Fixture::filled(3).await;
    let start = f.consumer().start(|_: Delivery| async {
        sleep(SECOND).await;
        Ok(())
    });
    let consumer = start.await.unwrap();
    settle().await;
    ask(&consumer, Pause).await.unwrap();

    assert!(consumer.send(CaughtUp).timeout(MINUTE).await.is_err());
    assert_eq!((f.committed().await, describe(&consumer).await.in_flight()), (1, 0));
    ask(&consumer, Resume).await.unwrap();
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(f.committed().await, 3);
}

#[actix::test]
async fn a_pause_holds_back_a_retry_that_falls_due() {
    let f = Fixture::filled(1).await;
    let (consumer, calls) = judge(f.consumer(), |it| fail_if(it.attempt() == 1, Nack::retry)).await;
    settle().await;
    ask(&consumer, Pause).await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(calls.entries(), [0]);

    ask(&consumer, Resume).await.unwrap();
    ask(&consumer, CaughtUp).await.unwrap();
    assert_eq!(calls.entries(), [0, 0]);
}

#[actix::test]
async fn a_snapshot_says_which_partition_is_stalled_and_why() {
    let f = Fixture::new(CreateTopic::new(TOPIC, 2)).await;
    f.fill(0, 0..2).await;
    f.fill(1, 0..5).await;
    let builder = f.consumer().name("till");
    let (consumer, _) = judge(builder, |it| fail_if(it.offset() == 3, Nack::retry)).await;
    settle().await;

    let info = describe(&consumer).await;
    let leases =
        info.partitions.iter().map(|it| (it.position, it.committed, it.lag, it.is_stalled));
    assert_eq!(Vec::from_iter(leases), [(2, 2, 0, false), (5, 3, 2, true)]);
    assert_eq!((info.handled, info.retries, info.is_stalled), (5, 1, true));
    assert_eq!((info.name.as_str(), info.last_error.as_deref()), ("till", Some("refused")));
    assert_eq!(ask(&f.broker, ListConsumers).await, Ok(vec![info]));
}

#[actix::test]
async fn when_ended_waits_for_the_end_and_answers_afterwards_too() {
    let f = Fixture::filled(2).await;
    let (consumer, _) = judge(f.consumer(), |_| Ok(())).await;
    let mut ended = Box::pin(consumer.send(WhenEnded));
    sleep(MINUTE).await;
    assert!(futures::poll!(&mut ended).is_pending());

    ask(&f.broker, Shutdown::within(SECOND)).await.unwrap();
    assert_eq!(ended.await, Ok(Ok(Ending::Stopped)));
    assert_eq!(ask(&consumer, WhenEnded).await, Ok(Ending::Stopped));
    assert_eq!(ask(&consumer, Pause).await, Err(Error::Closed));
    let info = describe(&consumer).await;
    assert_eq!((info.is_running, info.handled, info.partitions.len()), (false, 2, 0));
}

#[actix::test]
async fn a_wait_to_catch_up_fails_if_the_consumer_is_stopped_first() {
    let f = Fixture::filled(1).await;
    let (consumer, _) = judge(f.consumer(), |_| Err(Nack::unavailable("down"))).await;
    let caught_up = consumer.send(CaughtUp);
    settle().await;
    ask(&consumer, Stop::within(SECOND)).await.unwrap();
    assert_eq!(caught_up.await, Ok(Err(Error::Closed)));
}

#[actix::test]
async fn a_broker_catches_up_only_once_a_whole_chain_has() {
    let f = Fixture::filled(10).await;
    for topic in ["invoices", "emails"] {
        ask(&f.broker, CreateTopic::new(topic, 2)).await.unwrap();
    }
    // Last stage first, so that one pass over the consumers would not do.
    let (_, sent) = judge(Consumer::builder(&f.broker, "emails", GROUP), |_| Ok(())).await;
    for (from, to) in [("invoices", "emails"), (TOPIC, "invoices")] {
        let producer = Producer::open(&f.broker, to).await.unwrap();
        let start = Consumer::builder(&f.broker, from, GROUP).start(move |delivery: Delivery| {
            let producer = producer.clone();
            async move {
                sleep(SECOND).await;
                fail_if(delivery.attempt() == 1, Nack::retry)?;
                Ok(producer.enqueue(delivery.value()).await?)
            }
        });
        start.await.unwrap();
    }

    ask(&f.broker, CaughtUp).await.unwrap();
    assert_eq!(sent.entries().len(), 10);
}

#[actix::test]
async fn a_broker_that_is_catching_up_reports_a_consumer_that_fails() {
    let f = Fixture::filled(1).await;
    judge(f.consumer().retry(Retry::default().then_stop()), |_| Err(Nack::retry("no"))).await;
    assert!(matches!(ask(&f.broker, CaughtUp).await, Err(Error::Handler { offset: 0, .. })));
}

#[actix::test]
async fn a_shutdown_lets_a_redrive_finish() {
    let f = Fixture::filled(10).await;
    let handler = |delivery: Delivery| async move {
        tokio::time::sleep(MINUTE / 60).await;
        if delivery.is_redriven() { Ok(()) } else { Err(partix::Nack::reject("not yet")) }
    };
    ask(&f.consumer().start(handler).await.unwrap(), CaughtUp).await.unwrap();
    let redrive = f.broker.send(partix::Redrive::new(TOPIC, GROUP));
    let report = ask(&f.broker, partix::Shutdown::within(MINUTE)).await.unwrap();
    assert_eq!((redrive.await.unwrap().unwrap().handled, report.backlog), (10, vec![]));
}

#[actix::test]
async fn a_purge_aimed_at_an_ordinary_topic_leaves_no_group_on_it() {
    let f = Fixture::filled(3).await;
    ask(&f.broker, partix::CreateTopic::new("other", 1)).await.unwrap();
    ask(&f.broker, partix::RegisterGroup::new("other", GROUP)).await.unwrap();
    let purge = |topic| partix::PurgeDeadLetters::new(topic, GROUP).dead_letter_topic(TOPIC);
    assert_eq!(ask(&f.broker, purge("other")).await, Ok(0));
    assert!(
        ask(&f.broker, purge("missing")).await.is_err()
            && ask(&f.broker, purge(TOPIC)).await.is_err()
    );
    assert_eq!(ask(&f.broker, partix::ListGroups::new(TOPIC)).await, Ok(vec![]));
}
