//! Operating a stateful group over HTTP, where Kafka differs.

use partix::{Consumer, CreateTopic, Error, ResetState, Stop};
use rdkafka::producer::Producer as _;

use crate::backend::{servers, unique};
use crate::common::PATIENCE;
use crate::counting::Counting;
use crate::holdups::leave_open;
use crate::others::Other;
use crate::support::{caught_up, connect, record, serve, until};

#[actix::test]
async fn a_long_scan_ends_when_its_client_leaves() -> Result<(), Error> {
    // A scan waits a second at each open transaction, so this one would take twice the time allowed.
    let partitions = PATIENCE.as_secs() as i32;
    let it = Counting::new(servers(), partitions as u32).await?;
    it.run().await?;
    let all = Vec::from_iter(0..partitions);
    let writer = leave_open(&Other::at(servers()), &unique("stuck"), it.counts.name(), &all);
    let http = serve(&it.broker);
    let readings = async |count: u32| {
        let metrics = http.get("/metrics").await.text(200).await;
        metrics.contains(&format!("\npartix_state_readings {count}\n"))
    };

    let mut scan =
        http.get(&format!("/topics/{}/groups/{}/state?progress", it.input, it.group)).await;
    while scan.line().await["progress"]["all"].as_u64().unwrap_or(0) == 0 {}
    assert!(readings(1).await);
    drop(scan);
    let has_ended = until(async || readings(0).await);
    tokio::time::timeout(PATIENCE / 2, has_ended).await.expect("the scan went on");
    writer.abort_transaction(PATIENCE).unwrap();
    Ok(())
}

#[actix::test]
async fn a_reset_that_kafka_refuses_for_a_member_on_another_topic_deletes_nothing()
-> Result<(), Error> {
    let it = Counting::new(servers(), 1).await?;
    it.send(&["a"], "1").await?;
    it.run().await?;
    let (elsewhere, topic) = (connect(servers()).await, unique("topic"));
    elsewhere.send(CreateTopic::new(&topic, 1)).await??;
    let (namesake, _) = record(Consumer::builder(&elsewhere, &topic, &it.group)).await?;
    caught_up(&namesake).await?;

    let refusal = it.broker.send(ResetState::new(&it.input, &it.group, &it.counts)).await?;
    assert!(matches!(refusal, Err(Error::GroupRunning { .. })), "{refusal:?}");
    assert_eq!(it.count_of("a").await?, Some(1));
    namesake.send(Stop::within(PATIENCE)).await?
}
