//! Publishes that reach the broker at the same moment each end as they would have alone.

use std::future::poll_fn;
use std::time::Duration;

use actix::Actor;
use futures::FutureExt;
use futures::future::join_all;
use partix::{
    Broker, CreateTopic, Error, Fault, Fetch, InjectFault, ListTopics, MessageId, Publish,
    PublishBatch, Shutdown,
};

use crate::common::values;
use crate::fixture::*;

type Outcome = Result<MessageId, Error>;

/// All of them are in the broker's mailbox before it takes the first.
async fn together(f: &Fixture, publishes: impl IntoIterator<Item = Publish>) -> Vec<Outcome> {
    let sent = Vec::from_iter(publishes.into_iter().map(|it| f.broker.send(it)));
    join_all(sent).await.into_iter().map(Result::unwrap).collect()
}

async fn logs(f: &Fixture, topic: &str) -> Result<Vec<Vec<String>>, Error> {
    let mut logs = Vec::new();
    for partition in 0..3 {
        logs.push(values(&f.broker.send(Fetch::new(topic, partition, 0, 10_000)).await??));
    }
    Ok(logs)
}

/// Keys, chosen partitions, tombstones and repeats, with a few that must fail and a few for `other`.
fn mixed(seed: u64) -> Vec<Publish> {
    let mut random = fastrand::Rng::with_seed(seed);
    let publish = |number: u32| {
        let plain = Publish::new(TOPIC, number.to_string());
        match random.u32(..200) {
            0 => plain.partition(3),
            1 => Publish::new("missing", "lost"),
            2 => Publish::new("other", number.to_string()),
            3..10 => Publish::tombstone(TOPIC, "key"),
            10..15 => plain.key("key").idempotency_key([random.u8(..20)]),
            15..40 => Publish::new(TOPIC, "again").key("key").idempotency_key([random.u8(..20)]),
            40..80 => plain.partition(random.u32(..3)),
            80..160 => plain.key([random.u8(..)]),
            _ => plain,
        }
    };
    (0..1_000).map(publish).collect()
}

#[actix::test]
async fn ids_errors_and_logs_are_those_of_publishing_one_by_one() -> Result<(), Error> {
    let topics = [
        CreateTopic::new(TOPIC, 3),
        CreateTopic::new(TOPIC, 3).compact(),
        CreateTopic::new(TOPIC, 3).budget(10_000).drop_oldest(),
    ];
    for (seed, topic) in (0..).zip(topics) {
        let mut results = Vec::new();
        for at_once in [1, 1_000] {
            let f = Fixture { broker: Broker::default().start() };
            f.broker.send(topic.clone()).await??;
            f.broker.send(CreateTopic::new("other", 3)).await??;
            let mut outcomes = Vec::new();
            for publishes in mixed(seed).chunks(at_once) {
                outcomes.extend(together(&f, publishes.to_vec()).await);
            }
            assert!((5..700).contains(&outcomes.iter().filter(|it| it.is_err()).count()));
            results.push((outcomes, logs(&f, TOPIC).await, logs(&f, "other").await?));
        }
        assert_eq!(results[0], results[1], "seed {seed}");
    }
    Ok(())
}

#[actix::test]
async fn those_that_fit_are_stored_although_the_rest_find_no_room() {
    let f = Fixture::new(holding(3, 1)).await;
    let outcomes = together(&f, (0..5).map(|number| Publish::new(TOPIC, value(number)))).await;
    assert!(matches!(
        outcomes[..],
        [Ok(_), Ok(_), Ok(_), Err(Error::Full { .. }), Err(Error::Full { .. })]
    ));
    assert_eq!(f.numbers(0, 0).await, [0, 1, 2]);
}

#[actix::test]
async fn a_fault_takes_one_publish_and_none_that_was_sent_before_it() {
    let f = Fixture::with_partitions(1).await;
    let before = [f.publish(0, 0), f.publish(0, 1)];
    f.broker.do_send(InjectFault::publishes(TOPIC, Fault::Fail));
    let after = [f.publish(0, 2), f.publish(0, 3), f.publish(0, 4)];
    let outcomes = join_all(before.into_iter().chain(after)).await;
    assert_eq!(Vec::from_iter(outcomes.iter().map(Result::is_ok)), [true, true, false, true, true]);
}

#[actix::test]
async fn other_tasks_run_while_publishes_and_other_requests_take_turns() {
    let f = Fixture::with_partitions(1).await;
    let pair = |_| {
        f.broker.do_send(Publish::new(TOPIC, "x"));
        f.broker.send(ListTopics)
    };
    let answers = Vec::from_iter((0..20_000).map(pair));
    let count = async { answers.into_iter().filter_map(FutureExt::now_or_never).count() };
    let answered = actix::spawn(tokio::task::unconstrained(count)).await.unwrap();
    assert!((1..1_000).contains(&answered), "{answered}");
}

#[actix::test]
async fn a_publish_in_the_last_moment_of_a_shutdown_is_answered_as_a_batch_is() {
    // Real time, since virtual time stands still while a task is always ready.
    let broker = Broker::default().start();
    let mut shutdown = broker.send(Shutdown::within(Duration::ZERO)).boxed_local();
    let mut sent = Vec::new();
    // A task of its own, so that it sends between every two steps of the shutdown.
    let sending = poll_fn(move |cx| {
        sent.push((
            broker.send(PublishBatch::new("missing", ["x"])),
            broker.send(Publish::new("missing", "x")),
        ));
        cx.waker().wake_by_ref();
        shutdown.poll_unpin(cx).map(|_| std::mem::take(&mut sent))
    });
    for (batch, publish) in actix::spawn(sending).await.unwrap() {
        let (batch, publish) = (batch.await, publish.await);
        assert_eq!(publish.ok().map(Result::err), batch.ok().map(Result::err));
    }
}
