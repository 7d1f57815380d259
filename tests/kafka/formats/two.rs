//! What format 2 added.

use std::future::ready;

use actix::Addr;
use partix::{Broker, Consumer, CreateTopic, DeadLetter, Delivery, Error, Fetch, Publish, Record};
use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{Stored, until_written};
use crate::backend::{servers, unique};
use crate::client::Client;
use crate::common::{in_time, text};
use crate::others::Other;
use crate::proxy::{Hold, Proxy, Way};
use crate::support::{caught_up, connect, record, serve, until};

const INIT_PRODUCER_ID: i16 = 22;
const TRACE: &str = "00-11111111111111111111111111111111-00000000000000a1-01";

/// Runs a transform that copies `from` to `to`, until it has caught up.
async fn copy(broker: &Addr<Broker>, from: &str, group: &str, to: &str) -> Result<(), Error> {
    let to = to.to_owned();
    let copy = move |it: Delivery| ready(Ok([Publish::new(&to, it.value().to_vec())]));
    caught_up(&in_time(Consumer::builder(broker, from, group).start_transform(copy)).await?).await
}

/// All that is in `topic`, once its last record is `last`. A transaction shows a little after its commit.
async fn records_up_to(broker: &Addr<Broker>, topic: &str, last: &str) -> Vec<Record> {
    let read = async || broker.send(Fetch::new(topic, 0, 0, 100)).await.unwrap().unwrap();
    until(async || read().await.iter().last().is_some_and(|it| it.value() == last.as_bytes()))
        .await;
    Vec::from_iter(read().await)
}

async fn passes(hold: Hold) {
    hold.reached().await;
    hold.release();
}

#[actix::test]
async fn a_cut_letter_is_whole_again_when_redriven() -> Result<(), Error> {
    let stored = Stored::by("two", "cut-letter").await;
    let letters = stored.letters().await?;
    let summary = |it: &Record| (DeadLetter::of(it).unwrap().is_cut, it.value().len());
    assert_eq!(Vec::from_iter(letters.iter().map(summary)), [(true, 1024)]);
    assert_eq!(stored.redriven().await?, ["bad".repeat(3000)]);
    Ok(())
}

#[actix::test]
async fn the_copy_of_a_cursor_stands_in_for_a_commit_that_kafka_has_lost() -> Result<(), Error> {
    let stored @ Stored { topic, group, .. } = &Stored::by("two", "letters").await;
    let admin: AdminClient<_> =
        ClientConfig::new().set("bootstrap.servers", servers()).create().unwrap();
    // Kafka refuses while it still counts the writer as a member.
    until(async || admin.delete_groups(&[group], &Default::default()).await.unwrap()[0].is_ok())
        .await;
    assert!(!Other::at(servers()).has_commit(&format!("{topic}.{group}.dlq"), group));

    let letters = stored.letters().await?;
    assert_eq!(Vec::from_iter(letters.iter().map(|it| text(it.value()))), ["bad, waiting"]);
    Ok(())
}

#[actix::test]
async fn a_repeat_is_passed_over_whichever_release_sent_it() -> Result<(), Error> {
    let stored @ Stored { broker, topic, .. } = &Stored::by("two", "repeat").await;
    broker.send(Publish::new(topic, "b").idempotency_key("req-b")).await??;
    broker.send(Publish::new(topic, "c").idempotency_key("req-c")).await??;
    let (consumer, seen) = record(stored.consumer()).await?;
    caught_up(&consumer).await?;
    assert_eq!(seen.entries(), ["a", "b", "c"]);
    Ok(())
}

#[actix::test]
async fn a_trace_is_carried_on() -> Result<(), Error> {
    let (Stored { broker, topic, .. }, copies) =
        (Stored::by("two", "transform").await, unique("topic"));
    let outputs = format!("{topic}-out");
    records_up_to(&broker, &outputs, "b").await;
    broker.send(CreateTopic::new(&copies, 1)).await??;
    copy(&broker, &outputs, &unique("group"), &copies).await?;
    let copied = records_up_to(&broker, &copies, "b").await;
    let traces = copied.iter().map(|it| it.header("traceparent"));
    assert_eq!(Vec::from_iter(traces), [Some(TRACE.as_bytes()); 2]);
    Ok(())
}

#[actix::test]
async fn an_event_stream_resumes_from_an_id() {
    let stored = Stored::new().await;
    let mut writer = stored.start_writer("two", "events", &servers());
    let mut output = BufReader::new(writer.stdout.take().unwrap()).lines();
    let address = in_time(output.next_line()).await.unwrap().expect("the writer failed");
    let events = format!("/topics/{}/events?from=earliest", stored.topic);
    let seen = Client::new(address, "").get(&events).await.message().await;
    assert_eq!(seen.data["value"], "seen");
    writer.kill().await.unwrap();

    let mut resumed = serve(&stored.broker).with("Last-Event-ID", &seen.id).get(&events).await;
    assert_eq!(resumed.message().await.data["value"], "next");
}

/// Operators have granted rights on the start of the transactional id.
#[actix::test]
async fn a_transform_goes_on_with_no_output_twice_and_ids_that_begin_alike() -> Result<(), Error> {
    let stored @ Stored { broker, topic, group } = &Stored::new().await;
    let (proxy, outputs) = (Proxy::start(servers()).await, format!("{topic}-out"));
    let hold = || proxy.hold(Way::Request, INIT_PRODUCER_ID, format!("partix-{group}-"));

    let old_id = hold();
    let writer = stored.start_writer("two", "transform", &proxy.address);
    tokio::join!(passes(old_id), until_written(writer));

    let (new_id, proxied) = (hold(), connect(&proxy.address).await);
    tokio::join!(passes(new_id), copy(&proxied, topic, group, &outputs)).1?;
    let copied = records_up_to(broker, &outputs, "c").await;
    assert_eq!(Vec::from_iter(copied.iter().map(|it| text(it.value()))), ["a", "b", "c"]);
    Ok(())
}
