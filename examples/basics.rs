//! Topics, partitions and cursors, in three small scenes that check their own results.

use actix::{Actor, Addr};
use partix::{Broker, Consume, CreateTopic, Error, Publish};

#[actix::main]
async fn main() -> Result<(), Error> {
    let broker = Broker::default().start();

    println!("Each partition has its own offsets and its own cursor.");
    assert!(broker.send(CreateTopic::new("payments", 2)).await??);
    publish(&broker, "payments", 0, "pay#A", "p0:0").await?;
    publish(&broker, "payments", 0, "pay#B", "p0:1").await?;
    publish(&broker, "payments", 1, "pay#C", "p1:0").await?;
    consume(&broker, "payments", "c1", 0, 10, &["pay#A", "pay#B"]).await?;
    consume(&broker, "payments", "c1", 0, 10, &[]).await?;
    consume(&broker, "payments", "c1", 1, 10, &["pay#C"]).await?;
    consume(&broker, "payments", "c1", 1, 10, &[]).await?;

    println!("Consumers do not affect each other.");
    assert!(broker.send(CreateTopic::new("orders", 1)).await??);
    publish(&broker, "orders", 0, "o1", "p0:0").await?;
    publish(&broker, "orders", 0, "o2", "p0:1").await?;
    consume(&broker, "orders", "c1", 0, 1, &["o1"]).await?;
    consume(&broker, "orders", "c1", 0, 5, &["o2"]).await?;
    consume(&broker, "orders", "c1", 0, 5, &[]).await?;
    consume(&broker, "orders", "c2", 0, 10, &["o1", "o2"]).await?;
    consume(&broker, "orders", "c2", 0, 10, &[]).await?;

    println!("A read takes at most as many records as it asks for.");
    assert!(broker.send(CreateTopic::new("metrics", 1)).await??);
    publish(&broker, "metrics", 0, "cpu=90", "p0:0").await?;
    publish(&broker, "metrics", 0, "mem=70", "p0:1").await?;
    publish(&broker, "metrics", 0, "disk=40", "p0:2").await?;
    consume(&broker, "metrics", "c1", 0, 2, &["cpu=90", "mem=70"]).await?;
    consume(&broker, "metrics", "c1", 0, 2, &["disk=40"]).await?;
    consume(&broker, "metrics", "c1", 0, 10, &[]).await?;
    Ok(())
}

async fn publish(
    broker: &Addr<Broker>,
    topic: &str,
    partition: u32,
    value: &str,
    expected: &str,
) -> Result<(), Error> {
    let id = broker.send(Publish::new(topic, value).partition(partition)).await??;
    println!("  publish {value} to {topic} -> {id}");
    assert_eq!(id.to_string(), expected);
    Ok(())
}

async fn consume(
    broker: &Addr<Broker>,
    topic: &str,
    consumer: &str,
    partition: u32,
    max: usize,
    expected: &[&str],
) -> Result<(), Error> {
    let records = broker.send(Consume::new(topic, consumer, partition, max)).await??;
    let values: Vec<_> = records.iter().map(|it| String::from_utf8_lossy(it.value())).collect();
    println!("  {consumer} takes up to {max} from {topic} p{partition} -> {values:?}");
    assert_eq!(values, expected);
    Ok(())
}
