//! What the broker logs. `tracing` caches each callsite's interest for the whole process, so this
//! target has a single test, with a global subscriber.

mod common;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::future::pending;
use std::time::Duration;

use actix::{Actor, Addr};
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, DeleteGroup, DeleteTopic, Delivery, Nack, Position,
    Producer, Publish, RegisterGroup, Retry, Seek, Shutdown, Stop, WhenEnded,
};
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::common::{Journal, in_time};

const SECOND: Duration = Duration::from_secs(1);

/// In every key, header and value.
const SECRET: &str = "s3cret";

const TRACE: &str = "00-11111111111111111111111111111111-00000000000000a1-01";

type Fields = BTreeMap<&'static str, String>;

/// Keeps the fields of every event and span.
struct Recorder(Journal<(Level, Fields)>);

fn collect(fields: &mut Fields) -> impl FnMut(&Field, &dyn Debug) {
    |field, value| _ = fields.insert(field.name(), format!("{value:?}").trim_matches('"').into())
}

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::new();
        event.record(&mut collect(&mut fields));
        self.0.push((*event.metadata().level(), fields));
    }

    fn on_new_span(&self, span: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        let mut fields = Fields::new();
        span.record(&mut collect(&mut fields));
        self.0.push((*span.metadata().level(), fields));
    }
}

fn secret(topic: &str, partition: u32) -> Publish {
    Publish::new(topic, SECRET).key(SECRET).header("token", SECRET).partition(partition)
}

async fn fail_a_handler(broker: &Addr<Broker>) {
    broker.send(CreateTopic::new("orders", 2)).await.unwrap().unwrap();
    let forged = format!("{TRACE}\nERROR {SECRET}");
    broker.send(secret("orders", 0).header("traceparent", forged)).await.unwrap().unwrap();
    broker.send(secret("orders", 1).header("traceparent", TRACE)).await.unwrap().unwrap();
    let builder = Consumer::builder(broker, "orders", "billing").retry(Retry::attempts(2));
    let consumer = builder.start(|_: Delivery| async { Err(Nack::retry("no")) }).await.unwrap();
    in_time(consumer.send(CaughtUp)).await.unwrap().unwrap();
    consumer.send(Stop::within(SECOND)).await.unwrap().unwrap();
}

async fn miss_a_handover_and_delete(broker: &Addr<Broker>) {
    let builder = Consumer::builder(broker, "orders", "stuck").handover(SECOND);
    let consumer = builder.start(|_: Delivery| pending()).await.unwrap();
    tokio::time::sleep(SECOND).await;
    broker.send(Seek::new("orders", "stuck", Position::Latest)).await.unwrap().unwrap();
    tokio::time::sleep(2 * SECOND).await;
    broker.send(DeleteGroup::new("orders", "billing")).await.unwrap().unwrap();
    broker.send(DeleteTopic::new("orders")).await.unwrap().unwrap();
    in_time(consumer.send(WhenEnded)).await.unwrap().unwrap_err();
}

async fn overfill(broker: &Addr<Broker>) {
    broker.send(CreateTopic::new("tiny", 1).budget(70)).await.unwrap().unwrap();
    broker.send(RegisterGroup::new("tiny", "slow")).await.unwrap().unwrap();
    broker.send(secret("tiny", 0)).await.unwrap().unwrap();
    broker.do_send(secret("tiny", 0));
    let producer = Producer::open(broker, "tiny").await.unwrap();
    producer.send(SECRET).await.unwrap_err();
}

#[actix::test]
async fn events_name_their_topic_partition_and_group_and_never_show_a_payload() {
    tokio::time::pause();
    let journal = Journal::new();
    let subscriber = tracing_subscriber::registry().with(Recorder(journal.clone()));
    tracing::subscriber::set_global_default(subscriber).unwrap();

    let broker = Broker::default().start();
    fail_a_handler(&broker).await;
    miss_a_handover_and_delete(&broker).await;
    overfill(&broker).await;
    // It tells of the publish that nobody waited for.
    broker.send(Shutdown::within(SECOND)).await.unwrap().unwrap_err();

    let logged = journal.entries();
    for (level, message, fields) in [
        (Level::INFO, "topic created", "topic=orders partitions=2"),
        (Level::INFO, "group created", "topic=orders group=billing"),
        (Level::INFO, "consumer joined", "topic=orders group=billing"),
        (Level::DEBUG, "partition granted", "topic=orders group=billing partition=1"),
        (Level::WARN, "will retry", "topic=orders group=billing partition=1 offset=0"),
        (Level::ERROR, "dead letter", "topic=orders group=billing partition=1 offset=0"),
        (Level::WARN, "will retry", &format!("partition=1 traceparent={TRACE}")),
        (Level::ERROR, "dead letter", &format!("partition=1 traceparent={TRACE}")),
        (Level::DEBUG, "partition revoked", "topic=orders group=billing partition=1"),
        (Level::INFO, "consumer left", "topic=orders group=billing"),
        (Level::INFO, "consumer ended", "topic=orders group=billing"),
        (Level::INFO, "group moved", "topic=orders group=stuck partition=1 offset=1"),
        (Level::INFO, "group deleted", "topic=orders group=billing"),
        (Level::INFO, "topic deleted", "topic=orders"),
        (Level::ERROR, "consumer failed", "topic=orders group=stuck"),
        (Level::WARN, "a consumer missed its handover deadline", "group=stuck partition=1"),
        (Level::WARN, "a publish found no room", "topic=tiny group=slow"),
        (Level::WARN, "a message sent with do_send failed", ""),
        (Level::WARN, "queued records failed", "topic=tiny partition=0 records=1"),
        (Level::INFO, "shutting down", ""),
        (Level::ERROR, "shut down", "were not stored"),
    ] {
        let wanted = fields.split(' ').filter_map(|field| field.split_once('='));
        let wanted = Vec::from_iter(wanted.chain([("message", message)]));
        let is_match = |(at, fields): &(Level, Fields)| {
            let has = |(name, value): &(&str, &str)| fields.get(name).is_some_and(|it| it == value);
            *at == level && wanted.iter().all(has)
        };
        assert!(logged.iter().any(is_match), "no {level} {wanted:?} in {logged:#?}");
    }

    let as_numbers = format!("{:?}", SECRET.as_bytes());
    for value in logged.iter().flat_map(|(_, fields)| fields.values()) {
        let shows = value.contains(SECRET) || value.contains(as_numbers.trim_matches(['[', ']']));
        assert!(!shows, "a payload was logged: {value}");
    }
}
