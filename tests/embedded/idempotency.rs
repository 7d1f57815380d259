//! What only the embedded broker does with idempotency keys: it stores no repeat.

use std::time::Duration;

use actix::Addr;
use partix::{
    Broker, Commit, CreateTopic, DeleteTopic, Error, Limits, MessageId, NewRecord, Publish,
    PublishBatch,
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
    let batch = ["a", "b", "a", "c"].map(|key| NewRecord::new("v").idempotency_key(key));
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
