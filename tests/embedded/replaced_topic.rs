//! A producer whose topic is made again with another partition count.

use actix::Actor;
use partix::{Broker, CreateTopic, DeleteTopic, Error, NewRecord, Producer, Publish};

#[actix::test]
async fn a_producer_sends_each_key_where_a_publish_does() -> Result<(), Error> {
    for partitions in [1, 2, 7] {
        let broker = Broker::default().start();
        broker.send(CreateTopic::new("t", 4)).await??;
        let producer = Producer::open(&broker, "t").await?;
        broker.send(DeleteTopic::new("t")).await??;
        broker.send(CreateTopic::new("t", partitions)).await??;

        // Each key comes twice under one idempotency key, and the second is refused alone.
        let record = |n: u32| {
            let key = (n / 2).to_string();
            NewRecord::new(n.to_string()).key(&key).idempotency_key(&key)
        };
        let sent = futures::future::join_all((0..40).map(|n| producer.send(record(n)))).await;
        for (key, pair) in sent.chunks(2).enumerate() {
            let published = broker.send(Publish::new("t", "v").key(key.to_string())).await??;
            assert_eq!(pair[0].clone()?.partition(), published.partition());
            assert!(matches!(pair[1], Err(Error::KeyReused { .. })), "{pair:?}");
        }
        let last = NewRecord::new("v").partition(partitions - 1);
        assert_eq!(producer.send(last).await?.partition(), partitions - 1);
    }
    Ok(())
}
