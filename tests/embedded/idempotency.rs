//! What only the embedded broker does with idempotency keys: it stores no repeat.

use std::future::ready;
use std::time::Duration;

use actix::Addr;
use partix::{
    Broker, CaughtUp, Commit, Consumer, CreateTopic, DeleteTopic, Delivery, Error, Fetch, Limits,
    MessageId, NewRecord, Publish, PublishBatch,
};
use tokio::time::advance;

async fn start(limits: Limits, budget: usize) -> Result<Addr<Broker>, Error> {
    tokio::time::pause();
    let broker = Broker::builder().limits(limits).start()?;
    broker.send(CreateTopic::new("t", 1).budget(budget)).await??;
    Ok(broker)
}

fn once(key: &str) -> Publish {
    Publish::new("t", vec![0; 600]).idempotency_key(key)
}

async fn offset(broker: &Addr<Broker>, key: &str) -> Result<u64, Error> {
    Ok(broker.send(once(key)).await??.offset())
}

#[actix::test]
async fn a_repeat_gets_the_first_id_and_renews_the_window() -> Result<(), Error> {
    let broker =
        start(Limits::default().idempotency_window(Duration::from_secs(60)), 1 << 20).await?;
    let batch = ["a", "b", "a", "c"].map(|key| NewRecord::new(vec![0; 600]).idempotency_key(key));
    let ids = broker.send(PublishBatch::new("t", batch)).await??;
    assert_eq!(Vec::from_iter(ids.iter().map(MessageId::offset)), [0, 1, 0, 2]);
    for _ in 0..3 {
        advance(Duration::from_secs(59)).await;
        assert_eq!(offset(&broker, "a").await?, 0);
    }
    assert_eq!(offset(&broker, "b").await?, 3);
    advance(Duration::from_secs(61)).await;
    assert_eq!(offset(&broker, "a").await?, 4);
    Ok(())
}

#[actix::test]
async fn a_repeat_needs_no_room_and_a_refused_publish_is_not_remembered() -> Result<(), Error> {
    let broker = start(Limits::default(), 1_000).await?;
    assert_eq!(offset(&broker, "a").await?, 0);
    assert!(matches!(offset(&broker, "b").await, Err(Error::Full { .. })));

    let waiting = [broker.send(once("b")), broker.send(once("b"))];
    assert_eq!(offset(&broker, "a").await?, 0);
    broker.send(Commit::new("t", "g", 0, 1)).await??;
    for publish in waiting {
        assert_eq!(publish.await??.offset(), 1);
    }
    Ok(())
}

#[actix::test]
async fn the_keys_of_all_topics_have_one_limit_whose_room_comes_back() -> Result<(), Error> {
    let broker = start(Limits::default().idempotency_keys(2), 1 << 20).await?;
    broker.send(CreateTopic::new("other", 1)).await??;
    let elsewhere = |key| broker.send(Publish::new("other", "v").idempotency_key(key));
    elsewhere("x").await??;
    offset(&broker, "a").await?;
    assert!(matches!(offset(&broker, "b").await, Err(Error::Busy { limit: 2, .. })));
    assert_eq!(offset(&broker, "a").await?, 0);

    // The other topic gets no message meanwhile, so its own timer must free its key.
    tokio::time::sleep(Duration::from_secs(700)).await;
    assert_eq!([offset(&broker, "b").await?, offset(&broker, "c").await?], [1, 2]);
    broker.send(DeleteTopic::new("t")).await??;
    elsewhere("y").await?.map(drop)
}

fn other(key: &str) -> Publish {
    Publish::new("t", vec![1; 600]).idempotency_key(key)
}

#[actix::test]
async fn a_repeats_id_is_its_firsts_in_every_way_but_that_it_says_so() -> Result<(), Error> {
    let broker = start(Limits::default(), 1_000).await?;
    let ids = [broker.send(once("a")).await??, broker.send(once("a")).await??];
    assert_eq!(ids.map(|id| id.is_repeat()), [false, true]);
    assert_eq!(format!("{0} {0:?}", ids[0]), format!("{0} {0:?}", ids[1]));
    assert!(ids[0].cmp(&ids[1]).is_eq() && std::collections::HashSet::from(ids).len() == 1);
    Ok(())
}

#[actix::test]
async fn a_refused_request_does_not_renew_the_window() -> Result<(), Error> {
    let broker =
        start(Limits::default().idempotency_window(Duration::from_secs(60)), 1 << 20).await?;
    offset(&broker, "a").await?;
    offset(&broker, "b").await?;
    advance(Duration::from_secs(59)).await;
    let batch =
        [(0, "a"), (1, "b")].map(|it| NewRecord::new(vec![it.0; 600]).idempotency_key(it.1));
    assert!(broker.send(PublishBatch::new("t", batch)).await?.is_err());
    advance(Duration::from_secs(2)).await;
    assert_eq!([offset(&broker, "a").await?, offset(&broker, "b").await?], [2, 3]);
    Ok(())
}

#[actix::test]
async fn a_request_that_waited_for_room_is_refused_if_its_key_was_taken_meanwhile()
-> Result<(), Error> {
    let broker = start(Limits::default(), 1_000).await?;
    offset(&broker, "a").await?;
    let [first, second] = [broker.send(once("b")), broker.send(other("b"))];
    assert!(matches!(broker.send(other("a")).await?, Err(Error::KeyReused { .. })));
    broker.send(Commit::new("t", "g", 0, 1)).await??;
    assert_eq!(first.await??.offset(), 1);
    assert!(matches!(second.await?, Err(Error::KeyReused { .. })));
    Ok(())
}

#[actix::test]
async fn an_output_whose_key_is_taken_while_it_waits_for_another_target_makes_a_dead_letter()
-> Result<(), Error> {
    let broker = start(Limits::default(), 1 << 20).await?;
    for topic in ["in", "full"] {
        broker.send(CreateTopic::new(topic, 1).budget(1_000)).await??;
        broker.send(Publish::new(topic, vec![0; 600])).await??;
    }
    let outputs = |_: Delivery| ready(Ok([once("a"), Publish::new("full", vec![0; 600])]));
    let transform = Consumer::builder(&broker, "in", "g").start_transform(outputs).await?;
    tokio::time::sleep(Duration::from_millis(100)).await;
    broker.send(other("a")).await??;
    broker.send(Commit::new("full", "reader", 0, 1)).await??;
    transform.send(CaughtUp).await??;
    let stored = broker.send(Fetch::new("t", 0, 0, 10)).await??;
    assert_eq!(Vec::from_iter(stored.iter().map(|it| it.value()[0])), [1]);
    assert_eq!(transform.send(partix::DescribeConsumer).await??.dead_letters, 1);
    Ok(())
}
