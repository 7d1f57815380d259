//! Operating a stateful group over HTTP, where Kafka differs.

use std::time::Duration;

use partix::{
    Consumer, CreateTopic, Delivery, DescribeGroup, DescribeTopic, Error, Event, Keyed,
    ListDeadLetters, Nack, Publish, PublishBatch, PurgeDeadLetters, Redrive, ResetState, Stop,
    Topic,
};
use rdkafka::consumer::Consumer as _;
use rdkafka::producer::Producer as _;

use crate::backend::{servers, topic, unique};
use crate::common::{Gate, Journal, PATIENCE, in_time};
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

#[actix::test]
async fn a_reset_that_is_refused_during_a_rebalance_names_no_topic() -> Result<(), Error> {
    let it = Counting::new(servers(), 1).await?;
    it.send(&["a"], "1").await?;
    it.run().await?;
    let (_, topic) = topic(1).await;
    let [slow, second] = [(); 2].map(|()| Other::at(servers()).consumer(&it.group));
    slow.subscribe(&[&topic]).unwrap();
    until(async || slow.poll(Duration::ZERO).is_none() && slow.assignment().unwrap().count() == 1)
        .await;
    // The first is polled no more, so it keeps its partition, and the rebalance does not end.
    second.subscribe(&[&topic]).unwrap();
    let members = async || {
        let group = it.broker.send(DescribeGroup::new(&it.input, &it.group)).await;
        group.unwrap().unwrap().members.len()
    };
    until(async || members().await == 2).await;

    let reset = it.broker.send(ResetState::new(&it.input, &it.group, &it.counts)).await?;
    let commit = it.broker.send(partix::Commit::new(&it.input, &it.group, 0, 1)).await?;
    for refusal in [reset.unwrap_err(), commit.unwrap_err()] {
        assert!(refusal.to_string().contains("on a topic that is not known"), "{refusal}");
    }
    assert_eq!(it.count_of("a").await?, Some(1));
    Ok(())
}

#[actix::test]
async fn a_purge_that_kafka_refuses_moves_no_letter_and_stops_no_redrive() -> Result<(), Error> {
    let ((runner, topic), group) = (topic(1).await, unique("group"));
    let (redriven, gate) = (Journal::new(), Gate::default());
    let shared = (redriven.clone(), gate.clone());
    let handler = move |delivery: Delivery| {
        let (redriven, gate) = shared.clone();
        async move {
            if !delivery.is_redriven() {
                return Err(Nack::reject("later"));
            }
            redriven.push(());
            gate.passed().await;
            Ok(())
        }
    };
    let consumer = Consumer::builder(&runner, &topic, &group).start(handler).await?;
    runner.send(PublishBatch::new(&topic, ["a", "b", "c"])).await??;
    caught_up(&consumer).await?;
    let last = runner.send(ListDeadLetters::new(&topic, &group)).await??.letters[2].id();
    let redrive = actix::spawn(runner.send(Redrive::new(&topic, &group)));
    redriven.until_len(1).await;

    let purge = PurgeDeadLetters::new(&topic, &group).only([last]);
    let refusal = connect(servers()).await.send(purge).await?.unwrap_err().to_string();
    gate.open();
    let report = in_time(redrive).await.unwrap()??;
    let letters = runner.send(DescribeTopic::new(format!("{topic}.{group}.dlq"))).await??;
    assert_eq!((report.handled, report.stopped_by, letters.partitions[0].end), (3, None, 3));
    assert!(refusal.contains("purge in a process that runs one"), "{refusal}");
    consumer.send(Stop::within(PATIENCE)).await?
}

#[actix::test]
async fn another_process_sees_the_next_timer_after_a_commit_that_moves_no_offset()
-> Result<(), Error> {
    let ((runner, input), group, gate) = (topic(1).await, unique("group"), Gate::default());
    let first_may_fire = gate.clone();
    let handler = async move |key: &mut Keyed<String>, event: Event<String>| {
        match event {
            Event::Record(_) => key.set_timer("soon", key.time() + Duration::from_millis(50)),
            _ => first_may_fire.passed().await,
        }
        Ok(())
    };
    let (records, state) = (Topic::<String>::json(&input, 1), Topic::json(unique("state"), 1));
    let consumer = Consumer::builder(&runner, &records, &group);
    let consumer = consumer.start_stateful(&state, handler).await?;
    runner.send(Publish::new(&input, r#""a""#).key("k")).await??;

    let http = serve(&connect(servers()).await);
    let has_timer = async || {
        let page = http.get(&format!("/overview/{input}/{group}")).await;
        // A survey of a busy cluster may not be ready.
        let page = Some(page).filter(|it| it.status == 200)?.json(200).await;
        page["keyed"]["partitions"].get(0).map(|it| it["next_timer"].is_u64())
    };
    until(async || has_timer().await == Some(true)).await;
    gate.open();
    until(async || has_timer().await == Some(false)).await;
    consumer.send(Stop::within(PATIENCE)).await?
}
