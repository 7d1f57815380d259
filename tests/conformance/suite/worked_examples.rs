//! Publishing and consuming, step by step.

use partix::{Consume, Error, Publish};

use super::{Fixture, ask};
use crate::backend::unique;
use crate::common::values;

const NONE: [&str; 0] = [];

async fn publish(f: &Fixture, partition: u32, value: &str) -> Result<String, Error> {
    Ok(ask(&f.broker, Publish::new(&f.topic, value).partition(partition)).await?.to_string())
}

async fn consume(f: &Fixture, id: &str, partition: u32, max: usize) -> Result<Vec<String>, Error> {
    Ok(values(&ask(&f.broker, Consume::new(&f.topic, id, partition, max)).await?))
}

#[actix::test]
async fn each_partition_has_its_own_offsets_and_cursor() -> Result<(), Error> {
    let (payments, c1) = (Fixture::new(2).await?, unique("c1"));
    assert_eq!(publish(&payments, 0, "pay#A").await?, "p0:0");
    assert_eq!(publish(&payments, 0, "pay#B").await?, "p0:1");
    assert_eq!(publish(&payments, 1, "pay#C").await?, "p1:0");

    assert_eq!(consume(&payments, &c1, 0, 10).await?, ["pay#A", "pay#B"]);
    assert_eq!(consume(&payments, &c1, 0, 10).await?, NONE);
    assert_eq!(consume(&payments, &c1, 1, 10).await?, ["pay#C"]);
    assert_eq!(consume(&payments, &c1, 1, 10).await?, NONE);
    Ok(())
}

#[actix::test]
async fn consumer_ids_do_not_affect_each_other() -> Result<(), Error> {
    let (orders, c1, c2) = (Fixture::new(1).await?, unique("c1"), unique("c2"));
    publish(&orders, 0, "o1").await?;
    publish(&orders, 0, "o2").await?;

    assert_eq!(consume(&orders, &c1, 0, 1).await?, ["o1"]);
    assert_eq!(consume(&orders, &c1, 0, 5).await?, ["o2"]);
    assert_eq!(consume(&orders, &c1, 0, 5).await?, NONE);
    assert_eq!(consume(&orders, &c2, 0, 10).await?, ["o1", "o2"]);
    assert_eq!(consume(&orders, &c2, 0, 10).await?, NONE);
    Ok(())
}

#[actix::test]
async fn consume_takes_at_most_max_and_goes_on_from_there() -> Result<(), Error> {
    let (metrics, c1) = (Fixture::new(1).await?, unique("c1"));
    for value in ["cpu=90", "mem=70", "disk=40"] {
        publish(&metrics, 0, value).await?;
    }

    assert_eq!(consume(&metrics, &c1, 0, 2).await?, ["cpu=90", "mem=70"]);
    assert_eq!(consume(&metrics, &c1, 0, 2).await?, ["disk=40"]);
    assert_eq!(consume(&metrics, &c1, 0, 10).await?, NONE);
    Ok(())
}
